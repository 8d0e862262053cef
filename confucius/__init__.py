"""A coding agent that runs inside a task's container."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from confucius.versions import __version__ as __version__

if TYPE_CHECKING:
    from confucius.host.agents.team.fluss import FlussEventBus
    from confucius.host.agents.team.sidecar import DockerSidecarManager
    from confucius.host.api.episode import Episode
    from confucius.host.api.pool import Pool
    from confucius.host.api.rollouts import GradedRollout, Rollouts, roll_out
    from confucius.host.api.sampler import Sampler
    from confucius.host.api.sandbox import Sandbox, Snapshot
    from confucius.host.api.team import AgentCluster, Resolution
    from confucius.host.engines.box import Limits
    from confucius.host.export.rl import Row
    from confucius.host.gateway.tokens.sequence import Sampled
    from confucius.host.integrations.harbor.agent import HarborAgent as HarborAgent
    from confucius.host.integrations.openenv import openenv_app as openenv_app
    from confucius.host.integrations.trl import TrlRollouts as TrlRollouts
    from confucius.host.integrations.verl import VerlAgentLoop as VerlAgentLoop
    from confucius.host.rewards.judge import Judge
    from confucius.host.rewards.rollout import RewardInput, RewardStep
    from confucius.host.store.task import Task
    from confucius.host.tasks.loading import load_tasks

__all__ = [
    "AgentCluster",
    "DockerSidecarManager",
    "Episode",
    "FlussEventBus",
    "GradedRollout",
    "Judge",
    "Limits",
    "Pool",
    "Resolution",
    "RewardInput",
    "RewardStep",
    "Rollouts",
    "Row",
    "Sampled",
    "Sampler",
    "Sandbox",
    "Snapshot",
    "Task",
    "load_tasks",
    "roll_out",
]

# Loaded on first use: the bundle imports this package on every rollout, and has no host/.
_HOMES = {
    "AgentCluster": "confucius.host.api.team",
    "Resolution": "confucius.host.api.team",
    "DockerSidecarManager": "confucius.host.agents.team.sidecar",
    "FlussEventBus": "confucius.host.agents.team.fluss",
    # These four are not in __all__, since each needs another project's package.
    "HarborAgent": "confucius.host.integrations.harbor.agent",
    "openenv_app": "confucius.host.integrations.openenv",
    "TrlRollouts": "confucius.host.integrations.trl",
    "VerlAgentLoop": "confucius.host.integrations.verl",
    "Pool": "confucius.host.api.pool",
    "Episode": "confucius.host.api.episode",
    "Sampler": "confucius.host.api.sampler",
    "Sampled": "confucius.host.gateway.tokens.sequence",
    "GradedRollout": "confucius.host.api.rollouts",
    "Rollouts": "confucius.host.api.rollouts",
    "roll_out": "confucius.host.api.rollouts",
    "Judge": "confucius.host.rewards.judge",
    "RewardInput": "confucius.host.rewards.rollout",
    "RewardStep": "confucius.host.rewards.rollout",
    "Row": "confucius.host.export.rl",
    "Task": "confucius.host.store.task",
    "load_tasks": "confucius.host.tasks.loading",
    "Limits": "confucius.host.engines.box",
    "Sandbox": "confucius.host.api.sandbox",
    "Snapshot": "confucius.host.api.sandbox",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'confucius' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
