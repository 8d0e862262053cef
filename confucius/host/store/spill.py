"""Keeping a large dataset's tasks on disk, while callers hold them as if they were in memory."""

import os
import pickle
import tempfile
import weakref
from functools import lru_cache
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.bundle.cache import cache_root
from confucius.host.store.task import Task

IN_MEMORY = 16 << 20  # bytes of tasks, before the rest spill to the disk
_BULKY = ("prompt", "grading", "start")


class TaskSpill:
    """One thread fills it, and any may read. Its file has no name, and goes with its last task."""

    def __init__(self) -> None:
        self._seen = self._end = 0
        self._file = -1

    def keep(self, task: Task) -> Task:
        """The task itself, or an equal one that reads its bulky fields when they are asked for."""
        data = pickle.dumps(task)
        self._seen += len(data)
        if self._seen <= IN_MEMORY:
            return task
        try:
            if self._file < 0:
                cache_root().mkdir(parents=True, exist_ok=True)  # /tmp is often memory
                with tempfile.TemporaryFile(dir=cache_root()) as file:
                    self._file = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._file)
            written = 0
            while written < len(data):
                written += os.pwrite(self._file, data[written:], self._end + written)
        except OSError as error:
            raise SetupError(
                f"Cannot keep the tasks in {cache_root()}: {error.strerror}. Make room."
            ) from None
        spilled = object.__new__(SpilledTask)
        vars(spilled).update(vars(task), _place=(self, self._end, len(data)))
        for name in _BULKY:
            del vars(spilled)[name]
        self._end += len(data)
        return spilled


class SpilledTask(Task):
    _place: tuple[TaskSpill, int, int]

    def __new__(cls, **values: Any) -> Task:  # type: ignore[misc]
        return Task(**values)  # what `dataclasses.replace` gets

    def whole(self) -> Task:
        return _read_back(*self._place)

    prompt = property(lambda self: self.whole().prompt)
    grading = property(lambda self: self.whole().grading)
    start = property(lambda self: self.whole().start)

    def __eq__(self, other: object) -> bool:
        return self is other or self.whole() == other

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.whole()),)

    def to_json(self) -> Json:
        return self.whole().to_json()


@lru_cache(maxsize=8)
def _read_back(spill: TaskSpill, offset: int, size: int) -> Task:
    task: Task = pickle.loads(os.pread(spill._file, size, offset))
    return task
