"""Search with no index to go stale: grep picks the files, and only the most likely ones are parsed."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node, Tree

from confucius.text import one_line
from confucius.tools.base import ToolError
from confucius.tools.code import definitions, languages
from confucius.tools.code.grep import count, grep, read
from confucius.tools.code.symbol import DECLARATION, Symbol
from confucius.tools.machine import Machine

MAX_HITS = 60
# The first few definitions come with the start of their bodies.
MAX_BODIES, BODY_LINES = 3, 12
SIGNATURE_WIDTH = 240
MAX_OUTLINE = 500
# Bytes parsed for one answer. Past that, lines are matched as text, so a common name costs no more time.
BUDGET = 150_000
READ_BUDGET = 1_000_000
_TREES_KEPT, _LARGEST_KEPT = 32, 80_000
_TEST = re.compile(r"(?:^|[/_.])(?:tests?|testing|spec|vendor|examples?)[/_.]")
_PROSE = (".md", ".rst", ".txt", ".po", ".html", ".json", ".svg", ".map")
_PYTHON_PROSE = re.compile(
    rb"""#.*|\"\"\"(?s:.*?)\"\"\"|'''(?s:.*?)'''|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'"""
)


class Hit(NamedTuple):
    line: str
    # A definition's code, after its signature.
    body: bytes = b""


@dataclass
class Found:
    """Results by file."""

    parsed: dict[str, list[str]] = field(default_factory=dict)
    as_text: dict[str, list[str]] = field(default_factory=dict)
    room: int = MAX_HITS
    # Files with matches that are not shown.
    more: list[str] = field(default_factory=list)

    def add(self, path: str, hits: Iterable[Hit], *, parsed: bool) -> None:
        for hit in hits:
            if not self.room:
                self.more.append(path)
                return
            body = _short_body(hit.body) if MAX_HITS - self.room < MAX_BODIES else ""
            (self.parsed if parsed else self.as_text).setdefault(path, []).append(hit.line + body)
            self.room -= 1

    def shown(self, path: str) -> int:
        return len(self.parsed.get(path) or self.as_text.get(path) or ())


