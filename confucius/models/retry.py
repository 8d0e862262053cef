"""Trying again: how long to wait, and when to give up."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import Code, CodedError, InfrastructureError, SetupError
from confucius.events.types import Reply
from confucius.models.base import Model, OnText, Request
from confucius.models.rate_limits import TokenLimit

_LONGEST_RETRY_AFTER = 120.0


class Transient(CodedError):
    """One attempt failed, and the next may not."""

    def __init__(
        self,
        message: str,
        code: Code = "provider_error",
        *,
        throttled: bool = False,
        retry_after: float = 0.0,
        limit: TokenLimit | None = None,
    ) -> None:
        super().__init__(message, code=code)
        self.throttled = throttled
        self.retry_after = retry_after
        self.limit = limit


class Backoff:
    """The waits between attempts. Share one between threads, and a throttled call holds them all back."""

    def __init__(self, first: float = 0.5, longest: float = 60.0) -> None:
        self._first = first
        self._longest = longest
        self._held_until = 0.0
        self._lock = threading.Lock()

    def delay(self, attempt: int, failure: Transient) -> float:
        """Seconds to wait after the failure of an attempt, counted from 0."""
        doubled: float = min(self._first * 2 ** min(attempt, 30), self._longest)
        asked = min(failure.retry_after, _LONGEST_RETRY_AFTER)
        if failure.throttled:
            with self._lock:
                self._held_until = max(self._held_until, time.monotonic() + (asked or doubled))
        return _jittered(max(doubled, asked))

    def held(self) -> float:
        """Seconds to wait before any call. They differ, so that the callers do not all return at once."""
        left = self._held_until - time.monotonic()
        return _jittered(left) if left > 0 else 0.0


def _jittered(seconds: float) -> float:
    from random import uniform

    return seconds * uniform(1.0, 1.25)


@dataclass
class Retrying:
    """Sends each request to the model for its purpose, until a whole reply comes back."""

    model: Model
    summarizer: Model
    retries: int
    backoff: Backoff
    cancel: Cancellation
    on_retry: Callable[[str], None] | None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def window(self) -> int | None:
        return self.model.window

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        model = self.summarizer if request.purpose == "summary" else self.model
        delay = 0.0
        for attempt in count():
            self._wait(delay)
            try:
                return model.complete(request, on_text)
            except Transient as failure:
                # Also after the last attempt: the others who share the back-off should still wait.
                delay = self.backoff.delay(attempt, failure)
                if attempt >= self.retries:
                    if failure.code == "credentials":
                        raise SetupError(str(failure), code=failure.code) from None
                    raise InfrastructureError(
                        f"{failure} Gave up after {attempt + 1} attempt{'s' if attempt else ''}: "
                        "run it again later, or raise `retries`.",
                        code=failure.code,
                    ) from None
                if self.on_retry:
                    self.on_retry(f"{failure} Retry {attempt + 1} of {self.retries} in {delay:.1f} s.")
        raise AssertionError("unreachable")

    def _wait(self, seconds: float) -> None:
        while not self.cancel.wait(seconds):
            if not (seconds := self.backoff.held()):
                return
        raise Cancelled("The model call was cancelled.")
