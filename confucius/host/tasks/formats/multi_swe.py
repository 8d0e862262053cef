"""Multi-SWE-RL and Multi-SWE-bench. The image holds the tests and the answer; the package, each parser."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from confucius.errors import SetupError
from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.tasks import fields
from confucius.host.tasks.formats import listed
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official
from confucius.host.testrun.trial import Trial, TrialResult

_PACKAGE = "multi_swe_bench"
_FIXED = ("f2p_tests", "s2p_tests", "n2p_tests")  # those that failed, were skipped or were absent before
_HIDDEN = (
    "/home/*run.sh",
    "/home/fix.patch*",
    "/home/test.patch*",
    "/home/prepare.sh*",
    "/home/pr_info.txt*",
)
# The image's script gives up on an empty patch, before any test runs.
_NO_CHANGE = "diff --git a/.no-change b/.no-change\nnew file mode 100644\n"


class MultiSwe(listed.ListedTests):
    kind = name = "multi-swe"
    datasets: ClassVar = {"multi-swe": "ByteDance-Seed/Multi-SWE-RL/data_20240601_20250331/*/*_dataset.jsonl"}
    columns = ("org", "repo", "number", "resolved_issues", "p2p_tests", *_FIXED)
    typical = ("fix_patch", "fixed_tests", "run_result", "test_patch_result")

    def recognises(self, row: Row) -> bool:
        return "resolved_issues" in row and "org" in row

    def default_id(self, row: Row) -> str:
        return f"{row.text('org', required=True)}__{row.text('repo', required=True)}-{_number(row)}"

    def unusable(self, row: Row) -> str:
        if not _statement(row):
            return "no text in resolved_issues"
        if row.word("number_interval") and not row.word(*fields.IMAGE_FIELDS):
            return "no ready image"  # the dataset replays a session to prepare these, on each run
        return "" if _tests(row, *_FIXED) else "no test that the fix makes pass"

    def task(self, row: Row) -> Task:
        org, repo, number = row.word("org"), row.word("repo"), _number(row)
        tag = row.word("tag").replace(".", "_")
        fixed, kept = _tests(row, *_FIXED), _tests(row, "p2p_tests")
        grading = Grading(
            self.kind,
            fail_to_pass=fixed,
            pass_to_pass=kept,
            other_tests=dict.fromkeys(sorted(_passed_before(row).difference(fixed, kept)), "PASSED"),
            log_parser=f"{org}/{row.word('number_interval') or (f'{repo}_{tag}' if tag else repo)}",
            version=number,
            timeout=3600.0,
        )
        image = f"mswebench/{org}_m_{repo}:pr-{number}".lower()
        base = row.inner("base")
        # Python's rows come from SWE-bench and keep its layout. Their `ref` holds the test command.
        path = "/testbed" if " " in base.word("ref") else f"/home/{repo}"
        row = row.replaced(
            repo=f"{org}/{repo}", patch=fields.patch(row, "fix_patch"), base_commit=base.word("sha")
        )
        task = fields.to_task(row, grading, _statement(row), image, path)
        return replace(task, start=TaskStart(hide=_HIDDEN))

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        official.require(_PACKAGE, self.name)
        asked = [(task.grading.log_parser, task.repo, task.grading.version) for task in tasks]
        return list(map(_with_recipe, tasks, official.ask(_recipes, asked)))

    def check(self, task: Task) -> None:
        official.require(_PACKAGE, self.name)

    def grader(self, task: Task) -> str:
        return official.version("multi-swe-bench")

    def test(self, trial: Trial, patch: str) -> TrialResult:
        trial.set_up("test -f /home/fix-run.sh", "find /home/fix-run.sh")
        trial.write("/home/fix.patch", patch or _NO_CHANGE)
        # The image's script applies the hidden tests and the patch, and goes straight on to run them.
        hooked = f'git() {{ command git "$@" && case "$*" in *fix.patch*) {trial.hook()} ;; esac; }}'
        trial.set_up(f"sed -i {shlex.quote(f'1a {hooked}')} /home/fix-run.sh", "edit /home/fix-run.sh")
        return judged(trial.task, listed.run(trial, trial.grading.script))


def judged(task: Task, log: str) -> TrialResult:
    grading = task.grading
    parsed = listed.parse(log, _parser, grading.log_parser, task.repo, grading.version)
    if not parsed.tests and (cause := re.search(r"^error: .*(does not apply|already exists).*", log, re.M)):
        return TrialResult("no_test_results", f"The patch and the hidden tests clash: {cause[0][:300]}")
    wanted = grading.fail_to_pass + grading.pass_to_pass
    failing = [name for name in wanted if parsed.tests.get(name) != "PASSED"]
    failing += [name for name in grading.other_tests if parsed.tests.get(name) == "FAILED"]
    return listed.verdict(grading, log, parsed, failing)


def _number(row: Row) -> str:
    if not (number := row.word("number").removesuffix(".0")).isdecimal():
        raise row.error("number", f"it must be a pull request's number, not {brief(row.get('number'))}.")
    return number


def _statement(row: Row) -> str:
    """The row's own title and body are the pull request's, and describe the fix."""
    issues = row.inners("resolved_issues")
    texts = (f"{issue.text('title')}\n\n{issue.text('body')}".strip() for issue in issues)
    return "\n\n".join(filter(None, texts))


def _tests(row: Row, *groups: str) -> tuple[str, ...]:
    names = []
    for group in groups:
        # In Parquet every row has every other row's tests too, with no value.
        tests = {name: runs for name, runs in row.mapping(group).items() if runs is not None}
        if not all(isinstance(runs, dict) for runs in tests.values()):
            raise row.error(group, "it must give each test's name its three results, as the dataset does.")
        names += list(tests)
    return tuple(names)


def _passed_before(row: Row) -> set[str]:
    """Tests that the dataset forbids to fail, though they need not run."""
    untouched, with_tests = row.inner("run_result"), row.inner("test_patch_result")
    earlier = set(untouched.names("passed_tests")).difference(with_tests.names("failed_tests"))
    return earlier.union(with_tests.names("passed_tests"))


def _with_recipe(task: Task, recipe: dict[str, str] | None) -> Task:
    if recipe is None:
        raise SetupError(
            f"Task {task.id} cannot be graded: {_PACKAGE} has no parser for {task.grading.log_parser}. "
            "Leave it out with --skip."
        )
    if task.image.startswith("mswebench/") and not recipe["image"].startswith("mswebench/"):
        raise SetupError(
            f"Task {task.id} has no ready image: the dataset prepares {recipe['image']} anew for each run. "
            "Give the row an image in which /home/prepare.sh has run, or leave it out with --skip."
        )
    return listed.with_network_if_it_fetches(
        listed.with_grading(task, script=recipe["command"]), recipe["script"]
    )


def _recipes(asked: list[list[str]]) -> list[dict[str, str] | None]:
    known = _load(*{key.split("/")[0] for key, _, _ in asked})
    return [_recipe(_instance(known, *each)) if each[0] in known else None for each in asked]


def _recipe(instance: Any) -> dict[str, str]:
    script = "".join(file.content for file in instance.dependency().files() if file.name == "fix-run.sh")
    return {"image": instance.name(), "command": instance.fix_patch_run(), "script": script}


def _parser(key: str, repo: str, number: str) -> official.Parser:
    instance = _instance(_load(key.split("/")[0]), key, repo, number)

    def parse(log: str) -> dict[str, str]:
        result = instance.parse_log(log)
        groups = {
            "PASSED": result.passed_tests,
            "FAILED": result.failed_tests,
            "SKIPPED": result.skipped_tests,
        }
        return {name: status for status, names in groups.items() for name in names}

    return parse


@cache
def _load(*owners: str) -> dict[str, Any]:
    """The package's classes by name. It would import over 2,000 modules, so only these owners' are."""
    package = official.require(_PACKAGE, MultiSwe.name)
    repos = package / "harness/repos"
    languages = [f"{_PACKAGE}.harness.repos.{path.parent.name}" for path in repos.glob("*/__init__.py")]
    official.open_packages(
        package.parent, _PACKAGE, f"{_PACKAGE}.harness", f"{_PACKAGE}.harness.repos", *languages
    )
    registers = re.compile(
        rf"""Instance\.register\(\s*["']({"|".join(map(re.escape, owners))})["']""".encode()
    )
    for folder in sorted(
        {path.parent for path in repos.glob("*/*/*.py") if registers.search(path.read_bytes())}
    ):
        import_module(".".join(folder.relative_to(package.parent).parts))
    return dict(import_module(f"{_PACKAGE}.harness.instance").Instance._registry)


def _instance(known: dict[str, Any], key: str, repo: str, number: str) -> Any:
    pulls, images = (import_module(f"{_PACKAGE}.harness.{name}") for name in ("pull_request", "image"))
    blank = dict.fromkeys(("state", "title", "body", "fix_patch", "test_patch"), "")
    pull = pulls.PullRequest(
        *repo.split("/"), int(number), base=pulls.Base("", "", ""), resolved_issues=[], **blank
    )
    return known[key](pull, images.Config(need_clone=False, global_env=None, clear_env=False))
