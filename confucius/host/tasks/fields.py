"""The fields that rows of every format share, checked."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.engines.names import anchored, path_of
from confucius.host.store.task import Grading, Task
from confucius.host.tasks.rows import ID, Row, brief
from confucius.text import well_formed

STATEMENT_LIMIT = 500_000  # characters
IMAGE_FIELDS = ("image", "image_name", "docker_image")

_ID = re.compile(r"\w[\w.+@-]*")
_IMAGE = re.compile(
    r"([\w.-]+(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.A
)
_FETCHES = re.compile(
    r"^[^#\n]*\b(npm (i|install|ci)|(yarn|pnpm|bundle|composer) (install|update)|go (get|mod)|"
    r"cargo (fetch|update|build|test)|mvn[dw]?|gradlew?|ant(?= )|apt-get)\b",
    re.M,
)
_ONE_PATH = re.compile(r"[^\s\[][^\n]*[./*][^\n]*|[./*][^\n]+")
_MANIFEST = re.compile(r"(^|/)(go\.mod|Cargo\.toml)$")
# pip needs the network for a new requirement, and for the tools that build an extension again.
_PIP_INPUT = re.compile(r"^(setup\.(py|cfg)|pyproject\.toml)$|\.(c|cpp|h|pyx|pxd)$")


def task_id(row: Row) -> str:
    return checked_id(row.text(ID, required=True).strip(), f"{row.where}, field {ID}")


def checked_id(name: str, where: str) -> str:
    """An id becomes a file name and a shell word."""
    if not _ID.fullmatch(name) or len(name.encode()) > 200:
        raise SetupError(
            f"{where}: {brief(name)} cannot be a task's id. "
            "Use up to 200 letters, digits and ._+@-, starting with a letter or a digit."
        )
    return name


def checked_image(image: str, where: str, folder: Path = Path()) -> str:
    """A relative path in it starts from `folder`."""
    if not (image.isprintable() if path_of(image) else _IMAGE.fullmatch(image)):
        raise SetupError(
            f"{where}: {brief(image)} is not an image. Write it as in `docker pull name:tag`, "
            "or as docker-archive:FILE, FILE.sif or ./FOLDER."
        )
    return anchored(image, folder)


def checked_prompt(prompt: str, where: str) -> str:
    if not prompt.strip():
        raise SetupError(f"{where}: it is empty. Say what the agent is to do.")
    if len(prompt) > STATEMENT_LIMIT:
        raise SetupError(f"{where}: it has {len(prompt):,} characters, over {STATEMENT_LIMIT:,}. Shorten it.")
    return well_formed(prompt).replace("\r\n", "\n")


def fetches(script: str, *patches: str) -> bool:
    """Whether tests download dependencies: by a command, or because the task's own patches call for one."""
    commands = re.sub(r"<<-?\s*'?(\w+)'?\n.*?\n\1$", "", script, flags=re.S | re.M)
    changed = {path for patch in patches for path in diffs.touched(patch)}
    rebuilds = "pip install" in commands and any(map(_PIP_INPUT.search, changed))
    return bool(_FETCHES.search(commands)) or rebuilds or any(map(_MANIFEST.search, changed))


def to_task(
    row: Row, grading: Grading, prompt: str, image: str = "", repo_path: str = "", **more: Any
) -> Task:
    """`image` and `repo_path` are the format's own, which the row may replace. `more` goes to `Task`."""
    field = next((field for field in IMAGE_FIELDS if row.word(field)), "image")
    image = row.word(field) or image or row.text(field, required=True)
    if (repo_path := row.word("repo_path") or repo_path) and not repo_path.startswith("/"):
        raise row.error("repo_path", f"{brief(repo_path)} must be a full path in the image, such as /app.")
    grading = replace(
        grading,
        gold_patch=patch(row, "patch"),
        test_patch=patch(row, "test_patch"),
        base_commit=row.word("base_commit"),
        timeout=row.number("test_timeout", grading.timeout),
        network=row.flag("test_network", grading.network),
        offline=not row.flag("test_network", True),
        test_paths=paths(row, "test_paths"),
        source_paths=paths(row, "source_paths"),
    )
    return Task(
        id=task_id(row),
        prompt=checked_prompt(prompt, f"{row.where}, field problem_statement"),
        image=checked_image(image, f"{row.where}, field {field}"),
        grading=grading,
        repo=row.word("repo"),
        repo_path=repo_path,
        **more,
    )


def script(row: Row, name: str, required: bool = False) -> str:
    if row.text(name, required) and not isinstance(value := row.get(name), str):
        raise row.error(name, f"it must be a script, not {brief(value)}. Write its commands as one string.")
    return row.word(name).replace("\r\n", "\n")


def patch(row: Row, name: str) -> str:
    patch = diffs.tidy(row.text(name))
    if patch and not diffs.is_diff(patch):
        raise row.error(name, f"{brief(patch.strip())} is not a diff. Give `git diff`'s output, or nothing.")
    return patch


def paths(row: Row, name: str) -> tuple[str, ...]:
    """A list of paths or globs. A CSV file's cell may hold one alone, if nothing else looks like it."""
    if (value := row.get(name)) is None:
        return ()
    if isinstance(value, str) and _ONE_PATH.fullmatch(value.strip()):
        return (row.word(name),)
    with suppress(SetupError):
        found = tuple(path.strip() for path in row.names(name))
        if isinstance(value, str | list | tuple) and all(path and path.isprintable() for path in found):
            return found
    example = (
        json.dumps([value.strip()])
        if isinstance(value, str) and value.strip().isalnum()
        else '["tests/a.py"]'
    )
    raise row.error(name, f"it must be a list of paths, not {brief(value)}. Write it as {example}.")
