"""Which agent a name, or a rollout's folder, stands for."""

from os import PathLike, fspath
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.base import Agent
from confucius.host.agents.programs import reading
from confucius.host.agents.single import Single
from confucius.host.agents.team.agent import Team
from confucius.host.store.rollout import RolloutFolder

AGENTS: dict[str, Agent] = {"single": Single(), "team": Team()}


def agent_named(given: str | PathLike[str]) -> Agent:
    name = fspath(given) if isinstance(given, PathLike) else str(given)
    program, at, version = name.partition("@")
    if name in AGENTS:
        return AGENTS[name]
    if name.lower().endswith(".toml"):
        return reading.from_file(Path(name).expanduser().absolute())
    if program in reading.BUILT_IN:
        return reading.built_in(program, version if at else None)
    raise SetupError(
        f"--agent cannot be {name!r}. Use one of: {', '.join([*AGENTS, *reading.BUILT_IN])}, or your own FILE.toml."
    )


def agent_of(rollout: RolloutFolder) -> Agent:
    """The one that last worked in this folder. Another agent's program leaves the records that ours does."""
    return AGENTS["team" if rollout.is_team else "single"]
