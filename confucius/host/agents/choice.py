"""Which agent a name, or a rollout's folder, stands for."""

from confucius.errors import SetupError
from confucius.host.agents.base import Agent
from confucius.host.agents.single import Single
from confucius.host.agents.team.agent import Team
from confucius.host.store.rollout import RolloutFolder

AGENTS: dict[str, Agent] = {"single": Single(), "team": Team()}


def agent_named(name: str) -> Agent:
    if name not in AGENTS:
        raise SetupError(f"--agent cannot be {name!r}. Use one of: {', '.join(AGENTS)}.")
    return AGENTS[name]


def agent_of(rollout: RolloutFolder) -> Agent:
    """The one that last worked in this folder."""
    return AGENTS["team" if rollout.is_team else "single"]
