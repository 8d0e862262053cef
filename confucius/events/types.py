"""Everything that can happen in a run. `docs/formats.md` describes the stored form."""

import time as clock
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

LOG_VERSION = 2
# The tool whose call ends a run.
GIVE_UP = "give_up"


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json
    # What the model sent, when that was not a JSON object. Such a call is answered, never run.
    malformed: str | None = None


@dataclass(frozen=True)
class Usage:
    """Token counts that never overlap, whatever the provider's own convention."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
        )


@dataclass(frozen=True)
class Tokens:
    """The ids that a self-hosted server saw and sampled in one call."""

    prompt: list[int]
    sampled: list[int]
    logprobs: list[float]
    temperature: float | None = None
    # Their version. If they changed during the reply: each, with commas between.
    weights: str | None = None
    # In a log, `prompt` leaves out this many leading ids of the previous call's prompt + sampled ids.
    shared: int = 0
    # Only the gateway's record keeps these: a mixture of experts' choices, as base64, and the values that were sent.
    routed_experts: str | None = None
    sampling: Json | None = None


@dataclass(frozen=True)
class Event:
    time: float = field(default_factory=clock.time, kw_only=True, compare=False)


@dataclass(frozen=True)
class Start(Event):
    """The first event of every log."""

    task_id: str
    model: str
    system: str
    tools: list[ToolSpec]
    repo: str | None
    settings: Json
    agent_version: str
    version: int = LOG_VERSION


@dataclass(frozen=True)
class Message(Event):
    """Text for the model in the user's turn. The first one is the task."""

    text: str
    # "system": another agent's system or developer message in the middle of a conversation.
    source: Literal["task", "harness", "user", "summary", "system"] = "harness"
    # As data URLs. An empty list is not stored.
    pictures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reply(Event):
    """One answer of the model. Each starts a step."""

    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    reasoning: str = ""
    # "length": cut by the output limit, so its calls are answered but never run.
    # "paused": it has no call, and the server did not give it as the model's answer.
    stop: Literal["done", "length", "refusal", "paused"] = "done"
    model: str = ""
    usage: Usage = Usage()
    cost: float | None = None  # USD; None when the price is unknown
    seconds: float = 0.0
    # The provider's own form (signed thinking, say), which its adapter sends back unchanged.
    native: Json | None = None
    tokens: Tokens | None = None
    # Where the server could not read the call that the model wrote: its reason.
    rejection: str = ""
    # The address that answered, without its password.
    server: str = ""


@dataclass(frozen=True)
class Result(Event):
    """The answer to one tool call. `output` is valid text and never blank."""

    call_id: str
    tool: str
    output: str
    is_error: bool = False
    exit_code: int | None = None
    seconds: float = 0.0
    pictures: list[str] = field(default_factory=list)  # as in a Message


@dataclass(frozen=True)
class Changes(Event):
    """What a step did to the machine. Applying these in order rebuilds any step."""

    step: int
    diff: str = ""
    # The parts of the shell's state that changed, each as a bash script.
    shell: dict[str, str] = field(default_factory=dict)
    # Paths that the patch cannot carry, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Compaction(Event):
    """From here on the model sees less of the history. The log keeps all of it."""

    # Call id -> the short text shown in place of its result.
    masked: dict[str, str] = field(default_factory=dict)
    # The steps up to and including this one give way to a model's `summary` and our own `digest`.
    through_step: int = 0
    summary: str = ""
    digest: str = ""
    tokens_before: int = 0
    usage: Usage = Usage()
    cost: float | None = 0.0


@dataclass(frozen=True)
class Notice(Event):
    """Something for people to read, such as a retry. The model never sees it."""

    text: str
    kind: str = "info"
    # Of the model call that wrote the text, if one did.
    usage: Usage = Usage()
    cost: float | None = 0.0


@dataclass(frozen=True)
class End(Event):
    """The last event. A "finished" or "limit" run is graded; a "failed" one gets no reward."""

    status: Literal["finished", "limit", "failed"]
    # finished: done, gave_up, refusal.
    # limit: max_steps, max_cost, max_total_tokens, timeout, slips, context, disk, memory, damage, crash.
    # failed: setup, infrastructure, signal.
    reason: str
    detail: str = ""
    exit_code: int = 0
    # Of the error that a failed run ended in, if it has one: see `errors.Code`.
    code: str = ""


Turn = Message | Reply | Result
