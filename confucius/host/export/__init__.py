"""A run in the forms that other tools read. Each is written a rollout at a time."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.export.atif import write_atif
from confucius.host.export.predictions import write_predictions
from confucius.host.export.rl import write_rl
from confucius.host.export.sft import write_sft
from confucius.host.export.submission import write_submission
from confucius.host.store.choices import read_choices
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import NO_AGENT, PARTS, RunFolder
from confucius.host.tasks.selection import Only, TaskSelection

log = logging.getLogger(__name__)

# Each writes these rollouts, and returns how many had something to write.
FORMATS: dict[str, Callable[[RunFolder, Sequence[RolloutResult], Path], int]] = {
    "predictions": write_predictions,
    "rl": write_rl,
    "sft": write_sft,
    "atif": write_atif,
    "submission": write_submission,
}
_FOR_TRAINING = ("rl", "sft")
_OF_CALLS = (*_FOR_TRAINING, "atif")


@dataclass(frozen=True)
class Selection:
    """Which rollouts to export. `docs/training.md` explains each."""

    only: Only = ()
    rollout: int | None = None
    resolved: bool = False
    finished: bool = False
    forks: bool = False
    steered: bool = False
    best: bool = False

    def names(self, result: RolloutResult) -> bool:
        if self.rollout is None:
            return self.forks or result.parent is None
        return result.rollout == self.rollout

    def accepts(self, result: RolloutResult) -> bool:
        # Both verdicts: a patch that games the official one is the last thing to imitate.
        if self.resolved and not (result.resolved and result.reward):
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
    chosen = _choose(run, selection or Selection(), form in _FOR_TRAINING)
    for result in chosen:
        run.rollout(*result.key).require_whole(result, records=form in _OF_CALLS)
    out.parent.mkdir(parents=True, exist_ok=True)
    if form == "submission" and selection and selection.best:
        return write_submission(run, chosen, out, best=True)
    return FORMATS[form](run, chosen, out)


def _is_part_of_a_run(out: Path) -> bool:
    path = out.resolve()
    return any(each.name in PARTS and RunFolder(each.parent).exists for each in (path, *path.parents))


def _choose(run: RunFolder, selection: Selection, for_training: bool) -> list[RolloutResult]:
    results = run.results()
    tasks = set(TaskSelection.of(selection.only).among(run.path, sorted({each.task_id for each in results})))
    named = [each for each in results if each.task_id in tasks and selection.names(each)]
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
    if not (accepted := list(filter(selection.accepts, usable))):
        raise SetupError(f"No rollout of {run.path} passes the filters. See `confucius report`, or drop one.")
    return sorted(accepted, key=lambda each: each.key)


def _chosen(run: RunFolder, results: list[RolloutResult], named: list[RolloutResult]) -> list[RolloutResult]:
    choices = read_choices(run, results)
    if open_tasks := sorted({each.task_id for each in named if each.status != "failed"} - choices.keys()):
        raise SetupError(f"No rollout of {open_tasks[0]} has been chosen. Run: confucius best {run.path}")
    return [
        each for each in named if each.task_id in choices and choices[each.task_id].rollout == each.rollout
    ]
