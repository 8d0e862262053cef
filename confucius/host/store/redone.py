"""Moving aside what is superseded. It stays in the run, and reports say which rollouts were done again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from confucius.host.store.files import append_whole, first_free
from confucius.host.store.records import as_lines
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import PARTS, RunFolder, rollout_name
from confucius.host.store.task import Task


def due_again(result: RolloutResult) -> RolloutResult:
    """What stands for a rollout until it is redone. What it cost still counts."""
    due = RolloutResult(*result.key, "failed", "redo", "It was set aside, and is due again.")
    return replace(
        due, repo=result.repo, model=result.model, cost=0.0, retry_cost=result.spent, parent=result.parent
    )


def set_aside(run: RunFolder, old: RolloutResult, new: RolloutResult) -> None:
    """`new` is `old` without its grade, or due again."""
    rollout = run.rollout(*old.key)
    if new.status != "failed":
        rollout.set_grade_aside(old)
        return run.add_result(new)
    (place := first_free(run.path / "redone", f"{rollout.name}.")).mkdir(parents=True)
    append_whole(_file(run), old.to_line())
    run.add_result(new)
    rollout.path.rename(place) if rollout.path.exists() else place.rmdir()


def finish_moves(run: RunFolder) -> None:
    """An empty folder in `redone/` shows that `set_aside` was cut short. The next attempt would overwrite the files."""
    for place in [each for each in run.path.glob("redone/*") if each.is_dir() and not any(each.iterdir())]:
        due = {rollout_name(*each.key) for each in run.results() if each.reason == "redo"}
        folder = run.path / "rollouts" / place.name.rpartition(".")[0]
        folder.rename(place) if folder.name in due and folder.exists() else place.rmdir()


def keep_tasks(run: RunFolder, tasks: Sequence[Task]) -> None:
    """Earlier versions of tasks, which what was set aside was made for."""
    if tasks:
        (folder := run.path / "superseded").mkdir(exist_ok=True)
        append_whole(folder / "tasks.jsonl", as_lines(tasks))


def keep_rewards(run: RunFolder, results: Sequence[RolloutResult]) -> None:
    """Results whose rewards are about to be replaced. A model may have been trained on them."""
    if given := [each for each in results if not each.awaits_reward]:
        (folder := run.path / "superseded").mkdir(exist_ok=True)
        append_whole(folder / "rewards.jsonl", as_lines(given))


def set_run_aside(run: RunFolder) -> Path:
    """Empties a locked run into a folder inside it, which is then a run of its own."""
    (place := first_free(run.path / "superseded")).mkdir(parents=True)
    for name in PARTS:
        if name not in ("references", "superseded", ".lock") and (run.path / name).exists():
            (run.path / name).rename(place / name)
    return place


def first_results(run: RunFolder) -> list[RolloutResult]:
    """For each rollout that was redone, the result that it first had."""
    return list({result.key: result for result in reversed(_results(run))}.values())


def spent_before(rollout: RolloutFolder) -> float:
    """What it had cost when it was last set aside."""
    key = rollout.task_id, rollout.number
    return max((each.spent for each in _results(RunFolder.of(rollout)) if each.key == key), default=0.0)


def _results(run: RunFolder) -> list[RolloutResult]:
    return RolloutResult.read_lines(_file(run), "Restore it, or remove the damaged line.")


def _file(run: RunFolder) -> Path:
    return run.path / "redone.jsonl"
