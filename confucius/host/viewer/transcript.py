"""An event log, arranged in steps for the page."""

import json
import threading
from collections.abc import Iterable
from pathlib import Path

from confucius.events.commands import SHELLS, command_of
from confucius.events.mistakes import slip_of
from confucius.events.types import (
    Changes,
    Compaction,
    End,
    Event,
    Json,
    Message,
    Notice,
    Reply,
    Result,
    Start,
    ToolCall,
)
from confucius.host.store.logs import LogReader, Restart
from confucius.text import without_escapes

TEXT_LIMIT = 200_000
DIFF_LIMIT = 2_000_000
MOST_EVENTS = 100_000


class TranscriptReader:
    """Keep it while the log grows, and it reads only what is new. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        self._log, self._transcript, self._lock = LogReader(folder), _Transcript(), threading.Lock()

    def read(self, *, growing: bool) -> Json:
        with self._lock:
            for event in () if self._transcript.is_cut else self._log.read():
                if isinstance(event, Restart):
                    self._transcript = _Transcript()
                elif not self._transcript.add(event):
                    break
            transcript = self._transcript.to_json()
            problems = transcript["problems"] + self._log.problems(growing=growing)
        if not (growing or problems or transcript["end"]):
            problems.append("The log has no last event: the agent was stopped before it could write one.")
        return {**transcript, "problems": problems}


def read_transcript(folder: Path, *, growing: bool = False) -> Json:
    return TranscriptReader(folder).read(growing=growing)


def arrange(events: Iterable[Event]) -> Json:
    transcript = _Transcript()
    for event in events:
        if not transcript.add(event):
            break
    return transcript.to_json()


class _Transcript:
    """Step 0 is what came before the first reply. Each step's `items` are in the order of the log."""

    def __init__(self) -> None:
        self.start: Json | None = None
        self.end: Json | None = None
        self.steps: list[Json] = [{"number": 0, "items": [], "spent": 0.0}]
        self._unanswered: dict[str, Json] = {}
        self._began: float | None = None
        self._spent: float | None = 0.0
        self._events = 0

    @property
    def is_cut(self) -> bool:
        return self._events > MOST_EVENTS

    def to_json(self) -> Json:
        """A copy, which later events leave alone."""
        steps = [step | {"items": list(map(dict, step["items"]))} for step in self.steps]
        problems = [f"Only the log's first {MOST_EVENTS:,} events are shown."] if self.is_cut else []
        return {"start": self.start, "steps": steps, "end": self.end, "problems": problems}

    def add(self, event: Event) -> bool:
        """False if there is no room for it."""
        self._events += 1
        if self.is_cut:
            return False
        if self._began is None:
            self._began = event.time
        if isinstance(event, Reply | Compaction | Notice):
            self._spent = None if self._spent is None or event.cost is None else self._spent + event.cost
        match event:
            case Start():
                tools = [tool.name for tool in event.tools]
                self.start = {"system": clip(event.system), "tools": tools, "repo": event.repo}
            case Reply():
                self._reply(event, event.time - self._began)
            case Result():
                call = self._unanswered.pop(event.call_id, None) or self._item("call", tool=event.tool)
                output = clip(without_escapes(event.output))
                call.update(output=output, error=event.is_error, exit=event.exit_code, seconds=event.seconds)
            case Message():
                self._item("message", source=event.source, text=clip(event.text))
            case Changes() if event.diff or event.left_out:
                self._item(
                    "changes", diff=clip(event.diff, DIFF_LIMIT), left_out=list(event.left_out.items())
                )
            case Compaction():
                text = clip("\n\n".join(filter(None, (event.summary, event.digest))))
                sizes = {"before": event.tokens_before, "masked": len(event.masked)}
                self._item("compaction", text=text, through=event.through_step, **sizes)
            # A team notes each of its model calls, only to carry the cost.
            case Notice() if not (event.kind == "team" and (event.usage.prompt or event.cost != 0)):
                self._item("notice", source=event.kind, text=clip(event.text))
            case End():
                self.end = {"status": event.status, "reason": event.reason, "detail": clip(event.detail)}
        self.steps[-1]["spent"] = self._spent
        return True

    def _reply(self, reply: Reply, at: float) -> None:
        usage = reply.usage
        tokens = {"context": usage.prompt, "cached": usage.cache_read, "written": usage.output}
        self.steps.append(
            {
                "number": len(self.steps),
                "items": [],
                # A fork, or a resumed rollout, starts its log with steps from before it began.
                "at": at if at >= 0 else None,
                "cost": reply.cost,
                "stop": reply.stop,
                "slip": slip_of(reply),
                **tokens,
            }
        )
        for kind, text in (("reasoning", reply.reasoning), ("text", reply.text)):
            if text.strip():
                self._item(kind, text=clip(text))
        self._unanswered |= {
            call.id: self._item("call", tool=call.name, headline=headline(call), input=_input(call))
            for call in reply.calls
        }

    def _item(self, kind: str, **fields: object) -> Json:
        item = {"kind": kind, **fields}
        self.steps[-1]["items"].append(item)
        return item


def headline(call: ToolCall) -> str:
    """A call in one short line."""
    if call.malformed is not None:
        words = [call.name, call.malformed]
    elif call.name in SHELLS and (command := command_of(call)):
        words = [command]
    elif {"command", "path"} <= call.arguments.keys():
        words = [_as_text(call.arguments[name]) for name in ("command", "path")]
    else:
        words = [call.name, *map(_as_text, call.arguments.values())]
    return " ".join(" ".join(words)[:1000].split())[:300]


def clip(text: str, limit: int = TEXT_LIMIT) -> str:
    if len(text) <= limit:
        return text
    return (
        f"{text[: limit // 2]}\n[{len(text) - limit:,} characters are left out here]\n{text[-limit // 2 :]}"
    )


def _input(call: ToolCall) -> list[tuple[str, str]]:
    if call.malformed is not None:
        return [("malformed", clip(call.malformed))]
    return [(name, clip(_as_text(value))) for name, value in call.arguments.items()]


def _as_text(value: object) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "[nested too deeply to show]"
