"""One source file's change, and making the same in a text that was built from the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from .files import text_of
from .names import SCRIPTS

_TRIVIAL = 64  # bytes, without white space. Unrelated files of this size are often equal
_LINE = re.compile(r"([^\r\n]*)(?:\r?\n|\r|$)")
# Comments and semicolons are no tokens, since tools drop and add them.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.){0,500}"|'(?:[^'\\\n]|\\.){0,500}'|[\w$]+|\\.|[^\s;])""", re.S
)
_WORD = re.compile(r"[A-Za-z_$][\w$]+")
_KEYWORDS = re.compile(r"return|function|if|else|for|while|new|throw|typeof|this|null|class|try|catch|case")
_NOT_JAVASCRIPT = {":", "as", "<", "import", "export", "interface", "enum"}
# How many units before and after an edit have to be there too.
_LINES_AROUND = ((12, 12), (3, 3), (2, 2), (1, 1), (2, 0), (0, 2), (1, 0), (0, 1))
_TOKENS_AROUND = ((24, 24), (12, 12), (6, 6), (3, 3), (12, 0), (0, 12), (6, 1), (1, 6), (3, 1))


class Unit(NamedTuple):
    """A line, or a token of JavaScript, and its place."""

    text: str
    start: int
    end: int


@dataclass
class Text:
    text: str
    is_script: bool

    @cached_property
    def units(self) -> list[Unit]:
        found = (_TOKEN if self.is_script else _LINE).finditer(self.text)
        if self.is_script:
            return [Unit(each[1].replace("'", '"'), *each.span()) for each in found if each[1]]
        return [Unit(each[1].rstrip(), *each.span()) for each in found if each[0]]

    @property
    def is_minified(self) -> bool:
        return len(self.text) > 200 * max(self.text.count("\n"), 0.5)

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @cached_property
    def traits(self) -> set[tuple[str, ...]]:
        """What a copy keeps: its lines, or for JavaScript those runs of tokens that a minifier leaves."""
        texts = [unit.text for unit in self.units]
        if not self.is_script:
            return {(line.strip(),) for line in texts if any(map(str.isalnum, line))}
        shape = [
            "_" if text[0].isidentifier() and before != "." and not _KEYWORDS.fullmatch(text) else text
            for before, text in zip(["", *texts], texts, strict=False)
            if text not in "(){},"
        ]
        return set(zip(shape, shape[1:], shape[2:], shape[3:], strict=False))

    @cached_property
    def own_traits(self) -> set[tuple[str, ...]]:
        """Without those that any large script has, unless little else is left."""
        named = {trait for trait in self.traits if any(map(_is_name, trait))}
        return named if len(named) >= 12 else self.traits

    @cached_property
    def kept_words(self) -> set[str]:
        """A product that lacks most of these need not be read any further."""
        return {
            word
            for trait in self.own_traits
            for text in trait
            if _is_name(text)
            for word in _WORD.findall(text)
        }


class Edit(NamedTuple):
    """Units of the old text from `start` to `end` become those of the new."""

    start: int
    end: int
    new: list[Unit]


@dataclass(eq=False)
class Change:
    path: str
    old: bytes
    new: bytes | None  # None: the file is gone

    @property
    def is_script(self) -> bool:
        return self.path.endswith(SCRIPTS)

    @cached_property
    def is_trivial(self) -> bool:
        return len(b"".join(self.old[:4096].split())) < _TRIVIAL

    @cached_property
    def before(self) -> Text:
        return Text(text_of(self.old), self.is_script)

    @cached_property
    def after(self) -> Text:
        return Text(text_of(self.new or b""), self.is_script)

    def is_held(self, product: Text, least: float, other_source: Text | None) -> bool:
        """Whether the product has that share of the old file, leaving out what it may owe to another source."""
        words = self.before.kept_words
        if len(words) > 4 and len(words & product.words) < least * len(words):
            return False
        traits = self.before.own_traits - (other_source.traits if other_source else set())
        return len(traits & product.traits) >= least * len(traits) > 0

    def made_in(self, product: Text) -> tuple[str, bool]:
        """The product with each edit whose place in it is certain, and whether that is all of them."""
        letters: dict[str, str] = {}  # one for each unit, so that str.find does the searching
        old, theirs = (
            "".join(letters.setdefault(unit.text, chr(len(letters))) for unit in each.units)
            for each in (self.before, product)
        )
        text, limit, made = product.text, len(theirs), 0
        places = [(at, edit) for edit in self._edits if (at := self._place(edit, old, theirs)) is not None]
        for at, edit in sorted(places, key=lambda each: each[0], reverse=True):
            if (end := at + edit.end - edit.start) <= limit and self._fits(edit):
                start = product.units[at].start if at < len(theirs) else len(text)
                new = self.after.text[edit.new[0].start : edit.new[-1].end] if edit.new else ""
                if self.is_script:
                    new = self._spaced(edit, new, text[:start])
                text = text[:start] + new + text[product.units[end - 1].end if end > at else start :]
                limit, made = at, made + 1
        return text, made == len(self._edits)

    def _spaced(self, edit: Edit, new: str, before: str) -> str:
        """What separates the new tokens from the next one in the source does so in the product."""
        if not edit.new:
            return " " if before[-1:].isalnum() else ""
        gap = re.match(r"[ ;]*\n?", self.after.text[edit.new[-1].end : edit.new[-1].end + 80])
        is_insertion = edit.start == edit.end
        return " " * before[-1:].isalnum() + new + (gap[0] if gap and is_insertion else "")

    def _fits(self, edit: Edit) -> bool:
        """TypeScript's and JSX's own syntax would break the JavaScript that was made of them."""
        known = {unit.text for unit in self.before.units[edit.start : edit.end]}
        brought = {unit.text for unit in edit.new} - known
        return not self.is_script or self.path.endswith("js") or _NOT_JAVASCRIPT.isdisjoint(brought)

    def _place(self, edit: Edit, old: str, theirs: str) -> int | None:
        for before, after in _TOKENS_AROUND if self.is_script else _LINES_AROUND:
            start = max(edit.start - before, 0)
            passage = old[start : edit.end + after]
            if passage and theirs.count(passage) == 1 == old.count(passage):
                return theirs.find(passage) + edit.start - start
        return None

    @cached_property
    def _edits(self) -> list[Edit]:
        return list(_edits(self.before, self.after))


def _edits(before: Text, after: Text) -> Iterator[Edit]:
    """Compares lines first, since a whole file's tokens would take too long."""
    old, new = (_by_line(each) for each in (before, after))
    old_starts, new_starts = ([0, *accumulate(map(len, each))] for each in (old, new))
    for kind, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            start, end = old_starts[old_from], old_starts[old_to]
            units = after.units[new_starts[new_from] : new_starts[new_to]]
            while start < end and units and before.units[start].text == units[0].text:
                start, units = start + 1, units[1:]
            while start < end and units and before.units[end - 1].text == units[-1].text:
                end, units = end - 1, units[:-1]
            if start < end or units:
                yield Edit(start, end, units)


def _by_line(text: Text) -> list[tuple[str, ...]]:
    lines: list[list[str]] = []
    last = 0
    for unit in text.units:
        if not lines or "\n" in text.text[last : unit.start]:
            lines.append([])
        lines[-1].append(unit.text)
        last = unit.start
    return list(map(tuple, lines))


def _is_name(text: str) -> bool:
    return len(text) > 2 and not _KEYWORDS.fullmatch(text)
