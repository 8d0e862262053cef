"""Throwaway containers that hold a rollout's files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Changes, Event, Reply
from confucius.host.engines import Box, Engine, Limits, Mount
from confucius.host.rollout.outside import tools_box, workbench_in
from confucius.host.rollout.start import at_start
from confucius.host.runs.folder import read
from confucius.host.runs.stored import select
from confucius.host.schedule.local import find_workspace
from confucius.host.schedule.task_rules import refuse_steps
from confucius.host.schedule.worker import ROLE_LABEL, ROLLOUT_LABEL, RUN_LABEL
from confucius.host.store import variables
from confucius.host.store.extras import log_through
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks import build_image
from confucius.host.tasks.history import LENT_FROM
from confucius.host.tasks.sealing import seal
from confucius.host.tasks.start import repo_of
from confucius.settings import Settings
from confucius.tools.remote import WorkbenchLost

# Not the run's, or a launcher would remove the container from under its user.
LABELS = {RUN_LABEL: "", ROLLOUT_LABEL: "", ROLE_LABEL: "attach"}


@contextmanager
def rebuilt(engine: Engine, rollout: RolloutFolder, events: Sequence[Event]) -> Iterator[Box]:
    """A container of the task's image, with these events' changes redone."""
    task, workspace = _task(rollout), _workspace(rollout)
    refuse_steps(task, "rebuilding its container from the log")
    if not engine.present(task.image):
        build_image(engine, task) if task.build_context else engine.pull(task.image)
    repo = _repo(engine, rollout, task)
    sealed = seal(engine, task.image, repo, workspace, LABELS, task.start)
    box = _container(engine, rollout, sealed.image, {**task.env, "CONFUCIUS_REPO": repo}, task.user)
    with at_start(engine, box, sealed, task.start, repo, workspace) as container:
        workbench = workbench_in(container)
        try:
            for event in events:
                if isinstance(event, Changes) and event.diff:
                    workbench.replay(replace(event, shell={}))
            if extras := log_through(rollout, sum(isinstance(event, Reply) for event in events)):
                workbench.restore_extras(extras)
        except WorkbenchLost as error:
            cause = container.stream.errors.text().strip() or str(error)
            raise SetupError(f"The files could not be rebuilt in {task.image}: {cause}") from error
        yield container


@contextmanager
def copy_of(engine: Engine, rollout: RolloutFolder, kept: Box) -> Iterator[Box]:
    """A stopped container cannot run a shell, and starting it would start its agent again."""
    lent = _lent_to(engine, rollout, kept)
    image = kept.snapshot(labels=LABELS)
    try:
        container = _container(engine, rollout, image, {"CONFUCIUS_REPO": "none"})
        container.mounts = [*container.mounts, *lent]
        with container:
            yield container
    finally:
        with suppress(InfrastructureError):
            engine.drop(image)


def _lent_to(engine: Engine, rollout: RolloutFolder, kept: Box) -> list[Mount]:
    """The history that it had mounted, which is made again if the cache has lost it."""
    if not (source := (kept.labels or {}).get(LENT_FROM)):
        return []
    task = replace(_task(rollout), image=source)
    repo = _repo(engine, rollout, task)
    return seal(engine, source, repo, _workspace(rollout), LABELS, task.start).loan.mounts


def _task(rollout: RolloutFolder) -> Task:
    """With the run's `history`."""
    (task,) = select(run := read(RunFolder.of(rollout)), [rollout.task_id])
    task = variables.with_values(task, dict.fromkeys(variables.required(task), ""))  # nobody has named them
    history = run.info.sandbox.get("history") or task.start.history
    return replace(task, start=replace(task.start, history=history))


def _repo(engine: Engine, rollout: RolloutFolder, task: Task) -> str:
    return RunFolder.of(rollout).info().settings.get("repo") or repo_of(engine, task)


def _container(
    engine: Engine, rollout: RolloutFolder, image: str, environment: dict[str, str], user: str = ""
) -> Box:
    limits = Limits(network=bool(RunFolder.of(rollout).info().sandbox.get("network")))
    return tools_box(
        engine, image, _workspace(rollout), environment, limits=limits, labels=LABELS, user=user, judged=False
    )


def _workspace(rollout: RolloutFolder) -> Path:
    """The run's own bundle, unless the run has since moved to a machine without it."""
    named = RunFolder.of(rollout).info().settings.get("bundle", "")
    return find_workspace(Settings(bundle=named if Path(named, "app.pex").is_file() else ""))
