"""SWE-smith. One image serves all of a repository's tasks, and each row's `patch` puts a bug into it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from confucius.errors import SetupError
from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.tasks import fields
from confucius.host.tasks.formats import listed
from confucius.host.tasks.reversal import reversed_patch
from confucius.host.tasks.rows import ID, Row
from confucius.host.testrun import official
from confucius.host.testrun.trial import Trial, TrialResult

_PACKAGE = "swesmith"
_ID = re.compile(r"[^/]+__[^/]+\.[0-9a-f]{8}\.[^./]+")  # owner__repository.commit.bug
_KEPT = "/.swe-smith"  # where the files of the failing tests wait for the grader
_START = TaskStart(hide=(_KEPT,), history="none")
_CHANGED = re.compile(r"\n\+\+\+ b/(\S+)")
_UNITTEST_NAME = re.compile(r"\w+ \(((?:\w+\.)+)[A-Z]\w*\)")


class SweSmith(listed.ListedTests):
    kind = name = "swe-smith"
    datasets: ClassVar = {"swe-smith": "SWE-bench/SWE-smith::train"}
    columns = ("problem_statement", "patch", "FAIL_TO_PASS")
    mark = "a repo such as swesmith/OWNER__NAME.COMMIT"
    typical = ("image_name",)
    memory_mb = 10 << 10

    def recognises(self, row: Row) -> bool:
        if row.word("repo").startswith("swesmith/") or "swesmith." in row.word("image_name"):
            return True
        return "FAIL_TO_PASS" in row and "test_patch" not in row and bool(_ID.fullmatch(row.word(ID)))

    def unusable(self, row: Row) -> str:
        if cause := super().unusable(row):
            return cause
        # The grader puts the listed tests' files back, and the bug with them.
        names = "\n".join(("", *row.names("FAIL_TO_PASS"), *row.names("PASS_TO_PASS")))
        if any(f"\n{path}::" in names for path in _CHANGED.findall("\n" + row.text("patch"))):
            return "its bug in a file of tests"
        return ""

    def read(self, row: Row, gradable: bool) -> Task:
        """With 59,000 rows, it pays to finish each task while it is in memory."""
        task = super().read(row, gradable)
        return _with_profile(task) if gradable else task

    def task(self, row: Row) -> Task:
        profile = row.word("repo").removeprefix("swesmith/") or fields.task_id(row).rpartition(".")[0]
        image = f"swebench/swesmith.x86_64.{profile.replace('__', '_1776_')}".lower()
        # Early rows name an image that was only on their makers' machine, and a commit of the bug's branch.
        named = "" if row.word("image_name").startswith("swesmith.") else row.word("image_name")
        grading = self.grading(row, log_parser=profile, timeout=0.0, network=False)
        if named != row.word("image_name") or "base_commit" in row:
            row = row.replaced(image_name=named, base_commit="")
        # The id names the bug's branch, and says what kind of bug it is.
        prompt = row.text("problem_statement")
        return fields.to_task(row, grading, prompt, image, "/testbed", start=_START, secret_id=True)

    @staticmethod
    def finish(task: Task) -> Task:
        """The row's patch is the bug, and undoing it is the answer."""
        bug = task.grading.gold_patch
        start = replace(task.start, setup=_setup(bug, task.grading.fail_to_pass))
        return replace(listed.with_grading(task, gold_patch=reversed_patch(bug)), start=start)

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        return list(map(_with_profile, tasks))

    def check(self, task: Task) -> None:
        official.require(_PACKAGE, self.name)

    def grader(self, task: Task) -> str:
        return official.version(_PACKAGE)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        grading = trial.grading
        # These can name more files than one command line holds.
        trial.write("/tmp/keep.sh", _keep(grading.pass_to_pass, grading.gold_patch, "passing"))
        trial.set_up("bash -e /tmp/keep.sh", "set its tests aside")
        trial.apply(patch, *listed.LENIENT_APPLY)
        return judged(trial.task, listed.run(trial, script_of(grading)))


def script_of(grading: Grading) -> str:
    """Large projects run only the files of the listed tests."""
    if not _known_profiles()[grading.log_parser]["varies"]:
        return grading.script
    row = {ID: f"{grading.log_parser}.bug", "patch": grading.gold_patch}
    tests = {"FAIL_TO_PASS": grading.fail_to_pass, "PASS_TO_PASS": grading.pass_to_pass}
    return _script(official.ask(_test_command, grading.log_parser, row | tests))


