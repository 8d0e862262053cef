"""Playing roles for teams whose coordinators are in other processes, or on other machines."""

import logging
import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.team.bus import EventBus, Log
from confucius.host.agents.team.entries import Answered, Assigned, Listed, Opened
from confucius.host.agents.team.players import Containers, Players
from confucius.host.agents.team.run import LOBBY
from confucius.host.agents.team.sidecar import DockerSidecarManager
from confucius.host.agents.team.state import TeamState
from confucius.host.engines import Engine, Limits
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.records import read
from confucius.host.store.task import TaskStart
from confucius.settings import LOCAL_SETTINGS, Settings, load

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_TURN = re.compile(r"[0-9][a-z0-9.-]{0,99}")


@dataclass(frozen=True)
class TeamWorker:
    """Of `settings`, only those count that say how to reach the model. The rest are each team's own."""

    engine: Engine
    bus: EventBus
    roles: Collection[str]
    settings: Settings
    workspace: Path
    # Each turn's files go in <out>/<run>/turns/.
    out: Path
    slots: int = 1
    # For its containers.
    labels: Mapping[str, str] = field(default_factory=dict)
    gateway: Gateway = field(default_factory=Gateway)

    def serve(self, cancellation: Cancellation) -> None:
        """Until cancelled. The turns that it then gives up go to another worker."""
        lobby, slots = self.bus.open(LOBBY).reader(), threading.Semaphore(self.slots)
        joined: dict[str, tuple[threading.Thread, Cancellation]] = {}
        logger.info("Waiting for turns of: %s.", ", ".join(self.roles))
        try:
            while not cancellation.cancelled:
                listed = {
                    entry.run: entry.open for entry in lobby.poll(_POLL_SECONDS) if isinstance(entry, Listed)
                }
                for run, wanted in listed.items():
                    if run in joined:
                        # Its coordinator has left, or a new one has taken over and the turns here still count.
                        if wanted and joined[run][0].is_alive() and not joined[run][1].cancelled:
                            continue
                        joined[run][1].cancel()
                    if wanted:
                        leave = Cancellation()
                        thread = threading.Thread(target=self._join, args=(run, slots, leave), daemon=True)
                        joined[run] = thread, leave
                        thread.start()
                joined = {run: pair for run, pair in joined.items() if pair[0].is_alive()}
        finally:
            for _, leave in joined.values():
                leave.cancel()
            for thread, _ in joined.values():
                thread.join()

    def _join(self, run: str, slots: threading.Semaphore, leave: Cancellation) -> None:
        state = TeamState()

        def perform(assigned: Assigned, log: Log, cancellation: Cancellation) -> Answered:
            if not (state.opened and _TURN.fullmatch(assigned.turn)):
                raise SetupError(f"The log {run} is damaged. Start the rollout afresh.")
            logger.info("%s: %s", state.opened.task_id, assigned.turn)
            self.engine.pull(state.opened.image)
            return self._containers(run, state.opened)(assigned, log, cancellation)

        try:
            log = self.bus.open(run)
            reader, players = log.reader(), Players(log, perform, self.roles, slots)
            try:
                while not leave.cancelled:
                    for entry in reader.poll(_POLL_SECONDS):
                        state.add(entry)
                    players.act(state)
            finally:
                players.close()
        except (SetupError, InfrastructureError) as error:
            logger.warning("Left %s: %s", run, error)

    def _containers(self, run: str, opened: Opened) -> Containers:
        own = {key: getattr(self.settings, key) for key in LOCAL_SETTINGS}
        spec = RolloutSpec(
            engine=self.engine,
            image=opened.image,
            statement=opened.statement,
            settings=replace(load(flags=opened.settings), **own),
            workspace=self.workspace,
            out=self.out / run,
            task_id=opened.task_id,
            labels={**self.labels, "confucius.team": run},
            limits=Limits(**opened.sandbox["limits"]),
            start=read(TaskStart, opened.sandbox.get("start", {})),
            **{key: opened.sandbox[key] for key in ("repo", "user", "agent_outside", "environment")},
        )
        return Containers(spec, self.gateway, DockerSidecarManager(**opened.sidecar))
