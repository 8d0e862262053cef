"""What a run still has to do, and whether it may go on with what it is now given."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import count, islice
from typing import Any

from confucius.errors import SetupError
from confucius.host.schedule.attempts import with_past
from confucius.host.schedule.job import Job
from confucius.host.schedule.options import Options
from confucius.host.schedule.provenance import origin_after
from confucius.host.store.provenance import Origin
from confucius.host.store.redone import first_results
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.shelf import Shelf, ShelvedTask
from confucius.host.store.task import Task
from confucius.host.tasks.formats import format_of
from confucius.host.tasks.rows import brief
from confucius.models.credentials import without_logins
from confucius.settings import MAY_CHANGE, Settings

_LATER = ("grade_in", "history")  # what 0.1.0 lacked
Results = dict[tuple[str, int], RolloutResult]


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    finished: list[RolloutResult] = field(default_factory=list)
    spent: float = 0.0
    # A large dataset's tasks are stored as each begins, since copying them all takes long.
    unstored: set[str] = field(default_factory=set)


def make_plan(
    run: RunFolder,
    tasks: Sequence[Task],
    settings: Settings,
    options: Options,
    source: str,
    origin: Origin | None = None,
) -> Plan:
    """Brings the locked run folder up to date, and lists its jobs."""
    results = recover_results(run)
    usable = [result for result in results.values() if result.status != "failed"]
    info = RunInfo(source, options.agent, storable(settings), options.sandbox, rollouts=options.rollouts)
    stored, origin = run.tasks(), origin or Origin()
    # Until something has worked, a mistyped model can still be put right.
    if usable or first_results(run):
        refuse_other_settings(run, info)
        before = run.info()
        info = replace(info, created=before.created, launches=before.launches, unknown=before.unknown)
    if run.exists and run.info().first_rules:
        refuse_changes(
            str(run.path), {}, {key: info.sandbox.pop(key) for key in _LATER}, "give another --out"
        )
        tasks = [format_of(task).with_first_rules(task) for task in tasks]
    if run.exists:
        origin = origin_after(run.info().origin, stored, origin, [task.id for task in tasks])
    merged = _merge_tasks(run, stored, tasks, {result.task_id for result in usable}, options.grade)
    # Grades come off before the new tests go in, so that a crash between the two leaves none that is stale.
    changed = [task for task in stored.values() if merged[task.id] is not task]
    retested = {task.id for task in changed if task.grading != merged[task.id].grading}
    if stale := [each.without_grade() for each in usable if each.graded and each.task_id in retested]:
        run.add_result(*stale)
        results.update({result.key: result for result in stale})
    if others := merged.keys() - {task.id for task in tasks}:
        ended = Counter(each.task_id for each in results.values() if each.parent is None)
        planned = len(tasks) * options.rollouts + sum(ended[name] or 1 for name in others)
        info = replace(info, planned=planned)
    run.write_info(replace(info, tasks=len(merged), origin=origin))
    unstored = {name for name, task in merged.items() if isinstance(task, ShelvedTask) and name not in stored}
    if changed or len(merged) > len(stored) + len(unstored):
        run.write_tasks(task for name, task in merged.items() if name not in unstored)

    spent = sum(result.spent for result in results.values() if result.parent is None)
    plan, begun = Plan(spent=spent, unstored=unstored), {each.name for each in run.path.glob("rollouts/*")}
    for task in tasks:
        for rollout in islice(_own_rollouts(run, task, results, begun), options.rollouts):
            result = results.get((task.id, rollout.number))
            job = Job(task, rollout, settings, "patch" if options.grade else "no")
            if result and result.status != "failed" and (result.is_settled(task) or not options.grade):
                plan.finished.append(result)
            elif result and result.status != "failed" and rollout.patch_file.is_file():
                plan.jobs.append(replace(job, ungraded=result))
            elif not result and rollout.name not in begun:
                plan.jobs.append(job)
            else:
                plan.jobs.append(job := with_past(job, result))
                plan.spent += job.retry_cost - (result.spent if result else 0.0)

    def turn(job: Job) -> tuple[int, bool]:
        # Tasks that keep failing must not stop the batch before the others have run. Grades are free.
        last = results.get((job.task.id, job.rollout.number))
        return (last.attempts if last and last.lost and last.reason != "budget" else 0), not job.ungraded

    plan.jobs.sort(key=turn)
    return plan


def recover_results(run: RunFolder) -> Results:
    """The run's results, with those of rollouts whose launcher died before it could record them."""
    results = {result.key: result for result in run.results()}
    for file in run.path.glob("rollouts/*/ungraded.json"):
        if (rollout := run.rollout_in(file.parent)) and (found := rollout.ungraded()):
            known = results.get(found.key)
            if not known or known.started != found.started:
                run.add_result(found)
                results[found.key] = found
        file.unlink()
    return results


def refuse_other_settings(run: RunFolder, now: RunInfo) -> None:
    refuse_changes(str(run.path), _fixed(run.info()), _fixed(now), "give another --out")


def refuse_changes(name: str, before: Mapping[str, Any], now: Mapping[str, Any], way_out: str) -> None:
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


def _own_rollouts(run: RunFolder, task: Task, results: Results, begun: set[str]) -> Iterator[RolloutFolder]:
    """The task's rollouts, passing over the numbers that forks took."""
    for number in count():
        rollout, result = run.rollout(task.id, number), results.get((task.id, number))
        known = result or (rollout.info() if rollout.name in begun else None)
        if not known or known.parent is None:
            yield rollout


def _fixed(info: RunInfo) -> dict[str, Any]:
    return {**info.settings, **info.sandbox, "agent": info.agent}


def _merge_tasks(
    run: RunFolder, stored: Mapping[str, Task], tasks: Sequence[Task], attempted: set[str], graded: bool
) -> dict[str, Task]:
    merged, shelf = dict(stored), Shelf()
    for task in tasks:
        if (old := stored.get(task.id)) and old == task:
            continue
        if old and task.id in attempted:
            seen = [
                each.name for each in fields(Task) if each.name not in ("grading", "build_context", "unknown")
            ]
            if changes := [key for key in seen if getattr(old, key) != getattr(task, key)]:
                raise SetupError(
                    f"Cannot resume {run.path}: the task {task.id} now has another {' and '.join(changes)}. "
                    "Use the earlier task, or another --out."
                )
            if not graded:
                continue
        merged[task.id] = shelf.keep(replace(task, unknown=old.unknown)) if old else task
    return merged
