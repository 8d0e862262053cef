"""The file editor. It keeps every byte that it was not asked to change."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from confucius.tools.base import ToolError, tool
from confucius.tools.machine import Machine
from confucius.tools.textfile import TextFile

T = TypeVar("T")
# From one offset up to another, and the text that goes there.
Edit = tuple[int, int, str]

CONTEXT_LINES = 3
MAX_LISTED = 300
MAX_PLACES = 20
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@tool
def str_replace_based_edit_tool(
    machine: Machine,
    command: Literal["view", "create", "str_replace", "insert"],
    path: Annotated[str, "The file, or for `view` also a folder."],
    view_range: Annotated[list[int] | None, "view: [first line, last line], from 1; -1 is the end."] = None,
    file_text: Annotated[str | None, "create: the whole text of the file."] = None,
    old_str: Annotated[str | None, "str_replace: text that occurs exactly once, whitespace included."] = None,
    new_str: Annotated[str | None, "str_replace: the text to put in its place."] = None,
    replace_all: Annotated[bool, "str_replace: replace every occurrence."] = False,
    insert_line: Annotated[int | None, "insert: the line to insert after; 0 is the top."] = None,
    insert_text: Annotated[str | None, "insert: the lines to insert."] = None,
) -> str:
    """View, create and edit text files. `view` numbers the lines; the numbers are not part of the file."""
    target = machine.path(path)
    if command != "create" and not target.exists():
        from confucius.tools.missing import no_such_path

        raise no_such_path(machine, path)
    if command == "view":
        if target.is_dir():
            return _listing(target)
        return _view(TextFile.read(target), view_range, machine.settings.output_limit)
    new_errors = watch_syntax(machine, target)
    if command == "create":
        return _create(target, _needed(file_text, "file_text")) + new_errors()
    file = TextFile.read(target)
    if command == "str_replace":
        edits = _replacements(file, _needed(old_str, "old_str"), new_str or "", replace_all)
    else:
        lines = _needed(new_str if insert_text is None else insert_text, "insert_text")
        edits = [_insertion(file, _needed(insert_line, "insert_line"), lines)]
    return _apply(file, edits) + new_errors()


def _apply(file: TextFile, edits: list[Edit]) -> str:
    text, done, starts = "", 0, []
    for start, end, new in edits:
        text += file.text[done:start]
        starts.append(len(text))
        text += new
        done = end
    file.write(text := text + file.text[done:])
    first = text.count("\n", 0, starts[0]) + 1
    last = first + edits[0][2].rstrip("\n").count("\n")
    shown = _numbered(split_lines(text), first - CONTEXT_LINES, last + CONTEXT_LINES)
    where = f" in {len(edits)} places, at lines {_line_numbers(text, starts)}. The first" if edits[1:] else ""
    return f"Edited {file.path}{where}:\n{shown}"


def watch_syntax(machine: Machine, target: Path) -> Callable[[], str]:
    if not machine.settings.syntax_check:
        return lambda: ""
    from confucius.tools.code.syntax import SyntaxCheck

    return SyntaxCheck(target).report


def _needed(value: T | None, name: str) -> T:
    if value is None:
        raise ToolError(f"This command needs the input {name!r}.")
    return value


def split_lines(text: str) -> list[str]:
    """Split at line feeds alone, as grep and compilers count."""
    return _LINE.findall(text)


def bare(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def _numbered(lines: list[str], first: int, last: int) -> str:
    first = max(first, 1)
    return "\n".join(
        f"{number:6}\t{bare(line)}" for number, line in enumerate(lines[first - 1 : last], first)
    )


def _line_numbers(text: str, offsets: list[int]) -> str:
    numbers = ", ".join(str(text.count("\n", 0, offset) + 1) for offset in offsets[:MAX_PLACES])
    return f"{numbers} and {len(offsets) - MAX_PLACES} more" if len(offsets) > MAX_PLACES else numbers


def _view(file: TextFile, view_range: list[int] | None, limit: int) -> str:
    lines = split_lines(file.text)
    if not lines:
        return f"{file.path} is empty."
    if view_range and len(view_range) != 2:
        raise ToolError("view_range takes two numbers: [first line, last line].")
    first, last = view_range or (1, -1)
    if not 1 <= first <= len(lines) or (last != -1 and last < first):
        raise ToolError(f"view_range {view_range} is outside {file.path}, which has lines 1 to {len(lines)}.")
    shown = _numbered(lines, first, len(lines) if last == -1 else last)
    if limit and len(shown) > limit and (cut := shown.rfind("\n", 0, max(limit - 200, 0))) > 0:
        reached = first + shown.count("\n", 0, cut)
        return f"{shown[:cut]}\n[Lines {first} to {reached} of {len(lines)}. Use view_range for more.]"
    return shown


def _listing(folder: Path) -> str:
    names: list[str] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(
            name for name in folders if not name.startswith((".", "__pycache__", "node_modules"))
        )
        visible = [f"{name}/" for name in folders] + [name for name in files if not name.startswith(".")]
        names += [os.path.relpath(parent, folder).removeprefix(".") + "/" + name for name in sorted(visible)]
        if parent != str(folder):
            folders.clear()
    shown = sorted(name.lstrip("/") for name in names[:MAX_LISTED])
    more = [f"[and {len(names) - MAX_LISTED} more]"] if len(names) > MAX_LISTED else []
    return "\n".join([f"{folder}, two levels deep, without hidden files:", *shown, *more])


def _create(target: Path, text: str) -> str:
    existed = target.exists()
    if existed and not target.is_file():
        raise ToolError(f"{target} is not a regular file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(text.encode())
    return f"{'Overwrote' if existed else 'Created'} {target} ({len(split_lines(text))} lines)."


def line_end_at(text: str, position: int) -> str:
    """The line end in use at a position."""
    feed = text.find("\n", position)
    feed = text.rfind("\n") if feed < 0 else feed
    return "\r\n" if feed > 0 and text[feed - 1] == "\r" else "\n"


def _replacements(file: TextFile, old: str, new: str, every: bool) -> list[Edit]:
    if not old:
        raise ToolError("old_str is empty. Give the text to replace, or use `insert` or `create`.")
    if old == new:
        raise ToolError("old_str and new_str are the same, so nothing would change.")
    pieces = map(re.escape, old.replace("\r\n", "\n").split("\n"))
    pattern = r"(?:\r\n|(?<!\r)\n)".join(pieces)
    # Matches that overlap make one replacement ambiguous too, and only a lookahead finds them.
    spans = [
        match.span(1) for match in re.finditer(f"({pattern})" if every else f"(?=({pattern}))", file.text)
    ]
    if not spans:
        raise ToolError(
            f"old_str does not occur in {file.path}. Nothing was changed.{nearest(file.text, old)}"
        )
    if len(spans) > 1 and not every:
        places = _line_numbers(file.text, [start for start, _ in spans])
        raise ToolError(
            f"old_str occurs {len(spans)} times in {file.path}, at lines {places}. Nothing was changed. "
            "Add surrounding lines to pick one, or set replace_all."
        )
    if "\r\n" in old + new:  # the model chose its own line ends
        return [(start, end, new) for start, end in spans]
    return [
        (
            start,
            end,
            _with_line_ends(
                split_lines(file.text[start:end]), split_lines(new), line_end_at(file.text, start)
            ),
        )
        for start, end in spans
    ]


def _with_line_ends(before: list[str], after: list[str], line_end: str) -> str:
    """A line that is only context keeps its own end, even in a file that mixes them."""
    kept: dict[str, list[str]] = {}
    for line in reversed(before):
        kept.setdefault(line.replace("\r\n", "\n"), []).append(line)
    return "".join(kept[line].pop() if kept.get(line) else line.replace("\n", line_end) for line in after)


def _insertion(file: TextFile, after: int, text: str) -> Edit:
    lines = split_lines(file.text)
    if not 0 <= after <= len(lines):
        raise ToolError(f"insert_line must be from 0 to {len(lines)}, the number of lines in {file.path}.")
    position = sum(map(len, lines[:after]))
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    if position and file.text[position - 1] != "\n":
        text = "\n" + text
    return position, position, text.replace("\n", line_end_at(file.text, max(position - 1, 0)))


def nearest(text: str, wanted: str) -> str:
    from difflib import get_close_matches

    lines, sought = split_lines(text), [line.strip() for line in split_lines(wanted)]
    places: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        places.setdefault(line.strip()[:200], []).append(number)
    # Each sought line votes for where the block would start; a rare line's vote counts most.
    votes: dict[int, float] = {}
    guesses_left = 3
    for offset, line in enumerate(sought):
        found = [line[:200]] if line[:200] in places else []
        if not found and (guesses_left := guesses_left - 1) >= 0:
            found = get_close_matches(line[:200], list(places)[:20_000], n=1, cutoff=0.5)
        for number in places[found[0]] if found and line else ():
            votes[number - offset] = votes.get(number - offset, 0) + 1 / len(places[found[0]])
    if not votes:
        return ""
    first = max(votes, key=votes.__getitem__) + 1
    return f" The nearest text is:\n{_numbered(lines, first, first + len(sought) - 1)}"
