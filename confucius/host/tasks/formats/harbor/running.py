"""Running a task's solution and its verifier in one container."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from confucius.host.engines import Executed
from confucius.host.tasks.formats.harbor.rewards import Rewards
from confucius.host.tasks.formats.harbor.rules import SHELL
from confucius.host.testrun.trial import LOG_LIMIT, Trial, TrialResult


def solve(trial: Trial, solution: Path, command: str) -> None:
    trial.upload(solution, "/solution")
    _run_as_harbor(trial, command, "/logs/agent/oracle.txt", trial.task.user, trial.grading.solution_env)


def verify(trial: Trial, folders: Sequence[Path]) -> TrialResult:
    """`folders` make up /tests, each laid over the last. With none, the image has its own."""
    as_harbor = trial.task.start.services
    rewards = Rewards(trial, (data for each in folders if as_harbor for _, data in trial.files_of(each)))
    for folder in folders:
        trial.upload(folder, "/tests")
    if any((each / "test_patch.patch").is_file() and (each / "run_script.sh").is_file() for each in folders):
        # Pro V2's test.sh applies the hidden tests, and then starts this.
        trial.set_up(f"sed -i {shlex.quote(f'1a {trial.hook()}')} /tests/run_script.sh", "edit its tests")
    else:
        trial.run_hook()
    script = f"{SHELL} -c /tests/test.sh"
    if not as_harbor:
        return rewards.result(trial.run_tests(script).output)
    trial.guard("/tests")
    log = f"{rewards.folder}/test-stdout.txt"
    return rewards.result(_run_as_harbor(trial, script, log, trial.grading.user, then=rewards.keeping).output)


def _run_as_harbor(
    trial: Trial, script: str, log: str, user: str, env: Mapping[str, str] = {}, then: str = ":"
) -> Executed:
    """By default as the image's user, and into a file, which a job that it leaves may go on writing."""
    user = user or trial.engine.required(trial.task.image).user or "0"
    return trial.run_tests(f"{script} >{log} 2>&1; {then}; tail -c {LOG_LIMIT} {log}", user=user, env=env)
