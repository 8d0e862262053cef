"""One team rollout, from an image to an outcome."""

import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import End, Json
from confucius.host.agents.team import coordinator
from confucius.host.agents.team.bus import EventBus, Log
from confucius.host.agents.team.entries import ROLES, Charged, Entry, Held, Listed, Opened, Relayed, Resumed
from confucius.host.agents.team.fluss import FlussEventBus
from confucius.host.agents.team.journal import Journal
from confucius.host.agents.team.players import Containers, Perform, Players
from confucius.host.agents.team.roles import local_settings
from confucius.host.agents.team.sidecar import DockerSidecarManager
from confucius.host.agents.team.state import TeamState
from confucius.host.agents.team.stored import TeamLog
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.ending import CANCELLED, failure
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store import variables
from confucius.host.store.ending import Ending
from confucius.host.store.records import read
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import TaskStart
from confucius.settings import LOCAL_SETTINGS, MAY_CHANGE, Settings

LOBBY = "lobby"

_POLL_SECONDS = 0.25


def run_team(
    spec: RolloutSpec,
    gateway: Gateway,
    cancellation: Cancellation | None = None,
    *,
    bus: EventBus | None = None,
    sidecars: DockerSidecarManager | None = None,
    perform: Perform | None = None,
    candidates: Mapping[str, str] | None = None,
    extras: Mapping[str, str] | None = None,
) -> Outcome:
    """As `run_rollout`. If `spec.out` holds this same team's log, it goes on from there.

    `perform` takes the place of the containers. With `candidates`, the team only chooses among those patches,
    some of which may have `extras`.
    """
    started, sidecars = time.time(), sidecars or DockerSidecarManager()
    team = _Team(spec, gateway, cancellation or Cancellation())
    try:
        with ExitStack() as stack:
            local_settings(spec.settings)
            if "none" in (spec.repo, spec.settings.repo):
                raise SetupError(
                    "A team chooses among patches, so it needs a repository. Use the single agent."
                )
            opening = replace(
                _opening(spec, sidecars), candidates=dict(candidates or {}), extras=dict(extras or {})
            )
            team.open(opening, bus_for(spec.settings, bus, stack), stack)
            ending = team.lead(perform or Containers(spec, gateway, sidecars))
    except (SetupError, InfrastructureError, OSError) as error:
        ending = failure(error)
    seconds = team.state.elapsed(team.state.ended.time if team.state.ended else time.time())
    if team.journal:
        try:
            team.journal.close(team.state, End(**vars(ending)))
        except (SetupError, InfrastructureError, OSError) as error:
            ending = failure(error)
    return Outcome(
        **vars(ending),
        totals=team.state.totals,
        carried=team.carried,
        steered=any(turn.answer and turn.answer.steered for turn in team.state.turns.values()),
        started=started,
        seconds=seconds if team.state.opened else 0.0,
        patch_file=None if ending.status == "failed" else RolloutFolder(spec.out).patch_file,
    )


def log_name(opened: Opened) -> str:
    return f"run_{opened.id}"


