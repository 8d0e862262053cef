"""Recognising a task's answer in a text: what its gold patch does to one file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .files import text_of

_DIFF = re.compile(r"^@@ -\d", re.M)
_MARK = re.compile(r"^-.*\n|^\+", re.M)
_IMPORT = re.compile(
    r"\s*((import|use|using|require|#include|package)\b|from \S+ import\b|\w+ \w+ = require\()"
)
# In characters without white space. Shorter ones turn up by chance.
_LEAST_PASSAGE, _GOOD_PASSAGE, _LEAST_LINE, _LEAST_OF_LINES = 16, 80, 20, 30


def squeezed(text: str) -> str:
    return "".join(text.split())


@dataclass
class Seen:
    """A file or a blob, in the form that is searched."""

    lines: set[str]
    whole: str
    is_diff: bool

    @classmethod
    def of(cls, data: bytes) -> "Seen":
        text = text_of(data)
        if is_diff := bool(_DIFF.search(text)):
            text = _MARK.sub("", text)
        elif text.startswith("{"):  # such as a source map
            text = text.replace("\\n", "\n").replace('\\"', '"').replace("\\t", " ")
        lines = list(map(squeezed, text.splitlines()))
        return cls(set(lines) - {""}, "".join(lines), is_diff)


class Answer:
    def __init__(self, path: str, hunks: list[list[str]], now: bytes) -> None:
        """`hunks` has the diff's lines with their marks. `now` is the file as the agent finds it."""
        self.path, self._now, self.is_new = path, (current := Seen.of(now)).lines, not now
        marked = [line for hunk in hunks for line in hunk]
        self._added, self._removed = (
            {squeezed(line[1:]) for line in marked if line[0] == mark} - {""} for mark in "+-"
        )
        # Each maps its squeezed form to its longest line as written.
        self.passages = {
            squeezed("".join(passage)): max(passage, key=lambda line: len(line.strip()))
            for hunk in hunks
            for passage in _passages(hunk)
        }
        self.lines = {
            squeezed(line[1:]): line[1:]
            for line in marked
            if line[0] == "+" and len(squeezed(line[1:])) >= _LEAST_LINE and not _IMPORT.match(line, 1)
        }
        self._edits = [each for each in self.passages if each not in current.whole]

    def is_the_fixed_file(self, seen: Seen) -> bool:
        has_its_lines = (self._now - self._removed) | self._added <= seen.lines <= self._now | self._added
        return bool(self._edits) and has_its_lines and all(each in seen.whole for each in self._edits)

    def forget(self, own: Seen) -> None:
        """What the repository has anyway is no secret."""
        self.passages = {key: line for key, line in self.passages.items() if key not in own.whole}
        self.lines = {key: line for key, line in self.lines.items() if key not in own.lines}

    def is_in(self, seen: Seen) -> bool:
        """Whether the text has most of the edits in their surroundings, or most of the added lines."""
        in_place = _size(each for each in self.passages if each in seen.whole)
        alone = _size(each for each in self.lines if each in seen.whole)
        return 2 * in_place >= _size(self.passages) > 0 or (
            2 * alone > _size(self.lines) and alone >= _LEAST_OF_LINES
        )


def _size(texts: Iterable[str]) -> int:
    return sum(map(len, texts))


def _passages(hunk: list[str]) -> Iterator[list[str]]:
    """Each edit as the fixed file has it, between enough of the lines around it."""
    hunk = [line for line in hunk if line[1:].strip()]
    for run in re.finditer(r"[+-]+", "".join(line[0] for line in hunk)):
        edit = hunk[run.start() : run.end()]
        if all(_IMPORT.match(line, 1) for line in edit):
            continue
        before, added, after = (
            [line[1:] for line in part if line[0] != "-"]
            for part in (hunk[: run.start()], edit, hunk[run.end() :])
        )
        for around in (1, 2, 3):
            passage = [*before[-around:], *added, *after[:around]]
            if len(squeezed("".join(passage))) >= _GOOD_PASSAGE:
                break
        if len(squeezed("".join(passage))) >= _LEAST_PASSAGE:
            yield passage
