"""Files that configure both the project and its tests. They are judged by the keys that a patch changes."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading.renames import Renames

_MOST_LINES = 2000  # the work grows with their square
_SECTIONED = {"pyproject.toml", "setup.cfg", "Cargo.toml"}
_NESTED = {"package.json", "Makefile", "GNUmakefile", "makefile", "pom.xml", "build.gradle"}
_TEST_KEY = re.compile(
    r"(?<![a-z])(pre|post)?(tests?|check|tox|jest|mocha|vitest|nosetests|surefire|pytest(11)?)(?![a-z])|skiptests|autotests|doctest",
    re.I,
)
# What is listed under these is a package, even one called pytest.
_PACKAGES = re.compile(r"require|dependenc|classifiers|keywords", re.I)
_HUNK = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@.*\n", re.M)


def is_shared(path: str) -> bool:
    return PurePosixPath(path).name in _SECTIONED | _NESTED


def source_part(change: diffs.Change, before: str, renames: Renames, left_out: Collection[str] = ()) -> str:
    """The change without its edits to keys about tests, and its lines that name a test that was `left_out`.

    `before` is the file's text, if that is known.
    """
    if change.binary or change.text.count("\n") > _MOST_LINES:
        return ""
    name = PurePosixPath(change.paths[-1]).name
    header, *cells = _HUNK.split(change.text)
    hunks, growth, dropped = [], 0, False
    for start, count, body in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        first = int(start) + (count == "0")
        lines = re.findall(r"[^\n]*\n(?:\\[^\n]*\n)?", body)
        kept = list(_source_lines(lines, before.splitlines()[: max(first - 1, 0)], name, renames, left_out))
        dropped |= sorted(kept) != sorted(lines)
        old, new = (sum(line[0] != mark for line in kept) for mark in "+-")
        if any(line[0] in "+-" for line in kept):
            hunks.append(f"@@ -{start},{old} +{first + growth - (not new)},{new} @@\n{''.join(kept)}")
            growth += new - old
    if not dropped:
        return change.text
    return header + "".join(hunks) if hunks and "+++ /dev/null" not in header else ""


def test_commands(name: str, text: str, goal: str) -> list[str]:
    """The commands that a Makefile or a package.json has for testing, or for the `goal` that the task names."""
    lines, found = text.splitlines()[:_MOST_LINES], []
    for at, line in enumerate(lines):
        keys = (key.strip(" \t\"'") for key in _keys(line, lines[:at], False))
        if line.strip() and (_is_about_tests(line, lines[:at], False) or (goal and goal in keys)):
            found.append(line.partition(":")[2].strip(' ",') if name == "package.json" else line)
    return found


def _source_lines(
    lines: Sequence[str], above: list[str], name: str, renames: Renames, left_out: Collection[str]
) -> Iterator[str]:
    """Where commas and brackets tie lines together, a run of changed lines goes or stays as one."""
    sides = {"-": list(above), "+": list(above)}
    for changed, group in groupby(lines, lambda line: line[0] in "+-"):
        run, verdicts = list(group), []
        for line in run:
            names_one = line[0] == "+" and any(word in left_out for word in re.findall(r"[\w-]+", line[1:]))
            is_test = changed and (names_one or _is_about_tests(line[1:], sides[line[0]], name in _SECTIONED))
            verdicts.append(is_test)
            for mark in line[0] if changed else "+-":
                sides[mark].append(line[1:])
        tied = name not in _SECTIONED and "akefile" not in name
        dropped = [
            line[1:] for line, is_test in zip(run, verdicts, strict=True) if is_test and line[0] == "+"
        ]
        for line, is_test in zip(run, verdicts, strict=True):
            # A line that is left out does not take the old one with it.
            key = re.match(r".([^:=]*)", line)
            is_replaced = (
                line[0] == "-" and key and any(each.startswith(key[1]) for each in dropped if key[1].strip())
            )
            if not (is_test or is_replaced or (tied and any(verdicts))):
                yield line
            elif line[0] == "-":
                updated = renames.updated(line[1:], (each[1:] for each in run if each[0] == "+"))
                yield from [line, f"+{updated}"] if updated != line[1:] else [f" {updated}"]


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
