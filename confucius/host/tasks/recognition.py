"""Which format a row has. One that no format recognises is refused, since a guess gives wrong rewards."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from confucius.errors import SetupError
from confucius.host.store.spill import Finish
from confucius.host.store.task import Task
from confucius.host.tasks import fields
from confucius.host.tasks.formats import FORMATS, nemo_gym
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.own import Own
from confucius.host.tasks.rows import ID, Row, brief
from confucius.text import printable

log = logging.getLogger(__name__)

_OWN = FORMATS[Own.kind]
_IN_MOST_DATASETS = {"problem_statement", "repo", "version", "base_commit", "patch", "test_patch"}
# Other harnesses' names for what an own row can say too.
_OUR_NAME = {
    "setup": "before_repo_set_cmd init_script install install_cmds pre_commands pre_install setup_cmd "
    "setup_command setup_commands setup_script start_script bug_patch",
    "repo_path": "cwd repo_dir workdir working_dir working_directory",
    "base_commit": "base_sha checkout start_commit",
    "test_patch": "f2p_patch f2p_script hidden_tests",
    "test_command": "eval_script test_cmd test_cmds test_script",
    "hide": "hidden hidden_files hidden_paths",
}
# What an own row cannot ask for. Without it the task would be another, so it is not merely ignored.
_UNSUPPORTED = ("steps", "compose", "docker_compose", "healthcheck", "gpus")
_FIELDS = (
    *_OUR_NAME,
    "services",
    "history",
    "grade_in",
    "test_paths",
    "source_paths",
    "test_timeout",
    "test_network",
)
_ALIASES = {alias: field for field, aliases in _OUR_NAME.items() for alias in aliases.split()}


def identified(row: Row) -> Row:
    """The row out of its wrapper, and with an id if its dataset's rows have none."""
    row = nemo_gym.unwrapped(row)
    if row.get(ID) is None and (form := _recognised(row)) and (name := form.default_id(row)):
        return row.replaced(**{ID: name})
    return row


def read_task(row: Row, gradable: bool) -> Task:
    task, finish = read_draft(row, gradable)
    return finish(task)


def read_draft(row: Row, gradable: bool) -> tuple[Task, Finish]:
    """A row that has passed every check, and its format's `finish`."""
    form = _recognised(row) or _own_without_tests(row, gradable)
    if form is _OWN:
        for name in filter(lambda name: row.get(name) not in (None, "", "0", 0, [], {}), _UNSUPPORTED):
            raise row.error(name, "a task of your own cannot have it. Remove the column, or rename it.")
        _warn_of_ignored_columns(row)
    return form.read(row, gradable), form.finish


def usable(rows: Iterable[Row], source: object, asked_for: Collection[str], once: bool) -> Iterator[Row]:
    """Leaves out and counts a published dataset's unusable rows. `once` also leaves out a repeated id."""
    causes, seen = Counter[str](), set[str]()
    for row in rows:
        name, form = row.word(ID), _recognised(row)
        cause = form.unusable(row) if form and name not in asked_for else ""
        if once and name in seen:
            cause = cause or "the id of an earlier row"
        if cause:
            causes[cause] += 1
        else:
            seen.add(name)
            yield row
    if causes:
        counts = ", ".join(f"{count:,} with {cause}" for cause, count in causes.most_common())
        log.warning("%s: left out %s unusable rows: %s.", source, f"{causes.total():,}", counts)


def _recognised(row: Row) -> TaskFormat | None:
    return next((each for each in FORMATS.values() if each.recognises(row)), None)


def _own_without_tests(row: Row, gradable: bool) -> TaskFormat:
    """An own row needs its `test_command` only for grading. Any other row is refused here."""
    nearest = max(FORMATS.values(), key=lambda form: _likeness(row, form))
    has_image = bool(row.word(*fields.IMAGE_FIELDS))
    if has_image and (nearest is _OWN or not gradable):
        return _OWN
    unread = [name for name in row.columns if name in _ALIASES or name in ("image_url", "image_ref")]
    cause = f" Nothing reads its {', '.join(unread)}." if unread else ""
    if nearest is not _OWN:
        lacks = ", ".join(name for name in nearest.columns if row.get(name) is None)
        cause += f" The nearest is {nearest.name}, and the row lacks {lacks or nearest.mark}."
    needed = "a test_command" if has_image else "an image and a test_command"
    raise SetupError(f"{row.where}: no format recognises this row.{cause} A task of your own needs {needed}.")


def _likeness(row: Row, form: TaskFormat) -> int:
    return sum(row.get(name) is not None for name in {*form.columns, *form.typical} - _IN_MOST_DATASETS)


def _warn_of_ignored_columns(row: Row) -> None:
    source, suspects = re.sub(r", (line|row) \d.*", "", row.where), _suspects(tuple(row.columns))
    for name, field in suspects:
        if row.get(name) is not None:
            _warn_once(
                f"{source}: the column {brief(name)} is ignored. If it is part of the task, use {field}."
            )
    if "patch" in row and FORMATS["swe-smith"].recognises(row) and row.get("setup") is None:
        _warn_once(
            f"{source}: rows with a test_command are tasks of your own, so SWE-smith's bug is not put in. "
            "Remove test_command, or give them a setup."
        )


@lru_cache(maxsize=256)
def _suspects(columns: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each column that another harness would act on, or that is one of ours misspelt, with our name for it."""
    others = [name for name in columns if name not in _FIELDS]
    meant = (
        _ALIASES.get(name) or "".join(difflib.get_close_matches(name, _FIELDS, 1, 0.87)) for name in others
    )
    return [(name, field) for name, field in zip(others, meant, strict=True) if field]


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    log.warning("%s", printable(message))
