"""Searching the logs of a whole run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from confucius.errors import SetupError
from confucius.events.types import Changes, Compaction, End, Event, Message, Notice, Reply, Result
from confucius.host.analysis.shared import Place
from confucius.host.analysis.steps import numbered_events
from confucius.host.store.rollout import RolloutFolder
from confucius.text import one_line, well_formed, without_escapes

_BEFORE, _WIDTH = 80, 240


@dataclass(frozen=True)
class Match:
    """A rollout's first match."""

    place: Place
    # message, reasoning, reply, call, output, edit or notice
    part: str
    line: str
    # The steps with any match, in all.
    steps: int


def search(rollouts: Iterable[RolloutFolder], text: str, *, regex: bool = False) -> Iterator[Match]:
    """One match for each rollout that has any. Case counts only if `text` has a capital letter.

    `RunFolder.started` gives a run's rollouts, with those that are still running.
    """
    if not text:
        raise SetupError("There is nothing to search for. Give some text.")
    capitals = re.sub(r"\\.", "", text) if regex else text
    try:
        pattern = re.compile(text if regex else re.escape(text), re.M | re.I * (capitals == capitals.lower()))
    except (re.error, OverflowError, RecursionError) as error:
        raise SetupError(
            f"{text!r} is no regular expression: {error}. Correct it, or drop --regex."
        ) from None
    return filter(None, (_match(rollout, pattern) for rollout in rollouts))


def _match(rollout: RolloutFolder, pattern: re.Pattern[str]) -> Match | None:
    steps: dict[tuple[str, int], tuple[str, str]] = {}
    for turn, step, event in numbered_events(rollout):
        for part, text in _texts(event):
            if (turn, step) not in steps and (found := pattern.search(without_escapes(text))):
                steps[turn, step] = part, _line(found)
    for (turn, step), (part, line) in steps.items():
        return Match(Place(rollout.name, step, turn), part, line, len(steps))
    return None


def _texts(event: Event) -> list[tuple[str, str]]:
    match event:
        case Reply():
            calls = [
                ("call", text) for call in event.calls for text in _strings(call.malformed or call.arguments)
            ]
            return [("reasoning", event.reasoning), ("reply", event.text), *calls]
        case Result():
            return [("output", event.output)]
        case Changes():
            return [("edit", event.diff)]
        case Message():
            return [("message", event.text)]
        case Compaction():
            return [("message", event.summary)]
        case Notice():
            return [("notice", event.text)]
        case End():
            return [("notice", event.detail)]
    return []


def _strings(arguments: object) -> Iterator[str]:
    """Each as it was meant, without JSON's escapes. A list of words is one command."""
    for value in arguments.values() if isinstance(arguments, dict) else [arguments]:
        yield " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _line(found: re.Match[str]) -> str:
    text, at = found.string, found.start()
    start = max(text.rfind("\n", 0, at) + 1, at - _BEFORE)
    return well_formed(one_line(text[start : at + 2 * _WIDTH].partition("\n")[0], _WIDTH))
