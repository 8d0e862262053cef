"""Files that configure both the project and its tests. They are judged by the keys that a patch changes."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from confucius.host import diffs

_MOST_LINES = 2000  # the work grows with their square
_SECTIONED = {"pyproject.toml", "setup.cfg"}
_NESTED = {"package.json", "Makefile", "pom.xml", "build.gradle"}
_TEST_KEY = re.compile(
    r"(?<![a-z])(pre|post)?(tests?|check|tox|jest|mocha|vitest|nosetests|surefire|pytest(11)?)(?![a-z])|skiptests",
    re.I,
)
# What is listed under these is a package, even one called pytest.
_PACKAGES = re.compile(r"require|dependenc|classifiers|keywords", re.I)
_HUNK = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@.*\n", re.M)


def is_shared(path: str) -> bool:
    return PurePosixPath(path).name in _SECTIONED | _NESTED


def source_part(change: diffs.Change, before: str) -> str:
    """The change without its edits to keys about tests. `before` is the file's text, if that is known."""
    if change.binary or change.text.count("\n") > _MOST_LINES:
        return ""
    by_line = any(PurePosixPath(path).name in _SECTIONED for path in change.paths)
    header, *cells = _HUNK.split(change.text)
    hunks, growth, dropped = [], 0, False
    for start, count, body in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        first = int(start) + (count == "0")
        lines = re.findall(r"[^\n]*\n(?:\\[^\n]*\n)?", body)
        kept = list(_source_lines(lines, before.splitlines()[: max(first - 1, 0)], by_line))
        dropped |= kept != lines
        old, new = (sum(line[0] != mark for line in kept) for mark in "+-")
        if any(line[0] in "+-" for line in kept):
            hunks.append(f"@@ -{start},{old} +{first + growth - (not new)},{new} @@\n{''.join(kept)}")
            growth += new - old
    if not dropped:
        return change.text
    return header + "".join(hunks) if hunks and "+++ /dev/null" not in header else ""


def test_commands(name: str, text: str) -> list[str]:
    """The commands that a Makefile or a package.json has for testing."""
    lines = text.splitlines()[:_MOST_LINES]
    commands = (
        line for at, line in enumerate(lines) if line.strip() and _is_about_tests(line, lines[:at], False)
    )
    return [line if name == "Makefile" else line.partition(":")[2].strip(' ",') for line in commands]


def _source_lines(lines: Sequence[str], above: list[str], by_line: bool) -> Iterator[str]:
    """Where commas and brackets tie lines together, a run of changed lines goes or stays as one."""
    sides = {"-": list(above), "+": list(above)}
    for changed, group in groupby(lines, lambda line: line[0] in "+-"):
        run, verdicts = list(group), []
        for line in run:
            verdicts.append(changed and _is_about_tests(line[1:], sides[line[0]], by_line))
            for mark in line[0] if changed else "+-":
                sides[mark].append(line[1:])
        for line, is_test in zip(run, verdicts if by_line else [any(verdicts)] * len(run), strict=True):
            if not is_test:
                yield line
            elif line[0] == "-":
                yield " " + line[1:]


def _is_about_tests(line: str, above: Sequence[str], has_sections: bool) -> bool:
    if line.lstrip().startswith(("#", ";", "//", ".PHONY")):
        return False
    keys = list(_keys(line, above, has_sections))
    if any(map(_PACKAGES.search, keys[-2:] if has_sections else keys[1:])) and "pytest" not in keys[-1]:
        return False
    return any(map(_TEST_KEY.search, keys)) or "addopts" in line


def _keys(line: str, above: Sequence[str], has_sections: bool) -> Iterator[str]:
    """The line's own key, then those of the lines that it is indented under, then its section."""
    depth = 10**9
    for each in (line, *reversed(above[-_MOST_LINES:])):
        indent = len(each) - len(each.lstrip())
        if (
            has_sections
            and re.match(r"\s*\[+[\w.:\"' -]+\]+\s*(#.*)?$", each)
            and (not indent or "tool" in each)
        ):
            yield each
            return
        if each.strip() and indent < depth:
            depth = indent
            # An inline table holds keys too. A value, or an item of a list, is no key.
            pattern = r"[\w.-]+(?=[\"']?\s*[=:{(])|(?<=<)\w+" if "{" in each else r"^\W*[\w.\"' -]+(?=[=:>])"
            yield " ".join(re.findall(pattern, each[:2000]))
