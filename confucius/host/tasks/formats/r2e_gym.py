"""R2E-Gym. The hidden tests are in the image, and each must end as the row expects, even if that is in error."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import listed
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, Trial, TrialResult

_PATH = "/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Some images have these too, and they describe the fix.
_NOTES = "syn_issue expected_test_output execution_result parsed_commit modified_files modified_entities"
_HIDDEN = ("/r2e_tests", "run_tests.sh", "r2e_tests*", *(f"{name}.json*" for name in _NOTES.split()))
_DROP_BYTECODE = "find . /r2e_tests -path ./.venv -prune -o -name '*.pyc' -type f -exec rm -f {} +"
# In pandas' images a dependency has brought in a later release, which has the fix. uv's cache has it too.
_DROP_RELEASES = """
for package in */__init__.py src/*/__init__.py; do
    package=${package%/*} && name=${package#*/}
    for release in .venv/lib/*/site-packages/"$name"-[0-9]*.dist-info; do
        [ -d "${release%/*}/$name" ] && [ -d "$package" ] || continue
        rm -rf "${release%/*}/$name" && ln -s "$PWD/$package" "${release%/*}/$name"
    done
    [ ! -d "$package" ] || [ "$name" = tests ] || rm -rf /root/.cache/uv/*/*/"$name"
done
"""
_TEST_FILE = re.compile(r"(^|/)([Tt]ests?/|test_[^/]*$)|^test_|_test\.py$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r")
_MARKS = {"context": " ", "added": "+", "deleted": "-", "note": "\\ "}


class R2EGym(listed.ListedTests):
    kind = name = "r2e-gym"
    datasets: ClassVar = {"r2e-gym": "R2E-Gym/R2E-Gym-Subset::train"}
    tests_folder = "/r2e_tests"
    columns = ("repo_name", "commit_hash", "problem_statement", "expected_output_json")
    typical = ("docker_image", "parsed_commit_content", "execution_result_content")
    code = Pinned(
        "r2e-gym",
        "agentica-project/R2E-Gym",
        "353348a0ff690f2592025eff41b3fef4201a4d8b",
        ("src/r2egym/repo_analysis/execution_log_parser.py",),
        "CONFUCIUS_R2E_GYM_CODE",
    )

    def recognises(self, row: Row) -> bool:
        return "commit_hash" in row and ("expected_output_json" in row or "parsed_commit_content" in row)

    def default_id(self, row: Row) -> str:
        return f"{row.text('repo_name', required=True)}-{row.text('commit_hash', required=True)}"

    def unusable(self, row: Row) -> str:
        if not _statement(row):
            return "an empty problem_statement"
        return "" if "PASSED" in _expected(row).values() else "no test that is expected to pass"

    def task(self, row: Row) -> Task:
        expected, name = _expected(row), row.word("repo_name")
        repo_path = row.word("repo_path") or "/testbed"
        environment = {"PATH": f"{repo_path}/.venv/bin:{_PATH}"}
        grading = Grading(
            self.kind,
            script="rm -rf r2e_tests && ln -s /r2e_tests r2e_tests && bash /root/run_tests.sh\n",
            fail_to_pass=tuple(test for test, status in expected.items() if status == "PASSED"),
            other_tests={test: status for test, status in expected.items() if status != "PASSED"},
            env=environment,
            timeout=300.0,
            network=False,
        )
        image = f"namanjain12/{name}_final:{row.word('commit_hash')}"
        gold = _gold(row) if row.get("parsed_commit_content") else row.get("patch")
        row = row.replaced(repo=name, patch=gold, test_patch="", base_commit="")
        task = fields.to_task(row, grading, _statement(row), image, repo_path)
        start = TaskStart(setup=_DROP_BYTECODE + _DROP_RELEASES, hide=_HIDDEN, only_tidies=True)
        return replace(task, env=environment, secret_id=True, start=start)  # the id has the fix's commit

    def objection(self, task: Task, result: TrialResult) -> str:
        expected = task.grading.other_tests
        mended = [name for name in expected if name and result.tests.get(name) == "PASSED"]
        return f"{mended[0]} passed, and the dataset expects {expected[mended[0]]}." if mended else ""

    def test(self, trial: Trial, patch: str) -> TrialResult:
        # The agent saw no such file, and may have made one.
        trial.set_up("test -d /r2e_tests && mv run_tests.sh /root/", "find /r2e_tests and run_tests.sh")
        trial.apply(patch, GIT_APPLY, FUZZY_APPLY)
        trial.run_hook()
        return judged(trial.task, listed.run(trial, trial.grading.script))


def judged(task: Task, log: str) -> TrialResult:
    grading, log = task.grading, _COLOUR.sub("", log)
    parsed = listed.parse(log, _parser, Path(grading.folder))
    tests, expected = parsed.tests, dict.fromkeys(grading.fail_to_pass, "PASSED") | grading.other_tests
    # A line with no test's name, such as a file's ERROR, counts only towards the number of entries.
    differing = (name for name in expected | tests if name and tests.get(name) != expected.get(name))
    # To mend a test that is expected to fail is no fault of the patch's. That is an `objection`.
    failing = [name for name in differing if not (name in expected and tests.get(name) == "PASSED")]
    failing = failing or ([] if len(tests) == len(expected) else ["a whole file of tests"])
    result = listed.verdict(grading, log, parsed, failing)
    if result.reason == "tests_failed":
        got, wanted = (statuses.get(failing[0], "absent") for statuses in (tests, expected))
        detail = f"{failing[0]} is {got}, and the dataset expects {wanted}."
        return replace(result, detail=detail if got != wanted else result.detail)
    # The parser takes any line that holds the word PASSED for a pass, even in a failure's message.
    claimed = re.findall(r"^(XFAIL|FAILED|ERROR) \S*?::(.*?) - .*PASSED", log, re.M)
    real = {name.replace("::", "."): was for was, name in claimed}
    return replace(
        result, tests=result.tests | {name: real[name] for name in real.keys() - grading.other_tests}
    )


def _statement(row: Row) -> str:
    text = row.text("problem_statement")
    issue = re.search(r"\[ISSUE\](.*)\[/ISSUE\]", text, re.S)
    return (issue[1] if issue else text).strip()


def _expected(row: Row) -> dict[str, str]:
    statuses = row.mapping("expected_output_json")
    if odd := [status for status in statuses.values() if not isinstance(status, str)]:
        raise row.error("expected_output_json", f"{brief(odd[0])} is not a status such as PASSED.")
    return _without_messages(statuses)


def _without_messages(statuses: dict[str, str]) -> dict[str, str]:
    return {_COLOUR.sub("", name).split(" - ")[0]: statuses[name] for name in sorted(statuses)}


def _gold(row: Row) -> str:
    """As in the dataset's own code: what the fix did to Python files other than tests."""
    try:
        changes = row.mapping("parsed_commit_content")["file_diffs"]
        paths = [change["header"]["file"]["path"] for change in changes]
        return "".join(
            _diff(path, change)
            for path, change in zip(paths, changes, strict=True)
            if path.endswith(".py") and not _TEST_FILE.search(path)
        )
    except (LookupError, TypeError) as error:
        cause = f"it is not a commit as R2E-Gym writes one ({brief(error)})."
        raise row.error("parsed_commit_content", f"{cause} Copy the row again.") from None


