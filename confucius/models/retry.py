"""Trying again: how long to wait, and when to give up."""

import math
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
# Times `retries`, for a call that is throttled while others get through.
_WHILE_CROWDED = 4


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
        # When any of the calls last got a reply.
        self.answered = -math.inf

    def delay(self, attempt: int, failure: Transient, *, holds: bool = True) -> float:
        """Seconds to wait after the failure of an attempt, counted from 0."""
        doubled: float = min(self._first * 2 ** min(attempt, 30), self._longest)
        asked = min(failure.retry_after, _LONGEST_RETRY_AFTER)
        if failure.throttled and holds:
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
        delay, failed = 0.0, time.monotonic()
        for attempt in count():
            self._wait(delay)
            try:
                reply = model.complete(request, on_text)
            except Transient as failure:
                # Then the account works, and this call has only lost the race for its share.
                is_crowded = failure.throttled and self.backoff.answered > failed
                most, failed = self.retries * (_WHILE_CROWDED if is_crowded else 1), time.monotonic()
                # After the last of its retries the others should still wait, but not for a call that may never pass.
                delay = self.backoff.delay(attempt, failure, holds=attempt <= self.retries)
                if attempt >= most:
                    raise _giving_up(failure, attempt + 1) from None
                if self.on_retry:
                    self.on_retry(f"{failure} Retry {attempt + 1} of {most} in {delay:.1f} s.")
            else:
                self.backoff.answered = time.monotonic()
                return reply
        raise AssertionError("unreachable")

    def _wait(self, seconds: float) -> None:
        while not self.cancel.wait(seconds):
            if not (seconds := self.backoff.held()):
                return
        raise Cancelled("The model call was cancelled.")


def _giving_up(failure: Transient, attempts: int) -> SetupError | InfrastructureError:
    if failure.code == "credentials":
        return SetupError(str(failure), code=failure.code)
    said = f"{failure} Gave up after {attempts} attempt{'s' * (attempts > 1)}: run it again later, or raise `retries`."
    if failure.code == "throttled" and not failure.limit:
        said += " If only long prompts fail, the account's limit on tokens is too low: raise it, or set `context_limit`."
    return InfrastructureError(said, code=failure.code)
