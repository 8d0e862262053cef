"""A trainer's weight updates: model calls wait while one is under way, and carry the version after it."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError
from confucius.events.types import Reply
from confucius.host.engines.stalls import awake
from confucius.models.base import Model, OnText, Request
from confucius.models.retry import Transient
from confucius.settings import Settings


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

    def update(self, *, paused: bool, version: str | None = None) -> None:
        with self._changed:
            serial, _, old = self.state
            self.follow(WeightsState(serial + 1, paused, old if version is None else version))
        self.on_change()

    def follow(self, state: WeightsState) -> None:
        with self._changed:
            if state.serial > self.state.serial:
                self._paused_before, self._since = self.paused_seconds(), awake()
                self.state = state
                self._changed.notify_all()

    def paused_seconds(self) -> float:
        """In all, so far."""
        with self._changed:
            return self._paused_before + (awake() - self._since if self.state.paused else 0.0)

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

    def __init__(self, model: Model, weights: Weights, settings: Settings, cancel: Cancellation) -> None:
        self.name = model.name
        self._model, self._weights, self._cancel = model, weights, cancel
        self._label = settings.weights_version or None

    @property
    def window(self) -> int | None:
        return self._model.window

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        while True:
            state = self._weights.wait(self._cancel)
            try:
                reply = self._model.complete(request, on_text)
                break
            except (Transient, InfrastructureError):
                if self._weights.state == state or self._cancel.cancelled:
                    raise
        # A version that the server gave stands.
        if state.version and reply.tokens and reply.tokens.weights in (None, self._label):
            return replace(reply, tokens=replace(reply.tokens, weights=state.version))
        return reply
