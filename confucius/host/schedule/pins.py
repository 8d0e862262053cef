"""Keeping a run on the images that it began with, although their names may be given to others."""

import logging
from dataclasses import replace

from confucius.errors import SetupError
from confucius.host.engines import Engine
from confucius.host.schedule.job import Job
from confucius.host.store.images import PINS, PinnedImage

log = logging.getLogger(__name__)


class Pins:
    """One machine's. A job brings its run's pin, and until there is one, the first sight here counts."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._first_seen: dict[str, PinnedImage] = {}
        self._warned: set[str] = set()

    def hold(self, job: Job) -> Job:
        """The job, on its pinned image. Raises SetupError if that is gone."""
        name, found = job.task.image, self._engine.required(job.task.image)
        now = PinnedImage(name, found.id, found.digest)
        # Such a name follows from the Dockerfile's folder, and no two builds of it have one id.
        pin = now if job.task.build_context else job.image or self._first_seen.setdefault(name, now)
        if pin.is_same(now):
            return replace(job, image=now)
        change = f"{name} was the image {pin.id} when this run first used it, and is now {now.id}."
        way_out = f"To use the new one, put its id in the run's {PINS}."
        if not self._engine.present(pin.id):
            back = f"Pull {pin.digest}" if pin.digest else "Bring the old one back"
            raise SetupError(f"{change} {back}, or start another run. {way_out}")
        if name not in self._warned:
            self._warned.add(name)
            log.warning("%s The run keeps to the old one. %s", change, way_out)
        return replace(job, task=replace(job.task, image=pin.id), image=pin)
