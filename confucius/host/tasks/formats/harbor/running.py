"""Running a task's solution and its verifier in one container, and reading the reward."""

import json
import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from confucius.host.engines import Executed
from confucius.host.tasks.formats.harbor.rules import SHELL
from confucius.host.testrun.trial import LOG_LIMIT, Trial, TrialResult, last_line


def solve(trial: Trial, solution: Path, command: str) -> None:
    trial.upload(solution, "/solution")
    _run_as_harbor(trial, command, "agent/oracle.txt", trial.task.user, trial.grading.solution_env)


def verify(trial: Trial, folders: Sequence[Path]) -> TrialResult:
    """`folders` make up /tests, each laid over the last. With none, the image has its own."""
    trial.set_up("rm -rf /logs/verifier && mkdir -p -m 777 /logs/verifier", "make /logs/verifier")
    for folder in folders:
        trial.upload(folder, "/tests")
    if any((each / "test_patch.patch").is_file() and (each / "run_script.sh").is_file() for each in folders):
        # Pro V2's test.sh applies the hidden tests, and then starts this.
        trial.set_up(f"sed -i {shlex.quote(f'1a {trial.hook()}')} /tests/run_script.sh", "edit its tests")
    else:
        trial.run_hook()
    script, as_harbor = f"{SHELL} -c /tests/test.sh", trial.task.start.services
    done = (
        _run_as_harbor(trial, script, "verifier/test-stdout.txt", trial.grading.user)
        if as_harbor
        else trial.run_tests(script)
    )
    named = rewards(trial)
    reward = named.get("reward", min(named.values(), default=math.nan))
    if not math.isfinite(reward):
        return TrialResult("no_test_results", f"tests/test.sh wrote no reward: {last_line(done.output)}")
    kept = (int(reward) if reward.is_integer() else reward) if as_harbor else None
    if reward >= 1:
        return TrialResult("resolved", reward=kept, rewards=named)
    return TrialResult("tests_failed", f"The task's reward is {reward:g}.", reward=kept, rewards=named)


def rewards(trial: Trial) -> dict[str, float]:
    """The numbers that the verifier wrote, by name. Empty if they cannot be read."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError, OverflowError):
        if data := trial.box.get("/logs/verifier/reward.json", 1 << 20):
            return {name: float(value) for name, value in json.loads(data).items()}
        return {"reward": float(trial.box.get("/logs/verifier/reward.txt", 1 << 20) or b"")}
    return {}


def _run_as_harbor(trial: Trial, script: str, log: str, user: str, env: Mapping[str, str] = {}) -> Executed:
    """By default as the image's user, and into a file, which a job that it leaves may go on writing."""
    user = user or trial.engine.required(trial.task.image).user or "0"
    return trial.run_tests(f"{script} >/logs/{log} 2>&1; tail -c {LOG_LIMIT} /logs/{log}", user=user, env=env)
