"""Everything that can happen in a team. `docs/team.md` describes the stored form."""

import json
import time as clock
import uuid
from dataclasses import dataclass, field
from typing import Literal, get_args

from confucius.errors import SetupError
from confucius.events.codec import dumps
from confucius.events.types import Json, Usage
from confucius.host.store.ending import Ending
from confucius.host.store.records import read
from confucius.versions import check_version

TEAM_VERSION = 1

Role = Literal["architect", "researcher", "coder", "critic", "verifier"]
Stream = Literal["task", "research", "diff", "test"]
# From worst to best.
Standing = Literal["broken", "rejected", "unchecked", "unrefuted", "verified"]

ROLES: tuple[Role, ...] = get_args(Role)
STREAMS: tuple[Stream, ...] = get_args(Stream)
_STREAM_OF: dict[str, Stream] = {
    "researcher": "research",
    "coder": "diff",
    "critic": "diff",
    "verifier": "test",
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    # Whose work it is about. Empty for the team as a whole.
    role: str = ""
    turn: str = ""
    # A log holds each id once, however often it was sent.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: float = field(default_factory=clock.time)

    @property
    def stream(self) -> Stream:
        return _STREAM_OF.get(self.role, "task")

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, kw_only=True)
class Opened(Entry):
    """The first entry: all that a role may know of the task. Its `id` names the run."""

    task_id: str
    statement: str
    image: str
    settings: Json
    # The rest of a RolloutSpec that means the same on any machine, and the sidecars' limits.
    sandbox: Json
    sidecar: Json
    version: int = TEAM_VERSION
    # Patches by name. With these, the team writes none of its own, and only chooses.
    candidates: dict[str, str] = field(default_factory=dict)
    # Of those candidates that have any. Here and below, extras are as `Extras.to_text` gives them.
    extras: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Resumed(Entry):
    """A new coordinator took over. The turns that ran in the old one's process died with it."""


@dataclass(frozen=True, kw_only=True)
class Held(Entry):
    """Time that counts against no limit: the coordinator stood still, or a trainer made the team wait."""

    seconds: float


@dataclass(frozen=True, kw_only=True)
class Assigned(Entry):
    """One attempt at a job: a model's turn on `brief`, or else a run of `commands` in a sidecar."""

    job: str
    iteration: int
    candidate: str = ""
    brief: str = ""
    commands: list[str] = field(default_factory=list)
    # Applied before the turn begins.
    patch: str = ""
    extras: str = ""
    # Picks one of several models that a role was given.
    seat: int = 0
    timeout: float = 0.0
    max_cost: float = 0.0
    # Whether it is left to a worker in another process.
    remote: bool = False


@dataclass(frozen=True, kw_only=True)
class Claimed(Entry):
    """The first claim in the log gets the turn."""

    worker: str


@dataclass(frozen=True, kw_only=True)
class Relayed(Entry):
    """An event of a turn's own log. The model's commands could have written it, so it decides nothing."""

    event: Json


@dataclass(frozen=True, kw_only=True)
class Charged(Entry):
    """One model call, as the gateway saw it."""

    step: bool
    usage: Usage
    cost: float | None
    seconds: float
    slip: bool = False
    server: str = ""


@dataclass(frozen=True)
class Check:
    """How one command went in a sidecar."""

    command: str
    exit_code: int | None  # None: it was stopped, or never ran
    output: str

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True, kw_only=True)
class Answered(Entry, Ending):
    """A turn's end. Only its first counts. Two reasons are its own: "stuck" and "does_not_apply"."""

    text: str = ""
    patch: str = ""
    extras: str = ""
    checks: list[Check] = field(default_factory=list)
    # Whether a person paused the turn or sent it a message.
    steered: bool = False


@dataclass(frozen=True, kw_only=True)
class Proposed(Entry):
    candidate: str
    # The candidate that it started from.
    parent: str = ""
    # Against the task's own commit, and without the reproduction's files.
    patch: str
    extras: str = ""


@dataclass(frozen=True, kw_only=True)
class Judged(Entry):
    """Where a candidate stands, until a later entry says otherwise."""

    candidate: str
    standing: Standing
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Ended(Entry, Ending):
    winner: str = ""


@dataclass(frozen=True, kw_only=True)
class Listed(Entry):
    """In the lobby, a log that no run owns: `run` needs workers in other processes, or no longer does."""

    run: str
    open: bool


_KINDS = {kind.__name__.lower(): kind for kind in Entry.__subclasses__()}


def encode(entry: Entry) -> str:
    """One line of ASCII JSON."""
    return dumps({"kind": entry.kind, "stream": entry.stream, **vars(entry)})


def decode(line: str | bytes, where: str) -> Entry:
    try:
        data = json.loads(line)
        check_version(data.get("version", TEAM_VERSION), TEAM_VERSION, where)
        entry: Entry = read(_KINDS[data["kind"]], data)
        return entry
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise SetupError(f"{where} is damaged ({error!r}). Cut the log before it.") from None
