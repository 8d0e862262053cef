"""The team, as an agent."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.base import Agent, Conversation
from confucius.host.agents.team.bus import EventBus
from confucius.host.agents.team.roles import local_settings
from confucius.host.agents.team.run import LOBBY, bus_for, run_team
from confucius.host.agents.team.sidecar import DockerSidecarManager
from confucius.host.agents.team.stored import TeamLog
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.record import read_calls
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.redone import spent_before
from confucius.host.store.rollout import RolloutFolder
from confucius.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Team(Agent):
    bus: EventBus | None = None
    sidecars: DockerSidecarManager | None = None

    identity = "team"

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        return run_team(spec, gateway, cancellation, bus=self.bus, sidecars=self.sidecars)

    def conversations(self, rollout: RolloutFolder) -> Iterator[Conversation]:
        """One for each turn of each role."""
        team = TeamLog(rollout)
        if remote := sum(turn.assigned.remote for turn in team.state().turns.values()):
            log.warning("%s: left out the turns that remote workers took: %d.", rollout.name, remote)
        return (Conversation(role, read_calls(record)) for role, record in team.records())

    def records(self, rollout: RolloutFolder) -> list[Path]:
        return [rollout.team_file, *(turn.record_file for turn in rollout.turns())]

    def has_recorded_all(self, rollout: RolloutFolder) -> bool:
        return not any(turn.assigned.remote for turn in TeamLog(rollout).state().turns.values())

    def spent(self, rollout: RolloutFolder) -> float:
        cost = rollout.info().retry_cost
        with suppress(SetupError, InfrastructureError):  # the log spans the attempts since the last --redo
            cost = max(cost, spent_before(rollout) + TeamLog(rollout).state().totals.known_cost)
        return cost

    def check(self, settings: Settings, gateway: Gateway) -> str:
        settings = replace(settings, model=gateway.check(settings))
        for own in {repr(replace(each, prompt="", tools=[])): each for each in self.roles(settings)}.values():
            gateway.check(own)
        with ExitStack() as stack:
            if bus := bus_for(settings, self.bus, stack):
                bus.open(LOBBY)
        return settings.model

    def roles(self, settings: Settings) -> list[Settings]:
        return local_settings(settings)
