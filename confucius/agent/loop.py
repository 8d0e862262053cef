"""The loop: ask the model, run its tools, append events."""

from dataclasses import replace
from typing import Protocol

from confucius.agent import prompts
from confucius.agent.reminders import reminder, sending_back, slips_in_a_row, warnings
from confucius.errors import LimitReached
from confucius.events.history import History
from confucius.events.mistakes import slip_of
from confucius.events.readable import giving_up
from confucius.events.types import GIVE_UP, End, Event, Message, Reply, Result, ToolCall
from confucius.settings import Settings
from confucius.tools.workbench import Hook, Workbench


class Steppable(Protocol):
    """What the loop needs of a `Run`."""

    settings: Settings
    history: History
    workbench: Workbench
    overseer: "Overseer"

    @property
    def seconds_used(self) -> float: ...
    @property
    def lacks_patch(self) -> bool: ...
    def ask(self) -> Reply: ...
    def emit(self, event: Event) -> None: ...
    def hook(self, name: Hook, step: int) -> None: ...
    def objection(self, answer: str) -> str: ...
    def record(self) -> None: ...


def work(run: Steppable) -> End:
    """Take steps until a reply is an answer with no call, or gives up. A limit is raised."""
    while True:
        _check_limits(run)
        run.hook("before_step", run.history.steps + 1)
        run.overseer.before_reply()
        reply = run.ask()
        if reply.stop == "refusal" and not run.overseer.has_more_to_say():
            return End("finished", "refusal", "The model refused to go on.")
        if reply.calls:
            _answer_calls(run, reply)
            gave_up = run.settings.asks_for(GIVE_UP) and run.history.gave_up
            run.hook("after_step", run.history.steps)
            run.record()
            if gave_up and not run.overseer.has_more_to_say():
                return giving_up(gave_up)
        if 0 < run.settings.max_slips < (slips := slips_in_a_row(run.history.events)):
            last = slip_of(reply)
            raise LimitReached(
                "slips", f"{slips} replies in a row were neither a call nor an answer ({last})."
            )
        if reply.calls:
            continue
        if text := reminder(reply, run.history, lambda: run.lacks_patch):
            run.emit(Message(text))
        elif not (_is_sent_back(run, reply) or run.overseer.has_more_to_say()):
            return End("finished", "done")


class Overseer:
    """Where a person can have a say. This one is nobody. The loop waits for each answer."""

    def before_reply(self) -> None:
        """Every call has its result, so this is where a message can join the history."""

    def before_call(self, call: ToolCall) -> Result | None:
        """An answer to give the model in place of running the call."""
        return None

    def expects_work(self) -> bool:
        """Whether the model's answer stands for finished work, which can be checked."""
        return True

    def has_more_to_say(self) -> bool:
        """Asked when the model is done. If so, the loop goes on."""
        return False

    def paused_seconds(self) -> float:
        """Time that does not count against the timeout. Asked from another thread."""
        return 0.0


def _check_limits(run: Steppable) -> None:
    """The clock is not checked here: it has to stop a run that is stuck, so another thread keeps it."""
    settings, history = run.settings, run.history
    if 0 < settings.max_steps <= history.steps:
        raise LimitReached("max_steps", f"The run reached max_steps, {settings.max_steps}.")
    if 0 < settings.max_cost <= history.known_cost:
        raise LimitReached("max_cost", f"The run reached max_cost, ${settings.max_cost:g}.")


def _is_sent_back(run: Steppable, reply: Reply) -> bool:
    if not run.overseer.expects_work():
        return False
    events = sending_back(run.settings, run.history, lambda: run.objection(reply.text))
    for event in events:
        run.emit(event)
    return any(isinstance(event, Message) for event in events)


def _answer_calls(run: Steppable, reply: Reply) -> None:
    for call in reply.calls:
        result = _unfit(call, reply) or run.overseer.before_call(call) or run.workbench.call(call)
        # Not a message of their own: after one, many templates drop the model's earlier reasoning.
        notices = (
            list(warnings(run.settings, run.history, run.seconds_used)) if call is reply.calls[-1] else []
        )
        if notices:
            result = replace(
                result, output="\n\n".join([result.output, *(f"[{each.text}]" for each in notices)])
            )
        for event in (result, *notices):
            run.emit(event)


def _unfit(call: ToolCall, reply: Reply) -> Result | None:
    """The answer to a call that must not be run."""
    if reply.stop == "length":
        return Result(call.id, call.name, prompts.CALL_CUT_OFF, is_error=True)
    if call.malformed is not None:
        return Result(call.id, call.name, prompts.CALL_MALFORMED, is_error=True)
    return None
