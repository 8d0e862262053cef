"""Whether a run may go on with what it is now given, and what of it that supersedes. Nothing here writes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from confucius.errors import SetupError
from confucius.host.rewards.function import Reward
from confucius.host.runs.folder import Contents
from confucius.host.schedule.options import Options
from confucius.host.store import redone
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunInfo
from confucius.host.store.spill import TaskSpill
from confucius.host.store.task import Task
from confucius.host.store.variables import with_values
from confucius.host.tasks.rows import brief
from confucius.host.tasks.selection import TaskSelection
from confucius.models.credentials import without_logins
from confucius.settings import MAY_CHANGE, Settings

# What the agent met. The other fields bear on the grade, or say where files are.
_AT_THE_START = [
    each.name for each in fields(Task) if each.name not in ("grading", "files", "build_context", "unknown")
]


def with_info(run: Contents, now: RunInfo) -> Contents:
    """Until something has worked, a mistyped model can still be put right."""
    before = run.info
    if any(each.status != "failed" for each in run.results.values()) or redone.first_results(run.run):
        then, asked = ({**each.settings, **each.sandbox, "agent": each.agent} for each in (before, now))
        refuse_changes(str(run.run.path), then, asked)
        now = replace(now, created=before.created, launches=before.launches, unknown=before.unknown)
    return replace(run, info=replace(now, engine=before.engine, reward=before.reward))


def with_reward(run: Contents, reward: Reward | None) -> Contents:
    """Rewards of two functions, or of a function and of none, are never mixed."""
    was, now, path = run.info.reward, reward.identity if reward else "", run.run.path
    graded = [each for each in run.results.values() if each.base_reward is not None]
    if was and not now and graded:
        raise SetupError(
            f"Cannot resume {path} without its reward function, {was}. Give it again, with --reward."
        )
    if was != now and not all(each.awaits_reward for each in graded):
        raise SetupError(
            f"The rewards in {path} are {f'those of {was}' if was else 'the strict verdicts'}, and not those of "
            f"{now}. Give another --out, or first work them out again: confucius reward {path} FILE.py"
        )
    return replace(run, info=replace(run.info, reward=now))


def with_redone(run: Contents, results: Collection[RolloutResult]) -> Contents:
    due = {each.key: redone.due_again(each) for each in results if each.status != "failed"}
    return replace(run, results=run.results | due)


def with_tasks(
    run: Contents, tasks: Sequence[Task], in_place: Callable[[Task], bool] = lambda task: False
) -> Contents:
    """A task whose tests have changed loses its grades. One whose rollouts could not be had again is refused."""
    merged, spill, retested = dict(run.tasks), TaskSpill(), set()
    ended = {each.task_id for each in run.results.values() if each.status != "failed" and each.parent is None}
    forks = [each for each in run.results.values() if each.parent is not None]
    graded = {each.task_id for each in run.results.values() if each.graded}
    for task in tasks:
        if (old := run.tasks.get(task.id)) and old == task:
            continue
        if old and task.id in ended:
            if task.unsupported:
                raise SetupError(
                    f"Cannot resume {run.run.path}: the task {task.id} has results, and can no longer be run. "
                    f"{task.unsupported} Or leave it out with --skip."
                )
            changes = start_changes(old, task)
            if task.id in graded and has_other_tests(old, task):
                changes += ["set of tests, which ran in the agent's own container"] * in_place(task)
            if changes:
                raise SetupError(
                    f"Cannot resume {run.run.path}: the task {task.id} now has another {' and '.join(changes)}. "
                    "Run it again with --redo, leave it out with --skip, or give another --out."
                )
        elif old and start_changes(old, task):  # its own rollouts are being redone, and --redo names no fork
            run = with_redone(run, [each for each in forks if each.task_id == task.id])
        if old and task.id in graded and has_other_tests(old, task):
            retested.add(task.id)
        merged[task.id] = spill.keep(replace(task, unknown=old.unknown)) if old else task
    stale = {
        key: each.without_grade() for key, each in run.results.items() if each.graded and key[0] in retested
    }
    return replace(run, tasks=merged, results=run.results | stale)


def start_changes(old: Task, new: Task) -> list[str]:
    old, new = with_values(old, {}), with_values(new, {})  # release 0.2.0 stored a variable's default
    return [key for key in _AT_THE_START if getattr(old, key) != getattr(new, key)]


def has_other_tests(old: Task, new: Task) -> bool:
    """Its folder may have moved. Tasks of 0.2.0 have no digest of their files."""
    old, new = with_values(old, {}), with_values(new, {})
    has_other_files = bool(old.files) and old.files != new.files
    return has_other_files or replace(old.grading, folder="") != replace(new.grading, folder="")


def named_by(run: Contents, tasks: Sequence[Task], patterns: Sequence[str]) -> list[RolloutResult]:
    """What --redo names. A pattern is as for --only, and can also match one rollout as `<task id>.<n>`."""
    if not patterns:
        return []
    asked, path = {task.id for task in tasks}, run.run.path
    results = [each for each in run.results.values() if each.task_id in asked and each.parent is None]
    if not results:
        raise SetupError(f"{path} has no result for these tasks, so there is nothing to redo. Drop --redo.")
    names = {each.key: (each.task_id, f"{each.task_id}.{each.rollout}") for each in results}
    known = dict.fromkeys(name for both in names.values() for name in both)
    named = set(TaskSelection.from_flags(patterns).among(f"--redo: {path}", known))
    return [each for each in results if not named.isdisjoint(names[each.key])]


def refuse_changes(
    name: str, before: Mapping[str, Any], now: Mapping[str, Any], way_out: str = "give another --out"
) -> None:
    was = {**now, **vars(Settings()), **Options().sandbox, **before}
    if changes := [
        f"{key} was {brief(was[key], 80)} and is now {brief(value, 80)}"
        for key, value in now.items()
        if key not in MAY_CHANGE and was[key] != value
    ]:
        raise SetupError(
            f"Cannot resume {name} with other settings: {'; '.join(changes)}. "
            f"Use the earlier ones, or {way_out}."
        )


def storable(settings: Settings) -> dict[str, Any]:
    """Every setting, without the password that each server's address can hold."""
    return dict(
        vars(settings), base_url=without_logins(settings.base_url), timeout_given=settings.timeout_given
    )
