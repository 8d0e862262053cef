"""The model calls that led to a rollout's reward, as the gateway recorded them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from confucius.events.log import read_events
from confucius.events.types import Json, Reply
from confucius.host.agents.team.stored import TeamLog
from confucius.host.gateway.record import Call, read_calls
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder

log = logging.getLogger(__name__)

SINGLE = "agent"


@dataclass(frozen=True)
class Conversation:
    """The single agent has one. A team has one for each turn of each role."""

    role: str
    calls: Iterator[Call]


def conversations(rollout: RolloutFolder) -> Iterator[Conversation]:
    if rollout.is_team:
        team = TeamLog(rollout)
        if remote := sum(turn.assigned.remote for turn in team.state().turns.values()):
            log.warning("%s: left out the turns that remote workers took: %d.", rollout.name, remote)
        for role, record in team.records():
            yield Conversation(role, read_calls(record))
    else:
        yield Conversation(SINGLE, _across_containers(rollout))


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
    grade = {"reward": None if result.reward is None else float(result.reward), "resolved": result.resolved}
    return place | grade | {"status": result.status, "stop_reason": result.reason}


def group(result: RolloutResult) -> str:
    """Rollouts whose rewards can be compared: they began from the same state."""
    origin = "" if result.parent is None else f"@{result.parent}.{result.fork_step}"
    return result.task_id + origin + ("+steered" if result.steered else "")


def _across_containers(rollout: RolloutFolder) -> Iterator[Call]:
    """A resumed rollout's earlier calls come first, less any step that was cut short and taken again."""
    if earlier := rollout.earlier_records():
        # The history only says which calls were built on. All that is exported of them is the gateway's.
        kept = {event.time for event in read_events(rollout.history_file) if isinstance(event, Reply)}
        for record in earlier:
            for call in read_calls(record):
                if call.request.purpose == "summary" or call.reply.time in kept:
                    yield call
    yield from read_calls(rollout.record_file)
