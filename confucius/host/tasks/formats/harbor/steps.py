"""Taking a container from one of a task's steps to the next."""

import shlex
from pathlib import Path

from confucius.host.engines import Box, Engine
from confucius.host.store.task import Task
from confucius.host.tasks.formats.harbor.rewards import PRIVATE
from confucius.host.tasks.formats.harbor.rules import SHELL
from confucius.host.tasks.start import copy_in
from confucius.host.testrun import hook, witness
from confucius.host.testrun.trial import last_line

_TIMEOUT = 1800
_FOLDERS = f"/tests /logs/verifier {PRIVATE} {hook.FOLDER} {witness.RECORD}"


def begin_step(engine: Engine, box: Box, task: Task) -> str:
    """Brings in the step's files, runs its set-up and waits for its health check. Says what failed, if any did."""
    step, image = task.steps[task.step_number], engine.required(box.image)
    workdir = task.repo_path if task.repo_path.startswith("/") else image.workdir or "/"
    files = Path(task.grading.folder, "steps", step.name, "workdir")
    if files.is_dir():
        copy_in(box, files, workdir)
    scripts = {
        "setup.sh": f"exec {SHELL} ./setup.sh" * (files / "setup.sh").is_file(),
        "health check": step.ready,
    }
    for name in filter(scripts.get, scripts):
        if task.start.network is not None:  # only for a script, since the agent's jobs get the network too
            box.set_network(task.start.network)
        done = box.exec(
            f"cd {shlex.quote(workdir)} || exit\n{scripts[name]}",
            user=task.user or image.user or "0",
            environment=task.env,
            timeout=_TIMEOUT,
        )
        if done.exit_code != 0:
            return f"The {name} of the step {step.name} failed: {last_line(done.output) or 'no output'}"
    return ""


def remove_tests(box: Box) -> str:
    """After a verifier has run in the agent's container. Says what failed, if it did."""
    done = box.exec(f"rm -rf {_FOLDERS} && mkdir -p -m 777 /logs/verifier", user="0", timeout=_TIMEOUT)
    return f"The last step's tests could not be removed: {last_line(done.output)}" * (done.exit_code != 0)
