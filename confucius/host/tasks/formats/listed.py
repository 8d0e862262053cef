"""What the training datasets share: a row lists tests, a script runs them, and a parser reads their log."""

import difflib
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official
from confucius.host.testrun.trial import (
    END,
    GIT_APPLY,
    LOG_LIMIT,
    PATCH,
    START,
    PatchFailed,
    Trial,
    TrialResult,
    last_line,
)

ACTIVATE = "source /opt/miniconda3/bin/activate\nconda activate testbed"
PATCH_APPLY = f"patch --batch --fuzz=5 -p1 -i {PATCH}"
LENIENT_APPLY = (GIT_APPLY, f"{GIT_APPLY} --reject", PATCH_APPLY)
TEST_PATCH = "/tmp/test_patch.diff"

_NOT_TESTS = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml")
_NO_INTERFACE = "No new interfaces are introduced."


class ListedTests(TaskFormat):
    official_network = True
    code: ClassVar[Pinned | None] = None  # where its parsers are, if they are in no package

    def unusable(self, row: Row) -> str:
        if blank := [name for name in self.columns if row.get(name) is None]:
            return f"an empty {blank[0]}"
        return "" if row.names("FAIL_TO_PASS") else "no test in FAIL_TO_PASS"

    def read(self, row: Row, gradable: bool) -> Task:
        if lacks := ", ".join(name for name in self.columns if name not in row):
            fix = "Add that, or give it a test_command to make it a task of your own."
            raise SetupError(f"{row.where}: this looks like a {self.name} row, and it lacks {lacks}. {fix}")
        if cause := self.unusable(row):
            raise SetupError(f"{row.where}: this {self.name} row has {cause}. Remove it, or use --skip.")
        return self.task(row)

    def task(self, row: Row) -> Task:
        """The task of a usable row, before anything is fetched for grading."""
        raise NotImplementedError

    def is_gradable(self, task: Task) -> bool:
        return bool(task.grading.script and (task.grading.folder or not self.code))

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        assert self.code
        folder = str(self.code.whole_root())
        tasks = [with_grading(task, folder=folder) for task in tasks]
        for task in tasks:
            self.check(task)
        return tasks

    def host_files(self, task: Task) -> list[Path]:
        return self.code.files(Path(task.grading.folder)) if self.code and task.grading.folder else []

    def check(self, task: Task) -> None:
        for path in self.host_files(task):
            if not path.exists():
                raise SetupError(f"Task {task.id} cannot be graded: {path} is gone. Load the tasks again.")

    def grading(self, row: Row, **values: Any) -> Grading:
        failing, passing = row.names("FAIL_TO_PASS"), row.names("PASS_TO_PASS")
        return Grading(self.kind, **{"fail_to_pass": failing, "pass_to_pass": passing, **values})


def has_eval_script(row: Row) -> bool:
    """Such a row was converted for `swebench` 5, and needs no rules of the dataset that it came from."""
    return row.get("eval_script") is not None and row.get("log_parser") is not None


def with_grading(task: Task, **values: Any) -> Task:
    return replace(task, grading=replace(task.grading, **values))


def with_network_if_it_fetches(task: Task, script: str | None = None) -> Task:
    """The row's `test_network` decides, if it has one. `script` runs the tests, if the task's own only starts it."""
    grading = task.grading
    if grading.network is not None:
        return task
    script = grading.script if script is None else script
    return with_grading(task, network=fields.fetches(script, grading.gold_patch, grading.test_patch))


def statement_and_interface(row: Row) -> str:
    """The hidden tests call the names that `interface` gives, so the agent is told them."""
    statement, interface = row.text("problem_statement"), row.text("interface").strip()
    if interface in ("", _NO_INTERFACE):
        return statement
    return f"{statement}\n\n## New interfaces to add:\n{interface}"


