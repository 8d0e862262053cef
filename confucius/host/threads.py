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

_loops: dict[str, "AbstractEventLoop"] = {}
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


def private_loop(purpose: str = "samplers") -> "AbstractEventLoop":
    """One for each purpose, and never closed: an async client is tied to the loop that first ran it."""
    import asyncio  # slow to import, and most commands do without

    with _starting:
        if purpose not in _loops:
            _loops[purpose] = asyncio.new_event_loop()
            in_background(_loops[purpose].run_forever)
        return _loops[purpose]


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for all instances, so one slow task's tests would hold up every other's."""

    def __init__(self, func: Callable[[Any], T]) -> None:
        super().__init__(func)
        self.lock = nullcontext()  # type: ignore[assignment,unused-ignore]
