"""`tune.json`: the split, each candidate, and the choice of the finalist."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host.store.files import write_whole
from confucius.host.store.records import Record
from confucius.host.tuning.candidate import Candidate
from confucius.host.tuning.scores import Finding, decide
from confucius.host.tuning.split import Split

STATE = "tune.json"


@dataclass(frozen=True)
class State(Record):
    split: Split
    candidates: tuple[Candidate, ...]
    rollouts: int = 1
    # What a resumed search must be given again: a digest of the tasks, the baseline's settings, and some options.
    fixed: dict[str, Any] = field(default_factory=dict)
    stopped: str = ""  # why the search ended
    # Stored before any held-out task is run. From then on, nothing more is searched.
    finalist: int | None = None
    version: int = Record.VERSION

    @property
    def baseline(self) -> Candidate:
        return self.candidates[0]

    @property
    def best(self) -> Candidate:
        return next((each for each in reversed(self.candidates) if each.verdict == "kept"), self.baseline)

    @property
    def finding(self) -> Finding | None:
        """None until the final comparison is whole, so that nobody can stop it at a lucky moment."""
        old, new = (each.scores.get("held-out") for each in (self.baseline, self.best))
        return decide(old, new) if old and new and self.finalist else None

    @property
    def recommended(self) -> Candidate:
        return self.best if (finding := self.finding) and finding.better else self.baseline

    def save(self, folder: Path) -> None:
        write_whole(folder / STATE, json.dumps(self.to_json(), indent=1) + "\n", durable=True)


def load(folder: Path) -> State | None:
    if not (file := folder / STATE).exists():
        return None
    try:
        state = State.from_json(json.loads(file.read_bytes()), file)
        if not state.candidates or sorted(state.split) != ["held-out", "training", "validation"]:
            raise ValueError("it lacks the baseline or the split")
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{file} is damaged ({error}). Restore it, or give another --out.") from None
    return state
