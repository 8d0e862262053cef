"""What one rollout is given, and what comes of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from confucius.host.engines import Box, Engine, Limits, Mount
from confucius.host.gateway.record import Totals
from confucius.host.store.ending import Ending
from confucius.host.store.task import Task, TaskStart
from confucius.repo.extras import log_beside
from confucius.settings import Settings


@dataclass(frozen=True)
class Turn:
    """The agent's part in one of a task's steps."""

    name: str
    statement: str
    timeout: float


@dataclass(frozen=True)
class RolloutSpec:
    engine: Engine
    # On this machine already: see `Engine.pull`.
    image: str
    statement: str
    settings: Settings
    # A built workspace. The container sees its bundle and the extensions that `settings` names.
    workspace: Path
    # This rollout's own folder. An earlier attempt's files in it are replaced.
    # The container can read this path in its table of mounts, so it should give no hint.
    out: Path
    # As CONFUCIUS_REPO: a path in the image, "" to look in the usual places, or "none".
    repo: str = ""
    # `limits.network` opens the network. The keys stay on the host even then.
    limits: Limits = field(default_factory=Limits)
    labels: Mapping[str, str] = field(default_factory=dict)
    # What the task needs in its environment. The model's commands can read it.
    environment: Mapping[str, str] = field(default_factory=dict)
    # Who runs the commands, if not the image's own user.
    user: str = ""
    # For the host alone, where a replayed model picks its script by it. The container's is always "task".
    task_id: str = ""
    # For an agent that is meant to know the answer. None of it reaches a container by itself.
    task: Task | None = None
    start: TaskStart = field(default_factory=TaskStart)
    # An event log to go on from. It may be this folder's own.
    history: Path | None = None
    # A diff file applied before the first step.
    start_patch: Path | None = None
    # A folder of notes on the repository, mounted read-only.
    notes: Path | None = None
    # What else the container sees of this machine.
    mounts: Sequence[Mount] = ()
    # Whether the container stays, stopped, for inspection. A cancelled one never does.
    keep: bool = False
    # Whether the loop runs on the host, with only the tools in the container.
    agent_outside: bool = False
    # A script that runs another agent's program in place of our loop.
    program: str = ""
    # Called with the container of a rollout that did not fail. Its jobs still run, unless it has stopped.
    afterwards: Callable[[Box], None] | None = None
    # In place of that and of `statement`: called with the container, it yields each of the agent's turns once the
    # container is ready for it, and lines for the log. When it is resumed, the turn is over.
    steps: Callable[[Box], Iterator[Turn | str]] | None = None

    @property
    def start_extras(self) -> Path | None:
        """The log of extras that lies beside the history or the patch, if one does."""
        logs = (log_beside(file) for file in (self.start_patch, self.history) if file)
        return next(filter(Path.is_file, logs), None)


@dataclass(frozen=True)
class Outcome(Ending):
    """An ending, and what it took."""

    # The gateway's own count, for this attempt alone.
    totals: Totals = field(default_factory=Totals)
    started: float = 0.0  # Unix time
    seconds: float = 0.0
    patch_file: Path | None = None
    # The name of the container, if it was kept.
    container: str | None = None
    # Whether a person paused it or sent it a message.
    steered: bool = False
    # The part of the cost that earlier attempts paid, for work that this one kept. Only a team keeps any.
    carried: float = 0.0
    # Whether it failed by the agent's own process or request, and not by the provider or the engine.
    from_inside: bool = False