class Search:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._prefix = os.path.join(machine.root, "")
        # Kept by content, as two quick edits can leave a file's size and times the same.
        self._small_tree = lru_cache(_TREES_KEPT)(languages.parse)

    def outline(self, path: Path) -> str:
        if not path.is_file():
            raise ToolError("outline needs the `path` of a file.")
        data = read(str(path))
        if not data and path.stat().st_size:
            raise ToolError(f"{path} is binary, too large or unreadable.")
        if tree := self._tree(str(path), data):
            rows = [
                (depth, _span(node), _line(data, names[0].start_byte))
                for node, depth in definitions.walk(tree.root_node)
                if node.type != "enum_body" and (names := definitions.names(node))
            ]
        else:
            rows = [
                (0, str(number), _line(line, 0))
                for number, line in enumerate(data.split(b"\n"), 1)
                if DECLARATION.match(line[:200])
            ]
        every = len(rows)
        while len(rows) > MAX_OUTLINE and (deepest := max(row[0] for row in rows)):
            rows = [row for row in rows if row[0] < deepest]
        lines = [f"{'  ' * depth}{span}: {text}" for depth, span, text in rows[:MAX_OUTLINE]]
        if every > len(lines):
            lines.append(f"[{every - len(lines)} inner or later definitions are left out.]")
        title = self._short(str(path)) + ("" if tree else " (not parsed; lines that look like definitions)")
        return "\n".join([title, *(lines or ["No definitions."])])

    def definitions(self, text: str, root: Path) -> str:
        symbol = Symbol(text)
        likely = grep(self._machine, symbol.maybe_defined, root, 50)
        declaring = {path for path, lines in likely.items() if any(map(symbol.declared.search, lines))}
        files = [path for path in self._ranked(likely) if not path.endswith(_PROSE)]
        files.sort(key=lambda path: path not in declaring)
        found = Found()
        if symbol.owner:
            owning = [path for path in files if symbol.may_be_owned_in(read(path))]
            found = self._collect(symbol, owning, defining=True, owner=symbol.owner)
        if found.parsed:
            return self._render(found)
        found = self._collect(symbol, files, defining=True)
        if not (found.parsed or found.as_text):  # defined in an unusual way, or in another language
            mentioning = self._ranked(grep(self._machine, symbol.anywhere, root, 1))
            files = sorted(mentioning, key=lambda path: path not in declaring)
            found = self._collect(symbol, files, defining=True, any_text=True)
        if not (shown := self._render(found)):
            return f"No definition of {symbol.name} in {root}."
        return f"None found directly in {symbol.owner}. Others:\n{shown}" if symbol.owner else shown

    def uses(self, text: str, root: Path) -> str:
        symbol = Symbol(text)
        matching = count(self._machine, symbol.anywhere, root)
        found = self._collect(symbol, self._ranked(matching), defining=False, any_text=True)
        left = {path: max(lines - found.shown(path), 0) for path, lines in matching.items()}
        beyond = sum(left.pop(path) for path in found.more)
        answer = self._render(found, f"{beyond:,} more lines match") or f"No use of {symbol.name} in {root}."
        if prose := sum(left.values()):
            answer += (
                f"\n[Left out: {prose:,} line{'s' * (prose > 1)} of definitions, comments or docstrings.]"
            )
        return answer

    def _collect(
        self, symbol: Symbol, files: list[str], *, defining: bool, any_text: bool = False, owner: str = ""
    ) -> Found:
        found, budget, unread = Found(), BUDGET, READ_BUDGET
        for index, path in enumerate(files):
            if not found.room or unread < 0:
                found.more += files[index:]
                break
            data = read(path)
            unread -= len(data)
            tree = self._tree(path, data) if len(data) <= budget or index == 0 else None
            if tree:
                budget -= len(data)
                found.add(path, _parsed_hits(symbol, data, tree, defining, owner), parsed=True)
            else:
                if languages.language_of(path) == "python":
                    data = _PYTHON_PROSE.sub(_without_prose, data)
                found.add(path, _text_hits(symbol, data, any_text), parsed=False)
        return found

    def _tree(self, path: str, data: bytes) -> Tree | None:
        if not (language := languages.language_of(path)) or len(data) > languages.MAX_BYTES:
            return None
        return (self._small_tree if len(data) < _LARGEST_KEPT else languages.parse)(language, data)

    def _ranked(self, paths: Iterable[str]) -> list[str]:
        """Code before prose, and the project's own code before its tests."""
        return sorted(
            paths, key=lambda path: (path.endswith(_PROSE), bool(_TEST.search(self._short(path))), path)
        )

    def _short(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def _render(self, found: Found, rest: str = "There may be more") -> str:
        lines: list[str] = []
        for group in (found.parsed, found.as_text):
            if group and group is found.as_text:
                lines.append("Matched as text, not parsed:")
            for path, hits in group.items():
                lines += [self._short(path), *(f"  {hit}" for hit in hits)]
        if found.more:
            lines = lines or ["Nothing in the likeliest files."]
            some = ", ".join(map(self._short, found.more[:10])) + (", ..." if len(found.more) > 10 else "")
            lines.append(f"[{rest} in {len(found.more)} files: {some}. Narrow it with `path`.]")
        return "\n".join(lines)


def _parsed_hits(symbol: Symbol, data: bytes, tree: Tree, defining: bool, owner: str) -> Iterable[Hit]:
    line_end = -1
    for place in symbol.places(data):
        node = tree.root_node.descendant_for_byte_range(place, place + len(symbol.bytes))
        if not node or place < line_end:
            continue
        named = definitions.is_name(node) and (node.text or b"").lstrip(b"#") == symbol.bytes.lstrip(b"#")
        definition = definitions.defined_by(node) if named else None
        if bool(definition) != defining or not (named or _is_code(node)):
            continue
        scope = definitions.scope(node)
        if not owner or scope[-1:] == [owner]:
            line_end = data.find(b"\n", place) % (len(data) + 1)
            row = node.start_point[0] + data.count(b"\n", node.start_byte, place) + 1
            inside = f" in {'.'.join(scope)}" if scope else ""
            signature, body = _parts(definition, data, line_end) if definition else ("", b"")
            yield Hit(
                f"{_span(definition) if definition else row}{inside}: {_line(data, place)}{signature}", body
            )


def _parts(definition: Node, data: bytes, line_end: int) -> tuple[str, bytes]:
    """What follows a definition's first line: the rest of its signature as one line, and its body.

    Of a docstring only the first line is kept, so that the few lines that are shown hold code.
    """
    if not (body := definitions.body_of(definition)):
        return "", data[line_end + 1 : definition.end_byte]
    # Python's colon comes before the body, and other languages' brace is its start.
    colon = next((child for child in definition.children if child.type == ":"), body)
    opened = max(
        data.find(b"\n", colon.start_byte, definition.end_byte) % (definition.end_byte + 1), line_end
    )
    rest = one_line(data[line_end:opened].decode(errors="replace"), SIGNATURE_WIDTH)
    signature = rest and " " * (
        not data[max(line_end - 9, 0) : line_end].rstrip().endswith(b"(")
    ) + rest.replace(", )", ")")
    text = data[opened + 1 : definition.end_byte]
    doc = definitions.docstring_of(body)
    if doc and doc.start_byte > opened and doc.end_point[0] > doc.start_point[0]:
        inside = data[doc.children[0].end_byte : doc.children[-1].start_byte]
        short = b'"""%b ..."""' % inside.strip(b"\\ \t\r\n").partition(b"\n")[0].rstrip()
        text = data[opened + 1 : doc.start_byte] + short + data[doc.end_byte : definition.end_byte]
    return signature, text


def _is_code(node: Node) -> bool:
    """Whether a match that is no name still matters to the program, as one in a string does."""
    return "comment" not in node.type and not definitions.is_in_docstring(node)


def _short_body(body: bytes) -> str:
    lines = body.rstrip().splitlines()
    shown = [line[:200].decode(errors="replace").rstrip() for line in lines[:BODY_LINES]]
    more = [f"[{len(lines) - BODY_LINES} more lines]"] if len(lines) > BODY_LINES else []
    return "".join(f"\n    | {line}".rstrip() for line in shown + more)


def _text_hits(symbol: Symbol, data: bytes, any_text: bool) -> Iterable[Hit]:
    number, counted, line_end = 1, 0, -1
    for place in symbol.places(data):
        if place > line_end:
            number, counted = number + data.count(b"\n", counted, place), place
            line_end = data.find(b"\n", place) % (len(data) + 1)
            line = _line(data, place)
            if any_text or symbol.declared.search(line.encode()) or symbol.assigned.match(line.encode()):
                yield Hit(f"{number}: {line}")


def _without_prose(match: re.Match[bytes]) -> bytes:
    """Nothing for a comment or a docstring but its line ends. Other strings stay."""
    text = match[0]
    return b"\n" * text.count(b"\n") if text.startswith((b"#", b'"""', b"'''")) else text


def _span(node: Node) -> str:
    first, last = node.start_point[0] + 1, node.end_point[0] + 1
    return f"{first}-{last}" if last > first else str(first)


def _line(data: bytes, place: int) -> str:
    """The line at an offset, or the part of a long one around it."""
    before, after = data[max(place - 100, 0) : place], data[place : place + 120]
    return (before.rpartition(b"\n")[2] + after.partition(b"\n")[0]).decode(errors="replace").strip()
