"""What `confucius mine` stores.

mine.json        what is mined, and with what
commits.jsonl    a line a commit: its task, or why it has none
tasks.jsonl      the rows
check/           the run folder of their check
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.store import checks
from confucius.host.store.files import write_whole
from confucius.host.store.records import Record, as_lines
from confucius.host.tasks.rows import ID

Why = (
    checks.Why
    | Literal["no_parent", "merge", "no_tests", "no_fix", "too_large", "submodule", "repeat", "no_statement"]
)


class PassedOver(Exception):
    """The commit gives no task."""

    def __init__(self, why: Why, detail: str) -> None:
        super().__init__(why, detail)
        self.why, self.detail = why, detail


@dataclass(frozen=True)
class Source(Record):
    """`mine.json`. Tasks that were made with other values would not belong together."""

    head: str
    image: str
    setup: str
    test: str
    repo: str  # the place in the container
    model: str = ""


@dataclass(frozen=True)
class Mined(Record):
    """`docs/mine.md` explains each `why`."""

    commit: str
    subject: str = ""
    why: Why = ""
    detail: str = ""  # it can quote the repository, so treat it as text
    task_id: str = ""
    fingerprint: str = ""  # of its fix
    statement: str = ""  # a model's, kept since it was paid for
    cost: float | None = 0.0  # USD; None when the price is unknown

    @property
    def is_settled(self) -> bool:
        return self.why != "not_checked"


class MineFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.check = path, path / "check"
        self.info_file, self.commits_file, self.tasks_file = (
            path / name for name in ("mine.json", "commits.jsonl", "tasks.jsonl")
        )

    def source(self) -> Source | None:
        if not self.info_file.exists():
            for taken in filter(Path.exists, (self.tasks_file, self.commits_file, self.check)):
                raise SetupError(f"{self.path} was not mined, yet holds {taken.name}. Give another --out.")
            return None
        try:
            return Source.from_json(json.loads(self.info_file.read_bytes()), self.info_file)
        except ValueError as error:
            raise SetupError(f"{self.info_file} is damaged ({error}). Give another --out.") from None

    def begin(self, source: Source) -> None:
        """Other values may take the place of those that gave no task, and cost nothing."""
        if (before := self.source()) == source:
            return
        if before and self.has_tasks():
            key = next(key for key, value in vars(source).items() if vars(before)[key] != value)
            raise SetupError(
                f"{self.path} was mined with --{key} {vars(before)[key]!r}. Give the same, or another --out."
            )
        self.commits_file.unlink(missing_ok=True)
        write_whole(self.info_file, json.dumps(source.to_json(), indent=2) + "\n", durable=True)

    def has_tasks(self) -> bool:
        return self.tasks_file.exists() or any(each.statement for each in self.commits().values())

    def commits(self) -> dict[str, Mined]:
        fix = "Delete that line, and repeat the command."
        return {each.commit: each for each in Mined.read_lines(self.commits_file, fix)}

    def write_commits(self, commits: Sequence[Mined]) -> None:
        write_whole(self.commits_file, as_lines(commits), durable=True)

    def add_rows(self, rows: Sequence[Json]) -> None:
        """The rows that are there stay as they are, since their user may have edited them."""
        text = self.tasks_file.read_bytes() if self.tasks_file.exists() else b""
        new = [json.dumps(row) for row in rows if json.dumps(row[ID]).encode() not in text]
        if new:
            lines = filter(None, [text.decode(errors="replace").rstrip(), *new])
            write_whole(self.tasks_file, "\n".join(lines) + "\n", durable=True)
