"""The fields of a user's own row that say how its task starts, and where it is graded."""

import posixpath
import re
from dataclasses import replace
from typing import Any, get_args

from confucius.host import diffs
from confucius.host.store.task import GradeIn, Grading, History, Task, TaskStart
from confucius.host.tasks import fields
from confucius.host.tasks.compose.reading import read_services
from confucius.host.tasks.rows import Row, brief

_REVISION = re.compile(r"\w[\w./~^@+-]*")
_EVERYTHING = re.compile(r"[./*]*")


def with_start(task: Task, row: Row) -> Task:
    setup = fields.script(row, "setup")
    # A setup usually plants the bug, which `git show` would print.
    history = _choice(row, "history", History, "none" if setup else "earlier")
    start = TaskStart(_commit(row), setup, _hidden(row), history, must_match=True)
    if services := row.mapping("services"):
        start = replace(start, compose=read_services(services, row.where))
    if start.moves:
        start = replace(start, tests=_named_by_tests(task.grading))
    return replace(task, start=start, grade_in=_choice(row, "grade_in", GradeIn, "fresh"))


def _commit(row: Row) -> str:
    if (commit := row.word("base_commit")) and not _REVISION.fullmatch(commit):
        raise row.error(
            "base_commit", f"{brief(commit)} is no commit. Give its hash or a tag, or leave it out."
        )
    return commit


def _hidden(row: Row) -> tuple[str, ...]:
    for path in (paths := fields.paths(row, "hide")):
        if _EVERYTHING.fullmatch(posixpath.normpath(path)):
            raise row.error("hide", f"{brief(path)} would hide the whole repository. Name what is in it.")
    return paths


def _choice(row: Row, name: str, kind: Any, default: str) -> Any:
    word = default if row.get(name) is None else str(row.get(name)).strip().lower()
    if word not in (words := get_args(kind)):
        fix = (
            f"Write {', '.join(words[:-1])} or {words[-1]}, or rename the column if it means something else."
        )
        raise row.error(name, f"it cannot be {brief(row.get(name))}. {fix}")
    return word


def _named_by_tests(grading: Grading) -> tuple[str, ...]:
    """The row's globs for tests, and each word of its tests that may be a file's name."""
    changes = diffs.split(grading.test_patch)
    text = "\n".join((grading.script, *(line for change in changes for line in change.added)))
    words = {*re.findall(r"[\w@+-]*[./][\w@+./-]+", text), *re.findall(r"[\w@+./-]+", grading.script)}
    globs = {glob.removeprefix("./").rstrip("/") for glob in grading.test_paths}
    globs |= {glob.replace("**/", "") for glob in globs} | diffs.touched(grading.test_patch)
    return tuple(sorted(words | {f"{glob}/*" for glob in globs}))
