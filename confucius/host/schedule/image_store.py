"""A batch's images: pulled ahead of need, and dropped when the disk runs short."""

import logging
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError
from confucius.host.engines import Engine, disk
from confucius.host.engines.disk import GIGABYTE
from confucius.host.schedule.engine_use import refuse_unfit
from confucius.host.schedule.options import Options
from confucius.host.schedule.pins import Pins
from confucius.host.store.files import write_whole
from confucius.host.store.spill import alike
from confucius.host.store.task import Task
from confucius.host.tasks import build_image, packs
from confucius.host.tasks.sealing import REPOSITORY as SEALED
from confucius.host.threads import cached_property, in_background

log = logging.getLogger(__name__)

PULLS_AT_ONCE = 4
# The room a pull is given until one has shown how large these images are.
FIRST_GUESS = 2 * GIGABYTE
RUN_FOLDER_RESERVE = 256 << 20
# Docker Hub counts the pulls of the last six hours.
THROTTLED_SECONDS = 7 * 3600.0
_LONGEST_PAUSE = 600.0


class ImageStore:
    """Only images that this run pulled or built are ever dropped. `pulled.txt` lists them across launches.

    Where the engine has a cache, this machine's copy of any idle image may be evicted, which loses nothing.
    """

    def __init__(self, engine: Engine, folder: Path, options: Options, cancellation: Cancellation) -> None:
        self._ledger = folder / "pulled.txt"
        self.pins = Pins(engine)
        self._engine, self._options = engine, options
        self._cancellation = cancellation
        self._changed = threading.Condition()
        self._pulled: set[str] = set()
        self._jobs_left: Counter[str] = Counter()
        self._holders: Counter[str] = Counter()
        self._upcoming: OrderedDict[str, Task] = OrderedDict()
        self._fetches: dict[str, Future[None]] = {}
        self._short_of_room: set[str] = set()
        self._pulling = 0
        self._largest = 0

    def expect(self, tasks: Iterable[Task]) -> None:
        """One task for each job to come, in order."""
        if self._ledger.exists():
            self._pulled = set(self._ledger.read_text().splitlines())
        for group in alike(tasks):
            for task in group[0].by_image():
                self._jobs_left[task.image] += len(group)
                self._upcoming.setdefault(task.image, task)

    @contextmanager
    def holding(self, task: Task) -> Iterator[None]:
        """For the length of one job, in which the task's images are not dropped."""
        with ExitStack() as stack:
            for each in task.by_image():
                stack.enter_context(self._holding(each))
            yield

    @contextmanager
    def _holding(self, task: Task) -> Iterator[None]:
        with self._changed:
            self._holders[task.image] += 1
            self._upcoming.pop(task.image, None)
        try:
            with self._engine.using(task.image):
                yield
        finally:
            with self._changed:
                self._holders[task.image] -= 1
                # A pool does not call `expect` for its jobs, so the count may be 0 already.
                self._jobs_left[task.image] = max(0, self._jobs_left[task.image] - 1)
                wanted = self._jobs_left[task.image] > 0 or self._holders[task.image]
                if self._options.drop_images and not wanted:
                    if task.image in self._pulled:
                        self._drop(task.image)
                    else:
                        self._evict(task.image)
                self._changed.notify_all()

    def fetch(self, task: Task, cancellation: Cancellation) -> None:
        """Returns once the task's images are here. Raises DiskFull, or what `Engine.pull` does."""
        for each in task.by_image():
            with self._changed:
                fetch = self._fetches.get(each.image)
                # Even a finished fetch is repeated: it may have failed, or the image may be gone again.
                if not fetch or fetch.done():
                    fetch = self._begin_fetch(each)
            cancellation.result_of(fetch)
        self._pull_ahead()

    def _begin_fetch(self, task: Task) -> Future[None]:
        def fetch() -> None:
            with self._engine.using(task.image):
                self._fetch(task)

        self._fetches[task.image] = in_background(fetch)
        return self._fetches[task.image]

    def _pull_ahead(self) -> None:
        with self._changed:
            ahead = islice(self._upcoming.values(), min(self._options.concurrency, PULLS_AT_ONCE))
            for task in ahead:
                if task.image not in self._fetches and not self._shortage(task.image, PULLS_AT_ONCE):
                    self._begin_fetch(task)

    def _fetch(self, task: Task) -> None:
        refuse_unfit(self._engine, task)
        here = self._engine.present(task.image)
        with self._changed:
            self._short_of_room.add(task.image)
            try:
                self._wait_for_room(task.image, pulls=0 if here else 1)
            finally:
                self._short_of_room.remove(task.image)
            if here:
                return
            self._pulling += 1
        try:
            log.info("%s %s", "Building" if task.build_context else "Pulling", task.image)
            if task.build_context:
                build_image(self._engine, task)
            is_ours = bool(task.build_context) or self._pull(task.image)
            size = self._engine.required(task.image).size
            with self._changed:
                self._largest = max(self._largest, size)
                if is_ours:
                    self._pulled.add(task.image)
                    self._save()
        finally:
            with self._changed:
                self._pulling -= 1
                self._changed.notify_all()

    def _pull(self, image: str) -> bool:
        """Waits out a registry's rate limit, which would otherwise fail every task that is left."""
        pause, deadline = self._options.retry_wait, time.monotonic() + THROTTLED_SECONDS
        while True:
            try:
                return self._engine.pull(image, self._options.mirror)
            except InfrastructureError as error:
                if error.code != "throttled" or not pause or time.monotonic() > deadline:
                    raise
                log.warning("%s The next try is in %g s.", error, pause)
            self._cancellation.wait(pause)
            self._cancellation.check()
            pause = min(3 * pause, _LONGEST_PAUSE)

    def _wait_for_room(self, image: str, pulls: int) -> None:
        while True:
            self._cancellation.check()
            if shortage := self._shortage(image, pulls):
                self._make_room(shortage)
            elif pulls and self._pulling >= PULLS_AT_ONCE:
                self._changed.wait(1)
            else:
                return

    def _make_room(self, shortage: disk.DiskFull) -> None:
        """Removes one image, or waits a moment if one will be idle later, or else raises."""

        def is_short(folder: Path | None) -> bool:
            return bool(folder and folder.exists() and disk.same_disk(folder, shortage.path))

        shared = self._engine.shared_folder()
        evicts = bool(shared) and is_short(self._image_folder)
        ours = self._pulled if not shared or is_short(shared) else set()
        if evicts and self._evict():
            return
        if idle := [image for image in ours if not self._holders[image]]:
            # One that was pulled ahead goes last, and can be pulled again.
            self._drop(min(idle, key=self._jobs_left.__getitem__))
        # An image whose job is not itself stuck here can go when that job ends.
        elif self._pulling or (set(+self._holders) if evicts else ours) - self._short_of_room:
            self._changed.wait(1)
        else:
            raise shortage

    def _shortage(self, image: str, pulls: int) -> disk.DiskFull | None:
        if not (reserve := self._options.min_free_disk * GIGABYTE):
            return None
        # While it is unpacked, an image's download is on the disk too.
        with_pulls = reserve + (pulls and pulls + self._pulling) * (1.5 * self._largest or FIRST_GUESS)
        shared = self._engine.shared_folder()
        grows = shared and shared.exists() and not self._engine.is_cached(image)
        for path, needed in (
            (self._image_folder, with_pulls),
            (shared if grows else None, with_pulls),
            (self._ledger.parent, min(reserve, RUN_FOLDER_RESERVE)),
        ):
            if path and (free := disk.free_bytes(path)) < needed:
                return disk.DiskFull(path, free, needed)
        return None

    @cached_property
    def _image_folder(self) -> Path | None:
        return self._engine.image_folder()

    def _drop(self, image: str) -> None:
        log.info("Dropping %s", image)
        self._pulled.discard(image)
        # The engine refuses while someone else's container uses it.
        with suppress(InfrastructureError):
            self._engine.drop(image)
        packs.sweep(self._engine)
        self._save()

    def _evict(self, image: str = "") -> bool:
        if evicted := self._engine.evict(SEALED, image):
            packs.sweep(self._engine)
        return evicted

    def _save(self) -> None:
        write_whole(self._ledger, "".join(f"{image}\n" for image in sorted(self._pulled)))
