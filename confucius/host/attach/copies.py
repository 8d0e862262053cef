"""Throwaway containers that hold a rollout's files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Changes, Event, Reply
from confucius.host.engines import Box, Engine, Limits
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
from confucius.host.tasks import build_image
from confucius.host.tasks.sealing import sealed_image
from confucius.host.tasks.start import repo_of
from confucius.settings import Settings
from confucius.tools.remote import WorkbenchLost

# Not the run's, or a launcher would remove the container from under its user.
LABELS = {RUN_LABEL: "", ROLLOUT_LABEL: "", ROLE_LABEL: "attach"}


@contextmanager
def rebuilt(engine: Engine, rollout: RolloutFolder, events: Sequence[Event]) -> Iterator[Box]:
    """A container of the task's image, with these events' changes redone."""
    (task,) = select(run := read(RunFolder.of(rollout)), [rollout.task_id])
    refuse_steps(task, "rebuilding its container from the log")
    task = variables.with_values(task, dict.fromkeys(variables.required(task), ""))  # nobody has named them
    if not engine.present(task.image):
        build_image(engine, task) if task.build_context else engine.pull(task.image)
    info, workspace = run.info, _workspace(rollout)
    start = replace(task.start, history=info.sandbox.get("history") or task.start.history)
    repo = info.settings.get("repo") or repo_of(engine, task)
    image = sealed_image(engine, task.image, repo, workspace, LABELS, start)
    box = _container(engine, rollout, image, {**task.env, "CONFUCIUS_REPO": repo}, task.user)
    with at_start(engine, box, start, repo, workspace) as container:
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
    image = kept.snapshot(labels=LABELS)
    try:
        with _container(engine, rollout, image, {"CONFUCIUS_REPO": "none"}) as container:
            yield container
    finally:
        with suppress(InfrastructureError):
            engine.drop(image)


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
