"""Keeping a large dataset's tasks on disk, while callers hold them as if they were in memory."""

import io
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.bundle.cache import cache_root
from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.store.variables import may_have_stand_ins

IN_MEMORY = 16 << 20  # bytes of tasks, before the rest spill to the disk
_BULKY = ("prompt", "grading", "start")
_LIGHT = [each.name for each in fields(Task) if each.name not in ("id", *_BULKY)]
# What tasks may differ in and still be alike. Any other field, and so any new one, tells them apart.
_OWN_TEXT = """
    script test_patch gold_patch fail_to_pass pass_to_pass selected_tests other_tests base_commit commit setup tests
""".split()  # noqa: SIM905
_light = attrgetter(*_LIGHT)
_needs = attrgetter(
    *(f"grading.{each.name}" for each in fields(Grading) if each.name not in _OWN_TEXT),
    *(f"start.{each.name}" for each in fields(TaskStart) if each.name not in _OWN_TEXT),
)
_NUMBER = 16  # digits

Finish = Callable[[Task], Task]


class TaskSpill:
    """One thread fills it, and any may read. Its file goes with its last task, unless it is saved."""

    def __init__(self) -> None:
        self._seen = self._end = 0
        self._file = -1
        # The light fields and the needs of each image's latest task.
        self._latest: dict[str, tuple[tuple[Any, ...], object]] = {}

    def keep(self, task: Task, finish: Finish | None = None) -> Task:
        """The task itself, or an equal one that reads its bulky fields when they are asked for.

        `finish` is applied first, or put off until then. It is a module's function that changes only a task's own text.
        """
        data = _pickled((task, finish))
        self._seen += len(data)
        if self._seen <= IN_MEMORY:
            return finish(task) if finish else task
        kind = _light(task), object() if may_have_stand_ins(data) else _needs(task)
        if self._latest.get(task.image) != kind:
            self._latest[task.image] = kind
        return _spilled(self, task.id, self._latest[task.image][0], self._append(data), len(data))

    def save(self, path: Path, stamp: str, tasks: Sequence[Task], notes: Any) -> None:
        """Gives the file a name, for `restore`. It raises OSError where a file system cannot."""
        listed = [(each.id, *each._place[1:]) if isinstance(each, SpilledTask) else each for each in tasks]
        start = self._append(pickle.dumps((listed, notes)))
        self._append(f"{start:0{_NUMBER}}{stamp}".encode())
        folder = os.open(path.parent, os.O_RDONLY)
        try:  # only with a folder's descriptor does Python follow the link
            os.link(f"/proc/self/fd/{self._file}", path.name, dst_dir_fd=folder)
        finally:
            os.close(folder)

    @classmethod
    def restore(cls, path: Path, stamp: str) -> tuple[list[Task], Any] | None:
        """The tasks and notes that were saved with this stamp, if they were."""
        spill = cls()._holding(os.open(path, os.O_RDONLY))
        end = os.fstat(spill._file).st_size - _NUMBER - len(stamp)
        last = os.pread(spill._file, _NUMBER + len(stamp), end)
        if last[_NUMBER:] != stamp.encode():
            return None
        listed, notes = pickle.loads(os.pread(spill._file, end - int(last[:_NUMBER]), int(last[:_NUMBER])))
        return [each if isinstance(each, Task) else _spilled(spill, *each) for each in listed], notes

    @property
    def is_on_disk(self) -> bool:
        return self._file >= 0

    def _holding(self, file: int) -> Self:
        self._file = file
        weakref.finalize(self, os.close, file)
        return self

    def _append(self, data: bytes) -> int:
        start = self._end
        try:
            if not self.is_on_disk:
                self._holding(_nameless_file(cache_root()))  # /tmp is often memory
            while (written := self._end - start) < len(data):
                self._end += os.pwrite(self._file, data[written:], self._end)
        except OSError as error:
            raise SetupError(
                f"Cannot keep the tasks in {cache_root()}: {error.strerror}. Make room."
            ) from None
        return start


class SpilledTask(Task):
    # Its spill, its light fields, which alike tasks share, and the offset and size of the rest.
    _place: tuple[TaskSpill, tuple[Any, ...], int, int]

    def __new__(cls, **values: Any) -> Task:  # type: ignore[misc]
        return Task(**values)  # what `dataclasses.replace` gets

    def whole(self) -> Task:
        spill, _, offset, size = self._place
        return _read_back(spill, offset, size)

    def __eq__(self, other: object) -> bool:
        return self is other or self.whole() == other

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.whole()),)

    def to_json(self) -> Json:
        return self.whole().to_json()


for _name in _BULKY:
    setattr(SpilledTask, _name, property(lambda self, name=_name: getattr(self.whole(), name)))  # type: ignore[misc]
for _at, _name in enumerate(_LIGHT):
    setattr(SpilledTask, _name, property(lambda self, at=_at: self._place[1][at]))  # type: ignore[misc]


def alike(tasks: Iterable[Task]) -> list[list[Task]]:
    """In groups whose first task answers for the others about images, services, variables and the grader.

    So nobody reads a whole dataset back to learn what it needs. Tasks that are in memory stay apart.
    """
    groups: dict[int, list[Task]] = {}
    for task in tasks:
        groups.setdefault(id(task._place[1] if isinstance(task, SpilledTask) else task), []).append(task)
    return list(groups.values())


def _spilled(spill: TaskSpill, name: str, light: tuple[Any, ...], offset: int, size: int) -> Task:
    task = object.__new__(SpilledTask)
    object.__setattr__(task, "id", name)
    object.__setattr__(task, "_place", (spill, light, offset, size))
    return task


def _pickled(value: object) -> bytes:
    pickler = pickle.Pickler(data := io.BytesIO())
    pickler.fast = True  # most of the time would go on noting each test's name, in case it came again
    pickler.dump(value)
    return data.getvalue()


def _nameless_file(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    try:  # only such a one can get a name later
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o600)
    except (AttributeError, OSError):
        with tempfile.TemporaryFile(dir=folder) as file:
            return os.dup(file.fileno())


@lru_cache(maxsize=8)
def _read_back(spill: TaskSpill, offset: int, size: int) -> Task:
    kept: tuple[Task, Finish | None] = pickle.loads(os.pread(spill._file, size, offset))
    task, finish = kept
    return finish(task) if finish else task
