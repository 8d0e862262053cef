"""The one way to stop work from another thread: a batch, a rollout or a model call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from confucius.errors import InfrastructureError

if TYPE_CHECKING:  # the container does not pay for it
    from concurrent.futures import Future

T = TypeVar("T")


class Cancelled(InfrastructureError):
    """The caller no longer wants the result."""


class Cancellation:
    """Any number of threads may share one. `cancel` returns at once, and ends each of their waits."""

    def __init__(self) -> None:
        self.cancelled = False
        self._callbacks: list[Callable[[], None]] = []
        # Reentrant, so that a signal handler may cancel.
        self._lock = threading.RLock()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for callback in list(self._callbacks):
                callback()

    @contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        """Within the block, cancelling calls `callback`, which must be quick and may run twice."""
        with self._lock:
            self._callbacks.append(callback)
            if self.cancelled:
                callback()
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(callback)

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled("It was cancelled.")

    def wait(self, seconds: float | None = None) -> bool:
        """Sleeps for that long, or until it is cancelled, which gives True."""
        with self.calling((woken := threading.Event()).set):
            return woken.wait(seconds)

    def result_of(self, future: "Future[T]", seconds: float | None = None) -> T:
        """Waits for it, or raises Cancelled or TimeoutError. It is left to run: others may be waiting too."""
        woken = threading.Event()
        future.add_done_callback(lambda _: woken.set())
        with self.calling(woken.set):
            woken.wait(seconds)
        self.check()
        return future.result(0)
