"""The one clock that a rollout's time limit is kept by. It runs only while the rollout can use the time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confucius.agent.debug.clock import PauseClock


class RolloutClock:
    """`now` already stands still while the launcher does, and during a trainer's weight update.

    This also leaves out a person's pauses, and the time that a model call spends on anything but its reply.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self.pauses = PauseClock(now)
        self.start()

    def start(self) -> None:
        self._began, self._wall = self._now(), time.monotonic()
        # Set as one, since other threads read it: the seconds wasted, when a call began, whether it was retried.
        self._calls: tuple[float, float | None, bool] = (0.0, None, False)

    def call_begins(self) -> None:
        self._calls = (self._calls[0], self._now(), False)

    def call_is_retried(self) -> None:
        self._calls = (*self._calls[:2], True)

    def call_ends(self, reply_seconds: float) -> None:
        self._calls = (self._calls[0] + max(0.0, self._call_seconds() - reply_seconds), None, False)

    @contextmanager
    def held(self) -> Iterator[None]:
        """For a wait that is no doing of the rollout's, in place of a call or between two."""
        self._calls = (self._calls[0], self._now(), True)
        try:
            yield
        finally:
            self.call_ends(0.0)

    def used(self) -> float:
        return self._working() - self.pauses.seconds()

    def excused(self) -> float:
        """What the agent has to take off its own clock, which knows only of a person's pauses."""
        return max(0.0, time.monotonic() - self._wall - self._working())

    def silence(self) -> float:
        """How long the call under way has counted. Whether a reply is being written is not known yet."""
        return 0.0 if self._calls[2] else self._call_seconds()

    def _working(self) -> float:
        wasted, since, retried = self._calls
        return (since if retried and since is not None else self._now()) - self._began - wasted

    def _call_seconds(self) -> float:
        since = self._calls[1]
        return 0.0 if since is None else self._now() - since


class SharedClock:
    """For a team, whose turns run side by side: it stands still while any of them is held."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._lock = now, threading.Lock()
        self._holders, self._since, self._held = 0, 0.0, 0.0

    def now(self) -> float:
        with self._lock:
            return (self._since if self._holders else self._now()) - self._held

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._since = self._now()
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._held += self._now() - self._since
