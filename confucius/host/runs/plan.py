"""What a run still has to do. Nothing here writes, so a dry run asks the same functions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice

from confucius.host.agents.base import Agent
from confucius.host.rewards.function import Reward
from confucius.host.runs import reconcile
from confucius.host.runs.folder import Contents
from confucius.host.runs.origin import origin_after
from confucius.host.schedule.attempts import with_past
from confucius.host.schedule.job import Attempt, Job, Regrade
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import is_in_place
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunInfo
from confucius.host.store.task import Task
from confucius.settings import Settings


@dataclass
class Plan:
    jobs: list[Job] = field(default_factory=list)
    finished: list[RolloutResult] = field(default_factory=list)
    unrewarded: list[Job] = field(default_factory=list)


def reconciled(
    run: Contents,
    tasks: Sequence[Task],
    info: RunInfo,
    options: Options,
    agent: Agent,
    redo: Sequence[str],
    reward: Reward | None,
) -> Contents:
    """What the run holds once it has been asked for these tasks."""
    asked = {task.id for task in tasks}
    if run.run.exists:
        info = replace(info, origin=origin_after(run.info.origin, run.tasks, info.origin, asked))
    if others := run.tasks.keys() - asked:
        ended = Counter(each.task_id for each in run.results.values() if each.parent is None)
        info = replace(info, planned=len(tasks) * options.rollouts + sum(ended[name] or 1 for name in others))
    run = reconcile.with_redone(reconcile.with_info(run, info), reconcile.named_by(run, tasks, redo))
    if options.grade:
        run = reconcile.with_reward(run, reward)
    else:  # these came without their tests, so the stored ones stay
        stored = [run.tasks.get(task.id) for task in tasks]
        tasks = [
            old if old and not reconcile.start_changes(old, new) else new
            for old, new in zip(stored, tasks, strict=True)
        ]
    return reconcile.with_tasks(run, tasks, lambda task: is_in_place(task, options, agent))


def make_plan(
    run: Contents,
    tasks: Sequence[Task],
    settings: Settings,
    options: Options,
    agent: Agent,
    reward: Reward | None = None,
) -> Plan:
    plan, begun = Plan(), {each.name for each in run.run.path.glob("rollouts/*")}
    attempt = Attempt(options.grade)
    for task in tasks:
        for rollout in islice(_own_rollouts(run, task, begun), options.rollouts):
            result = run.results.get((task.id, rollout.number))
            job = Job(task, rollout, settings, agent, attempt)
            if result and result.status != "failed":
                if not options.grade or result.is_settled(is_in_place(task, options, agent)):
                    # No digest covers all that a function reads, so it is asked again.
                    if reward and result.base_reward is not None:
                        plan.unrewarded.append(replace(job, work=Regrade(result)))
                    else:
                        plan.finished.append(result)
                    continue
                if result.graded or rollout.patch_file.is_file():
                    plan.jobs.append(replace(job, work=Regrade(result)))
                    continue
            plan.jobs.append(with_past(job, result) if result or rollout.name in begun else job)

    def turn(job: Job) -> tuple[int, bool]:
        # Tasks that keep failing must not stop the batch before the others have run. Grades are free.
        last = run.results.get((job.task.id, job.rollout.number))
        return (last.attempts if last and last.lost and last.reason != "budget" else 0), not job.ungraded

    plan.jobs.sort(key=turn)
    return plan


def _own_rollouts(run: Contents, task: Task, begun: set[str]) -> Iterator[RolloutFolder]:
    """The task's rollouts, passing over the numbers that forks took."""
    for number in count():
        rollout, result = run.run.rollout(task.id, number), run.results.get((task.id, number))
        known = result or (rollout.info() if rollout.name in begun else None)
        if not known or known.parent is None:
            yield rollout