class _Team:
    def __init__(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> None:
        self.state = TeamState()
        self.journal: Journal | None = None
        self.carried = 0.0
        self._settings, self._gateway, self._cancellation = spec.settings, gateway, cancellation
        self._stored = TeamLog(RolloutFolder(spec.out))
        self._copied: set[str] = set()
        self._unread: set[str] = set()
        self._clock = gateway.shared_clock(spec.settings)
        self._held = self._held_so_far()

    def open(self, opening: Opened, bus: EventBus | None, stack: ExitStack) -> None:
        """Reads the log to its end. The folder's copy and the bus each get what only the other had."""
        stored, folder = self._stored, self._stored.folder
        for turn in folder.turns():
            turn.collect()
        past = stored.entries()
        if resuming := bool(past) and _same_work(past[0], opening):
            opening = replace(opening, id=past[0].id)
            self.carried = TeamState(past).totals.known_cost
        else:
            shutil.rmtree(folder.turns_folder, ignore_errors=True)
            stored.path.unlink(missing_ok=True)
            stored.append(*(past := [opening]))
        self._copied = {entry.id for entry in past}
        self.journal = Journal(folder)
        self._log = _open_checked(bus, log_name(opening)) if bus else stored
        self._reader = self._log.reader()
        there = self._reader.poll()
        self._take(there)
        known = {entry.id for entry in there}
        self._append([entry for entry in past if entry.id not in known])
        if resuming and not (self.state.ended and self.state.ended.status != "failed"):
            self._append([Resumed()])
        if bus and self._settings.remote_roles:
            lobby, name = bus.open(LOBBY), log_name(opening)
            lobby.append(Listed(run=name, open=True))
            stack.callback(_unlist, lobby, name)

    def lead(self, perform: Perform) -> Ending:
        state, settings = self.state, self._settings
        players, changed = Players(self._log, perform, ROLES), True
        try:
            while not state.ended:
                if self._cancellation.cancelled:
                    return CANCELLED
                if players.fault:
                    raise players.fault
                step = coordinator.decide if changed else coordinator.overdue
                if (entries := step(state, settings, time.time())) or changed:
                    entries = self._newly_held() or entries  # which may change the decision
                if entries:
                    self._append(entries)
                else:
                    players.act(state)
                    entries = self._read(_POLL_SECONDS)
                changed = not all(isinstance(entry, Relayed | Charged) for entry in entries)
        finally:
            players.close()
            with suppress(InfrastructureError):
                self._read(0)  # what the turns that were just stopped had cost
        ended = state.ended
        winner = ended.winner and f"Candidate {ended.winner} won, and is {state.standing(ended.winner)}."
        return replace(ended.ending, detail=f"{ended.detail} {winner}".strip())

    def _held_so_far(self) -> float:
        return time.monotonic() - self._clock.now()

    def _newly_held(self) -> list[Entry]:
        if (seconds := self._held_so_far() - self._held) < 1:
            return []
        self._held += seconds
        return [Held(seconds=seconds)]

    def _append(self, entries: list[Entry]) -> None:
        """Returns once they are read back, so that nothing is decided twice."""
        if entries:
            self._unread = {entry.id for entry in entries}
            self._log.append(*entries)
        deadline = time.monotonic() + coordinator.CLAIM_PATIENCE
        while self._unread:
            self._read(_POLL_SECONDS)
            if time.monotonic() > deadline:
                raise InfrastructureError("The event bus did not give back what it had stored.")

    def _read(self, timeout: float) -> list[Entry]:
        entries = self._reader.poll(timeout)
        self._take(entries)
        return entries

    def _take(self, entries: list[Entry]) -> None:
        assert self.journal
        fresh = [entry for entry in entries if entry.id not in self._copied]
        if fresh and self._log is not self._stored:
            self._stored.append(*fresh)
        for entry in entries:
            self._unread.discard(entry.id)
            self.state.add(entry)
            self.journal.add(entry)
        for entry in fresh:
            if isinstance(entry, Charged) and self.state.turns[entry.turn].assigned.remote:
                self._gateway.charge(entry.cost or 0.0)


def bus_for(settings: Settings, given: EventBus | None, stack: ExitStack) -> EventBus | None:
    """None stands for the embedded one."""
    if settings.bus and not given:
        given = FlussEventBus(settings.bus)
        stack.callback(given.close)
    if settings.remote_roles and not given:
        raise SetupError(
            "remote_roles needs a bus that other processes can reach. Set `bus` to Fluss's address."
        )
    return given


def _open_checked(bus: EventBus, name: str) -> Log:
    """`Team.check` has reached this bus. If it is gone now, that is an outage, and worth a retry."""
    try:
        return bus.open(name)
    except SetupError as error:
        raise InfrastructureError(str(error)) from None


def _opening(spec: RolloutSpec, sidecars: DockerSidecarManager) -> Opened:
    sandbox = {key: getattr(spec, key) for key in ("repo", "user", "agent_outside")}
    sandbox["prune_history"] = True  # as 0.1.0 wrote it, whose logs must still match
    if spec.start != TaskStart():
        sandbox["start"] = asdict(spec.start) | {
            "hide": list(spec.start.hide),
            "tests": list(spec.start.tests),
        }
    return Opened(
        task_id=spec.task_id,
        statement=spec.statement,
        image=spec.image,
        settings={key: value for key, value in spec.settings.changed().items() if key not in LOCAL_SETTINGS},
        sandbox={
            **sandbox,
            "limits": asdict(spec.limits),
            "environment": variables.storable(spec.environment),
        },
        sidecar=asdict(sidecars),
    )


def _same_work(first: Entry, opening: Opened) -> bool:
    if not isinstance(first, Opened):
        return False
    # On a cluster's node, an extension has another path at each launch.
    free: Json = dict.fromkeys((*MAY_CHANGE, "extensions"))

    def work(opened: Opened) -> Opened:
        start = {"start": read(TaskStart, opened.sandbox.get("start", {}))}  # 0.2.0 wrote fewer fields
        return replace(opened, id="", time=0, settings=opened.settings | free, sandbox=opened.sandbox | start)

    return work(first) == work(opening)


def _unlist(lobby: Log, name: str) -> None:
    with suppress(InfrastructureError):
        lobby.append(Listed(run=name, open=False))
