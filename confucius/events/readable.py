"""The log for people: plain text that is safe on a terminal."""

import json
import re

from confucius.events.types import (
    Changes,
    Compaction,
    End,
    Event,
    Message,
    Notice,
    Reply,
    Result,
    Start,
    ToolCall,
)
from confucius.text import one_line, printable

VERDICTS = {"finished": "TASK SUCCESS", "limit": "TASK PARTIAL SUCCESS", "failed": "TASK FAILED"}
_SECTION = re.compile(r'^diff --git "?a/(.*?)"? "?b/\1"?$', re.MULTILINE)


class Narrator:
    """Turns events into text, in order. Only our own words start in the first column."""

    def __init__(self) -> None:
        self._step = 0
        self._began = 0.0
        self._cost: float | None = 0.0

    def __call__(self, event: Event) -> str:
        self._began = self._began or event.time
        if isinstance(event, Reply | Compaction | Notice):
            self._cost = None if self._cost is None or event.cost is None else self._cost + event.cost
        return "".join(_block(title, body) for title, body in self._blocks(event))

    def _blocks(self, event: Event) -> list[tuple[str, str]]:
        cost = "cost unknown" if self._cost is None else f"${self._cost:.4f}"
        so_far = f"{event.time - self._began:.1f} s, {cost}"
        match event:
            case Start():
                where = event.repo or "no repository"
                return [
                    (f"Confucius {event.agent_version}: {event.task_id}, {where}, model {event.model}", "")
                ]
            case Message():
                return [(f"{event.source}:", event.text)]
            case Reply():
                self._step += 1
                heading = f"=== Step {self._step} ({so_far}, {event.usage.prompt:,} tokens of context)"
                said = [
                    (title, text)
                    for title, text in (("thinking:", event.reasoning), ("model:", event.text))
                    if text
                ]
                return [
                    (heading, ""),
                    *said,
                    *((f"call {call.name}:", describe(call)) for call in event.calls),
                ]
            case Result():
                return [(f"{'error' if event.is_error else 'output'} ({event.seconds:.2f} s):", event.output)]
            case Changes():
                files = [(f"changed: {line}", "") for line in changed_files(event.diff)[:20]]
                return files + [
                    (f"left out of the patch: {path}: {why}", "") for path, why in event.left_out.items()
                ]
            case Compaction():
                title = f"compacted {event.tokens_before:,} tokens: {len(event.masked)} outputs hidden"
                dropped = f", steps 1 to {event.through_step} summed up" if event.through_step else ""
                return [(title + dropped, event.summary)]
            case Notice():
                return [(f"{event.kind}:", event.text)]
            case End():
                title = f"=== End: {event.reason} ({self._step} steps, {so_far})"
                verdict = VERDICTS["limit" if event.reason == "gave_up" else event.status]
                return [(title, event.detail), (verdict, "")]
        return []


def giving_up(call: ToolCall) -> End:
    """The ending that a call of `give_up` brings."""
    return End("finished", "gave_up", one_line(printable(str(call.arguments.get("reason", ""))), 500))


def describe(call: ToolCall) -> str:
    """A call's input as a person would write it."""
    if call.malformed is not None:
        return call.malformed
    if call.name == "bash" and list(call.arguments) == ["command"]:
        return str(call.arguments["command"])
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
        for name, value in call.arguments.items()
    )


def changed_files(diff: str) -> list[str]:
    """One line a file of a diff, such as `a.py (+3 -1)`."""
    parts = _SECTION.split(diff)
    lines = []
    for path, section in zip(parts[1::2], parts[2::2], strict=True):
        hunks = section.partition("\n@@")[2]
        added, removed = hunks.count("\n+"), hunks.count("\n-")
        lines.append(f"{path} (+{added} -{removed})" if hunks else path)
    return lines


def _block(title: str, body: str) -> str:
    indented = "    " + printable(body).rstrip("\n").replace("\n", "\n    ") + "\n" if body else ""
    return printable(title).replace("\n", "\\n") + "\n" + indented
