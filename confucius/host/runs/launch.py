"""Starting a batch of rollouts, or going on with one."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.gateway.gateway import Gateway
from confucius.host.runs.plan import make_plan
from confucius.host.runs.redo import to_redo
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.job import Executor
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import announce
from confucius.host.store.provenance import Origin
from confucius.host.store.redone import set_aside
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.settings import Settings, refuse_file_name


@contextmanager
def launch(
    tasks: Sequence[Task],
    settings: Settings,
    out: Path,
    options: Options | None = None,
    *,
    source: str = "",
    origin: Origin | None = None,
    redo: Sequence[str] = (),
    make_executor: Callable[[RunFolder, Options], Executor] | None = None,
) -> Iterator[Batch]:
    """Runs whatever rollouts of `tasks` the folder `out` still lacks, and those that `redo` names.

    `source` and `origin` say where the tasks came from.
    """
    run, options = new_or_existing(out), options or Options()
    executor = (make_executor or executor_for)(run, options)
    if settings.prompt and not (run.exists and run.info().settings.get("prompt") == settings.prompt):
        refuse_file_name(settings.prompt)
    settings = settled(settings, executor)
    with run.lock():
        again = to_redo(run, tasks, redo)
        plan = make_plan(run, tasks, settings, options, source, origin)
        if again:  # only now that the run has accepted these settings
            set_aside(run, again)
            plan = make_plan(run, tasks, settings, options, source, origin)
        announce({job.task.id: job.task for job in plan.jobs if not job.ungraded}.values(), options)
        batch = Batch(run, plan.jobs, executor, options, finished=plan.finished, spent=plan.spent)
        batch.scheduler.unstored = plan.unstored
        with batch:
            yield batch


def executor_for(run: RunFolder, options: Options, gateway: Gateway | None = None) -> Executor:
    if not options.ray:
        return LocalExecutor(run, options, gateway)
    from confucius.host.cluster.executor import RayExecutor  # the only way that Ray gets imported

    return RayExecutor(run, options, gateway)


def settled(settings: Settings, executor: Executor) -> Settings:
    """The same settings, in a form that means the same in another folder and with other credentials."""
    settings = settings.with_prompt_read()
    return absolute(replace(settings, model=executor.check(settings)))


def absolute(settings: Settings) -> Settings:
    bundle, ca_file = (path and os.path.abspath(path) for path in (settings.bundle, settings.ca_file))
    # The workspace that we build is nobody's, so without one of the user's these are in the current folder.
    extensions = settings.extensions if bundle else list(map(os.path.abspath, settings.extensions))
    return replace(settings, bundle=bundle, ca_file=ca_file, extensions=extensions, out="")


def new_or_existing(out: Path) -> RunFolder:
    """A run folder that holds nobody else's files."""
    run = RunFolder(out)
    if out.exists() and not run.exists:
        theirs = [
            name for name in ("results.jsonl", "tasks.jsonl", "rollouts", "notes") if (out / name).exists()
        ]
        if theirs:
            raise SetupError(f"{out} is not a run, yet holds {theirs[0]}. Give another --out.")
    return run
