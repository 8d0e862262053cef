"""Batches that only grade: a run's patches again, anyone's predictions, or the tasks themselves."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.answer import Answer, answer_job
from confucius.host.runs.check import CheckBatch
from confucius.host.runs.launch import new_or_existing
from confucius.host.runs.plan import recover_results
from confucius.host.runs.stored import gradable, select, with_limits_of
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.job import Job
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.store.images import PINS
from confucius.host.store.provenance import Origin
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks, make_gradable, read_predictions
from confucius.host.tasks.loading import Loaded, load
from confucius.host.tasks.selection import Only, TaskSelection
from confucius.host.tasks.workspace import recall
from confucius.settings import Settings

log = logging.getLogger(__name__)

# `RunInfo.agent` of a run whose patches came from elsewhere.
NO_AGENT = "none"


@contextmanager
def grade_run(
    run: RunFolder,
    options: Options,
    *,
    only: Only = (),
    ungraded: bool = False,
) -> Iterator[Batch]:
    """Grades each patch afresh, as it is on disk now. With `ungraded`, only those that have no grade."""
    with run.lock():
        results = recover_results(run).values()
        selected = {task.id: task for task in select(run, only)}
        chosen = [
            result
            for result in results
            if result.task_id in selected
            and result.status != "failed"
            and not (ungraded and result.is_settled(selected[result.task_id]))
        ]
        tasks = gradable(run, {result.task_id for result in chosen})
        jobs = [
            Job(tasks[result.task_id], run.rollout(*result.key), Settings(), ungraded=result)
            for result in chosen
        ]
        options = with_limits_of(run.info(), options)
        spent = sum(result.spent for result in results)
        with Batch(run, jobs, LocalExecutor(run, options), options, spent=spent) as batch:
            yield batch


@contextmanager
def grade_patches(
    tasks: Sequence[Task],
    patches: Mapping[str, str] | Answer,
    out: Path,
    options: Options,
    *,
    name: str,
    origin: Origin | None = None,
) -> Iterator[Batch]:
    """Makes `out` a run of these patches, by task id, and grades it. `name` stands in for the model's.

    An `Answer` is given in a rollout of each task, so that it earns only what a model could.
    """
    run = new_or_existing(out)
    with run.lock():
        if run.exists and run.info().agent != NO_AGENT:
            raise SetupError(
                f"{out} holds an agent's rollouts, which this would replace. Give another --out."
            )
        run.write_info(
            RunInfo(name, NO_AGENT, {"model": name}, options.sandbox, len(tasks), origin=origin or Origin())
        )
        for file in (run.results_file, out / PINS):
            file.unlink(missing_ok=True)
        shutil.rmtree(out / "rollouts", ignore_errors=True)
        run.write_tasks(tasks)
        jobs = []
        for task in tasks:
            if isinstance(patches, str):
                jobs.append(answer_job(task, run.rollout(task.id, 0), patches, Settings()))
            elif task.id in patches:
                jobs.append(
                    _given(Job(task, run.rollout(task.id, 0), Settings(model=name)), patches[task.id])
                )
        kind = CheckBatch if isinstance(patches, str) else Batch
        with kind(run, jobs, LocalExecutor(run, options), options) as batch:
            yield batch


def _given(job: Job, patch: str) -> Job:
    job.rollout.begin()
    job.rollout.patch_file.write_bytes(patch.encode(errors="surrogateescape"))
    return replace(
        job, ungraded=job.result("finished", "given", patch_file=job.rollout.patch_name, cost=None)
    )


def tasks_of(source: str, only: Only) -> list[Task]:
    """The tasks that TASKS names, or that a run stores."""
    if (run := RunFolder(Path(source))).exists:
        return make_gradable(select(run, only))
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
