"""What the loop asks of a model, whichever provider serves it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from confucius.events.types import Json, Reply, ToolSpec, Turn

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Wishes:
    """What another agent asks for besides its turns and tools. The user's settings come first."""

    # By wire protocol: fields of its request, such as thinking and native tools, which only that adapter uses.
    fields: dict[str, Json] = field(default_factory=dict)
    no_calls: bool = False


@dataclass(frozen=True)
class Request:
    system: str
    tools: Sequence[ToolSpec]
    # A Message first; every Reply with calls is followed by one Result a call.
    # Between compactions each request extends the one before with the very same objects.
    turns: Sequence[Turn]
    # This many leading turns are older than the last edit of the history, so any reasoning
    # in them that is signed against what came before it is no longer valid.
    edited: int = 0
    # A "summary" goes to `summary_model`, may not call tools, and is no part of the conversation.
    purpose: Literal["step", "summary"] = "step"
    # None for our own agent.
    wishes: Wishes | None = None

    @property
    def forbids_calls(self) -> bool:
        return self.purpose == "summary" or bool(self.wishes and self.wishes.no_calls)

    def wished(self, protocol: str) -> Json:
        return self.wishes.fields.get(protocol, {}) if self.wishes else {}


class Model(Protocol):
    """Serves one rollout, one call at a time."""

    @property
    def name(self) -> str:
        """`<provider>/<name>`."""

    @property
    def window(self) -> int | None:
        """The most prompt tokens it takes, where known."""

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """One whole reply, with visible text passed to `on_text` as it arrives.

        Raises `ContextOverflow`, or one of `confucius.errors`.
        """


class ContextOverflow(Exception):
    """The prompt does not fit the model's window."""
