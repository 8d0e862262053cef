"""Notices that an engine's disk was full for a while, which a command in a box need not say."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from confucius.host.engines import disk
from confucius.host.engines.base import Engine
from confucius.host.engines.polling import Poller

_FULL = 1 << 20  # bytes
_poller = Poller["FullDisk"](0.1)


class FullDisk:
    def __init__(self, engine: Engine) -> None:
        self._folder, self.seen = _folder_of(engine), False

    @contextmanager
    def watched(self) -> Iterator[None]:
        _poller.add(self)
        try:
            yield
        finally:
            _poller.remove(self)

    def look(self) -> None:
        if not self.seen and self._folder:
            self.seen = disk.free_bytes(self._folder) < _FULL


@lru_cache(maxsize=8)
def _folder_of(engine: Engine) -> Path | None:
    return engine.image_folder()
