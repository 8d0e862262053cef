"""The tasks of a large source, kept as they were read, so that resuming need not read and check each row again."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import cache_root, digest
from confucius.host.bundle.inputs import PACKAGE
from confucius.host.store.spill import TaskSpill, alike
from confucius.host.store.task import Task
from confucius.host.tasks.formats import format_of

log = logging.getLogger(__name__)

MOST_KEPT = 3
_NO_CACHE = (OSError, RuntimeError, SetupError)  # it only saves time

Changes = dict[Path, tuple[int, ...]]


@dataclass(frozen=True)
class Reading:
    tasks: list[Task]
    whole: int
    lacking: list[int]  # the places of those that are not yet gradable


def last_changes(files: Iterable[Path]) -> Changes:
    found = {file: file.stat() for file in files}
    return {
        file: (each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for file, each in found.items()
    }


def remembered(
    request: str, before: Changes, content: Callable[[], str], read: Callable[[TaskSpill], Reading]
) -> Reading:
    """What `read` gives, now or earlier. `content` identifies what the files held once `before` had been taken."""
    with suppress(*_NO_CACHE):
        if (entry := _entry(request)).exists():
            if reading := _restored(entry, _stamp(content())):
                return reading
            entry.unlink()
    with _warnings() as warnings:
        reading = read(spill := TaskSpill())
    with suppress(*_NO_CACHE):
        if spill.is_on_disk and (stamp := _stamp(content())) and last_changes(before) == before:
            _save(_entry(request), stamp, spill, reading, warnings)
    return reading


def _entry(request: str) -> Path:
    return cache_root() / "tasks" / digest(ascii((request, os.getcwd())))  # an image can be a relative path


def _restored(entry: Path, stamp: str) -> Reading | None:
    if not (found := TaskSpill.restore(entry, stamp)):
        return None
    tasks, (whole, lacking, graders, warnings) = found
    if any(format_of(tasks[at]).grader(tasks[at]) != grader for at, grader in graders):
        return None
    os.utime(entry)
    for warning in warnings:
        log.warning("%s", warning)
    return Reading(tasks, whole, lacking)


def _save(entry: Path, stamp: str, spill: TaskSpill, reading: Reading, warnings: list[str]) -> None:
    places, graders = {task.id: at for at, task in enumerate(reading.tasks)}, {}
    for task, *_ in alike(reading.tasks):
        if task.grading.folder:  # it was read from other files too
            return
        graders[task.grading.kind] = places[task.id], format_of(task).grader(task)
    entry.parent.mkdir(exist_ok=True)
    spill.save(entry, stamp, reading.tasks, (reading.whole, reading.lacking, [*graders.values()], warnings))
    for old in sorted(entry.parent.iterdir(), key=os.path.getmtime)[:-MOST_KEPT]:
        old.unlink()


def _stamp(revision: str) -> str:
    """An entry is never flushed, so after a power cut it may have holes. It counts only until the machine restarts."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return digest(revision, boot, sys.version, *sorted(PACKAGE.rglob("*.py")))


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Those that this thread gives about tasks."""
    said, thread, logger = list[str](), threading.get_ident(), logging.getLogger("confucius")

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                said.append(record.getMessage())
            if logging.lastResort and not is_heard:  # which any handler would otherwise silence
                logging.lastResort.handle(record)

    is_heard = logger.hasHandlers()
    logger.addHandler(listener := Listener(logging.WARNING))
    try:
        yield said
    finally:
        logger.removeHandler(listener)
