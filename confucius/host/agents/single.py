"""Our own agent, alone in one container."""

from collections.abc import Iterator
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.events.log import read_events
from confucius.events.types import Reply
from confucius.host.agents.base import Agent, Conversation
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.record import Call, paid, read_calls
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.rollout import RolloutFolder

ROLE = "agent"


class Single(Agent):
    identity = "single"
    one_container = one_conversation = True

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        return run_rollout(spec, gateway, cancellation)

    def conversations(self, rollout: RolloutFolder) -> Iterator[Conversation]:
        yield Conversation(ROLE, _across_containers(rollout))

    def records(self, rollout: RolloutFolder) -> list[Path]:
        earlier = rollout.earlier_records()
        return [*earlier, rollout.history_file, rollout.record_file] if earlier else [rollout.record_file]

    def spent(self, rollout: RolloutFolder) -> float:
        return rollout.info().retry_cost + paid(rollout.record_file)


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
