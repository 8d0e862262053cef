"""Sealed containers: at their task's start, without what is hidden or git's later history.

What all tasks of an image share is done once, and kept as an image. The rest is done in each container
before its command starts, so that a task leaves no image behind.
"""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from confucius.errors import SetupError
from confucius.host.bundle.cache import digest, locked
from confucius.host.engines import SOURCE, Engine, Mount
from confucius.host.engines.disk import node_cache
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.store.task import History, TaskStart
from confucius.host.tasks import guests, patterns
from confucius.host.tasks.start import library, pruning, run_steps

REPOSITORY = "confucius-sealed"
_PLAIN = TaskStart()


def removals(start: TaskStart) -> str:
    """What is left to do in each container of `sealed_image`, as the `then` of `begin`."""
    required = (each for each in start.hide if start.must_match or "*" not in each)
    script = "".join(f"require {shlex.quote(each)} {patterns.shell_words(each)}\n" for each in required)
    if start.hide:
        script += f"hide {'--all' if start.history == 'all' else 'HEAD'}\n"
    if start.moves and start.history != "all":
        script += f"prune {start.history}\n"
    return script and pruning() + script


def all_at_once(history: History) -> str:
    """Steps that seal a container of a task that does not move, where no sealed image did so before."""
    return f"{pruning()}open_start\nprune {history}\nrefill_clones"


def sealed_image(
    engine: Engine,
    image: str,
    repo: str,
    workspace: Path,
    labels: Mapping[str, str] | None = None,
    start: TaskStart = _PLAIN,
) -> str:
    """The id of the image that the task's containers start from.

    `repo` is as in a RolloutSpec. `labels` go on the container that does the work.
    """
    source = engine.required(image)
    if repo == "none" or (start.history == "all" and not start.plants):
        return source.id
    work = _shared_work(start)
    key = digest(source.id, repo, library(start.plants), work, str(start.history == "all"))
    name = f"{REPOSITORY}:{key}"
    if sealed := engine.image(name):
        return sealed.id
    (lock := node_cache() / "sealing" / key).mkdir(parents=True, exist_ok=True)
    with locked(lock):
        if sealed := engine.image(name):
            return sealed.id
        lent, git = tools_for(start, workspace)
        with engine.box(source.id, mounts=[*bundle_mounts(workspace), *lent], labels=labels) as box:
            try:
                changed = run_steps(box, replace(start, hide=()), repo, git, {}, work)
            except SetupError as error:
                raise SetupError(f"Cannot hide the later history of {image}. {error}") from None
            _refuse_volumes(engine, image, source.volumes, changed.splitlines())
            return box.snapshot(name, {SOURCE: source.id})


def tools_for(start: TaskStart, workspace: Path) -> tuple[list[Mount], str]:
    """What a container mounts besides the bundle, and the `git` to give `begin`."""
    return guests.tools(workspace) if start.plants else ([], bundled_git(workspace))


def _shared_work(start: TaskStart) -> str:
    """A setup may need the later history, and a clone may be hidden, so then those have to stay for now."""
    if not (start.moves or start.hide):
        return all_at_once(start.history)
    work = f'{pruning()}take_survey "$saved_survey"\n'
    if not start.moves:
        return f"{work}prune {start.history}"
    return work + '[ -z "$top" ] || pack_earlier "$top/.git"' * (start.history == "earlier")


def _refuse_volumes(engine: Engine, image: str, volumes: tuple[str, ...], pruned: list[str]) -> None:
    for volume in volumes:
        if any(PurePosixPath(folder).is_relative_to(volume) for folder in pruned):
            raise SetupError(
                f"Cannot hide the later history of {image}: its repository is in the volume {volume}, "
                f"which {engine.title} does not save. Build the image without that VOLUME."
            )