def _diff(path: str, change: dict[str, Any]) -> str:
    lines = [f"diff --git a/{path} b/{path}"]
    if (note := change["header"].get("misc_line") or "").startswith(("new file", "deleted file")):
        lines.append(note)
    if change["hunks"]:
        sides = (change[side]["path"] == "/dev/null" for side in ("minus_file", "plus_file"))
        for mark, absent in zip(("--- a", "+++ b"), sides, strict=True):
            lines.append(f"{mark[:4]}/dev/null" if absent else f"{mark}/{path}")
    for hunk in change["hunks"]:
        old, new = (hunk["descriptor"][side] for side in ("old_range", "new_range"))
        lines.append(f"@@ -{_range(old)} +{_range(new)} @@")
        lines += [_MARKS[line["type"]] + line["content"] for line in hunk["line_group"]["all_lines"]]
    return "\n".join(lines) + "\n" if lines[1:] else ""


def _range(lines: dict[str, Any]) -> str:
    return f"{lines['start']},{1 if lines['length'] is None else lines['length']}"


def _parser(folder: str) -> official.Parser:
    official.open_packages(f"{folder}/src", "r2egym", "r2egym.repo_analysis")
    parser = import_module("r2egym.repo_analysis.execution_log_parser").parse_log_pytest
    return lambda log: _without_messages(parser(log))
