"""Taking a new container to its task's start. The agent's container and the grader's go the same way."""

import io
import posixpath
import re
import shlex
import tarfile
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine, Executed, Mount
from confucius.host.engines.box import as_roots
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks import guests, patterns
from confucius.host.tasks.compose.member import words
from confucius.host.tasks.compose.running import finish
from confucius.text import printable

# As a task's `repo_path`: the image's working directory.
WORKDIR = "."

_TIMEOUT = 1800
_LONGEST_ARGUMENT = 120_000  # bytes; Linux allows 128 KiB
_SCRIPT_FILE = "/tmp/.start.sh"
_HEALTHY_WITHIN = 300
# Harbor gives the entry point this command too. One that never calls it is a service itself.
_ENTER = """
said=/dev/shm/.entrypoint; rm -f $said.called
"$@" sh -c ": >$said.called; exec sleep 2147483647" >$said 2>&1 &
for _ in $(seq 500); do
    [ -e $said.called ] && exit
    kill -0 $! 2>/dev/null || { wait $!; echo "its entry point exited $?: $(tail -n 5 $said)"; exit 1; }
    sleep 0.02
done
"""
# Nothing tells when a command of the task's own has settled. It gets as long as Harbor takes to go on.
_ENTER_WITH_COMMAND = """
said=/dev/shm/.entrypoint
"$@" >$said 2>&1 &
sleep 2
kill -0 $! 2>/dev/null || { wait $!; echo "its command exited $?: $(tail -n 5 $said)"; exit 1; }
"""
_IDLES = re.compile(r"((/usr)?(/bin/)?(ba)?sh( -c |$))?(sleep inf(inity)?|tail -f /dev/null)?")


def repo_of(engine: Engine, task: Task) -> str:
    """The task's folder, as the setting `repo` takes it. Its image must be on this machine."""
    if task.repo_path != WORKDIR:
        return task.repo_path
    return engine.required(task.image).workdir.rstrip("/") or ("none" if task.grade_in == "place" else "")


def begin(
    engine: Engine,
    box: Box,
    start: TaskStart,
    repo: str,
    git: str,
    environment: Mapping[str, str],
    then: str = "",
) -> str:
    """Goes to the start's commit, runs its setup and the script `then`, and starts its services.

    Copies of the source and other clones of the repository follow. `git` is the path of the bundle's, whose
    Python is used too. `then` has the functions and variables of start.sh. Returns its output.
    """
    said = ""
    if start.moves or start.hide or then:
        steps = f"open_start\n{then}\nrefill_clones" if start.moves or start.hide else then
        said = run_steps(box, start, repo, git, environment, steps)
    if start.services:
        _start_services(engine, box, start, environment)
    return said


def run_steps(
    box: Box, start: TaskStart, repo: str, git: str, environment: Mapping[str, str], steps: str
) -> str:
    script = with_library(start, repo, git, box.mounts, steps)
    if len(script.encode(errors="replace")) > _LONGEST_ARGUMENT:
        box.put(_SCRIPT_FILE, f"rm {_SCRIPT_FILE}\n{script}")
        script = f". {_SCRIPT_FILE}"
    return _checked(box.exec(script, user="0", environment=environment, timeout=_TIMEOUT))


def with_library(start: TaskStart, repo: str, git: str, mounts: Sequence[Mount], steps: str) -> str:
    """A script for root whose steps have the functions and variables of start.sh."""
    plants = start.plants and repo != "none"
    given = {"git": git, "repo": repo, "commit": start.commit, "setup": start.setup}
    given |= {"hidden": hidden_words(start), "plants": "y" * plants, "history": start.history}
    script = "".join(f"{name}={shlex.quote(value)}\n" for name, value in given.items()) + library(plants)
    script += f"list mounts {shlex.join(mount.target for mount in mounts)}\n"
    return f"{script}list tests {shlex.join(start.tests)}\n{steps}\n"


@cache
def library(with_python: bool) -> str:
    """All that `with_library` puts before its steps, apart from the task's own values."""
    python = guests.FUNCTION + guests.installing() if with_python else ""
    return python + "".join(Path(__file__).with_name(name).read_text() for name in ("clones.sh", "start.sh"))


@cache
def pruning() -> str:
    """The functions that remove paths and history, for the start of `begin`'s `then`."""
    return Path(__file__).with_name("prune.sh").read_text()


def hidden_words(start: TaskStart) -> str:
    """Words that a shell in the repository expands to the hidden paths."""
    return " ".join(map(patterns.shell_words, start.hide))


def is_hidden(path: str, start: TaskStart, repo: str) -> bool:
    """Whether a path in the repository is hidden, or lies in a hidden folder."""
    return any(
        patterns.matches(posixpath.join(repo, each), posixpath.join(repo, path)) for each in start.hide
    )


def _start_services(engine: Engine, box: Box, start: TaskStart, environment: Mapping[str, str]) -> None:
    """Brings the container up as Harbor does."""
    image, main = engine.required(box.image), start.compose.main
    user = main.user or image.user or "0"

    def run(*command: str, timeout: float = _TIMEOUT) -> Executed:
        return box.exec(command, user=user, environment=environment, timeout=timeout)

    _checked(box.exec("mkdir -p /logs && cd /logs && mkdir -p -m 777 agent artifacts verifier", user="0"))
    entrypoint = image.entrypoint if main.entrypoint is None else words(main.entrypoint)
    if not _IDLES.fullmatch(" ".join(command := words(main.command))):
        _checked(run("/bin/sh", "-c", _ENTER_WITH_COMMAND, "sh", *entrypoint, *command))
    elif not _IDLES.fullmatch(" ".join(entrypoint)):
        _checked(run("/bin/sh", "-c", _ENTER, "sh", *entrypoint))
    deadline = time.monotonic() + _HEALTHY_WITHIN
    while image.health and not main.health.test and (done := run(*image.health, timeout=30)).exit_code != 0:
        if time.monotonic() > deadline:
            raise SetupError(f"The image's HEALTHCHECK never passed: {_last_words(done)}. Correct the image.")
        time.sleep(0.25)
    finish(box, user=user, environment=environment)
    if start.files:
        copy_in(box, Path(start.files.folder), start.files.target or image.workdir or "/")
    if start.ready:
        _checked(run("/bin/sh", "-c", start.ready))


def copy_in(box: Box, folder: Path, target: str) -> None:
    """As `docker cp` does: modes stay, and a link stays a link."""
    if not folder.is_dir():
        raise SetupError(f"{folder} is gone. Put the task's folder back.")

    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, posixpath.join(target, path.name), filter=as_roots)
    box.put_tree(archive.getvalue())


def _checked(done: Executed) -> str:
    if done.exit_code == 0:
        return done.output
    message = f"Cannot start the task: {'it timed out' if done.timed_out else _last_words(done)}."
    if done.exit_code is None or done.exit_code > 128 or "No space left" in done.output:
        raise InfrastructureError(message)
    raise SetupError(f"{message} Correct the task or its image.")


def _last_words(done: Executed) -> str:
    return printable(" ".join(done.output.split()[-80:])[-1000:]).rstrip(".:")
