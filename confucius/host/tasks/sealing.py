"""Sealed containers: at their task's start, without what is hidden or git's later history.

What all tasks of an image share is done once, and kept as an image. The rest is done in each container
before its command starts, so that a task leaves no image behind.
"""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from confucius.errors import SetupError
from confucius.host.bundle.cache import cache_root, digest, locked
from confucius.host.engines import SOURCE, engine
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.store.task import TaskStart
from confucius.host.tasks.start import begin, hidden_words, pruning

REPOSITORY = "confucius-sealed"
_PLAIN = TaskStart()


def removals(start: TaskStart) -> str:
    """What is left to do in each container of `sealed_image`, as the `then` of `begin`."""
    script = ""
    if start.hide:
        script += f"hide {'--all' if start.history == 'all' else 'HEAD'} {hidden_words(start)}\n"
    if start.moves and start.history != "all":
        script += f"prune {start.history}\n"
    return script and pruning() + script


def sealed_image(
    image: str, repo: str, workspace: Path, labels: Mapping[str, str] | None = None, start: TaskStart = _PLAIN
) -> str:
    """The id of the image that the task's containers start from.

    `repo` is as in a RolloutSpec. `labels` go on the container that does the work.
    """
    source = engine().required(image)
    if repo == "none" or start.history == "all" or (start.moves and start.history == "none"):
        return source.id
    # A setup may need the later history, so then it has to stay for now.
    work = '[ -z "$top" ] || pack_earlier "$top/.git"' if start.moves else f"prune {start.history}"
    key = digest(source.id, repo, pruning(), work)
    name = f"{REPOSITORY}:{key}"
    if sealed := engine().image(name):
        return sealed.id
    (lock := cache_root() / "sealing" / key).mkdir(parents=True, exist_ok=True)
    with locked(lock):
        if sealed := engine().image(name):
            return sealed.id
        with engine().box(source.id, mounts=bundle_mounts(workspace), labels=labels) as box:
            try:
                changed = begin(box, _PLAIN, repo, bundled_git(workspace), {}, pruning() + work)
            except SetupError as error:
                raise SetupError(f"Cannot hide the later history of {image}. {error}") from None
            _refuse_volumes(image, source.volumes, changed.splitlines())
            return box.snapshot(name, {SOURCE: source.id})


def _refuse_volumes(image: str, volumes: tuple[str, ...], pruned: list[str]) -> None:
    for volume in volumes:
        if any(PurePosixPath(folder).is_relative_to(volume) for folder in pruned):
            raise SetupError(
                f"Cannot hide the later history of {image}: its repository is in the volume {volume}, "
                f"which {engine().title} does not save. Build the image without that VOLUME."
            )
