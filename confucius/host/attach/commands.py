"""Finding the container that a ROLLOUT argument leads to, and running a command of `run_sbp.sh` in it."""

import logging
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress

from confucius.errors import InfrastructureError, SetupError
from confucius.events.branch import cut, shell_state
from confucius.events.codec import dumps
from confucius.events.types import Changes, Event, Reply, Start
from confucius.host.agents.choice import agent_of
from confucius.host.attach import copies
from confucius.host.attach.terminal import execute, leaving_tidily, relay
from confucius.host.engines import Box, Engine
from confucius.host.engines.mounts import LAUNCHER, found_in
from confucius.host.schedule.engine_use import engine_of
from confucius.host.schedule.worker import ROLE_LABEL, ROLLOUT_LABEL, RUN_LABEL
from confucius.host.store.logs import LogReader
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.host.tasks.compose.running import SERVICE_LABEL

log = logging.getLogger(__name__)

ACTIONS = ("status", "tail", "pause", "step", "say", "continue")
_STATE = "/.confucius/shell.jsonl"
_KILLED = 137
_STOPPING = _STAMPING = 20.0  # seconds


def steer(rollout: RolloutFolder, words: Sequence[str]) -> int:
    """Runs one of `ACTIONS` in a running rollout, and returns its exit status."""
    if words[0] not in ACTIONS:
        raise SetupError(f"There is no action {words[0]!r}. Use one of {', '.join(ACTIONS)}, or -c COMMAND.")
    if running := _container(engine_of(RunFolder.of(rollout)), rollout, running=True):
        return relay(running, [found_in(running, LAUNCHER), *words])
    raise SetupError(
        f"{rollout.name} is not running on this machine, so there is no agent to ask. "
        "Attach without an action for its files, or go on from a step with `confucius fork`."
    )


def open_shell(rollout: RolloutFolder, step: int | None = None, command: str | None = None) -> int:
    """A shell, or one command, in the rollout as it is now or was after `step`. Returns its exit status."""
    engine, arguments = engine_of(RunFolder.of(rollout)), [] if command is None else ["-c", command]
    if step is None and (running := _container(engine, rollout, running=True)):
        return _in_running(engine, rollout, running, arguments)
    engine.ping()
    events = _events(rollout) if step is None else cut(_events(rollout), step)
    if step is None and (kept := _container(engine, rollout, running=False)):
        copy = copies.copy_of(engine, rollout, kept)
        what = "A copy of its kept container, with every file as it was left"
    elif events:
        steps = sum(isinstance(event, Reply) for event in events)
        copy = copies.rebuilt(engine, rollout, events)
        what = f"The repository after step {steps}, rebuilt without build output or files outside it"
    else:
        raise SetupError(
            f"{rollout.name} has no log to rebuild it from. Wait for it to start, or run it again."
        )
    with leaving_tidily(), copy as container:
        log.info("%s. %s. It is removed when you leave.", rollout.name, what)
        return _with_state_of(events, container, arguments)


def _in_running(engine: Engine, rollout: RolloutFolder, container: Box, arguments: list[str]) -> int:
    log.info("%s is running. If its files change before you leave, it counts as steered.", rollout.name)
    events = _events(rollout)
    # First, since the rollout may end under the shell.
    mark = rollout.mark_shell(sum(isinstance(event, Reply) for event in events))
    before = _stamp(container, events)
    if RunFolder.of(rollout).info().sandbox.get("agent_outside"):
        status = _with_state_of(events, container, arguments)
    else:
        status = execute(container, [found_in(container, LAUNCHER), "shell", "--by", "attach", *arguments])
    if before and before == _stamp(container, events):
        mark.unlink(missing_ok=True)
    if status and _has_ended(engine, rollout, patience=_STOPPING if status == _KILLED else 0):
        log.info("The rollout ended, and the shell with it. Attach again for its files.")
    return status


def _stamp(container: Box, events: Sequence[Event]) -> str:
    """Changes with any file that is graded. Empty if that cannot be told."""
    with suppress(InfrastructureError):
        done = container.exec([found_in(container, LAUNCHER), "stamp", _repo(events)], timeout=_STAMPING)
        return done.output if done.exit_code == 0 else ""
    return ""


def _repo(events: Sequence[Event]) -> str:
    return next((event.repo for event in events if isinstance(event, Start) and event.repo), "")


def _has_ended(engine: Engine, rollout: RolloutFolder, patience: float) -> bool:
    """The engine may report the shell's death before its container's."""
    deadline = time.monotonic() + patience
    while (running := _container(engine, rollout, running=True)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return not running


def _with_state_of(events: Sequence[Event], container: Box, arguments: list[str]) -> int:
    # Where a shell starts if the agent's own never did.
    state = {"cwd": _repo(events) or ".", **shell_state(events)}
    container.put(_STATE, dumps(Changes(0, shell=state)) + "\n")
    return execute(container, [found_in(container, LAUNCHER), "shell", "--log", _STATE, *arguments])


def _container(engine: Engine, rollout: RolloutFolder, *, running: bool) -> Box | None:
    found = []
    with suppress(FileNotFoundError):  # a run that was copied without its lock has no containers
        labels = {RUN_LABEL: RunFolder.of(rollout).label, ROLLOUT_LABEL: rollout.name, ROLE_LABEL: "agent"}
        found = [box for box in engine.find(labels, running) if SERVICE_LABEL not in (box.labels or {})]
    if agent_of(rollout).one_container or not found:
        return found[0] if found else None
    if running:
        names = ", ".join(box.name for box in found)
        raise SetupError(
            f"{rollout.name} is a team, with a container for each turn: {names}. "
            f"Enter one with: {shlex.join(found[0].entrance(stdin=True, terminal=True))} {LAUNCHER} shell"
        )
    return None


def _events(rollout: RolloutFolder) -> list[Event]:
    reader = LogReader(rollout.path)
    events = [event for event in reader.read() if isinstance(event, Event)]
    for problem in reader.problems(growing=True):
        log.warning("%s", problem)
    return events
