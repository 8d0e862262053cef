"""A task made from a user's own folder: a base image, the folder's files, and what their set-up leaves."""

import logging
import re
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import cache_root, digest
from confucius.host.engines import SOURCE, Box, Engine, Limits, Mount
from confucius.host.store.task import Task
from confucius.host.tasks.formats.own import Own
from confucius.host.tasks.local_folder import LocalFolder
from confucius.host.tasks.rows import Row
from confucius.text import one_line, without_escapes

log = logging.getLogger(__name__)

REPOSITORY = "confucius-solve"
USUAL_PLACE = "/repo"

_COPY = "/.confucius/folder"
_TIMEOUT = 3600


def local_task(folder: LocalFolder, issue: str, base: str, test: str, place: str) -> Task:
    """Its image is still the base, so that mistakes show before anything is built."""
    if not place.startswith("/") or not place.strip("/"):
        raise SetupError(f"--repo cannot be {place!r}. Give the copy's place in the container, such as /app.")
    row = {
        "instance_id": re.sub(r"[^A-Za-z0-9_-]+", "-", folder.path.name).strip("_-")[:60] or "task",
        "problem_statement": issue
        + (f"\n\nWhen you are done, this must pass:\n\n    {test}\n" if test else ""),
        "image": base,
        "repo_path": place,
        "test_command": test,
    }
    return Own().read(Row("The command line", row), gradable=bool(test))


def pull_if_absent(engine: Engine, image: str, mirror: str) -> None:
    if not engine.present(image):
        log.info("Pulling %s", image)
        engine.pull(image, mirror)


def with_image(
    engine: Engine,
    task: Task,
    folder: LocalFolder,
    setup: str,
    limits: Limits,
    mirror: str = "",
    tidy: str = "",
) -> Task:
    """The task in an image of its own, which is kept, and used again while nothing that went into it changes.

    `tidy` is a script for after the set-up, which prints what it removes. It finds the folder's files in $copy.
    """
    pull_if_absent(engine, task.image, mirror)
    base = engine.required(task.image).id
    (scratch := cache_root() / "solve").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as outer:
        commit = folder.copy_to(copy := Path(outer, "copy"))
        name = f"{REPOSITORY}:{digest(base, commit, setup, task.repo_path + tidy)}"
        if not engine.present(name):
            mounts = [Mount(copy, _COPY)]
            with engine.box(base, limits=replace(limits, network=bool(setup)), mounts=mounts) as box:
                _fill(box, shlex.quote(task.repo_path), setup, tidy)
                box.snapshot(name, {SOURCE: base})
    return replace(task, image=name)


def _fill(box: Box, place: str, setup: str, tidy: str) -> None:
    _run(box, f"mkdir -p {place} && rm -rf {place}/.git && cp -RPf {_COPY}/. {place}", "Copying the folder")
    if setup:
        log.info("Setting up, with the network: %s", one_line(setup, 200))
        # Images in SWE-bench's layout choose their Python in .bashrc.
        start = 'if [ -n "$BASH_VERSION" ] && [ -f ~/.bashrc ]; then . ~/.bashrc; fi'
        script = shlex.quote(f"{start}\nset -e; cd {place}\n{setup}")
        _run(box, f'exec "$(command -v bash || echo sh)" -c {script}', "--setup")
        if tidy and (removed := _run(box, f"copy={_COPY}; cd {place}\n{tidy}", "Tidying up").splitlines()):
            log.info("Removed, since it could give answers away: %s", one_line(", ".join(removed), 400))
    owner = box.exec('echo "$(id -u):$(id -g)"').output.strip()
    if re.fullmatch(r"[1-9]\d*:\d+", owner):
        _run(box, f"chown -hR {owner} {place}", "Giving the copy to the image's user")


def _run(box: Box, script: str, purpose: str) -> str:
    done = box.exec(script, user="0", timeout=_TIMEOUT, output_limit=1 << 16)
    if done.exit_code != 0:
        for line in without_escapes(done.output).splitlines()[-30:]:
            log.warning("    %s", line)
        ending = f"took over {_TIMEOUT} s" if done.timed_out else f"exited with {done.exit_code}"
        raise SetupError(
            f"{purpose} {ending}. Its last lines are above. Correct it, or choose another --image."
        )
    return done.output
