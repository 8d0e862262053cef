"""SWE-bench-Live and its MultiLang set. Each row has its own commands, and may have its parser's source."""

import json
import shlex
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from confucius.errors import InfrastructureError
from confucius.host.engines import Limits
from confucius.host.store.task import Task
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import listed
from confucius.host.tasks.formats.own import AGENTS_SHELL
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import lent_git, official
from confucius.host.testrun.trial import PATCH, START, PatchFailed, Trial, TrialResult, last_line

_PYTEST = "pytest"
# The official grader goes on with whatever part of a patch applies.
_APPLY = "git apply --reject --whitespace=nowarn {} || true"
_PARSE = """
import json, signal, sys
source, log, seconds = json.load(open("/parse.json"))
exec(source, names := {})
parser = names["parser"]
signal.setitimer(signal.ITIMER_PROF, seconds)
try:
    tests = {str(name): str(status) for name, status in parser(log).items()}
except Exception:
    tests = {}
json.dump(tests, open("/parsed.json", "w"))
"""
_OUT_OF_TIME = 128 + 27  # SIGPROF


class SweBenchLive(listed.ListedTests):
    kind = name = "swe-bench-live"
    datasets: ClassVar = {"swe-bench-live": "SWE-bench-Live/SWE-bench-Live::full"}
    columns = ("problem_statement", "test_patch", "FAIL_TO_PASS", "test_cmds", "log_parser")
    typical = ("pull_number", "issue_numbers", "all_hints_text", "commit_urls", "print_cmds", "rebuild_cmds")
    code = Pinned(
        "swe-bench-live",
        "microsoft/SWE-bench-Live",
        "70ec57e852e3f2d195790fe71f553e272c691833",
        ("evaluation/evaluation.py",),
        "CONFUCIUS_SWE_BENCH_LIVE_CODE",
    )

    def recognises(self, row: Row) -> bool:
        return row.get("test_cmds") is not None and not listed.has_eval_script(row)

    def unusable(self, row: Row) -> str:
        if "sweb.eval.win." in row.word(*fields.IMAGE_FIELDS):
            return "a Windows image"
        return super().unusable(row) or ("" if listed.commands(row, "test_cmds") else "no test_cmds")

    def task(self, row: Row) -> Task:
        parser = fields.script(row, "log_parser")
        if parser.lower() != _PYTEST and "parser(" not in parser:
            raise row.error("log_parser", f"it must be pytest or define parser(log), not {brief(parser)}.")
        parser = _PYTEST if parser.lower() == _PYTEST else parser
        grading = self.grading(row, script=_script(row), log_parser=parser, timeout=150 * 60.0)
        image = f"starryzhang/sweb.eval.x86_64.{fields.task_id(row).lower().replace('__', '_1776_')}:latest"
        task = fields.to_task(row, grading, row.text("problem_statement"), image, "/testbed")
        return listed.with_network_if_it_fetches(task)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        grading = trial.grading
        # A few images have it one folder deeper, where its later history was not removed.
        trial.set_up("test -e .git", f"find a repository at {trial.repo}, so the row needs a repo_path")
        trial.apply(grading.test_patch, _APPLY.format(PATCH), own="test_patch")
        trial.apply(patch, _APPLY.format(PATCH))
        trial.run_hook()
        enter = "cd /testbed" if trial.repo.startswith("/testbed/") else ""
        log = listed.run(trial, f"{AGENTS_SHELL}\n{enter}\n{grading.script}")
        own = None if grading.log_parser == _PYTEST else _parse_in_a_container(trial, log.partition(START)[2])
        return judged(trial.task, log, own)


def judged(task: Task, log: str, parsed: official.Parsed | None = None) -> TrialResult:
    """`parsed` is what the row's own parser made of the log, if it has one."""
    grading = task.grading
    parsed = parsed or listed.parse(log.partition(START)[2], _pytest_parser, Path(grading.folder))
    failing = [name for name in grading.fail_to_pass if parsed.tests.get(name) != "PASSED"]
    # A test that should go on passing is forgiven if it is skipped or missing.
    failing += [name for name in grading.pass_to_pass if parsed.tests.get(name) == "FAILED"]
    return listed.verdict(grading, log, parsed, failing)


def _script(row: Row) -> str:
    """The three groups of commands share one shell, and only the last one's output is parsed."""
    rebuild, test, show = (
        " ; ".join(listed.commands(row, f"{name}_cmds")) for name in ("rebuild", "test", "print")
    )
    if not show:
        test, show = "", f"bash -c {shlex.quote(test)}"
    return (
        f"{{ eval {shlex.quote(rebuild)}; eval {shlex.quote(test)}; }} >/tmp/earlier.log 2>&1\n"
        f"tail -c 100000 /tmp/earlier.log; echo; echo '{START}'\n"
        f"eval {shlex.quote(show)}\n"
    )


def _pytest_parser(folder: str) -> official.Parser:
    official.open_packages(folder, "evaluation")
    official.leave_out("launch.core.runtime", "launch.scripts.parser", "datasets")
    parser = import_module("evaluation.evaluation").default_pytest_parser
    return lambda log: {name: _status(word) for name, word in parser(log).items()}


def _parse_in_a_container(trial: Trial, log: str) -> official.Parsed:
    """The row's code gets a new container with no network, and the bundle's Python, since many images have none."""
    limits, labels = Limits(memory=2 << 30), trial.box.labels
    with trial.engine.box(trial.box.image, limits=limits, labels=labels, mounts=trial.box.mounts) as box:
        box.put("/parse.json", json.dumps([trial.grading.log_parser, log, official.TIMEOUT]))
        done = box.exec(f"{lent_git.PYTHON} -c {shlex.quote(_PARSE)}; exit $?", user="0", timeout=1800)
        answer = box.get("/parsed.json")
    if done.exit_code == _OUT_OF_TIME:
        raise PatchFailed(
            "timeout", f"The row's parser could not read the log within {official.TIMEOUT:g} s."
        )
    if done.exit_code == 1:
        raise trial.broken(f"its log_parser does not load ({last_line(done.output)})")
    if done.exit_code != 0 or not answer:
        raise InfrastructureError(f"The parser of {trial.task.id} gave no answer: {last_line(done.output)}")
    return official.Parsed({name: _status(status) for name, status in json.loads(answer).items()})


def _status(word: str) -> str:
    word = word.lower()
    return "PASSED" if "pass" in word else "FAILED" if "fail" in word else "SKIPPED"
