"""Taking a new container to its task's start. The agent's container and the grader's go the same way."""

import posixpath
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Executed, engine
from confucius.host.store.task import Task, TaskStart
from confucius.text import printable

# As a task's `repo_path`: the image's working directory.
WORKDIR = "."

_TIMEOUT = 1800
_LONGEST_ARGUMENT = 20_000  # characters; Linux allows 128 KiB
_SETUP_FILE = "/tmp/.setup"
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


def repo_of(task: Task) -> str:
    """The task's folder, as the setting `repo` takes it. Its image must be on this machine."""
    if task.repo_path != WORKDIR:
        return task.repo_path
    return engine().required(task.image).workdir.rstrip("/") or ("none" if task.grade_in == "place" else "")


def begin(
    box: Box, start: TaskStart, repo: str, git: str, environment: Mapping[str, str], then: str = ""
) -> str:
    """Goes to the start's commit, runs its setup and the script `then`, and starts its services.

    `git` is the path of one to use. `then` has the functions and variables of start.sh. Returns its output.
    """
    setup, said = start.setup, ""
    if len(setup) > _LONGEST_ARGUMENT:
        box.put(_SETUP_FILE, f"rm {_SETUP_FILE}\n{setup}\n")
        setup = f". {_SETUP_FILE}"
    if start.moves or then:
        whole = script(replace(start, setup=setup), repo, git, then)
        said = _checked(box.exec(whole, user="0", environment=environment, timeout=_TIMEOUT))
    if start.services:
        _start_services(box, start, environment)
    return said


def script(start: TaskStart, repo: str, git: str, then: str) -> str:
    """What `begin` runs as root."""
    given = {"git": git, "repo": repo, "commit": start.commit, "setup": start.setup}
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in given.items()) + _script() + then


@cache
def pruning() -> str:
    """The functions that remove paths and history, for the start of `begin`'s `then`."""
    return Path(__file__).with_name("prune.sh").read_text()


def hidden_words(start: TaskStart) -> str:
    """The hidden paths for a shell, in which only `*` is special."""
    return " ".join("*".join(map(shlex.quote, path.split("*"))) for path in start.hide)


def is_hidden(path: str, start: TaskStart, repo: str) -> bool:
    """Whether a path in the repository is hidden, or lies in a hidden folder."""
    parts = posixpath.join(repo, path).split("/")
    for hidden in start.hide:
        pattern = posixpath.normpath(posixpath.join(repo, hidden)).replace("[", "[[]").replace("?", "[?]")
        if len(wanted := pattern.split("/")) <= len(parts) and all(map(fnmatchcase, parts, wanted)):
            return bool(wanted)
    return False


def _start_services(box: Box, start: TaskStart, environment: Mapping[str, str]) -> None:
    """Brings the container up as Harbor does."""
    image = engine().required(box.image)

    def run(*command: str, timeout: float = _TIMEOUT) -> Executed:
        return box.exec(command, user=image.user or "0", environment=environment, timeout=timeout)

    _checked(box.exec("mkdir -p /logs && cd /logs && mkdir -p -m 777 agent artifacts verifier", user="0"))
    if image.entrypoint:
        _checked(run("/bin/sh", "-c", _ENTER, "sh", *image.entrypoint))
    deadline = time.monotonic() + _HEALTHY_WITHIN
    while image.health and (done := run(*image.health, timeout=30)).exit_code != 0:
        if time.monotonic() > deadline:
            raise SetupError(f"The image's HEALTHCHECK never passed: {_last_words(done)}. Correct the image.")
        time.sleep(0.25)
    if start.ready:
        _checked(run("/bin/sh", "-c", start.ready))


def _checked(done: Executed) -> str:
    if done.exit_code == 0:
        return done.output
    message = f"Cannot start the task: {'it timed out' if done.timed_out else _last_words(done)}."
    if done.exit_code is None or done.exit_code > 128 or "No space left" in done.output:
        raise InfrastructureError(message)
    raise SetupError(f"{message} Correct the task or its image.")


def _last_words(done: Executed) -> str:
    return printable(" ".join(done.output.split()[-80:])[-1000:]).rstrip(".:")


@cache
def _script() -> str:
    return Path(__file__).with_name("start.sh").read_text()
