"""The model calls that led to a rollout's reward, as the gateway recorded them."""

from collections.abc import Iterable, Iterator

from confucius.events.types import Json
from confucius.host.agents.base import Conversation
from confucius.host.agents.choice import agent_of
from confucius.host.gateway.record import Call
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder


def conversations(rollout: RolloutFolder) -> Iterator[Conversation]:
    return agent_of(rollout).conversations(rollout)


def policy_calls(calls: Iterable[Call]) -> Iterator[Call]:
    """Each step, and each summary that the same model wrote and then went on from."""
    summaries: list[Call] = []
    for call in calls:
        if call.request.purpose == "summary":
            summaries.append(call)
        else:
            yield from (summary for summary in summaries if summary.reply.model == call.reply.model)
            summaries.clear()
            yield call


def shared_columns(result: RolloutResult, role: str, segment: int) -> Json:
    """What every training row says of its rollout."""
    place = {"task_id": result.task_id, "rollout": result.rollout, "role": role, "segment": segment}
    rewards = {"reward": result.reward, "base_reward": result.base_reward}
    grade: Json = {name: None if value is None else float(value) for name, value in rewards.items()}
    grade |= {"resolved": result.resolved, "flags": list(result.flags)}
    grade["reward_parts"] = {name: float(value) for name, value in result.reward_parts.items()}
    return place | grade | {"status": result.status, "stop_reason": result.reason}


def group(result: RolloutResult) -> str:
    """Rollouts whose rewards can be compared: they began from the same state."""
    origin = "" if result.parent is None else f"@{result.parent}.{result.fork_step}"
    return result.task_id + origin + ("+steered" if result.steered else "")
