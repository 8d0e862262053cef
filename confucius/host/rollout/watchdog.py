"""Tells an agent when its time is up, and stops a container that is cancelled or overdue."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError
from confucius.host.engines import Box
from confucius.host.gateway.gateway import Session

# This long after it was told that its time is up, the agent is taken to be stuck.
OVERTIME = 60.0
# Between SIGTERM, on which the agent writes its patch, and SIGKILL.
GRACE = 5.0
# The clock jumps when a retried call is answered, so no sleep is longer.
_POLL_SECONDS = 1.0


class Watchdog:
    def __init__(
        self, container: Box, session: Session, cancellation: Cancellation, time_is_up: Callable[[], object]
    ) -> None:
        self.stopped: Literal["", "cancelled", "timeout"] = ""
        self._container, self._cancellation, self._time_is_up = container, cancellation, time_is_up
        self._clock, self._timeout = session.clock, session.settings.timeout
        self._wake, self._done = Cancellation(), Cancellation()

    @contextmanager
    def watching(self) -> Iterator[None]:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        try:
            with self._cancellation.calling(self._wake.cancel):
                yield
        finally:
            self._done.cancel()
            self._wake.cancel()

    def _watch(self) -> None:
        woken = self._sleep()
        if self._done.cancelled:
            return
        self.stopped = "cancelled" if woken else "timeout"
        for signal in ("SIGTERM", "SIGKILL"):
            with suppress(InfrastructureError):
                self._container.kill(signal)
            if self._done.wait(GRACE):
                return

    def _sleep(self) -> bool:
        """Until woken, which gives True, or overdue."""
        if not self._timeout:
            return self._wake.wait()
        if self._sleep_until(self._timeout):
            return True
        with suppress(OSError):  # on a full disk, the signals still end it
            self._time_is_up()
        return self._sleep_until(self._timeout + OVERTIME)

    def _sleep_until(self, due: float) -> bool:
        while (left := due - self._clock.used()) > 0:
            if self._wake.wait(min(max(left, 0.1), _POLL_SECONDS)):
                return True
        return False
