"""Who works on a task: the single agent or the team."""

from collections.abc import Callable
from typing import NamedTuple

from confucius.errors import SetupError
from confucius.host.agents.team.roles import local_settings
from confucius.host.agents.team.run import check_team, run_team
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.cancellation import Cancellation
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.settings import Settings


class Agent(NamedTuple):
    run: Callable[[RolloutSpec, Gateway, Cancellation], Outcome]
    # Raises SetupError, before any container starts, for what would fail every rollout.
    check: Callable[[Settings, Gateway], None] = lambda settings, gateway: None
    # The settings of its roles, whose models it calls besides the run's own.
    roles: Callable[[Settings], list[Settings]] = lambda settings: []


AGENTS = {"single": Agent(run_rollout), "team": Agent(run_team, check_team, local_settings)}


def agent_named(name: str) -> Agent:
    if name not in AGENTS:
        raise SetupError(f"--agent cannot be {name!r}. Use one of: {', '.join(AGENTS)}.")
    return AGENTS[name]
