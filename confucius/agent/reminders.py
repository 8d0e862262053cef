"""What the loop tells the model unasked: that it slipped, that it loops, or that a limit is near."""

from collections.abc import Callable, Iterator

from confucius.agent import prompts
from confucius.events.history import History
from confucius.events.mistakes import LOOP_ROUNDS, new_loop, slip_of
from confucius.events.types import Event, Message, Notice, Reply
from confucius.settings import Settings

# The share of a limit that is left when the model hears of it.
LOW = 0.2


def slips_in_a_row(events: list[Event]) -> int:
    """Counting back to the last sound reply, or to what a person last said."""
    count = 0
    for event in reversed(events):
        if isinstance(event, Reply):
            if not slip_of(event):
                break
            count += 1
        elif isinstance(event, Message) and event.source == "user":
            break
    return count


def reminder(reply: Reply, history: History, lacks_patch: Callable[[], bool]) -> str | None:
    """What to say to a reply that has no call and is unlikely to be the end."""
    if slip := slip_of(reply):
        return prompts.SLIPS[slip].format(reason=reply.rejection)
    first_answer = all(earlier.calls or slip_of(earlier) for earlier in history.replies[:-1])
    return prompts.NOTHING_CHANGED if first_answer and lacks_patch() else None


def warnings(settings: Settings, history: History, seconds_used: float) -> Iterator[Notice]:
    """Those that this step brings. Each goes to the model with the step's last result."""
    if settings.loop_warnings and (length := new_loop(history.replies)):
        calls = "call" if length == 1 else f"{length} steps"
        yield Notice(prompts.LOOPING.format(calls=calls, rounds=LOOP_ROUNDS), "loop")
    if not settings.limit_warnings:
        return
    for kind, limit, used, form in (
        ("low_steps", settings.max_steps, history.steps, "{:.0f} of your {:.0f} steps"),
        ("low_time", settings.timeout, seconds_used, "{:.0f} of your {:.0f} seconds"),
        ("low_cost", settings.max_cost, history.known_cost, "${:.2f} of your ${:.2f}"),
    ):
        if 0 < limit - used <= limit * LOW and not any(
            isinstance(event, Notice) and event.kind == kind for event in history.events
        ):
            yield Notice(prompts.RUNNING_LOW.format(left=form.format(limit - used, limit)), kind)
