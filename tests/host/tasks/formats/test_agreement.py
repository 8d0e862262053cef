"""Our verdicts beside those of the datasets' own packages, on the same logs."""

import json
import os
import shlex
import subprocess
import sys
import tarfile

import pytest

from confucius.host.tasks.formats import FORMATS, listed, multi_swe, swe_smith
from confucius.host.tasks.loading import task_of_row
from confucius.host.testrun import official
from tests.cli.batches import succeed
from tests.support import datasets, inside_datasets
from tests.support.boxes import engine
from tests.support.datasets import FAILING, PASSING, shared_rows
from tests.support.tasks import write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("dataset_packages")]

FULL_SIZE = bool(os.environ.get("CONFUCIUS_ALL_TASKS"))
# swesmith needs an older swebench than ours. Its generator imports a grammar for each of its languages.
GRAMMARS = [
    "c==0.24.1",
    "cpp==0.23.4",
    "c-sharp==0.23.1",
    "java==0.23.5",
    "php==0.24.1",
    "ruby==0.23.1",
    "rust==0.24.0",
]
FOR_SWESMITH = [
    "swebench==4.1.0",
    "astor==0.8.1",
    "libcst==1.8.5",
    *(f"tree-sitter-{each}" for each in GRAMMARS),
]


def theirs(function, *arguments):
    folders = [datasets.installed(*FOR_SWESMITH), datasets.installed("toml==0.10.2"), datasets.packages()]
    done = subprocess.run(
        [sys.executable, "-P", inside_datasets.__file__, function],
        input=json.dumps(arguments),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def marked(output):
    return f"+ : '{listed.START}'\n{output}\n+ : '{listed.END}'\n"


def smith_row(profile, failing, passing=()):
    row = datasets.row("swe-smith", "calc:1") | {
        "instance_id": f"{profile}.bug",
        "repo": f"swesmith/{profile}",
    }
    return row | {"image": None, "FAIL_TO_PASS": list(failing), "PASS_TO_PASS": list(passing)}


def test_swe_smiths_verdicts():
    python, go = (
        datasets.row("swe-smith", "calc:1"),
        smith_row("gin-gonic__gin.3c12d2a8", ["TestA"], ["TestB"]),
    )
    statuses = ("PASSED", "FAILED", "ERROR", "SKIPPED (why)", "XFAIL", "XPASS", "")
    cases = [
        (python, marked(f"{FAILING} {a} [ 50%]\n{PASSING} {b} [100%]")) for a in statuses for b in statuses
    ]
    cases += [
        (go, marked(f"--- {a}: TestA (0.00s)\n--- PASS: TestB (0.00s)")) for a in ("PASS", "FAIL", "SKIP")
    ]
    whole = f"{FAILING} PASSED\n{PASSING} PASSED\n"
    cases += [(python, log) for log in (whole, marked("") + whole, marked(whole).replace(listed.END, ""))]
    ours = [swe_smith.judged(task_of_row(row), log) for row, log in cases]
    assert [[each.passed, each.tests] for each in ours] == theirs("swesmith_reports", cases)
    assert sum(each.passed for each in ours) == 11


def test_swe_smiths_images_limits_commands_and_hidden_files():
    rows = [
        shared_rows("swe-smith")[1][0],  # it runs only the listed tests' files
        smith_row("mewwts__addict.75284f95", [FAILING, "a/b_test.py::C::test_d[e::f]"]),
        smith_row("tornadoweb__tornado.d5ac65c1", ["test_a (tornado.test.web_test.AuthTest)"]),
        smith_row("un33k__python-slugify.872b3750", ["test_a (__main__.TestSlugify)"]),
        smith_row("lepture__mistune.bf54ef67", ["tests/test_a.py::test_b"]),
    ]
    for row, (image, timeout, command, files) in zip(rows, theirs("swesmith_facts", rows), strict=True):
        task = task_of_row(row)
        assert (task.image, task.grading.timeout) == (image, timeout)
        assert f"\n{command}\n" in swe_smith.script_of(task.grading)
        assert sorted(swe_smith.test_files(task.grading.fail_to_pass)) == files


def test_swe_smith_hides_the_files_of_failing_go_tests(tmp_path):
    files = {"a.go": "func TestA(", "a_test.go": "func TestA(t)", "b/b_test.go": "func TestAB(t)"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    row = smith_row("gin-gonic__gin.3c12d2a8", ["TestA", "TestA/case"]) | {
        "patch": "--- a/a.go\n+++ b/a.go\n@@ -1 +1 @@\n-func TestA(\n+bug\n"
    }
    setup = task_of_row(row).start.setup.replace("/.swe-smith", ".kept")
    subprocess.run(["bash", "-ec", f"git init -q; git add .\n{setup}"], cwd=tmp_path, check=True)
    assert {name for name in files if (tmp_path / name).exists()} == {"a.go", "b/b_test.go"}
    with tarfile.open(tmp_path / ".kept/failing.tar") as kept:
        assert kept.getnames() == ["a_test.go"]


def maven_log(passed, failed=(), skipped=()):
    groups = ((passed, 0, 0), (failed, 1, 0), (skipped, 0, 2))
    return " T E S T S\n" + "".join(
        f"Running {name}\nTests run: 2, Failures: {failures}, Errors: 0, Skipped: {skips}, Time elapsed: 0.1 sec"
        f"{' <<< FAILURE!' * failures}\n"
        for names, failures, skips in groups
        for name in names
    )


def test_multi_swes_verdicts():
    cases = []
    for row in shared_rows("multi-swe")[1]:
        first, *rest = passed = row["fix_patch_result"]["passed_tests"]
        before = row["test_patch_result"]
        logs = [maven_log(passed), maven_log(passed, ["new.Test"]), maven_log(rest), maven_log(rest, [first])]
        logs += [
            maven_log(rest, skipped=[first]),
            maven_log(before["passed_tests"], before["failed_tests"]),
            "",
        ]
        cases += [(row, log) for log in logs]
    # A test that passed before may go missing if the dataset's own fix removes it, but it must not fail.
    row = datasets.row("multi-swe", "mswebench/networkx_m_networkx:pr-7")
    row["run_result"] |= {"passed_tests": [PASSING, "old"], "passed_count": 2}
    fixed = f"PASSED {FAILING}\nPASSED {PASSING}\n"
    cases += [
        (row, log)
        for log in (fixed, f"{fixed}FAILED old", f"{fixed}SKIPPED old", fixed.replace("PASSED", "XFAIL", 1))
    ]
    tasks = {row["instance_id"]: row for row, _ in cases}
    tasks = {name: task_of_row(row) for name, row in tasks.items()}
    ours = [
        [(task := tasks[row["instance_id"]]).image, multi_swe.judged(task, log).passed] for row, log in cases
    ]
    assert ours == theirs("multi_swe_verdicts", cases)
    assert sum(passed for _, passed in ours) == 9


@pytest.mark.skipif(not FULL_SIZE, reason="it imports all 2,022 classes twice; set CONFUCIUS_ALL_TASKS=1")
def test_importing_by_owner_finds_each_of_multi_swes_classes():
    classes = theirs("multi_swe_classes")
    assert official.ask(classes_by_owner, sorted({name.split("/")[0] for name in classes})) == classes


def classes_by_owner(owners):
    return {name: each.__module__ for name, each in multi_swe._load(*owners).items()}


def checkout_of(name):
    if not (folder := os.environ.get(variable := FORMATS[name].code.variable)):
        pytest.skip(f"the dataset's repository is out of reach; set {variable} to a checkout")
    return folder


@pytest.mark.parametrize("name", datasets.STAND_INS)
def test_the_verdicts_of_datasets_that_have_no_package(name):
    checkout, row = checkout_of(name), datasets.row(name, "calc:1") | {"PASS_TO_PASS": [PASSING]}
    if name == "r2e-gym":
        row["expected_output_json"] = json.dumps({"test_kept_secret": "PASSED", "test_double": "ERROR"})
    lines = [
        "PASSED {}",
        "FAILED {} - no",
        "ERROR {} - no",
        "SKIPPED {}",
        "XFAIL {} - PASSED",
        "",
        "PASSED {}\nPASSED a.py::more",
    ]
    summary = "== short test summary info =="
    logs = [marked(f"{summary}\n{a.format(FAILING)}\n{b.format(PASSING)}") for a in lines for b in lines]
    task, judged = task_of_row(row), sys.modules[FORMATS[name].__module__].judged
    results = [judged(task, log) for log in logs]
    ours = [each.passed and not FORMATS[name].objection(task, each) for each in results]
    function = "fork" if name in ("swe-gym", "swe-rebench") else name.replace("-", "_")
    assert ours == theirs(f"{function}_verdicts", checkout, row, logs) and len(set(ours)) == 2


@pytest.mark.parametrize("name", ["swe-gym", "swe-rebench"])
def test_the_test_commands_of_swebenchs_forks(name):
    checkout, rows = checkout_of(name), shared_rows(name)[1]
    rows += [row["instance"] for row in shared_rows("nemo-gym-swe")[1][1:] if name == "swe-gym"]
    ours = [listed.between_marks(task_of_row(row).grading.script).split("\n")[1] for row in rows]
    assert list(map(shlex.split, ours)) == list(
        map(shlex.split, theirs("fork_test_commands", checkout, rows))
    )


@pytest.mark.container
@pytest.mark.release
def test_bugs_from_swe_smiths_generator_in_a_real_project_are_usable(tmp_path):
    """The project is `schema`, from PyPI. swesmith makes the bugs, and says which tests each one breaks."""
    profile, wanted = "keleshev__schema.24a30457", 20 if FULL_SIZE else 2
    project = datasets.source_of("schema", "0.7.7")
    sources = {name: (project / name).read_text() for name in ("schema.py", "test_schema.py")}
    # The file of tests is in one piece, so the agent gets none of it.
    image = datasets.conda_layout(sources | {".gitignore": "__pycache__/\n"}, "true")
    base = smith_row(profile, ["unknown"]) | {"image": image}
    script = task_of_row(base).grading.script
    bugs = theirs("swesmith_bugs", str(project), "schema.py")
    bugs = dict(sorted(bugs.items(), key=lambda bug: bug[0][-8:])[: wanted * 3 // 2 + 4])
    with engine().box(image) as box:

        def log_with(patch):
            box.put("/bug", patch)
            undo = "git checkout -q . && find . -name '*.pyc' -delete"
            return box.exec(
                ["bash", "-c", f"cd /testbed; {undo}; git apply /bug; {script}"], timeout=60
            ).output

        clean, logs = log_with(""), list(map(log_with, bugs.values()))
    rows = [
        base | tests | {"instance_id": f"{profile}.{name}", "patch": patch}
        for (name, patch), tests in zip(
            bugs.items(), theirs("swesmith_test_lists", base, clean, logs), strict=True
        )
        if tests["FAIL_TO_PASS"] and tests["PASS_TO_PASS"]
    ][:wanted]
    assert len(rows) == wanted
    succeed(
        "check",
        write_rows(tmp_path / "rows.jsonl", rows),
        "--out",
        tmp_path / "check",
        "--repeats=1",
        "--workers=2",
    )
    assert sorted((tmp_path / "check/usable.txt").read_text().split()) == sorted(
        row["instance_id"] for row in rows
    )
    by_bug = dict(zip(bugs.values(), logs, strict=True))
    cases = [(row, log) for row in rows for log in (clean, by_bug[row["patch"]])]
    ours = [swe_smith.judged(task_of_row(row), log) for row, log in cases]
    assert [each.passed for each in ours] == [True, False] * wanted
    assert [[each.passed, each.tests] for each in ours] == theirs("swesmith_reports", cases)
