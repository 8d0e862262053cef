"""SWE-rebench. Each row has its own commands, and names a parser in the dataset's fork of `swebench`."""

from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from confucius.host.store.task import Task
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import listed
from confucius.host.tasks.rows import Row
from confucius.host.testrun import official
from confucius.host.testrun.trial import Trial, TrialResult


class SweRebench(listed.ListedTests):
    kind = name = "swe-rebench"
    datasets: ClassVar = {"swe-rebench": "nebius/SWE-rebench::filtered"}
    columns = ("problem_statement", "base_commit", "test_patch", "FAIL_TO_PASS", "install_config")
    typical = ("docker_image", "license_name", "FAIL_TO_FAIL", "PASS_TO_FAIL")
    code = Pinned(
        "swe-rebench",
        "SWE-rebench/SWE-bench-fork",
        "39316f79cd51c144fb0c62c157ef4739e7653577",
        ("swebench/harness/constants/", "swebench/harness/log_parsers/python.py"),
        "CONFUCIUS_SWE_REBENCH_CODE",
    )

    def recognises(self, row: Row) -> bool:
        return row.get("install_config") is not None and not listed.has_eval_script(row)

    def unusable(self, row: Row) -> str:
        """Images were published for about a third of the rows."""
        return super().unusable(row) or ("" if row.word(*fields.IMAGE_FIELDS) else "no docker_image")

    def task(self, row: Row) -> Task:
        config = row.inner("install_config")
        grading = self.grading(row, log_parser=config.text("log_parser", required=True))
        task = fields.to_task(row, grading, listed.statement_and_interface(row), repo_path="/testbed")
        preparation = [*listed.commands(config, "eval_commands"), listed.ACTIVATE]
        preparation += listed.commands(config, "install")
        command = fields.script(config, "test_cmd", required=True)
        tests = listed.test_files(task.grading.test_patch)
        script = listed.conda_script(task.grading, preparation, f"{command} {tests}")
        return listed.with_network_if_it_fetches(listed.with_grading(task, script=script))

    def check(self, task: Task) -> None:
        super().check(task)
        listed.require_parser(task, _names)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        listed.give_test_patch(trial)
        trial.apply(patch, *listed.LENIENT_APPLY)
        return judged(trial.task, listed.run(trial, trial.grading.script))


def judged(task: Task, log: str) -> TrialResult:
    grading = task.grading
    parsed = listed.parse(listed.between_marks(log), _parser, Path(grading.folder), grading.log_parser)
    return listed.verdict(grading, log, parsed, listed.unless_skipped(grading, parsed.tests))


def _parsers(folder: str) -> Any:
    official.open_packages(folder, "swebench", "swebench.harness", "swebench.harness.log_parsers")
    official.leave_out("swebench.harness.test_spec.test_spec")
    return import_module("swebench.harness.log_parsers.python").MAP_REPO_TO_PARSER_PY


def _names(folder: str) -> list[str]:
    return list(_parsers(folder))


def _parser(folder: str, name: str) -> official.Parser:
    parser = _parsers(folder)[name]
    return lambda log: dict(parser(log, None))
