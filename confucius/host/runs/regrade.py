"""Batches that only grade: a run's patches again, anyone's predictions, or the tasks themselves."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.answer import Answer, Answering
from confucius.host.agents.choice import agent_of
from confucius.host.runs.check import CheckBatch
from confucius.host.runs.folder import Contents, new_or_existing, open_run, read, store
from confucius.host.runs.launch import reward_of
from confucius.host.runs.reconcile import with_tasks
from confucius.host.runs.stored import gradable, select, with_any_reward, with_limits_of
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.job import Attempt, Job, Regrade
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import is_in_place
from confucius.host.store.flags import PATCH_ONLY
from confucius.host.store.redone import set_run_aside
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import NO_AGENT, RunFolder, RunInfo
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks, make_gradable, read_predictions
from confucius.host.tasks.loading import Loaded, load
from confucius.host.tasks.selection import Only, TaskSelection
from confucius.host.tasks.workspace import recall
from confucius.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def grade_run(
    run: RunFolder,
    options: Options,
    *,
    only: Only = (),
    ungraded: bool = False,
) -> Iterator[Batch]:
    """Grades each patch afresh. With `ungraded`, only those that have no grade.

    A grade that was made in the agent's container stays, since the patch alone shows less.
    """
    reward = reward_of(options)
    with open_run(run) as before:
        selected = {task.id for task in select(before, only)}
        options = with_limits_of(before.info, options)

        def due(run: Contents) -> list[RolloutResult]:
            ended = [
                each for each in run.results.values() if each.task_id in selected and each.status != "failed"
            ]
            return [each for each in ended if not _keeps_its_grade(each, run, options, ungraded)]

        tasks = gradable(before, {result.task_id for result in due(before)})
        store(before, after := with_tasks(with_any_reward(before, reward), tasks))
        jobs = [_regrading(after, result) for result in due(after)]
        with Batch(
            run, jobs, LocalExecutor(run, options), options, spent=before.spent, reward=reward
        ) as batch:
            yield batch


@contextmanager
def grade_patches(
    tasks: Sequence[Task], patches: Mapping[str, str] | Answer, out: Path, options: Options, info: RunInfo
) -> Iterator[Batch]:
    """Makes `out` a run of these patches, by task id, and grades it. A run of other patches there moves aside.

    An `Answer` is given in a rollout of each task, so that it earns only what a model could.
    """
    run, by_id = new_or_existing(out), {task.id: task for task in tasks}
    reward = reward_of(options)
    with open_run(run) as before:
        if run.exists and before.info.agent != NO_AGENT:
            raise SetupError(f"{out} holds an agent's rollouts. Give another --out.")
        if run.exists and not _holds(before, by_id, patches):
            log.warning("%s held other grades, which are now in %s.", out, set_run_aside(run))
            before = read(run)
        info = replace(info, agent=NO_AGENT, sandbox=options.sandbox, reward=before.info.reward)
        store(before, after := with_any_reward(replace(before, info=info, tasks=by_id), reward))
        if isinstance(patches, str):
            agent = Answering(patches)
            settings = agent.settings(Settings())
            jobs = [Job(task, run.rollout(task.id, 0), settings, agent, Attempt()) for task in tasks]
        else:
            given = (
                after.results.get((name, 0)) or _given(after, name, patches[name])
                for name in by_id
                if name in patches
            )
            jobs = [_regrading(after, result) for result in given]
        kind = CheckBatch if isinstance(patches, str) else Batch
        with kind(run, jobs, LocalExecutor(run, options), options, reward=reward) as batch:
            yield batch


def _keeps_its_grade(result: RolloutResult, run: Contents, options: Options, ungraded: bool) -> bool:
    task, agent = run.tasks.get(result.task_id), agent_of(run.run.rollout(*result.key))
    in_place = task and is_in_place(task, options, agent) and PATCH_ONLY not in result.flags
    return result.graded and bool(in_place or (ungraded and not result.lost))


def _holds(run: Contents, tasks: Mapping[str, Task], patches: Mapping[str, str] | Answer) -> bool:
    """Whether the run is of just these tasks and patches, so that its grades stand until there are new ones."""
    return (
        not isinstance(patches, str)
        and run.tasks == tasks
        and all(
            each.reason == "given"
            and rollout.patch_file.is_file()
            and rollout.patch() == patches.get(each.task_id)
            for each in run.results.values()
            for rollout in [run.run.rollout(*each.key)]
        )
    )


def _given(run: Contents, task_id: str, patch: str) -> RolloutResult:
    (rollout := run.run.rollout(task_id, 0)).begin()
    rollout.patch_file.write_bytes(patch.encode(errors="surrogateescape"))
    known = {"repo": run.tasks[task_id].repo, "model": run.info.settings["model"]}
    return RolloutResult(
        task_id, 0, "finished", "given", patch_file=rollout.patch_name, digests=rollout.digests(), **known
    )


def _regrading(run: Contents, result: RolloutResult) -> Job:
    rollout = run.run.rollout(*result.key)
    return Job(run.tasks[result.task_id], rollout, Settings(), agent_of(rollout), Regrade(result))


def tasks_of(source: str, only: Only) -> list[Task]:
    """The tasks that TASKS names, or that a run stores."""
    if (run := RunFolder(Path(source))).exists:
        return make_gradable(select(read(run), only))
    return load_tasks(source, only)


def predictions_in(path: Path, source: str | None, only: Only) -> tuple[Loaded, dict[str, str]]:
    """The tasks, and the patches that a workspace or a predictions file has for them."""
    if not path.exists():
        raise SetupError(f"There is no {path}. Name a run, a workspace or a file of predictions.")
    if not (source := source or recall(path)):
        raise SetupError(f"{path} does not say which tasks it is for. Name them, as in --tasks verified.")
    loaded = load(source, TaskSelection.of(only), gradable=False)
    patches = read_predictions(path, tasks := loaded.tasks)
    answered = [task for task in tasks if task.id in patches]
    if len(answered) < len(tasks):
        log.warning(
            "%d of %d tasks have no patch, and count as unresolved.", len(tasks) - len(answered), len(tasks)
        )
    completed = {task.id: task for task in make_gradable(answered)}
    return replace(loaded, tasks=[completed.get(task.id, task) for task in tasks]), patches
