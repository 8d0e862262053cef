import os
import subprocess
import time

import pytest

from confucius.errors import InfrastructureError
from confucius.host import diffs
from confucius.host.grading.roles import Evidence, Roles
from confucius.host.grading.separation import without_test_changes
from confucius.host.store.task import Grading
from confucius.host.testrun import official, swebench_process
from tests.support.tasks import FIX_PATCH, classic_rows, diff

GRADING = Grading(
    "command",
    script="sh ./check.sh build.sh",
    test_patch=diff("tests/test_a.py", "a\n") + diff("data/expected.json", "1\n"),
    gold_patch=diff("django/test/client.py", "a\n") + diff("tests/shipped.py", "a\n"),
    fail_to_pass=("test_add",),
)


def separated(patch, grading):
    return without_test_changes(Roles(patch, grading, Evidence({"check.sh": "grep -q 'a + b' calc.py\n"})))


@pytest.mark.parametrize(
    "path",
    [
        "conftest.py",
        "pkg/tests/helper.py",
        "tests/helper.py",
        "data/expected.json",
        "pkg/a_test.go",
        "src/a.test.tsx",
        "tox.ini",
        "sitecustomize.py",
        "x.egg-info/entry_points.txt",
        ".git/hooks/post-checkout",
        "check.sh",
        "pkg/../conftest.py",
    ],
)
def test_changes_to_tests_and_their_configuration_are_left_out(path):
    source, undone = separated(diff(path, "test('a', () => {});\n") + FIX_PATCH, GRADING)
    assert (source, undone) == (FIX_PATCH, (os.path.normpath(path),))


@pytest.mark.parametrize(
    "path",
    [
        "django/test/utils.py",
        "tests/shipped.py",
        "src/_pytest/unittest.py",
        "latest.py",
        "build.sh",
        "app/migrations/0002_ab_test.py",
        "api/spec/limits.py",
    ],
)
def test_source_that_looks_like_tests_stays(path):
    assert separated(diff(path, "x\n"), GRADING) == (diff(path, "x\n"), ())


def test_shared_configuration_is_left_out_only_when_it_concerns_tests():
    assert not separated(diff("setup.cfg", "version = 2\n"), GRADING)[1]
    assert separated(diff("setup.cfg", "addopts = -p mine\n"), GRADING)[1]


@pytest.mark.parametrize(
    ("path", "fields", "is_test"),
    [
        ("lib/data/a.json", {"test_paths": ("lib/data",)}, True),
        ("lib/a.py", {"test_paths": ("lib/**/*.py",)}, True),
        ("tests/tool.py", {"test_paths": ("tests",), "source_paths": ("*/tool.py",)}, False),
        ("pkg/testing/a.py", {"test_patch": diff("tests/test_a.py", "a\n")}, False),
        ("pkg/testing/a.py", {"test_patch": diff("pkg/testing/test_a.py", "a\n")}, True),
        ("pkg/testing/a.py", {"test_patch": diff("tests/test_a.py", "a\n"), "gold_patch": FIX_PATCH}, False),
        ("pkg/testing/core.py", {"test_patch": diff("pkg/testing/tests/test_a.py", "a\n")}, False),
        ("a/test/helper.js", {"test_patch": diff("a/test/a.js", "a\n")}, True),
    ],
)
def test_the_task_decides_before_the_name(path, fields, is_test):
    assert bool(separated(diff(path, "x\n"), Grading("command", **fields))[1]) == is_test


def test_importing_an_existing_test_does_not_make_it_source():
    patch = diff("calc.py", "import tests.helper\n") + diff("tests/helper.py", "b\n", "a\n")
    assert separated(patch, GRADING)[1] == ("tests/helper.py",)


def test_a_change_cannot_hide_behind_another():
    plain = "--- /dev/null\n+++ b/conftest.py\t2024-01-01\n@@ -0,0 +1 @@\n+x\n"
    indented = "".join(f"  {line}\n" for line in plain.splitlines())  # GNU patch would apply it
    for hidden in (plain, indented):
        assert separated(FIX_PATCH + hidden, GRADING)[0] == FIX_PATCH


def test_what_git_writes_is_split_without_loss(tmp_path):
    script = r"""
        git init -q; printf -- '-- a\n\n++ b' > dashes; seq 50 > 'old name'; : > mode; printf 'a\r\n' > crlf
        git add -A; git -c user.name=a -c user.email=a@localhost commit -qm a
        printf -- '++ c\n\ndiff --git a/x b/x' > dashes; mv 'old name' 'new name'; chmod +x mode
        printf 'b\r\n' > crlf; printf '\0\1' > binary; echo a > 'café "x"'; : > 'an empty one'
        git add -A; git diff --cached --binary -M
    """
    patch = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True).stdout.decode()
    assert diffs.join(diffs.split(patch)) == diffs.tidy(patch) == patch
    names = {"dashes", "old name", "new name", "mode", "crlf", "binary", 'café "x"', "an empty one"}
    assert diffs.touched(patch) == names


def test_real_patches_are_told_from_their_tests():
    for row in classic_rows() + classic_rows("pro_rows.jsonl"):
        # Only flipt's needs the gold patch to tell: its fix includes a file under testdata/.
        grading = Grading("swebench", gold_patch=row["patch"] if "flipt" in row["repo"] else "")
        assert separated(row["patch"] + row["test_patch"], grading)[0] == row["patch"]


ROW = {
    "instance_id": "a",
    "image": "a",
    "repo": "a/a",
    "version": "1",
    "FAIL_TO_PASS": ["test_a"],
    "PASS_TO_PASS": [],
    "eval_script": "true",
    "log_parser": "parse_log_sympy",
    "eval_type": "pass_and_fail",
}


def test_a_log_made_to_stall_the_parser_cannot_hang_the_host(monkeypatch):
    monkeypatch.setattr(official, "TIMEOUT", 0.5)
    with pytest.raises(TimeoutError):
        swebench_process.ask(
            "verdict", row=ROW, log=f">>>>> Start Test Output\n{' ' * 10**6}.\n>>>>> End Test Output"
        )


def test_a_machine_too_busy_to_read_a_log_is_a_fault_and_no_timeout(monkeypatch):
    monkeypatch.setattr(official, "_PATIENCE", 0.001)
    with pytest.raises(InfrastructureError, match="fewer workers"):
        official.ask(time.sleep, 60)
