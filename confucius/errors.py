"""Failures that end a run, typed by whose they are."""

from collections.abc import Iterable
from typing import Any, Literal

__all__ = ["InfrastructureError", "SetupError"]  # the public ones

# Messages may be reworded, so code that tells failures apart goes by one of these. Most failures need none.
Code = Literal[
    "",
    # In the user's set-up
    "credentials",
    "no_credit",
    "unknown_model",
    "no_tool_calls",
    "unknown_task",
    "format_version",
    # At the provider
    "throttled",
    "overloaded",
    "server_error",
    "stalled",
    "stream_cut",
    "connection",
    "provider_error",
    "rejected",  # for what one request holds
]


class CodedError(Exception):
    def __init__(self, *args: object, code: Code = "") -> None:
        super().__init__(*args)
        self.code = code


class SetupError(CodedError):
    """The user must change something. The message is one line: the cause, then the fix."""


class InfrastructureError(CodedError):
    """A fault of ours, of the provider or of Docker. Worth retrying, and never scored."""


class LimitReached(Exception):
    """The run used up something it was allowed. Its patch is still graded."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


def to_wire(error: Exception, kinds: Iterable[type[Exception]]) -> dict[str, Any]:
    """Plain JSON for another process, which knows the error as the first of `kinds` that it is."""
    kind = next(kind for kind in kinds if isinstance(error, kind))
    arguments = [error.reason, error.detail] if isinstance(error, LimitReached) else [str(error)]
    return {"error": kind.__name__, "arguments": arguments, "code": getattr(error, "code", "")}


def from_wire(message: dict[str, Any], kinds: Iterable[type[Exception]]) -> Exception:
    error = {kind.__name__: kind for kind in kinds}[message["error"]](*message["arguments"])
    if isinstance(error, CodedError):
        error.code = message.get("code", "")
    return error
