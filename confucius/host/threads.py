"""The host's background work. None of it keeps the process alive, as a ThreadPoolExecutor's would."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

_loops: list["AbstractEventLoop"] = []
_starting = threading.Lock()


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, daemon=True).start()
    return future


def private_loop() -> "AbstractEventLoop":
    """One for the process, and never closed: an async client is tied to the loop that first ran it."""
    import asyncio  # slow to import, and most commands do without

    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            in_background(_loops[0].run_forever)
        return _loops[0]


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for all instances, so one slow task's tests would hold up every other's."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = nullcontext()  # type: ignore[assignment,unused-ignore]