def commands(row: Row, name: str) -> list[str]:
    """A field that holds one command, or a list of them, perhaps written as text."""
    value = row.get(name)
    if isinstance(value, str) and not value.lstrip().startswith(('["', "['", "[]")):
        return [fields.script(row, name)]
    return [command.replace("\r\n", "\n") for command in row.names(name) if command.strip()]


def test_files(test_patch: str) -> str:
    """The files that SWE-bench's forks append to the test command."""
    kept = (change for change in diffs.split(test_patch) if "\n+++ /dev/null" not in change.text)
    paths = (path for change in kept for path in change.paths[-1:])
    return shlex.join(path for path in paths if not path.endswith(_NOT_TESTS))


def conda_script(grading: Grading, preparation: Iterable[str], test_command: str) -> str:
    """SWE-bench's steps, which its forks keep: install again, put the hidden tests in place, and run them."""
    old = [change.paths[0] for change in diffs.split(grading.test_patch) if change.paths and not change.new]
    restore = [f"git checkout {shlex.join([grading.base_commit or 'HEAD', '--', *old])}"] if old else []
    return marked([ACTIVATE, *preparation, *restore, f"git apply -v {TEST_PATCH}"], test_command)


def marked(preparation: Iterable[str], test_command: str) -> str:
    lines = ["set -xo pipefail", *preparation, f": '{START}'", test_command, f": '{END}'"]
    return "\n".join(lines) + "\n"


def between_marks(log: str) -> str:
    return log.partition(START)[2].partition(END)[0] if END in log else ""


def give_test_patch(trial: Trial, options: str = "") -> None:
    """Hidden tests that do not apply even to the start would make every patch lose."""
    trial.write(TEST_PATCH, trial.grading.test_patch)
    trial.set_up(f"git apply --check {options} {TEST_PATCH}", "apply its test_patch")


def run(trial: Trial, script: str) -> str:
    trial.require("bash")
    trial.write("/eval.sh", trial.hooked(script))
    done = trial.run_tests("bash /eval.sh")
    if done.cut:
        too_long = TrialResult.too_long(LOG_LIMIT)
        raise PatchFailed(too_long.reason, too_long.detail)
    return done.output


def parse(log: str, make_parser: Callable[..., official.Parser], *arguments: Any) -> official.Parsed:
    try:
        return official.parse(log, make_parser, *arguments)
    except TimeoutError as error:
        raise PatchFailed("timeout", str(error)) from None


def unless_skipped(grading: Grading, tests: dict[str, str]) -> list[str]:
    """The tests that SWE-bench's forks hold against a patch. They let a skipped or xfailed one through."""
    listed = grading.fail_to_pass + grading.pass_to_pass
    return [name for name in listed if tests.get(name, "FAILED") in ("FAILED", "ERROR")]


def verdict(grading: Grading, log: str, parsed: official.Parsed, failing: Sequence[str]) -> TrialResult:
    if parsed.tests.keys().isdisjoint(grading.fail_to_pass + grading.pass_to_pass):
        said = between_marks(log).removesuffix("+ : '") or log  # the shell's trace of the last mark
        detail = f"No listed test gave a result. {last_line(said)}"
        return TrialResult("no_test_results", detail.strip(), grading.fail_to_pass, parsed.tests)
    contradicted = tuple(sorted(set(parsed.overwritten).intersection(grading.fail_to_pass)))
    return TrialResult.of(failing, not failing, tests=parsed.tests, contradicted=contradicted)


@cache
def _parser_names(names: Callable[[str], list[str]], folder: str) -> list[str]:
    return list(official.ask(names, Path(folder)))


def require_parser(task: Task, names: Callable[[str], list[str]]) -> None:
    """`names` lists the parsers in the dataset's code, and is run by `official`."""
    known = _parser_names(names, task.grading.folder)
    if (name := task.grading.log_parser) not in known:
        raise SetupError(
            f"Task {task.id} cannot be graded: its dataset has no parser {brief(name)}. "
            f"The nearest is {difflib.get_close_matches(name, known, 1, 0)[0]}."
        )
