"""Keeping a run on the images that it began with, although their names may be given to others."""

import logging
from dataclasses import replace

from confucius.errors import SetupError
from confucius.host.engines import Engine
from confucius.host.schedule.job import Job
from confucius.host.store.images import PINS, PinnedImage
from confucius.host.store.task import Task

log = logging.getLogger(__name__)


class Pins:
    """One machine's. A job brings its run's pins, and until there is one, the first sight here counts."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._first_seen: dict[str, PinnedImage] = {}
        self._warned: set[str] = set()

    def hold(self, job: Job) -> Job:
        """The job, on its pinned images. Raises SetupError if one is gone."""
        held = [self._held(each, job.pins.get(each.image)) for each in job.task.by_image()]
        moved = {pin.name: pin.id for pin, has_moved in held if has_moved}
        task = job.task.with_images(moved) if moved else job.task
        return replace(job, task=task, images=tuple(pin for pin, _ in held))

    def _held(self, task: Task, pin: PinnedImage | None) -> tuple[PinnedImage, bool]:
        """The image to use, and whether its name now stands for another."""
        name, found = task.image, self._engine.required(task.image)
        now = PinnedImage(name, found.id, found.digest)
        pin = pin or self._first_seen.setdefault(name, now)
        if pin.is_same(now):
            return now, False
        change = f"{name} was the image {pin.id} when this run first used it, and is now {now.id}."
        way_out = f"To use the new one, put its id in the run's {PINS}."
        if not self._engine.present(pin.id):
            # No build can be had again: a run removes its own to make room, and each Ray node makes its own.
            if task.build_context:
                self._warn(name, f"{change} The run goes on with this build of the same files.")
                return now, False
            back = f"Pull {pin.digest}" if pin.digest else "Bring the old one back"
            raise SetupError(f"{change} {back}, or start another run. {way_out}")
        self._warn(name, f"{change} The run keeps to the old one. {way_out}")
        return pin, True

    def _warn(self, name: str, text: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            log.warning("%s", text)
