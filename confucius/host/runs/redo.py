"""Which finished rollouts --redo names."""

from collections.abc import Sequence

from confucius.errors import SetupError
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks.selection import TaskSelection


def to_redo(run: RunFolder, tasks: Sequence[Task], patterns: Sequence[str]) -> list[RolloutResult]:
    """A pattern is as for --only, and can also match one rollout as `<task id>.<n>`. Lost ones are due anyway."""
    if not patterns:
        return []
    asked = {task.id for task in tasks}
    results = [each for each in run.results() if each.task_id in asked and each.parent is None]
    if not results:
        raise SetupError(
            f"{run.path} has no result for these tasks, so there is nothing to redo. Drop --redo."
        )
    names = {each.key: (each.task_id, f"{each.task_id}.{each.rollout}") for each in results}
    known = dict.fromkeys(name for both in names.values() for name in both)
    named = set(TaskSelection.from_flags(patterns).among(f"--redo: {run.path}", known))
    return [each for each in results if each.status != "failed" and not named.isdisjoint(names[each.key])]
