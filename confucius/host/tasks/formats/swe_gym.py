"""SWE-Gym. Its rows are SWE-bench's, and its commands and parsers are tables in a fork of `swebench`."""

import re
import shlex
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from confucius.errors import SetupError
from confucius.host.store.task import Task
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import listed
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official
from confucius.host.testrun.trial import GIT_APPLY, Trial, TrialResult

# Nothing else in a row tells it from one of SWE-bench's.
_REPOSITORIES = {
    "bokeh/bokeh",
    "conan-io/conan",
    "dask/dask",
    "facebookresearch/hydra",
    "getmoto/moto",
    "iterative/dvc",
    "modin-project/modin",
    "pandas-dev/pandas",
    "project-monai/monai",
    "pydantic/pydantic",
    "python/mypy",
}


class SweGym(listed.ListedTests):
    kind = name = "swe-gym"
    datasets: ClassVar = {"swe-gym": "SWE-Gym/SWE-Gym::train"}
    columns = ("repo", "version", "base_commit", "problem_statement", "test_patch", "FAIL_TO_PASS")
    mark = "one of that dataset's eleven repositories"
    code = Pinned(
        "swe-gym",
        "SWE-Gym/SWE-Bench-Fork",
        "242429c188fcfd06aad13fce9a54d450470bf0ac",
        ("swebench/harness/constants.py", "swebench/harness/log_parsers.py"),
        "CONFUCIUS_SWE_GYM_CODE",
    )

    def recognises(self, row: Row) -> bool:
        is_classic = "FAIL_TO_PASS" in row and "version" in row and not listed.has_eval_script(row)
        return is_classic and row.word("repo").lower() in _REPOSITORIES

    def task(self, row: Row) -> Task:
        image = f"xingyaoww/sweb.eval.x86_64.{fields.task_id(row).lower().replace('__', '_s_')}:latest"
        grading = self.grading(row, version=row.word("version"))
        return fields.to_task(row, grading, row.text("problem_statement"), image, "/testbed")

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        tasks = [listed.with_grading(task, script=_script(task)) for task in super().complete(tasks)]
        return list(map(listed.with_network_if_it_fetches, tasks))

    def test(self, trial: Trial, patch: str) -> TrialResult:
        listed.give_test_patch(trial)
        trial.apply(patch, GIT_APPLY, listed.PATCH_APPLY)
        return judged(trial.task, listed.run(trial, trial.grading.script))


def judged(task: Task, log: str) -> TrialResult:
    grading = task.grading
    parsed = listed.parse(log, _parser, Path(grading.folder), task.repo.lower())
    return listed.verdict(grading, log, parsed, listed.unless_skipped(grading, parsed.tests))


def _script(task: Task) -> str:
    grading, repo = task.grading, task.repo.lower()
    versions = _known_specs(grading.folder).get(repo, {})
    if not (spec := versions.get(grading.version)):
        raise SetupError(
            f"Task {task.id} cannot be graded: SWE-Gym has no version {brief(grading.version)} of {repo}. "
            f"Use one of: {', '.join(versions)}."
        )
    tests = listed.test_files(grading.test_patch)
    if repo == "python/mypy":  # its tests are cases in data files
        tests = shlex.quote(" or ".join(re.findall(r"\[case ([^\]]+)\]", grading.test_patch)))
    preparation = [*spec.get("eval_commands", ()), listed.ACTIVATE, spec.get("install", "")]
    return listed.conda_script(grading, preparation, f"{spec['test_cmd']} {tests}")


@cache
def _known_specs(folder: str) -> dict[str, dict[str, dict[str, Any]]]:
    return dict(official.ask(_specs, Path(folder)))


def _specs(folder: str) -> Any:
    official.open_packages(folder, "swebench", "swebench.harness")
    return import_module("swebench.harness.constants").MAP_REPO_VERSION_TO_SPECS


def _parser(folder: str, repo: str) -> Any:
    official.open_packages(folder, "swebench", "swebench.harness")
    return import_module("swebench.harness.log_parsers").MAP_REPO_TO_PARSER[repo]
