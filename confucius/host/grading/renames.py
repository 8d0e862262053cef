"""An edit to a test that only follows the source is no change to the test: a new name, or a new file to build."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from confucius.host import diffs

_DEFINED = re.compile(
    r"\b(?:def|fn|func|function|sub|class|struct|enum|trait|type|mod|const|static) +(\w+)(?= *[(<{:=;]|$)"
    r"|^(?!\s*(?:if|for|while|switch|return|else)\b)[\w *<>\[\]]*?\b(\w+) *\([^;=]*\) *\{?$"
)
_NAME = re.compile(r"[\w./-]*\w")


@dataclass(frozen=True)
class Renames:
    """The names of files and definitions that a patch's source no longer has, and those that it brings."""

    gone: frozenset[str] = frozenset()
    new: frozenset[str] = frozenset()
    new_files: frozenset[str] = frozenset()

    @classmethod
    def of(cls, source: str) -> Self:
        changes = [each for each in diffs.split(source) if each.paths]
        before = _defined(line for each in changes for line in each.removed)
        after = _defined(line for each in changes for line in each.code)
        left = {_stem(each.paths[0]) for each in changes if each.deleted or each.paths[1:]}
        made = {_stem(each.paths[-1]) for each in changes if each.new or each.paths[1:]}
        return cls(frozenset(before - after | left), frozenset(after - before | made), frozenset(made))

    def follows(self, old: str, new: str) -> bool:
        before, after = _NAME.findall(old), _NAME.findall(new)
        lost, gained = (
            [each for each in before if each not in after],
            [each for each in after if each not in before],
        )
        rest = {re.sub(r"[\s\\]", "", _NAME.sub("", line)) for line in (old, new)}
        if (
            not gained
            or len(rest) > 1
            or [each for each in before if each in after] != [each for each in after if each in before]
        ):
            return False
        replacements = [each for each in gained if not ("." in each and _stem(each) in self.new_files)]
        return (
            len(replacements) <= len(lost) <= len(gained)
            and all(self.gone.intersection(re.findall(r"\w+", each)) for each in lost)
            and all(self.new.intersection(re.findall(r"\w+", each)) for each in gained)
        )

    def kept(self, before: str, after: str) -> str:
        """`before`, with each line that `after` only brings up to date."""
        if not self.new:
            return before
        old, new = diffs.lines_of(before), diffs.lines_of(after)
        for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind == "replace" and (end - start) * (last - first) < 100_000:
                old[start:end] = [self.updated(line, new[first:last]) for line in old[start:end]]
        return "".join(old)

    def updated(self, line: str, candidates: Iterable[str]) -> str:
        return next((each for each in candidates if self.follows(line, each)), line)


def _defined(lines: Iterable[str]) -> set[str]:
    return {"".join(groups) for line in lines for groups in _DEFINED.findall(line.rstrip()[:300])}


def _stem(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "index", "mod") and file.parent.name else file.stem
