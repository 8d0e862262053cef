"""SWE-rebench V2, in twenty languages. Each row has its commands, and names a parser in its repository."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import listed
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official
from confucius.host.testrun.trial import PATCH, Trial, TrialResult

_LENIENT = "--3way --recount --ignore-space-change --whitespace=nowarn"
_ENVIRONMENT = {"_JAVA_OPTIONS": "-Djava.net.preferIPv6Addresses=false"}
_SECONDS = r"\d+(\.\d+)?"
# Some runners put a test's duration in its name. These are removed in this order.
_DURATIONS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"\[\s*{_SECONDS}\s*m?s\s*\]\s*$",
        rf"\s+in\s+{_SECONDS}\s+m?sec\b",
        rf"\(\s*{_SECONDS}\s*m?s\s*\)\s*$",
    )
]


class SweRebenchV2(listed.ListedTests):
    kind = name = "swe-rebench-v2"
    datasets: ClassVar = {"swe-rebench-v2": "nebius/SWE-rebench-V2::train"}
    columns = ("repo", "problem_statement", "test_patch", "FAIL_TO_PASS", "install_config")
    typical = ("image_name", "language", "pr_description")
    code = Pinned(
        "swe-rebench-v2",
        "SWE-rebench/SWE-rebench-V2",
        "c71902a8cf8d2b725f63d51f199f4d3e56f68d2d",
        ("lib/agent/log_parsers.py", "lib/agent/swe_constants.py"),
        "CONFUCIUS_SWE_REBENCH_V2_CODE",
    )

    def recognises(self, row: Row) -> bool:
        if row.get("install_config") is None or listed.has_eval_script(row):
            return False
        base_image = row.inner("install_config").word("base_image_name", "image_name")
        return bool(base_image) or "swerebenchv2/" in row.word(*fields.IMAGE_FIELDS)

    def unusable(self, row: Row) -> str:
        return super().unusable(row) or ("" if row.word(*fields.IMAGE_FIELDS) else "no image_name")

    def task(self, row: Row) -> Task:
        if (repo := row.word("repo")).count("/") != 1:
            raise row.error("repo", f"it must be owner/name, not {brief(repo)}.")
        config = row.inner("install_config")
        if not (commands := listed.commands(config, "test_cmd")):
            raise config.error("test_cmd", "it is missing or empty. Fill it in.")
        grading = self.grading(
            row,
            script="\n".join(["set -e", f"git apply -v {_LENIENT} {listed.TEST_PATCH}", *commands]),
            log_parser=config.text("log_parser", required=True),
            fail_to_pass=tuple(map(_untimed, row.names("FAIL_TO_PASS"))),
            pass_to_pass=tuple(map(_untimed, row.names("PASS_TO_PASS"))),
            env=_ENVIRONMENT,
        )
        task = fields.to_task(row, grading, listed.statement_and_interface(row), "", f"/{repo.split('/')[1]}")
        # The official grader undoes what the image's build changed, so the agent must start there too.
        start = TaskStart(setup="git reset -q --hard", only_tidies=True)
        return listed.with_network_if_it_fetches(replace(task, start=start))

    def check(self, task: Task) -> None:
        super().check(task)
        listed.require_parser(task, _names)

    def objection(self, task: Task, result: TrialResult) -> str:
        """A fix may well add a test inside a source file, as Rust's do."""
        passed = {name for name, status in result.tests.items() if status == "PASSED"}
        others = passed.difference(task.grading.fail_to_pass, task.grading.pass_to_pass)
        return (
            f"The dataset wants only the listed tests to pass, and {min(others)} passed too."
            if others
            else ""
        )

    def test(self, trial: Trial, patch: str) -> TrialResult:
        grading = trial.grading
        listed.give_test_patch(trial, _LENIENT)
        trial.apply(patch, f"git apply -v {_LENIENT} {PATCH}")
        # The official parsers are given all of stdout, and then all of stderr.
        script = grading.script.replace(f"{listed.TEST_PATCH}\n", f"{listed.TEST_PATCH}\n{trial.hook()}\n", 1)
        log = listed.run(trial, f"(\n{script}\n) 2>/tmp/stderr.log\ncat /tmp/stderr.log\n")
        return judged(trial.task, log)


def judged(task: Task, log: str) -> TrialResult:
    grading = task.grading
    parsed = listed.parse(log, _parser, Path(grading.folder), grading.log_parser)
    wanted = dict.fromkeys(grading.fail_to_pass + grading.pass_to_pass)
    failing = [name for name in wanted if parsed.tests.get(name) != "PASSED"]
    return listed.verdict(grading, log, parsed, failing)


def _untimed(name: str) -> str:
    for duration in _DURATIONS:
        name = duration.sub("", name)
    return name.strip()


def _parsers(folder: str) -> dict[str, Any]:
    official.open_packages(folder, "lib", "lib.agent")
    module = import_module("lib.agent.log_parsers")
    functions = {name: each for name, each in vars(module).items() if name.startswith("parse")}
    return functions | dict(module.NAME_TO_PARSER)


def _names(folder: str) -> list[str]:
    return list(_parsers(folder))


def _parser(folder: str, name: str) -> official.Parser:
    parser = _parsers(folder)[name]
    return lambda log: {_untimed(test): status for test, status in parser(log).items()}
