"""How a task's solution and its verifier are run."""

import json
import math
import shlex
from pathlib import Path

from confucius.host.engines import Executed
from confucius.host.store.task import Task
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.harbor.reading import KIND, read_config
from confucius.host.tasks.formats.harbor.rules import SHELL
from confucius.host.tasks.formats.harbor.variables import variables_of
from confucius.host.tasks.rows import Row
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, LOG_LIMIT, Trial, TrialResult, last_line


class Harbor(TaskFormat):
    kind = KIND
    must_give_results = True  # to Harbor a missing reward is an error
    grades_in_place = True
    tests_folder = "/tests"

    def solution(self, task: Task) -> Path | None:
        folder = Path(task.grading.folder, "solution")
        return folder if (folder / "solve.sh").is_file() else None

    def solve_command(self, task: Task) -> str:
        path = Path(task.grading.folder, "task.toml")
        variables = variables_of(Row(f"{path}, [solution]", read_config(path).get("solution", {})))
        words = [
            f"{key}={value}" for key, value in {"DEBIAN_FRONTEND": "noninteractive", **variables}.items()
        ]
        return f"env {shlex.join(words)} {SHELL} -c {super().solve_command(task)}"

    def solve(self, trial: Trial, solution: Path) -> None:
        if trial.task.start.services:
            trial.upload(solution, "/solution")
            _run_as_harbor(trial, self.solve_command(trial.task), "agent/oracle.txt", trial.task.user)
        else:
            super().solve(trial, solution)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        trial.apply(patch, GIT_APPLY, f"{GIT_APPLY} --3way", FUZZY_APPLY)
        tests = Path(trial.grading.folder, "tests")
        if not (tests / "test.sh").is_file():
            raise trial.broken(f"{tests}/test.sh is gone", "Put the task's folder back.")
        trial.set_up("rm -rf /logs/verifier && mkdir -p -m 777 /logs/verifier", "make /logs/verifier")
        trial.upload(tests, "/tests")
        if (tests / "test_patch.patch").is_file() and (tests / "run_script.sh").is_file():
            # Pro V2's test.sh applies the hidden tests, and then starts this.
            trial.set_up(f"sed -i {shlex.quote(f'1a {trial.hook()}')} /tests/run_script.sh", "edit its tests")
        else:
            trial.run_hook()
        script, as_harbor = f"{SHELL} -c /tests/test.sh", trial.task.start.services
        if as_harbor:
            done = _run_as_harbor(trial, script, "verifier/test-stdout.txt", trial.grading.user)
        else:
            done = trial.run_tests(script)
        try:
            if data := trial.box.get("/logs/verifier/reward.json", 1 << 20):
                rewards = json.loads(data)
                reward = float(rewards["reward"] if "reward" in rewards else min(rewards.values()))
            else:
                reward = float(trial.box.get("/logs/verifier/reward.txt", 1 << 20) or b"")
        except (ValueError, TypeError, AttributeError, RecursionError, OverflowError):
            reward = math.nan
        if not math.isfinite(reward):
            return TrialResult("no_test_results", f"tests/test.sh wrote no reward: {last_line(done.output)}")
        kept = (int(reward) if reward.is_integer() else reward) if as_harbor else None
        if reward >= 1:
            return TrialResult("resolved", reward=kept)
        return TrialResult("tests_failed", f"The task's reward is {reward:g}.", reward=kept)


def _run_as_harbor(trial: Trial, script: str, log: str, user: str) -> Executed:
    """By default as the image's user, and into a file, which a job that it leaves may go on writing."""
    user = user or trial.engine.required(trial.task.image).user or "0"
    return trial.run_tests(f"{script} >/logs/{log} 2>&1; tail -c {LOG_LIMIT} /logs/{log}", user=user)
