"""Statements into a workspace, and patches out of a workspace or a predictions file."""

import json
import logging
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.bundle.cache import cache_root, digest
from confucius.host.store.files import write_whole
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks.loading import listing, unsupported_among
from confucius.host.tasks.row_files import ROW_LIMIT, read_rows
from confucius.host.tasks.rows import ID, Row, brief
from confucius.text import printable

_PATCH_FIELDS = ("model_patch", "patch")
_DIFF = ("diff --git ", "--- a/")
# Columns that show a row to be a dataset's, or its answer to be elsewhere.
_NOT_A_PREDICTION = re.compile(
    r"problem_statement|fail_to_pass|test_command|.+_patch|.*(predict|answer|completion|generat|response|output).*"
)


def prepare(tasks: Sequence[Task], workspace: Path) -> list[Path]:
    """Writes each prompt under its task's `public_id`, and no more: containers see the whole workspace."""
    if causes := unsupported_among(tasks):
        logging.getLogger(__name__).warning(
            "%s", listing("No statement is written for what cannot be run", causes)
        )
        tasks = [task for task in tasks if not task.unsupported]
    if odd := [task.id for task in tasks if task.start != TaskStart()]:
        logging.getLogger(__name__).warning(
            "A plain `docker run` checks out no base_commit, runs no setup and hides nothing, so these tasks' "
            "grades can be wrong. Use `confucius run` for them: %s",
            ", ".join(odd[:20]) + (f" and {len(odd) - 20} more" if odd[20:] else ""),
        )
    folder = Path(workspace) / "problem_statements"
    paths = [folder / f"{task.public_id}.txt" for task in tasks]
    try:
        if folder.is_symlink():
            raise SetupError(f"{folder} is a link, which a container may have left. Remove it.")
        folder.mkdir(parents=True, exist_ok=True)
        for task, path in zip(tasks, paths, strict=True):
            path.unlink(missing_ok=True)  # never write through a link
            with path.open("xb") as file:
                file.write(task.prompt.encode())
    except OSError as error:
        raise SetupError(f"Cannot write in {folder}: {error.strerror}. Choose another workspace.") from None
    return paths


def remember(workspace: Path, source: str) -> None:
    """Notes which tasks a workspace was prepared from, so that grading it needs no --tasks."""
    with suppress(OSError):
        _note(workspace).parent.mkdir(parents=True, exist_ok=True)
        write_whole(_note(workspace), os.path.abspath(source) if os.path.exists(source) else source)


def recall(workspace: Path) -> str | None:
    with suppress(OSError):
        return _note(workspace).read_text(encoding="utf-8")
    return None


def _note(workspace: Path) -> Path:
    """Outside the workspace, where no container can read it or point it at other tests."""
    return cache_root() / "prepared" / digest(ascii(workspace.resolve()))


def read_predictions(path: Path, tasks: Sequence[Task]) -> dict[str, str]:
    """Patches by task id, from either official format, a workspace or a folder of <id>.diff files."""
    path = Path(path)
    known = {name: task for task in tasks for name in (task.public_id, task.id)}
    patches: dict[str, str] = {}
    unknown = []
    for name, where, patch in _solutions(path) if path.is_dir() else _predictions(path, known):
        if name not in known:
            unknown.append(name)
        elif known[name].id in patches:
            raise SetupError(f"{where}: a second patch for {name}. Keep one for each task.")
        else:
            patches[known[name].id] = diffs.tidy(patch)
    if not patches:
        cause = f"is for other tasks, such as {brief(unknown[0])}" if unknown else "holds no patches"
        raise SetupError(f"{path} {cause}. Check the path and the dataset.")
    if unknown:
        message = "%s: left out %d patches for other tasks, such as %s."
        logging.getLogger(__name__).warning(message, path, len(unknown), brief(unknown[0]))
    return patches


def _predictions(path: Path, known: Mapping[str, Task]) -> Iterator[tuple[str, str, str]]:
    fields = set()
    for row in read_rows(path):
        field = next((field for field in _PATCH_FIELDS if field in row), None)
        if field is None:
            raise row.error("model_patch", "it is missing. Give the diff, or null for none.")
        name = row.text(ID, required=True).strip()
        fields.add(field)
        if field == "patch" and name in known:
            _refuse_gold_column(row, known[name], mixed="model_patch" in fields)
        yield name, row.where, row.text(field)


def _refuse_gold_column(row: Row, task: Task, mixed: bool) -> None:
    """`patch` is the answer in SWE-bench Pro's predictions, and the gold patch in a dataset's rows."""
    others = {name: value for name, value in row.columns.items() if name not in ("patch", "test_patch")}
    rivals = [
        name for name, value in others.items() if isinstance(value, str) and value.lstrip().startswith(_DIFF)
    ]
    patch, gold = (diffs.tidy(text).strip() for text in (row.text("patch"), task.grading.gold_patch))
    may_be_gold = patch and gold in ("", patch)
    # A row may carry the gold patch beside its own answer, under any name.
    rivals = [name for name in rivals if diffs.tidy(others[name]).strip() not in (gold, patch)]
    if rivals or (may_be_gold and (mixed or any(map(_NOT_A_PREDICTION.fullmatch, row.columns)))):
        fix = (
            f"Rename {rivals[0]} to model_patch if it is the answer"
            if rivals
            else "Put the answer in model_patch"
        )
        raise row.error("patch", f"it looks like the dataset's gold patch. {fix}, or use `grade --gold`.")


def _solutions(root: Path) -> Iterator[tuple[str, str, str]]:
    """A container wrote these, so none may lead to a file of the host's or block the reader."""
    folder = root / "solutions" if (root / "solutions").exists() else root
    if folder != root and folder.is_symlink():
        raise SetupError(f"{folder} is a link, which a container may have left. Name the real folder.")
    for path in sorted([*folder.glob("*.diff"), *folder.glob("*.patch")]):
        where = printable(str(path))
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size > ROW_LIMIT:
                    raise SetupError(f"{where} is not a plain file of up to {ROW_LIMIT:,} bytes. Remove it.")
                data = file.read(ROW_LIMIT)
        except OSError as error:
            cause = "it is a link" if path.is_symlink() else error.strerror
            raise SetupError(f"Cannot read {where}: {cause}. Remove it, or make it a plain file.") from None
        # PowerShell's `git diff > file` writes UTF-16. Other bytes belong to the patched files, and stay.
        encoding = json.detect_encoding(data)
        yield path.stem, where, data.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
