"""What a reward function is given."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.events.commands import SHELLS, command_of
from confucius.events.log import read_events
from confucius.events.types import Event, Reply, Result, ToolCall
from confucius.host.agents.base import Conversation
from confucius.host.agents.choice import agent_of
from confucius.host.agents.single import ROLE
from confucius.host.store.judgements import Judgement
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Task
from confucius.host.threads import cached_property


class Account(Protocol):
    """What judges are paid from."""

    @property
    def spent(self) -> float: ...

    def charge(self, cost: float) -> None: ...


@dataclass(frozen=True)
class Judging:
    """What the judges of one rollout share with whoever asked for its reward."""

    account: Account
    budget: float
    cancellation: Cancellation
    used: list[Judgement] = field(default_factory=list)


@dataclass(frozen=True)
class RewardStep:
    """One reply of the model."""

    role: str
    text: str
    reasoning: str
    calls: list[ToolCall]
    # By the call's id, what the model was then shown. A last step that met a limit has none.
    outputs: dict[str, str] = field(default_factory=dict)


class RewardInput:
    """A graded rollout. It is a copy, so a change to it changes nothing else.

    result: its line of `results.jsonl`, in which `reward` is still the strict verdict.
    """

    def __init__(self, task: Task, result: RolloutResult, folder: RolloutFolder, judging: Judging) -> None:
        self._task, self._result, self._folder, self._judging = task, result, folder, judging
        self.result = deepcopy(replace(result, reward=result.base_reward, reward_detail="", reward_cost=0.0))
        self.task_id: str = result.task_id
        self.folder: Path = folder.path

    @cached_property
    def task(self) -> Task:
        return deepcopy(self._task)

    @cached_property
    def patch(self) -> str:
        self._folder.require_whole(self._result, records=False)
        return self._folder.patch()

    @cached_property
    def steps(self) -> list[RewardStep]:
        """From the gateway's record, which no command can alter. A fork's begin with those that it inherited."""
        result, folder, agent = self._result, self._folder, agent_of(self._folder)
        if not result.steps:
            return []
        folder.require_whole(result, records=True)
        if not agent.has_recorded_all(folder):
            raise SetupError(f"Remote workers took some steps of {folder.name}, so they are not known here.")
        inherited = _logged(read_events(folder.history_file)) if result.fork_step else []
        own = (step for each in agent.conversations(folder) for step in _recorded(each))
        return [*inherited[: result.fork_step], *own]

    @property
    def commands(self) -> list[str]:
        """Those that the model gave to a shell."""
        return [command_of(call) for step in self.steps for call in step.calls if call.name in SHELLS]


def _step(role: str, reply: Reply) -> RewardStep:
    return RewardStep(role, reply.text, reply.reasoning, reply.calls)


def _recorded(conversation: Conversation) -> list[RewardStep]:
    steps: list[RewardStep] = []
    unanswered: dict[str, RewardStep] = {}
    for call in conversation.calls:
        for turn in takewhile(lambda each: not isinstance(each, Reply), reversed(call.request.turns)):
            if isinstance(turn, Result) and turn.call_id in unanswered:
                unanswered.pop(turn.call_id).outputs[turn.call_id] = turn.output
        if call.request.purpose == "step":
            steps.append(_step(conversation.role, call.reply))
            unanswered |= {each.id: steps[-1] for each in call.reply.calls}
    return steps


def _logged(events: Iterable[Event]) -> list[RewardStep]:
    steps: list[RewardStep] = []
    for event in events:
        if isinstance(event, Reply):
            steps.append(_step(ROLE, event))
        elif isinstance(event, Result) and steps:
            steps[-1].outputs[event.call_id] = event.output
    return steps
