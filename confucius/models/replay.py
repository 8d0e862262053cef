"""`replay/<file>`: plays back an event log or a script. It shows that the harness works, and nothing more."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

from confucius.errors import SetupError
from confucius.events.log import parse_line
from confucius.events.types import Message, Reply, Result, ToolCall, Turn, Usage
from confucius.models import catalog
from confucius.models.base import OnText, Request
from confucius.models.files import find_file
from confucius.settings import Settings
from confucius.text import decode_json, read_text

_CLOSING = Reply("The recording has ended.")
_FORMS = 'Give an event log, or a JSON list of shell commands, {"tool", "arguments"} and {"text"} objects.'
_MINI_SWE_AGENT_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT"
_CHANGES_SHELL = r"(?m)(^|[;&|({]|\b(then|do|else)\b)\s*(cd|pushd|export|unset|source|\.|set|exit|exec)(\s|$)"


class Replay:
    """Takes its place from the history alone, so that a resumed or forked run goes on where it should."""

    window = None

    def __init__(self, name: str, settings: Settings, environ: Mapping[str, str]) -> None:
        self.name = name
        self._replies = read_script(_script_file(name.partition("/")[2], environ))
        self._rates = catalog.given_rates(name, settings)
        # By content, since the file has one path on the host and another in a container.
        self._script = f"{crc32(ascii([_action(reply) for reply in self._replies]).encode()):08x}"
        self._played = 0

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        place = self._place(request.turns)
        if request.purpose == "summary":
            reply = Reply(f"Recording {self._script} has played {max(place, self._played)} replies.")
        else:
            recorded = self._replies[place] if place < len(self._replies) else _CLOSING
            self._played = place + 1
            reply = Reply(
                recorded.text,
                [
                    replace(call, id=f"replay_{self._script}_{place}_{n}")
                    for n, call in enumerate(recorded.calls)
                ],
                recorded.reasoning,
                recorded.stop,
                native={"origin": "replay", "script": self._script, "played": self._played},
            )
        if on_text and reply.text:
            on_text(reply.text)
        # Four characters a token: enough for compaction to act as it would with a model.
        prompt = len(request.system) + sum(map(_characters, request.turns))
        usage = Usage(input=prompt // 4 + 1, output=_characters(reply) // 4 + 1)
        cost = catalog.cost(self.name, usage, self._rates) or 0.0
        return replace(reply, model=self.name, usage=usage, cost=cost)

    def _place(self, turns: Sequence[Turn]) -> int:
        for turn in reversed(turns):
            if isinstance(turn, Reply) and turn.native and turn.native.get("script") == self._script:
                return int(turn.native["played"])
        if history := [_action(turn) for turn in turns if isinstance(turn, Reply)]:
            # Another model wrote these. Go on after them if the script has them too, else from its start.
            script = [_action(reply) for reply in self._replies]
            ends = range(len(history), len(script) + 1)
            return next((end for end in ends if script[end - len(history) : end] == history), 0)
        messages = [turn for turn in turns if isinstance(turn, Message)]
        for message in reversed(messages):
            if match := re.search(rf"Recording {self._script} has played (\d+)", message.text):
                return int(match[1])
        return self._played if any(message.source == "summary" for message in messages) else 0


def _script_file(given: str, environ: Mapping[str, str]) -> Path:
    """A batch has a script for each task: a folder of `<id>.json` or `<id>.events.jsonl` files."""
    path = find_file(given, environ)
    if not path.is_dir():
        return path
    task_id = environ.get("TASK_ID", "")
    for name in (f"{task_id}.json", f"{task_id}.events.jsonl"):
        if (path / name).is_file():
            return path / name
    raise SetupError(
        f"Cannot replay {path}: it has no {task_id or '<TASK_ID>'}.json. Add one, or name a file."
    )


def read_script(path: Path) -> list[Reply]:
    """The replies that a file holds. Their calls have no ids yet."""
    text = read_text(path, decode_json).lstrip()
    if text.startswith("{") and re.search(r'"type": ?"start"', text.partition("\n")[0]):
        return _read_log(text, path)
    try:
        entries = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"Cannot replay {path}: it is not valid JSON ({error}). {_FORMS}") from None
    if not isinstance(entries, list):
        raise SetupError(f"Cannot replay {path}: it is not a list. {_FORMS}")
    if entries and isinstance(entries[-1], str) and re.search(_MINI_SWE_AGENT_SUBMIT, entries[-1]):
        # That agent gives each command a new shell, where ours would keep a `cd` for the next.
        entries = [
            f"(\n{entry}\n)" if isinstance(entry, str) and re.search(_CHANGES_SHELL, entry) else entry
            for entry in entries
        ]
    return [_read_entry(entry, f"{path}, entry {number}") for number, entry in enumerate(entries, 1)]


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


def _read_log(text: str, path: Path) -> list[Reply]:
    *lines, last = text.split("\n")
    events = [
        parse_line(line.encode(), f"{path}, line {n}") for n, line in enumerate(lines, 1) if line.strip()
    ]
    try:
        events.append(parse_line(last.encode(), str(path)))
    except SetupError:
        # Only a last line may be torn, and only where whole ones came before it.
        if not events:
            raise
    return [event for event in events if isinstance(event, Reply)]


def _read_entry(entry: Any, where: str) -> Reply:
    texts, calls = [], []
    for part in entry if isinstance(entry, list) else [entry]:
        if isinstance(part, str):
            part = {"tool": "bash", "arguments": {"command": part}}
        if not (
            isinstance(part, dict)
            and part.keys() in ({"text"}, {"tool"}, {"tool", "arguments"}, {"text", "tool", "arguments"})
            and all(isinstance(value, dict if key == "arguments" else str) for key, value in part.items())
        ):
            raise SetupError(f"Cannot replay {where}: {json.dumps(part)[:80]} is not a reply. {_FORMS}")
        if "text" in part:
            texts.append(part["text"])
        if "tool" in part:
            calls.append(ToolCall("", part["tool"], part.get("arguments", {})))
    return Reply("\n".join(texts), calls)


def _action(reply: Reply) -> object:
    return [(call.name, call.arguments) for call in reply.calls] or reply.text


def _characters(turn: Turn) -> int:
    if isinstance(turn, Result):
        return len(turn.output)
    if isinstance(turn, Message):
        return len(turn.text)
    return len(turn.text) + sum(len(str(value)) for call in turn.calls for value in call.arguments.values())