def judged(task: Task, log: str) -> TrialResult:
    parsed = listed.parse(listed.between_marks(log), _parser, task.grading.log_parser)
    return listed.verdict(task.grading, log, parsed, listed.unless_skipped(task.grading, parsed.tests))


def _setup(bug: str, failing: Sequence[str]) -> str:
    """Makes what the dataset's branch for this task holds, since many images lack their branches."""
    return (
        f"mkdir {_KEPT}\nprintf %s {shlex.quote(bug)} >{_KEPT}/bug\n"
        f"git apply --whitespace=nowarn {_KEPT}/bug || patch -f --no-backup-if-mismatch -F5 -p1 <{_KEPT}/bug\n"
        f"rm {_KEPT}/bug\n{_keep(failing, bug, 'failing')}\n"
        f'while read -r path; do rm "$path"; done <{_KEPT}/failing'
    )


def _keep(tests: Sequence[str], patch: str, name: str) -> str:
    """A script that copies the files of these tests to a tar file, and lists them beside it."""
    if re.search(r"^\+\+\+ .*\.go$", patch, re.M) and tests:
        functions = shlex.join(f"func {test}(" for test in tests if "/" not in test)
        files = f"printf '%s\\n' {functions} | git grep -l -F -f - -- '*_test.go'"
    else:
        files = f"printf '%s\\n' {shlex.join(sorted(test_files(tests)))}"
    return (
        f'{files} | while read -r path; do [ ! -f "$path" ] || echo "$path"; done >{_KEPT}/{name}\n'
        f"[ ! -s {_KEPT}/{name} ] || tar -cf {_KEPT}/{name}.tar -T {_KEPT}/{name}"
    )


def test_files(tests: Iterable[str]) -> set[str]:
    """Where Python tests are defined, going by their names."""
    files = set()
    for test in tests:
        if "::" in test:
            files.add(test.partition("::")[0].removeprefix("../dev/"))  # pytest -c /dev/null adds that
        elif module := _UNITTEST_NAME.match(test):
            files.add(module[1][:-1].replace("__main__", "test").replace(".", "/") + ".py")
    return files


def _with_profile(task: Task) -> Task:
    grading = task.grading
    if not (profile := _known_profiles().get(grading.log_parser)):
        raise SetupError(
            f"Task {task.id} cannot be graded: {_PACKAGE} has no profile for {grading.log_parser}. "
            "Correct its repo, or leave it out with --skip."
        )
    return listed.with_grading(
        task, script=_script(profile["command"]), timeout=grading.timeout or profile["timeout"]
    )


def _script(command: str) -> str:
    restore = f'for kept in {_KEPT}/*.tar; do [ ! -f "$kept" ] || tar -xmf "$kept"; done'
    return listed.marked([restore, "set -u"], command)


@cache
def _known_profiles() -> dict[str, dict[str, Any]]:
    official.require(_PACKAGE, SweSmith.name)
    return dict(official.ask(_profiles))


@cache
def _registry() -> Any:
    """The package was written for `swebench` 4, and imports names that version 5 no longer has."""
    official.open_packages(official.require("swebench", "host").parent, "swebench", "swebench.harness")
    official.leave_out(
        "docker", "docker.models.containers", "dotenv", "ghapi.all", "swebench.harness.dockerfiles"
    )
    vars(import_module("swebench.harness.constants")).update(
        KEY_INSTANCE_ID=ID, DOCKER_USER="", DOCKER_WORKDIR=""
    )
    return import_module(f"{_PACKAGE}.profiles").registry


def _profiles() -> dict[str, dict[str, Any]]:
    profiles = _registry().values()
    usual = import_module(f"{_PACKAGE}.profiles").RepoProfile.get_test_cmd
    return {
        each.repo_name: {
            "command": each.test_cmd,
            "timeout": float(each.timeout),
            "varies": each.min_testing or type(each).get_test_cmd is not usual,
        }
        for each in profiles
    }


def _test_command(name: str, row: dict[str, Any]) -> str:
    command: str = _registry().get(name).get_test_cmd(row)[0]
    if command.endswith(" -k"):  # mypy's profile picks its cases from a column that was not published
        cases = (test.rpartition("::")[2] for test in row["FAIL_TO_PASS"] + row["PASS_TO_PASS"])
        return f"{command} {shlex.quote(' or '.join(cases))}"
    return command


def _parser(name: str) -> Any:
    return _registry().get(name).log_parser
