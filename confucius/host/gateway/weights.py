"""A trainer's weight updates: model calls wait while one is under way, and carry the version after it."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import InfrastructureError
from confucius.events.tokens import joined_versions
from confucius.events.types import Reply
from confucius.host.engines.stalls import awake
from confucius.models.base import Model, OnText, Request
from confucius.models.retry import Transient


class WeightsState(NamedTuple):
    # Counts the changes, so that a Ray node can ignore one that arrives late.
    serial: int = 0
    paused: bool = False
    version: str = ""


class Weights:
    """Shared by a gateway's rollouts. Any thread may use it."""

    def __init__(self) -> None:
        self.state = WeightsState()
        self.on_change: Callable[[], None] = lambda: None
        self._changed = threading.Condition()
        self._paused_before = self._since = 0.0
        # The version after each update, and those that the servers have reported since the last.
        self.history: list[str] = [""]
        self.reported: set[str] = set()
        # Another process may have used the same labels, or none, for other weights.
        self._own = os.urandom(16)

    def update(self, *, paused: bool, version: str | None = None) -> None:
        with self._changed:
            serial, _, old = self.state
            self.follow(WeightsState(serial + 1, paused, old if version is None else version))
        self.on_change()

    def follow(self, state: WeightsState) -> None:
        with self._changed:
            if state.serial > self.state.serial:
                self._paused_before, self._since = self.paused_seconds(), awake()
                self.state, self.reported = state, set()
                if state.version != self.history[-1]:
                    self.history.append(state.version)
                self._changed.notify_all()

    def paused_seconds(self) -> float:
        """In all, so far."""
        with self._changed:
            return self._paused_before + (awake() - self._since if self.state.paused else 0.0)

    def salt(self, label: str) -> str:
        """For a server's prefix cache. Rollouts share it until there is any sign of new weights."""
        signs = self._own, label, self.state.serial, max(len(self.reported), 1)
        return sha256(repr(signs).encode()).hexdigest()[:32]

    def wait(self, cancel: Cancellation) -> WeightsState:
        """Returns once no update is under way."""
        with cancel.calling(self._wake), self._changed:
            while self.state.paused:
                cancel.check()
                self._changed.wait()
            return self.state

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


class HeldForUpdates:
    """A model whose calls wait for an update's end, and are asked again if one made them fail."""

    def __init__(self, model: Model, weights: Weights, label: str, cancel: Cancellation) -> None:
        """`label` is the version until an update names one."""
        self.name = model.name
        self._model, self._weights, self._cancel = model, weights, cancel
        self._label = label

    @property
    def window(self) -> int | None:
        return self._model.window

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        while True:
            state = self._weights.wait(self._cancel)
            first = len(self._weights.history)
            try:
                reply = self._model.complete(request, on_text)
                break
            except (Transient, InfrastructureError):
                if self._weights.state == state or self._cancel.cancelled:
                    raise
        if not reply.tokens:
            return reply
        if reply.tokens.weights:  # a version that the server gave stands
            if self._weights.state == state:
                self._weights.reported.update(reply.tokens.weights.split(","))
            return reply
        # The weights may have changed under it, and only the update's end names the new ones.
        with suppress(Cancelled):  # its cost still counts
            self._weights.wait(self._cancel)
        versions = [each or self._label for each in (state.version, *self._weights.history[first:])]
        return replace(reply, tokens=replace(reply.tokens, weights=joined_versions(versions)))
