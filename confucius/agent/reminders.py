"""What the loop tells the model unasked: that it slipped or loops, that a limit is near, or that it is not done."""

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


def sending_back(settings: Settings, history: History, objection: Callable[[], str]) -> list[Event]:
    """What follows the model's word that it is done. With a Message among it, the work goes on.

    The counts come from the log, so they hold across a resume. A person's message starts them anew.
    """
    earlier: list[str] = []
    for event in history.events:
        if isinstance(event, Notice):
            earlier.append(event.kind)
        elif isinstance(event, Message) and event.source == "user":
            earlier.clear()
    if settings.finish_review and "review" not in earlier:
        return [Notice("The model is asked to check its work.", "review"), Message(prompts.REVIEW)]
    if not (settings.max_send_backs and (text := objection())):
        return []
    if (count := earlier.count("sent_back")) >= settings.max_send_backs:
        return [
            Notice(
                f"The model finishes over an objection, since max_send_backs is reached.\n{text}", "warning"
            )
        ]
    notice = Notice(f"The finish is refused ({count + 1} of at most {settings.max_send_backs}).", "sent_back")
    return [notice, Message(prompts.SENT_BACK.format(objection=text))]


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
