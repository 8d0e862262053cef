"""What compaction can do without a model: hide old outputs, and list what must outlive old steps."""

import re
from collections.abc import Iterator, Sequence

from confucius.events.history import History
from confucius.events.readable import changed_files, describe
from confucius.events.types import Changes, Event, Reply, Result, ToolCall
from confucius.text import one_line

LONG_OUTPUT = 400  # characters
_HIDDEN = "[Hidden to save space"
# How Python, pytest, Go, Rust, Java and JavaScript start a stack trace.
_TRACE = re.compile(
    r"^(?:Traceback \(most recent call last\)|=+ (?:FAILURES|ERRORS) =+|panic: |goroutine \d+ \["
    r"|thread '.*panicked at|.*(?:Error|Exception).*\n\s+at \S)",
    re.MULTILINE,
)


def placeholders(history: History, through_step: int, folder: str) -> dict[str, str]:
    """Short texts for the long outputs up to a step, and for any whose command has run again since."""
    calls = {call.id: call for turn in history.turns if isinstance(turn, Reply) for call in turn.calls}
    masked: dict[str, str] = {}
    ran_again: dict[str, int] = {}
    trace_kept = False
    for step, turn in zip(reversed(history.turn_steps), reversed(history.turns), strict=True):
        if not isinstance(turn, Result):
            continue
        later = ran_again.setdefault(f"{turn.tool} {describe(calls[turn.call_id])}", step)
        if not trace_kept and _TRACE.search(turn.output):
            trace_kept = True
        elif (len(turn.output) > LONG_OUTPUT or turn.pictures) and (step <= through_step or later > step):
            if turn.output.startswith(_HIDDEN):
                continue
            repeat = f"; step {later} ran the same again" if later > step else ""
            code = f", exit code {turn.exit_code}" if turn.exit_code else ""
            size = turn.output.count("\n") + 1
            masked[turn.call_id] = f"{_HIDDEN}: {size} lines{code}{repeat}. See {folder}/{_file(step)}]"
    return masked


def digest(events: Sequence[Event], through_step: int, folder: str, size: int) -> str:
    """What stands in for the steps up to `through_step`, in about `size` characters."""
    notes, edits, commands, trace = [], [], [], ""
    for step, event in _by_step(events):
        if step > through_step:
            break
        if isinstance(event, Reply):
            notes += [f"- {call.arguments['text']}" for call in event.calls if _is_note(call)]
            commands += [f"- step {step}: {one_line(describe(call), 120)}" for call in event.calls]
        elif isinstance(event, Changes) and event.diff:
            edits.append(f"- step {step}: {', '.join(changed_files(event.diff))[:300]}")
        elif isinstance(event, Result) and (match := _TRACE.search(event.output)):
            trace = f"(step {step})\n{event.output[match.start() :]}"
    sections = {
        "Your notes": _fitting(notes, size * 0.9),
        "Edits": _fitting(edits, size * 0.3),
        "The latest stack trace": shortened(trace, int(size * 0.4)),
        "The last calls": _fitting(commands[-15:], size * 0.1),
    }
    opening = (
        f"Steps 1 to {through_step} are hidden to save space. Each one's calls and full output are in "
        f"{folder}/{_file('<N>')}, which you can grep."
    )
    return "\n\n".join([opening, *(f"{title}:\n{text}" for title, text in sections.items() if text)])


def transcripts(events: Sequence[Event], after_step: int) -> dict[str, str]:
    """File name -> the calls and outputs of each later step."""
    parts: dict[int, list[str]] = {}
    for step, event in _by_step(events):
        if step > after_step and isinstance(event, Reply):
            parts[step] = [event.text, *(f"# Call {call.name}\n{describe(call)}" for call in event.calls)]
        elif step > after_step and isinstance(event, Result):
            parts[step].append(f"# Output of {event.tool}\n{event.output}")
    return {_file(step): "\n\n".join(filter(None, texts)) + "\n" for step, texts in parts.items()}


def _by_step(events: Sequence[Event]) -> Iterator[tuple[int, Event]]:
    step = 0
    for event in events:
        step += isinstance(event, Reply)
        yield step, event


def _file(step: int | str) -> str:
    return f"step-{step}.txt"


def _is_note(call: ToolCall) -> bool:
    return call.name == "note" and "text" in call.arguments


def _fitting(lines: list[str], size: float) -> str:
    """As many lines as fit, taken from both ends: the first findings matter as much as the last."""
    kept: set[int] = set()
    for index in sorted(range(len(lines)), key=lambda index: min(2 * index + 1, len(lines) - 1 - index)):
        if (size := size - len(lines[index]) - 1) < 0:
            break
        kept.add(index)
    more = [f"({len(lines) - len(kept)} more are in the files.)"] if len(kept) < len(lines) else []
    return "\n".join([*(lines[index] for index in sorted(kept)), *more])


def shortened(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]}\n[...]\n{text[len(text) - size // 2 :]}"
