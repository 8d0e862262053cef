"""Tasks that cannot be run here. Their rollouts get a result that says why, and the other tasks go on."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines import Engine
from confucius.host.schedule.engine_use import refuse_unfit
from confucius.host.schedule.job import Job
from confucius.host.schedule.options import Options
from confucius.host.store import variables
from confucius.host.store.run import RunFolder
from confucius.host.store.spill import alike
from confucius.host.store.task import Grading, Task
from confucius.host.tasks.loading import listing

log = logging.getLogger(__name__)

LEFT_OUT = "What cannot be run counts as unresolved"


def why_unsupported(task: Task, options: Options, engine: Engine | None, here: bool = True) -> str:
    """Empty if it can be run. Less is known without an engine, or with one that is not `here`."""
    if task.unsupported:
        return task.unsupported
    causes = []
    used = task if options.grade else replace(task, grading=Grading(task.grading.kind))
    if unnamed := [name for name in variables.required(used) if name not in options.pass_env]:
        flags = " ".join(f"--pass-env {name}" for name in unnamed)
        causes.append(f"It takes {', '.join(unnamed)} from this machine. To allow that, give {flags}.")
    try:
        if engine:
            refuse_unfit(engine, task)
    except SetupError as error:
        causes.append(str(error).removeprefix(f"Task {task.id}: "))
    for each in task.by_image():
        if engine and here and each.build_context:
            dockerfile = Path(each.build_context, each.start.compose.main.build.dockerfile)
            causes.append(engine.why_not_build(dockerfile, each.image))
    return " ".join(filter(None, causes))


def causes_among(tasks: Iterable[Task], options: Options, engine: Engine | None) -> dict[str, str]:
    """By the id of each unsupported task."""
    causes = ((group, why_unsupported(group[0], options, engine, not options.ray)) for group in alike(tasks))
    return {task.id: cause for group, cause in causes if cause for task in group}


def supported(run: RunFolder, jobs: Sequence[Job], options: Options, engine: Engine | None) -> list[Job]:
    """It lists the tasks of the other jobs. It raises if they are all that the run has, or have been worked on."""
    if not (causes := causes_among((job.task for job in jobs), options, engine)):
        return list(jobs)
    info = run.info()
    if len(causes) == info.tasks and info.origin.shards == 1:
        raise SetupError(listing("No task can be run", causes))
    begun = {job.task.id for job in jobs if job.ungraded or job.attempt.history_steps is not None}
    if stuck := {name: cause for name, cause in causes.items() if name in begun}:
        raise SetupError(listing("Earlier work cannot be graded or taken up", stuck))
    log.warning("%s", listing(LEFT_OUT, causes))
    return [job for job in jobs if job.task.id not in causes]
