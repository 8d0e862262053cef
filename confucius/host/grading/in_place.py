"""Making the agent's own container fit for the tests, once the agent has ended."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.host.engines import Box, engine
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.tasks.start import hidden_words
from confucius.host.testrun import lent_git
from confucius.host.testrun.trial import Trial

_ARCHIVE = "/tmp/.originals.tar"
_ARCHIVE_LIMIT = 512 << 20
_PACK = f"""set --
for path in {{words}}; do
    case $path in /*) ;; *) path=$PWD/$path ;; esac
    if [ -e "$path" ] || [ -L "$path" ]; then set -- "$@" "$path"; fi
done
if [ $# = 0 ]; then : >{_ARCHIVE}; else tar -cf {_ARCHIVE} "$@"; fi"""


def originals(fresh: Trial, paths: Iterable[str]) -> bytes:
    """An archive of these paths and of the hidden ones, from a container at the task's start."""
    fresh.set_up(_PACK.format(words=_words(fresh, paths)), "pack its tests")
    if (archive := fresh.box.get(_ARCHIVE, _ARCHIVE_LIMIT)) is None:
        raise fresh.broken(f"its hidden files come to over {_ARCHIVE_LIMIT >> 20} MiB", "Grade it fresh.")
    return archive


def restore(trial: Trial, paths: Iterable[str], archive: bytes) -> None:
    """Puts those paths back as they were, or removes them if they were not there."""
    trial.set_up(f"rm -rf -- {_ARCHIVE} {_words(trial, paths)}", "remove the agent's tests")
    if archive:
        trial.box.put(_ARCHIVE, archive)
        trial.set_up(f"tar -xf {_ARCHIVE} -C / && rm {_ARCHIVE}", "restore its tests")


def lend_git(trial: Trial, workspace: Path) -> None:
    """The agent's container has the bundle's git already, in another place."""
    if git := bundled_git(workspace):
        link = f'mkdir -p "$(dirname {lent_git.FOLDER})" && ln -sfn {Path(git).parent} {lent_git.FOLDER}'
        trial.set_up(link, "find git")


@contextmanager
def running(box: Box, workspace: Path) -> Iterator[Box]:
    """The box itself, or a copy of its files if a limit has stopped it."""
    if box.state().running:
        yield box
        return
    image, how = box.snapshot(), {"limits": box.limits, "labels": box.labels, "user": box.user}
    try:
        with engine().box(image, mounts=bundle_mounts(workspace), **how) as copy:  # type: ignore[arg-type]
            yield copy
    finally:
        with suppress(InfrastructureError):
            engine().drop(image)


def is_sound(box: Box) -> bool:
    """Whether root can still run programs in it, and write where the tests go."""
    script = "mkdir -p /tests /logs /tmp && touch /tests/.a /logs/.a /tmp/.a && rm /tests/.a /logs/.a /tmp/.a"
    with suppress(InfrastructureError):
        return box.exec(script, user="0", timeout=300).exit_code == 0
    return False


def _words(trial: Trial, paths: Iterable[str]) -> str:
    # A patch is the agent's to write, so its paths may lead anywhere.
    inside = sorted(f"./{path}" for path in paths if path != "." and ".." not in path.split("/"))
    return f"{shlex.join(inside)} {hidden_words(trial.task.start)}"
