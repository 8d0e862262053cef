"""The one clock that a rollout's time limit is kept by. It runs only while the rollout can use the time."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confucius.agent.debug.clock import PauseClock


class RolloutClock:
    """`now` already stands still while the launcher does, and during a trainer's weight update.

    This also leaves out a person's pauses, and the time that a model call spends on anything but its reply.
    Calls may overlap, one for each conversation.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._lock = now, threading.Lock()
        self.pauses = PauseClock(now)
        # When each call under way began, and whether it is retried or held.
        self._calls: dict[int, tuple[float, bool]] = {}
        self.start()

    def start(self) -> None:
        self._began, self._wall = self._now(), time.monotonic()
        # The seconds wasted, and the wasted spans that a call under way may still overlap.
        self._wasted, self._spans = 0.0, list[tuple[float, float]]()

    def call_begins(self, conversation: int = 0) -> None:
        with self._lock:
            self._calls[conversation] = self._now(), False

    def call_is_retried(self, conversation: int = 0) -> None:
        with self._lock:
            if conversation in self._calls:
                self._calls[conversation] = self._calls[conversation][0], True

    def call_ends(self, reply_seconds: float, conversation: int = 0) -> None:
        with self._lock:
            self._spans.append((self._calls.pop(conversation)[0], self._now() - reply_seconds))
            if not self._calls:
                self._wasted, self._spans = self._wasted + _covered(self._spans), []

    @contextmanager
    def held(self, conversation: int = 0) -> Iterator[None]:
        """For a wait that is no doing of the rollout's, in place of a call or between two."""
        with self._lock:
            self._calls[conversation] = self._now(), True
        try:
            yield
        finally:
            self.call_ends(0.0, conversation)

    def used(self) -> float:
        return self._working() - self.pauses.seconds()

    def excused(self) -> float:
        """What the agent has to take off its own clock, which knows only of a person's pauses."""
        return max(0.0, time.monotonic() - self._wall - self._working())

    def silence(self) -> float:
        """How long the oldest call under way has counted. Whether a reply is being written is not known yet."""
        with self._lock:
            return max((self._now() - since for since, held in self._calls.values() if not held), default=0.0)

    def _working(self) -> float:
        with self._lock:
            now = self._now()
            waits = [(since, now) for since, held in self._calls.values() if held]
            return now - self._began - self._wasted - _covered(self._spans + waits)


def _covered(spans: list[tuple[float, float]]) -> float:
    seconds, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        seconds += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return seconds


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
