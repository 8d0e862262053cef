"""OpenAI's V4A diff of one file: hunks that are placed by their text, with no line numbers."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from confucius.text import one_line, well_formed
from confucius.tools.base import ToolError
from confucius.tools.editor import bare, line_end_at, nearest, split_lines

_END_OF_FILE = "*** End of File"
# Codex's form of the same diff, which GPT also writes.
_OPENING = re.compile(r"\A\s*(\*\*\* Begin Patch\s*\n)?\*\*\* (Add|Update) File:.*\n")
_CLOSING = re.compile(r"^\*\*\* End Patch\s*\Z", re.MULTILINE)
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@.*")
_TYPOGRAPHY = str.maketrans("\u2010\u2011\u2013\u2014\u2212\u2018\u2019\u201c\u201d\xa0", "-----''\"\" ")
# Ever looser ways to compare lines, each with what the model is told of it.
_COMPARISONS: tuple[tuple[Callable[[str], str], str], ...] = (
    (str, ""),
    (str.rstrip, ""),
    (lambda line: well_formed(line).translate(_TYPOGRAPHY).rstrip(), ""),
    (lambda line: well_formed(line).translate(_TYPOGRAPHY).strip(), " (where the indentation differs)"),
)


@dataclass
class Hunk:
    # Lines that lead to it, such as its class and its method.
    anchors: list[str] = field(default_factory=list)
    # Each starts with a space, - or +.
    lines: list[str] = field(default_factory=list)
    at_end: bool = False

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


def new_text(diff: str) -> str:
    lines = _diff_lines(diff)
    if lines[:1] == ["@@"]:
        del lines[0]
    if wrong := next((line for line in lines if line and line[0] != "+"), None):
        raise _bad_line(wrong, "Each line of a new file starts with +.")
    return "".join(f"{line[1:]}\n" for line in lines)


def parse(diff: str) -> list[Hunk]:
    hunks = [Hunk()]
    for line in _diff_lines(diff):
        if line.startswith("@@"):
            if hunks[-1].lines:
                hunks.append(Hunk())
            if (anchor := line[2:].strip()) and not _LINE_NUMBERS.fullmatch(anchor):
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == _END_OF_FILE:
            hunks[-1].at_end = True
        elif line.startswith("***"):
            raise _bad_line(line, "One call changes one file, which `path` names. To move a file, use bash.")
        elif line[:1] in " -+":
            hunks[-1].lines.append(line or " ")
        else:
            raise _bad_line(line, "Each line starts with @@, a space, - or +.")
    return [hunk for hunk in hunks if hunk.lines]


def applied(text: str, hunks: list[Hunk]) -> tuple[str, list[str]]:
    """The new text, and where each hunk went. A line that stays keeps its bytes, and its own line end."""
    last_end = line_end_at(text, len(text))
    lacks_last_end = bool(text) and not text.endswith("\n")
    source = split_lines(text + last_end * lacks_last_end)
    lines, done = list(map(bare, source)), 0
    made: list[str] = []
    places = []
    for number, (before, hunk) in enumerate(pairwise([Hunk(), *hunks]), 1):
        name = f"Hunk {number} of {len(hunks)}"
        if hunk.anchors and hunk.anchors[-1] not in before.anchors:
            _check_order(lines, hunk, done, name)
        start, remark = _place(lines, hunk, done, name)
        made += source[done:start]
        places.append(f"line {len(made) + 1}{remark}")
        done = start
        for line in hunk.lines:
            if line[0] == "+":
                neighbour = source[max(done - 1, start)] if start < len(source) else last_end
                made.append(line[1:] + line_end_at(neighbour, 0))
            else:
                made += source[done : done + 1] if line[0] == " " else []
                done += 1
    result = "".join(made + source[done:])
    return bare(result) if lacks_last_end else result, places


def _check_order(lines: list[str], hunk: Hunk, first: int, name: str) -> None:
    """A hunk that belongs above the one before it must not land on like lines further down."""
    found = _anchor_lines(lines, hunk.anchors[-1])
    if hunk.old and found and found[-1] < first:
        places = _matches(lines, hunk.old, found[-1])[0]
        if places and places[0] < first:
            raise _out_of_order(name, places[0])


def _place(lines: list[str], hunk: Hunk, first: int, name: str) -> tuple[int, str]:
    """The first place after its anchors where the hunk fits, as in OpenAI's own code, and a remark on it."""
    start, lost = _past_anchors(lines, hunk.anchors, first)
    if not hunk.old:
        if hunk.at_end or not lines:
            return len(lines), ""
        if start == first:
            raise ToolError(
                f"{name} does not show where it goes. Nothing was changed. Add the lines around it."
            )
        return start, ""
    places, remark = _matches(lines, hunk.old, start)
    if not places and start > first:  # the hunk may repeat its anchor
        places, remark = _matches(lines, hunk.old, start - 1)
    if not places and hunk.lines[-1] == " ":  # a blank line between hunks, or after the file's last
        hunk.lines.pop()
        return _place(lines, hunk, first, name)
    if not places:
        if earlier := _matches(lines, hunk.old, 0)[0]:
            raise _out_of_order(name, earlier[-1])
        similar = nearest("\n".join(lines), "\n".join(hunk.old))
        raise ToolError(f"{name} does not match the file. Nothing was changed.{similar}")
    if hunk.at_end:
        return places[-1], remark
    if places[1:] and lost:
        raise ToolError(
            f"{name} fits at lines {places[0] + 1} and {places[1] + 1}, and the file has no line {lost!r} to "
            "choose by. Nothing was changed. Correct the @@ line, or add more unchanged lines."
        )
    if places[1:] and not hunk.anchors:
        remark += f" (the first of {len(places)} places that fit, so check it)"
    return places[0], remark


def _past_anchors(lines: list[str], anchors: list[str], start: int) -> tuple[int, str]:
    """The line after the last anchor, and any anchor that the file lacks. An earlier hunk may have passed one."""
    lost = ""
    for anchor in anchors:
        found = _anchor_lines(lines, anchor)
        start = next((number + 1 for number in found if number >= start), start)
        lost = lost if found else anchor
    return start, lost


def _anchor_lines(lines: list[str], anchor: str) -> list[int]:
    begins = re.compile(re.escape(anchor.rstrip(":(){ ")) + r"(?!\w)")
    found = [number for number, line in enumerate(lines) if line.strip() == anchor]
    return found or [number for number, line in enumerate(lines) if begins.match(line.strip())]


def _matches(lines: list[str], old: list[str], start: int) -> tuple[list[int], str]:
    for plain, remark in _COMPARISONS:
        have, want = list(map(plain, lines)), list(map(plain, old))
        candidates = (place for place in range(start, len(have)) if have[place] == want[0])
        if places := [place for place in candidates if have[place : place + len(want)] == want]:
            return places, remark
    return [], ""


def _diff_lines(diff: str) -> list[str]:
    body = _CLOSING.sub("", _OPENING.sub("", diff.replace("\r\n", "\n"))).strip("\n")
    return body.split("\n") if body else []


def _out_of_order(name: str, place: int) -> ToolError:
    return ToolError(
        f"{name} fits at line {place + 1}, which is above its @@ line or the end of the hunk before it. "
        "Nothing was changed. Give the hunks in the file's order, without overlap."
    )


def _bad_line(line: str, rule: str) -> ToolError:
    return ToolError(f"The diff cannot have the line {one_line(line, 80)!r}. Nothing was changed. {rule}")
