"""Harbor's tasks as a `TaskFormat`."""

import shlex
from pathlib import Path

from confucius.host.store.task import Task
from confucius.host.store.variables import is_stand_in
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.harbor.collecting import Collector
from confucius.host.tasks.formats.harbor.reading import KIND, read_config
from confucius.host.tasks.formats.harbor.rules import SHELL
from confucius.host.tasks.formats.harbor.running import solve, verify
from confucius.host.tasks.formats.harbor.variables import variables_of
from confucius.host.tasks.rows import Row
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, Trial, TrialResult


class Harbor(TaskFormat):
    kind = KIND
    must_give_results = True  # to Harbor a missing reward is an error
    grades_in_place = True
    tests_folder = "/tests"

    def solution(self, task: Task) -> Path | None:
        step = task.grading.step or "".join(each.name for each in task.steps[:1])
        own = Path(task.grading.folder, "steps", step, "solution")
        folder = own if step and own.is_dir() else Path(task.grading.folder, "solution")
        return folder if (folder / "solve.sh").is_file() else None

    def solve_command(self, task: Task) -> str:
        path = Path(task.grading.folder, "task.toml")
        variables = variables_of(Row(f"{path}, [solution]", read_config(path).get("solution", {})))
        variables = {"DEBIAN_FRONTEND": "noninteractive", **variables}
        # A command is logged, so what comes from the host goes by `solution_env`.
        words = [f"{key}={value}" for key, value in variables.items() if not is_stand_in(value)]
        return f"env {shlex.join(words)} {SHELL} -c {super().solve_command(task)}"

    def solve(self, trial: Trial, solution: Path) -> None:
        if trial.task.start.services:
            solve(trial, solution, self.solve_command(trial.task))
        else:
            super().solve(trial, solution)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        trial.apply(patch, GIT_APPLY, f"{GIT_APPLY} --3way", FUZZY_APPLY)
        folders = [Path(trial.grading.folder, name) for name in trial.grading.tests]
        if folders and not any((each / "test.sh").is_file() for each in folders):
            raise trial.broken(f"{folders[-1]}/test.sh is gone", "Put the task's folder back.")
        if trial.grading.collect:
            Collector(trial.engine, trial.task, trial.box, trial.box.services).run_commands()
        return verify(trial, list(filter(Path.is_dir, folders)))
