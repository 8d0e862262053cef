"""What `confucius check` found: `check.jsonl` and `usable.txt`, in the run folder of its rollouts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from confucius.events.types import Json
from confucius.host.store.files import write_whole
from confucius.host.store.records import Record, as_lines
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder

# `RunInfo.agent` of such a folder.
CHECK = "check"
FINDINGS, USABLE = "check.jsonl", "usable.txt"
LEAKS = "leaks.txt"  # in a rollout's folder

Why = Literal[
    "",
    "never_passes",
    "passes_already",
    "flaky",
    "lost_on_the_way",
    "leaks",
    "no_answer",
    "cannot_start",
    "cannot_grade",
    "not_checked",
]


@dataclass(frozen=True)
class Finding(Record):
    """`docs/check.md` explains each `why`."""

    VERSION = 2

    task_id: str
    usable: bool
    why: Why = ""
    detail: str = ""  # it can quote a task's tests, so treat it as text
    control: str | None = None  # what the control made of the task's own answer

    def to_json(self) -> Json:
        """Version 2 added only `leaks`, so release 0.2.0 can go on reading the other lines."""
        return super().to_json() | {"version": self.VERSION if self.why == "leaks" else 1}


def write_leaks(rollout: RolloutFolder, places: Sequence[str]) -> None:
    write_whole(rollout.path / LEAKS, "".join(f"{json.dumps(place)[1:-1]}\n" for place in places))


def read_leaks(rollout: RolloutFolder) -> list[str]:
    """Where that rollout found the task's answer."""
    return file.read_text().splitlines() if (file := rollout.path / LEAKS).exists() else []


def write_findings(run: RunFolder, findings: Sequence[Finding]) -> None:
    write_whole(run.path / FINDINGS, as_lines(findings))
    write_whole(run.path / USABLE, "".join(f"{each.task_id}\n" for each in findings if each.usable))


def read_findings(run: RunFolder) -> list[Finding]:
    """None until the check's first launch has ended."""
    return Finding.read_lines(run.path / FINDINGS, "Repeat the `confucius check` command.")
