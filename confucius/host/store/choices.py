"""`best.jsonl`: for each task, the rollout that was chosen without the hidden tests."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from confucius.host.store.files import write_whole
from confucius.host.store.records import Record, as_lines
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder


@dataclass(frozen=True)
class Choice(Record):
    task_id: str
    rollout: int
    # When each rollout that it was chosen from began, by number. A choice among other rollouts is stale.
    among: dict[str, float]
    # The chosen patch's standing with the team, or "only" if there was no other patch to choose.
    standing: str
    cost: float | None = 0.0


def contenders(results: Iterable[RolloutResult]) -> dict[str, list[RolloutResult]]:
    """By task, the rollouts that came to their end."""
    found = defaultdict(list)
    for result in sorted(results, key=lambda each: each.rollout):
        if result.parent is None and result.status != "failed":
            found[result.task_id].append(result)
    return found


def stamp(results: Iterable[RolloutResult]) -> dict[str, float]:
    return {str(result.rollout): result.started for result in results}


def choosing_run(run: RunFolder) -> RunFolder:
    """The run of the team that chose, with one rollout for each task."""
    return RunFolder(run.path / "best")


def read_choices(run: RunFolder, results: Iterable[RolloutResult]) -> dict[str, Choice]:
    """By task, the choices that were made among the run's `results` as they are now."""
    choices = Choice.read_lines(_file(run), "Delete it, and repeat `confucius best`.")
    now = contenders(results)
    return {each.task_id: each for each in choices if each.among == stamp(now.get(each.task_id, ()))}


def write_choices(run: RunFolder, choices: Iterable[Choice]) -> None:
    write_whole(_file(run), as_lines(choices), durable=True)


def _file(run: RunFolder) -> Path:
    return run.path / "best.jsonl"
