"""A run in the forms that other tools read. Each is written a rollout at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.analysis.stats import passed_strictly, task_tallies
from confucius.host.analysis.trend import by_version
from confucius.host.export.atif import write_atif
from confucius.host.export.predictions import write_predictions
from confucius.host.export.rl import write_rl
from confucius.host.export.sft import write_sft
from confucius.host.export.submission import write_submission
from confucius.host.export.task_list import write_task_list
from confucius.host.store.choices import read_choices
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import NO_AGENT, PARTS, RunFolder
from confucius.host.tasks.selection import Only, TaskSelection

log = logging.getLogger(__name__)

TASKS = "tasks"
# Each writes these rollouts, and returns how many had something to write.
FORMATS: dict[str, Callable[[RunFolder, Sequence[RolloutResult], Path], int]] = {
    "predictions": write_predictions,
    "rl": write_rl,
    "sft": write_sft,
    "atif": write_atif,
    "submission": write_submission,
    TASKS: write_task_list,
}
_FOR_TRAINING = ("rl", "sft")
_OF_CALLS = (*_FOR_TRAINING, "atif")


@dataclass(frozen=True)
class Selection:
    """Which rollouts to export. `confucius export --help` explains each."""

    only: Only = ()
    rollout: int | None = None
    resolved: bool = False
    finished: bool = False
    forks: bool = False
    steered: bool = False
    best: bool = False
    unflagged: bool = False
    since: str | None = None
    min_pass_rate: float | None = None
    max_pass_rate: float | None = None

    def names(self, result: RolloutResult) -> bool:
        if self.rollout is None:
            return self.forks or result.parent is None
        return result.rollout == self.rollout

    def accepts(self, result: RolloutResult) -> bool:
        # Both verdicts: a patch that games the official one is the last thing to imitate.
        if self.resolved and not (result.resolved and passed_strictly(result)):
            return False
        if self.unflagged and result.flags:
            return False
        return not self.finished or result.reason == "done"


def export(run: RunFolder, form: str, out: Path, selection: Selection | None = None) -> int:
    """Writes the selected rollouts, and returns how many."""
    if form not in FORMATS:
        raise SetupError(f"--format cannot be {form!r}. Use one of: {', '.join(FORMATS)}.")
    if _is_part_of_a_run(out):
        raise SetupError(f"{out} is part of a run. Give another --out.")
    if form in _OF_CALLS and run.info().agent == NO_AGENT:
        raise SetupError(
            f"{run.path} grades patches that came from elsewhere, so it has no model calls. Use --format predictions."
        )
    chosen = _choose(run, selection or Selection(), form in (*_FOR_TRAINING, TASKS))
    if form in _OF_CALLS and (flagged := sum(bool(result.flags) for result in chosen)):
        log.warning(
            "Rollouts with flags: %d. Each row has its `flags`, and --unflagged leaves them out.", flagged
        )
    for result in chosen if form != TASKS else ():
        run.rollout(*result.key).require_whole(result, records=form in _OF_CALLS)
    out.parent.mkdir(parents=True, exist_ok=True)
    if form == "submission" and selection and selection.best:
        return write_submission(run, chosen, out, best=True)
    return FORMATS[form](run, _each_shape_first(chosen) if form in _FOR_TRAINING else chosen, out)


def _each_shape_first(results: list[RolloutResult]) -> list[RolloutResult]:
    """Hugging Face's datasets takes a JSONL file's types from its start, and fails at a later first flag or part."""
    firsts = {(bool(each.flags), *sorted(each.reward_parts)): each.key for each in reversed(results)}
    early = set(firsts.values())
    return sorted(results, key=lambda each: each.key not in early)


def _is_part_of_a_run(out: Path) -> bool:
    path = out.resolve()
    return any(each.name in PARTS and RunFolder(each.parent).exists for each in (path, *path.parents))


def _choose(run: RunFolder, selection: Selection, for_training: bool) -> list[RolloutResult]:
    results = run.results()
    tasks = set(TaskSelection.of(selection.only).among(run.path, sorted({each.task_id for each in results})))
    named = [each for each in results if each.task_id in tasks and selection.names(each)]
    if selection.since is not None:
        recent = _since(run, results, selection.since)
        named = [
            each
            for each in named
            if (each.task_id, each.rollout if each.parent is None else each.parent) in recent
        ]
    rated = _with_pass_rate(named, selection)
    if selection.best:
        named = _chosen(run, results, named)
    # A fault must not turn into a zero in someone else's grader or trainer.
    if not (usable := [each for each in named if each.status != "failed"]):
        raise SetupError(f"{run.path} has no such rollout that came to its end. See `confucius report`.")
    if lost := len(named) - len(usable):
        log.warning("Left out the rollouts that were lost to a fault: %d. `confucius run` redoes them.", lost)
    if for_training and not selection.steered and (steered := sum(each.steered for each in usable)):
        log.warning("Left out the rollouts that a person steered: %d. --steered keeps them.", steered)
        usable = [each for each in usable if not each.steered]
    if not (accepted := [each for each in usable if each.task_id in rated and selection.accepts(each)]):
        raise SetupError(f"No rollout of {run.path} passes the filters. See `confucius report`, or drop one.")
    return sorted(accepted, key=lambda each: each.key)


def _since(run: RunFolder, results: list[RolloutResult], version: str) -> set[tuple[str, int]]:
    versions = by_version(results)
    if version not in (names := [name for name in versions if name]):
        known = (
            f"Its versions go from {names[0]} to {names[-1]}." if names else "Its results name no version."
        )
        raise SetupError(
            f"No rollout of {run.path} began with the weights {version!r}. {known} Correct --since."
        )
    return {result.key for name in names[names.index(version) :] for result in versions[name]}


def _with_pass_rate(results: list[RolloutResult], selection: Selection) -> set[str]:
    """By the strict verdict, which is what training sees. A task without one has no rate."""
    low, high = selection.min_pass_rate, selection.max_pass_rate
    tasks = {each.task_id for each in results}
    if low is None and high is None:
        return tasks
    low, high = low or 0.0, 1.0 if high is None else high
    if not 0 <= low <= high <= 1:
        raise SetupError(
            f"No pass rate is from {low:g} to {high:g}. Give shares from 0 to 1, the lower as the minimum."
        )
    counted = [
        each
        for each in results
        if not (each.steered or each.unsupported or (selection.unflagged and each.flags))
    ]
    tallies = task_tallies(counted, strict=True)
    if unrated := len(tasks - tallies.keys()):
        log.warning(
            "Left out the tasks that have no pass rate, since no rollout that counts has a grade: %d.",
            unrated,
        )
    return {name for name, tally in tallies.items() if low <= tally.rate <= high}


def _chosen(run: RunFolder, results: list[RolloutResult], named: list[RolloutResult]) -> list[RolloutResult]:
    choices = read_choices(run, results)
    if open_tasks := sorted({each.task_id for each in named if each.status != "failed"} - choices.keys()):
        raise SetupError(f"No rollout of {open_tasks[0]} has been chosen. Run: confucius best {run.path}")
    return [
        each for each in named if each.task_id in choices and choices[each.task_id].rollout == each.rollout
    ]
