"""The roles that one process plays in one run. Each turn is claimed from the log, and answered into it."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.team.bus import Log
from confucius.host.agents.team.entries import Answered, Assigned, Claimed, Entry
from confucius.host.agents.team.roles import role_settings
from confucius.host.agents.team.sidecar import DockerSidecarManager
from confucius.host.agents.team.state import TeamState
from confucius.host.agents.team.turn import take_turn
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.ending import CANCELLED, failure
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.rollout import RolloutFolder

logger = logging.getLogger(__name__)

Perform = Callable[[Assigned, Log, Cancellation], Answered]

_CLOSE_PATIENCE = 30.0


@dataclass(frozen=True)
class Containers:
    """Performs turns. `spec` is the whole team's."""

    spec: RolloutSpec
    gateway: Gateway
    sidecars: DockerSidecarManager

    def __call__(self, assigned: Assigned, log: Log, cancellation: Cancellation) -> Answered:
        team = self.spec
        settings = role_settings(team.settings, assigned.role, assigned.seat)
        spec = replace(
            team,
            statement=assigned.brief,
            settings=replace(settings, timeout=assigned.timeout, max_cost=assigned.max_cost),
            out=RolloutFolder(team.out).turns_folder / assigned.turn,
            limits=replace(team.limits, network=team.limits.network and assigned.role != "verifier"),
            labels={**team.labels, "confucius.turn": assigned.turn},
            keep=False,  # a result names one container, so nothing would remove a team's many
        )
        if assigned.commands:
            return self.sidecars.run(spec, assigned.patch, assigned.commands, cancellation, assigned.extras)
        return take_turn(assigned, spec, self.gateway, log, cancellation)


class Players:
    """With `slots`, which several of these may share, it takes only turns that were left to other processes."""

    def __init__(
        self, log: Log, perform: Perform, roles: Collection[str], slots: threading.Semaphore | None = None
    ) -> None:
        # Why an answer could not be stored.
        self.fault: Exception | None = None
        self._log, self._perform, self._roles, self._slots = log, perform, roles, slots
        self._name = uuid.uuid4().hex
        self._claimed: set[str] = set()
        self._running: dict[str, tuple[threading.Thread, Cancellation]] = {}

    def act(self, state: TeamState) -> None:
        """Does what the log, as far as it has been read, asks of these players."""
        for name, turn in state.turns.items():
            if name in self._running:
                if not turn.open:
                    self._running[name][1].cancel()
            elif name not in self._claimed:
                if turn.open and not turn.claim and self._takes(turn.assigned):
                    self._claimed.add(name)
                    self._log.append(Claimed(role=turn.assigned.role, turn=name, worker=self._name))
            elif turn.open and turn.claim and turn.claim.worker == self._name:
                self._claimed.remove(name)
                cancellation = Cancellation()
                thread = threading.Thread(target=self._play, args=(turn.assigned, cancellation), daemon=True)
                self._running[name] = thread, cancellation
                thread.start()
            elif turn.claim or not turn.open:
                self._claimed.remove(name)
                self._free_slot()

    def close(self) -> None:
        """Stops the turns that still run. One that does not stop is left behind."""
        for _ in self._claimed:
            self._free_slot()
        for _, cancellation in self._running.values():
            cancellation.cancel()
        deadline = time.monotonic() + _CLOSE_PATIENCE
        for thread, _ in self._running.values():
            thread.join(max(0.0, deadline - time.monotonic()))

    def _takes(self, assigned: Assigned) -> bool:
        if assigned.role not in self._roles or assigned.remote != bool(self._slots):
            return False
        return not self._slots or self._slots.acquire(blocking=False)

    def _free_slot(self) -> None:
        if self._slots:
            self._slots.release()

    def _play(self, assigned: Assigned, cancellation: Cancellation) -> None:
        try:
            answer = self._perform(assigned, self._log, cancellation)
        except Exception as error:
            if not isinstance(error, SetupError | InfrastructureError):
                logger.warning("The turn %s crashed.", assigned.turn, exc_info=True)
            answer = Answered(**vars(failure(error)))
        if answer.status == "failed" and cancellation.cancelled:
            answer = Answered(**vars(CANCELLED))
        # A new id, since a log drops an entry whose id it has seen, and the turn would then never end.
        stamp = Entry(role=assigned.role, turn=assigned.turn)
        try:
            self._log.append(replace(answer, **vars(stamp)))
        except InfrastructureError as error:
            self.fault = error
        finally:
            self._free_slot()
