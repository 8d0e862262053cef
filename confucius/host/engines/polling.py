"""One thread that looks at every box, however many there are."""

import os
import threading
import time
from contextlib import suppress
from typing import Generic, Protocol, TypeVar


class Watcher(Protocol):
    def look(self) -> None: ...


W = TypeVar("W", bound=Watcher)


class Poller(Generic[W]):
    """Calls `look` on each of `watchers`, holding `lock`. The thread ends when none is left."""

    def __init__(self, interval: float) -> None:
        self.lock = threading.RLock()
        self.watchers: set[W] = set()
        self._interval = interval
        self._polling: set[int] = set()  # process ids, since a fork has no threads

    def add(self, watcher: W) -> None:
        with self.lock:
            self.watchers.add(watcher)
            if os.getpid() not in self._polling:
                self._polling.add(os.getpid())
                threading.Thread(target=self._poll, name="watcher", daemon=True).start()

    def remove(self, watcher: W) -> bool:
        """Whether it was there. No look at it is under way afterwards."""
        with self.lock:
            was_there = watcher in self.watchers
            self.watchers.discard(watcher)
            return was_there

    def _poll(self) -> None:
        while True:
            time.sleep(self._interval)
            with self.lock:
                if not (watchers := list(self.watchers)):
                    return self._polling.remove(os.getpid())
            for watcher in watchers:
                with self.lock, suppress(OSError):  # the box has just stopped
                    if watcher in self.watchers:
                        watcher.look()
