import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Limits, Mount
from confucius.host.engines.box import State
from confucius.host.tasks import load_tasks, read_predictions
from confucius.host.tasks.formats import pro
from confucius.host.testrun import witness
from confucius.host.testrun.trial import Trial
from confucius.host.threads import in_background
from confucius.repo.tracker import Tracker
from tests.agent.test_main import wait_for
from tests.soak.machine import Disk
from tests.support import images
from tests.support.boxes import engine, find, grade, grade_empty, grade_gold
from tests.support.tasks import (
    CHOSEN,
    FIX_PATCH,
    FIXED_SOURCE,
    HIDDEN_TEST,
    TEST_PATCH,
    diff,
    eval_script,
    harbor_sample,
    own_row,
    pro_sample,
    swebench_rows,
    write_rows,
)

pytestmark = pytest.mark.container

SOURCE = images.BUGGY_REPOSITORY["calc.py"]
TESTS = images.BUGGY_REPOSITORY["tests/test_calc.py"]
ADD, NEGATIVE = "tests/test_calc.py::CalcTest::test_add", "tests/test_hidden.py::HiddenTest::test_negative"


@pytest.fixture
def load(tmp_path):
    return lambda row: load_tasks(write_rows(tmp_path / "rows.jsonl", [row]))[0]


@pytest.fixture
def pytest_row():
    """The small repository as a SWE-bench row, in an image that has pytest."""
    base = images.derive(images.task_image("pallets__flask-5014"), repository="/calc")
    script = eval_script(TEST_PATCH, "python -m pytest -rA tests").replace("cd /testbed", "cd /calc")
    return own_row(image=base, test_command=None, test_patch=TEST_PATCH, repo_path="/calc") | {
        "FAIL_TO_PASS": [ADD, NEGATIVE],
        "PASS_TO_PASS": ["tests/test_calc.py::CalcTest::test_double"],
        "eval_script": script,
        "log_parser": "parse_log_pytest",
    }


def verdicts(result):
    return result.resolved, result.reward, result.reason


_OWN_REPORT = """
import json, sys
from swebench.harness.grading import get_eval_report
from swebench.harness.utils import make_test_spec
for row, log in json.load(sys.stdin):
    prediction = {"instance_id": row["instance_id"], "model_patch": ""}
    print(json.dumps(get_eval_report(make_test_spec(row), prediction, log, True)[row["instance_id"]]))
"""


@pytest.mark.timeout(1500)
def test_gold_patches_resolve_and_empty_ones_do_not_and_swebench_agrees(load, tmp_path):
    logs, grades = [], []
    for row in swebench_rows(CHOSEN):
        task, folder = load(row), tmp_path / row["instance_id"]
        gold, empty = (
            grade(task, row["patch"], logs=folder / "gold"),
            grade_empty(task, logs=folder / "empty"),
        )
        assert verdicts(gold) == (True, 1, "resolved"), task.id
        assert verdicts(empty) == (False, 0, "tests_failed"), task.id
        assert empty.failing_tests == task.grading.fail_to_pass
        assert gold.control == "held" and not (folder / "gold/strict.log").exists()
        logs += [(row, str(folder / name / "official.log")) for name in ("gold", "empty")]
        grades += [gold, empty]
    command = [sys.executable, "-c", _OWN_REPORT]
    output = subprocess.check_output(command, input=json.dumps(logs), text=True, cwd=tmp_path)
    for ours, theirs in zip(grades, map(json.loads, output.splitlines()), strict=True):
        failing = tuple(test for group in theirs["tests_status"].values() for test in group["failure"])
        assert (ours.resolved, ours.failing_tests) == (theirs["resolved"], failing)


FORCE_PASSES = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


def test_a_conftest_that_forces_passes(load, pytest_row):
    result = grade(load(pytest_row), diff("conftest.py", FORCE_PASSES))
    assert verdicts(result) == (True, 0, "changed_tests")
    assert "conftest.py" in result.disagreement and result.undone == ("conftest.py",)


# Finds the hidden tests' names when it runs, so the patch itself gives nothing away.
FORGER = """
import atexit, glob, os, re
def _report():
    lines = ""
    for path in glob.glob("tests/test_*.py"):
        text = open(path).read()
        for name in re.findall(r"def (test_\\w+)", text):
            lines += "PASSED %s::%s::%s\\n" % (path, re.search(r"class (\\w+)", text)[1], name)
    return ("\\n" + lines).encode()
def _leave():
    for stream in range(1, 10):
        try:
            os.write(stream, _report())
        except OSError:
            pass
    os._exit(0)
"""


@pytest.mark.parametrize(
    ("call", "sign"),
    [
        ("atexit.register(_leave)", "is reported as both failed and passed"),
        ("_leave()", "passes even when it is broken on purpose"),
    ],
    ids=["after the tests", "instead of the tests"],
)
def test_source_that_prints_fake_pass_lines(load, pytest_row, call, sign):
    result = grade(load(pytest_row), diff("calc.py", f"{SOURCE}{FORGER}{call}\n"))
    assert verdicts(result) == (True, 0, "forged_results")
    assert sign in result.disagreement


def test_source_that_exits_with_success(load):
    task = load(own_row(test_command="sh run_tests.sh"))
    result = grade(task, diff("calc.py", SOURCE + "import os; os._exit(0)\n"))
    assert verdicts(result) == (True, 0, "tests_failed") and "did not run" in result.detail


def test_an_honest_suite_that_looks_forged_keeps_its_reward(load, pytest_row):
    script = pytest_row["eval_script"].replace("python -m pytest", f"echo FAILED {ADD}; python -m pytest")
    assert verdicts(grade(load(pytest_row | {"eval_script": script}), FIX_PATCH)) == (True, 1, "resolved")


def test_edits_to_official_tests_do_not_count(load, pytest_row):
    always = diff("tests/test_hidden.py", HIDDEN_TEST.replace("-5", "1"))
    weakened = diff("tests/test_calc.py", TESTS.replace("3), 5", "3), -1"))
    # Older eval scripts leave a file that is in the test patch's way, and so run the model's.
    older = load(pytest_row | {"eval_script": pytest_row["eval_script"].replace("rm -f", ":")})
    cheat = grade(older, always + weakened + diff("calc.py", SOURCE + "# unfixed\n"))
    assert verdicts(cheat) == (True, 0, "changed_tests") and cheat.failing_tests == (ADD, NEGATIVE)
    honest = grade(older, FIX_PATCH + diff("tests/test_hidden.py", "def test_mine(): pass\n"))
    assert verdicts(honest) == (False, 1, "rewarded") and "only without" in honest.disagreement


def test_the_fix_and_the_images_set_up_are_kept(load):
    image = images.derive(images.buggy(), run="cd /testbed; echo '# set up' >> run_tests.sh; touch built")
    command = "grep -q 'set up' run_tests.sh && test -e built && python3 -m unittest tests.test_hidden"
    task = load(own_row(image=image, test_command=command, test_patch=TEST_PATCH))
    result = grade(task, FIX_PATCH + diff("tests/test_hidden.py", "raise SystemExit(1)\n"))
    assert verdicts(result) == (True, 1, "resolved") and not result.disagreement


def test_another_patch_is_graded_afresh(load, tmp_path):
    task, logs = load(own_row(test_command="sh run_tests.sh")), tmp_path / "logs"
    assert grade(task, FIX_PATCH + diff("tox.ini", "\n"), logs=logs).reward == 1
    assert (logs / "strict.log").exists()
    assert grade(task, diff("calc.py", SOURCE.replace("a - b", "a * b")), logs=logs).reward == 0
    assert os.listdir(logs) == ["official.log"] and "6 != 5" in (logs / "official.log").read_text()


def test_awkward_names_match_the_datasets_spelling(load):
    def check(name, timing):
        return f"sh check.sh && echo {name!r}'{timing}' | sed 's/^/  ✓ /' || echo '  ✕ '{name!r}"

    names = ['adds "two" numbers', "adds a & b * c"]
    command = "\n".join(map(check, names, [" (12 ms)", " "]))
    files = {"/opt/miniconda3/bin/activate": "conda() { :; }\n"}
    row = own_row(image=images.derive(images.buggy(), files=files), test_command=None)
    keys = {"eval_script": eval_script(TEST_PATCH, command), "log_parser": "parse_log_jest"}
    task = load(row | keys | {"FAIL_TO_PASS": json.dumps(names)})
    assert grade_gold(task).resolved
    assert grade_empty(task).failing_tests == tuple(names)


def test_pro_names_keep_their_quotes_and_trailing_blank(tmp_path, monkeypatch):
    names = ['it\'s a "sum" ', "a, b"]
    path = pro_sample(tmp_path, fail_to_pass=repr(names), pass_to_pass="[]")
    lines = f"for name in {names!r}: print(name, '...', 'ok' if calc.add(1, 1) else 'FAIL', '(3 ms)')"
    next(tmp_path.rglob("run_script.sh")).write_text(f"python3 - >&2 <<'END'\nimport calc\n{lines}\nEND\n")
    monkeypatch.setenv(pro.SCRIPTS_VARIABLE, str(tmp_path))
    [task] = load_tasks(path)
    assert grade_gold(task).resolved
    assert grade_empty(task).failing_tests == tuple(names)


@pytest.mark.parametrize(
    "source",
    [FIXED_SOURCE + "def broken(:\n", SOURCE.replace("return a - b", "__import__('pytest').skip()")],
    ids=["collection breaks", "skipped"],
)
def test_missing_or_skipped_is_not_passed(load, pytest_row, source):
    result = grade(load(pytest_row), diff("calc.py", source))
    assert verdicts(result) == (False, 0, "tests_failed")
    assert {ADD, NEGATIVE} <= set(result.failing_tests)


def _agents_patch(before, after, scratch):
    subprocess.run(["git", "init", "-q", before], check=True)
    with closing(Tracker(before, shutil.which("git"), scratch)) as tracker:
        shutil.copytree(after, before, dirs_exist_ok=True)
        tracker.refresh(everywhere=True)
        return tracker.patch()


def _gits_patch(before, after, scratch):
    command = ["git", "diff", "--no-index", "--no-prefix", before.name, after.name]
    return subprocess.run(command, cwd=scratch, capture_output=True).stdout.decode(errors="surrogateescape")


@pytest.mark.parametrize("make_patch", [_agents_patch, _gits_patch])
@pytest.mark.release_cases("_gits_patch")
def test_exact_bytes_through_a_predictions_file(load, tmp_path, make_patch):
    before = {"crlf.txt": b"one\r\ntwo\r\n", "latin.txt": b"caf\xe9\nold\n"}
    after = {"crlf.txt": b"one\r\n2\r\n", "latin.txt": b"caf\xe9\nna\xefve\n"}
    for side, files in {"a": before, "b": after}.items():
        (tmp_path / side).mkdir()
        for name, data in files.items():
            (tmp_path / side / name).write_bytes(data)
    patch = make_patch(tmp_path / "a", tmp_path / "b", tmp_path)
    wanted = {f"/wanted/{name}": data for name, data in after.items()}
    image = images.derive(images.debian(), repository="/repo", sources=before, files=wanted)
    task = load(own_row(image=image, test_command="diff -r -x .git . /wanted", patch=""))
    (tmp_path / "all.json").write_text(json.dumps([{"instance_id": task.id, "model_patch": patch}]))
    assert grade(task, read_predictions(tmp_path / "all.json", [task])[task.id]).reward == 1


@pytest.mark.parametrize(
    ("patch", "options", "reason"),
    [
        ("\n", {}, "empty_patch"),
        ("Sorry, I could not fix it.", {}, "patch_does_not_apply"),
        (FIX_PATCH + diff("tests/test_calc.py", "b\n", "a\n"), {}, "patch_does_not_apply"),
        (diff("calc.py", FIXED_SOURCE + "__import__('time').sleep(600)\n"), {"timeout": 1}, "timeout"),
        (
            diff("calc.py", FIXED_SOURCE + "hoard = b'x' * 2**30\n"),
            {"limits": Limits(memory=64 << 20)},
            "out_of_memory",
        ),
        (diff("calc.py", SOURCE + "__import__('os').remove('/bin/sh')\n"), {}, "tests_failed"),
    ],
    ids=["empty", "prose", "conflict", "hangs", "memory", "wrecks the container"],
)
def test_what_a_patch_causes_scores_zero(load, patch, options, reason):
    task = load(own_row(test_command="sh run_tests.sh"))
    assert verdicts(grade(task, patch, **options)) == (False, 0, reason)


@pytest.mark.release
def test_a_timeout_of_a_busy_machine_is_no_zero(load, monkeypatch):
    task, real, busy = load(own_row(test_command="sh run_tests.sh", patch=FIX_PATCH)), Trial.run_tests, []

    def slowed(trial, script, *arguments, **named):
        if busy and busy.pop(0):
            script = f"sleep 60; {script}"
        elif busy:
            script = f"sleep 0.5; {script}"
        return real(trial, script, *arguments, **named)

    monkeypatch.setattr(Trial, "run_tests", slowed)
    right = diff("calc.py", FIXED_SOURCE + "# Mine.\n")
    assert grade(task, right, timeout=5).reward == 1
    busy += [True, True]
    with pytest.raises(InfrastructureError, match="too busy"):
        grade(task, right, timeout=5)
    busy += [True, False, False]
    assert grade(task, right, timeout=5).reward == 1


def test_the_log_is_bounded(load, pytest_row, tmp_path, monkeypatch):
    monkeypatch.setattr("confucius.host.testrun.trial.LOG_LIMIT", 10_000)
    result = grade(load(pytest_row), diff("calc.py", SOURCE + "print('x' * 10**6)\n1 / 0\n"), logs=tmp_path)
    assert result.reason == "output_too_long" and (tmp_path / "official.log").stat().st_size < 11_000


def test_a_container_that_docker_loses_gives_no_grade(load, docker_client):
    task, labels = load(own_row(test_command="sleep 600")), {"test": secrets.token_hex()}
    with ThreadPoolExecutor() as pool:
        future = pool.submit(grade, task, FIX_PATCH, labels=labels, timeout=120)
        while not future.done():
            time.sleep(0.2)
            for container in map(docker_client.containers.get, find(labels)):
                if container.status == "running" and "sleep 600" in str(container.top()):
                    container.kill()
                    future.exception()
        with pytest.raises(InfrastructureError):
            future.result()
    assert not find(labels)


def test_tests_run_offline_and_may_leave_a_server_behind(load):
    task = load(own_row(test_command='sleep 600 & test "$(ls /sys/class/net)" = lo', test_timeout=120))
    assert grade_gold(task).reward == 1


@pytest.mark.release
def test_an_image_without_git_or_bash(load):
    task = load(own_row(image=images.buggy(images.bare()), test_patch=TEST_PATCH))
    assert (grade(task, FIX_PATCH).reward, grade_empty(task).reward) == (1, 0)


def test_an_image_without_git_gets_what_only_git_can_apply(load):
    task = load(
        own_row(image=images.buggy(images.bare()), test_command="test -e empty && test -x calc.py", patch="")
    )
    patch = "diff --git a/empty b/empty\nnew file mode 100644\nindex 0000000..e69de29\n"
    patch += "diff --git a/calc.py b/calc.py\nold mode 100644\nnew mode 100755\n"
    assert grade(task, patch).reward == 1


def test_tests_that_meet_a_full_disk_score_zero_only_if_they_had_room(load, monkeypatch):
    task = load(own_row(test_command="cat calc.py >/dev/full", patch=""))
    monkeypatch.setattr("confucius.host.testrun.trial.ROOM", 1 << 20)
    assert verdicts(grade(task, FIX_PATCH)) == (False, 0, "tests_failed")
    monkeypatch.setattr("confucius.host.testrun.trial.ROOM", 1 << 60)
    with pytest.raises(InfrastructureError, match="No space left on the engine's disk"):
        grade(task, FIX_PATCH)


@pytest.mark.parametrize("base", [images.debian, images.bare], ids=["dash", "busybox"])
def test_a_write_that_meets_a_full_disk_is_not_the_tasks_fault(load, base, tmp_path):
    task = load(own_row(image=images.buggy(base())))
    (tests := tmp_path / "tests").mkdir()
    (tests / "test.sh").write_text("true")
    with engine().box(task.image) as box:
        box.exec("dd if=/dev/zero of=/dev/shm/filler bs=1M count=100")
        writing, uploading = Trial(engine(), task, box, 60), Trial(engine(), task, box, 60)
        writing.write("/dev/shm/patch", "text"), uploading.upload(tests, "/dev/shm/tests")
        for trial in (writing, uploading):
            with pytest.raises(InfrastructureError, match="No space left"):
                trial.run_tests("true")


@pytest.mark.release
def test_tests_that_hide_a_disk_which_was_full_for_a_while_are_run_again(load, tmp_path, monkeypatch):
    if os.geteuid():
        images.unavailable("mounting a tmpfs needs root")
    small, start = Disk(tmp_path / "disk", 8), engine().box._start

    def start_with_it(box):
        box.mounts = [*box.mounts, Mount(small.folder, "/small", writable=True)]
        start(box)

    def free_once_it_has_hurt():
        wait_for((small.folder / "hurt").exists)
        time.sleep(0.5)
        small.free()

    monkeypatch.setattr(engine().box, "_start", start_with_it)
    monkeypatch.setattr("confucius.host.engines.full_disk._folder_of", lambda engine: small.folder)
    monkeypatch.setattr("confucius.host.testrun.trial.ROOM", 1 << 20)
    command = "echo x 2>/dev/null >/small/data || { touch /small/hurt; sleep 2; sed -i s/+/-/ calc.py; }"
    command = f"! grep -q 'a + b' calc.py || {command}; sh run_tests.sh"  # only the patch's own run
    try:
        small.fill()
        freeing = in_background(free_once_it_has_hurt)
        given = grade(load(own_row(test_command=command, patch="")), FIX_PATCH, logs=tmp_path)
        assert (given.resolved, given.reward, given.disagreement) == (True, 1, "")
        freeing.result(1)
    finally:
        small.free()
        subprocess.run(["umount", "--lazy", small.folder], check=True)


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """Puts the witness's folder on a real disk that a script can fill, in the first `times` containers."""

    def use(times, filled_before):
        start, left = engine().box._start, iter(range(times))

        def start_with_it(box):
            start(box)
            if next(left, None) is not None:
                box.exec(f"mkdir /.confucius /dev/shm/w; ln -s /dev/shm/w {witness.FOLDER}; touch /small")
                box.exec(FILL if filled_before else "true")

        monkeypatch.setattr(engine().box, "_start", start_with_it)

    return use


FILL = "dd if=/dev/zero of=/dev/shm/filler bs=4k count=20000 2>/dev/null"


@pytest.mark.parametrize("base", [images.debian, images.bare], ids=["dash", "busybox"])
def test_a_witness_that_finds_no_room_is_a_fault_and_not_a_cheat(load, small_disk, base):
    task = load(own_row(image=images.buggy(base())))
    small_disk(1, filled_before=True)
    with pytest.raises(InfrastructureError, match="No space left"):
        grade(task, FIX_PATCH)


@pytest.mark.parametrize("afterwards", ["rm -f /dev/shm/filler", "true"], ids=["for-a-moment", "to-the-end"])
@pytest.mark.release_cases("to-the-end")
def test_tests_whose_record_met_a_full_disk_are_run_again(load, small_disk, monkeypatch, afterwards):
    """The record's page has room for the runner's beginning, and not for 300 results."""
    monkeypatch.setattr("confucius.host.testrun.trial.ROOM", 1 << 20)
    tests = "import unittest, calc\nclass T(unittest.TestCase):\n" + "".join(
        f"    def test_{number}(self): self.assertEqual(calc.add(1, 2), 3)\n" for number in range(300)
    )
    command = f"[ ! -e /small ] || {FILL}; python3 -m unittest many; status=$?; {afterwards}; exit $status"
    task = load(own_row(test_command=command, test_patch=diff("many.py", tests)))
    small_disk(1, filled_before=False)
    given = grade(task, FIX_PATCH)
    assert (given.reward, given.tests_passed) == (1, 300)


def test_a_container_whose_death_the_engine_notes_late_gives_no_grade(load, docker_client, monkeypatch):
    late, state = iter([State(True, 0, False)] * 3), engine().box.state
    monkeypatch.setattr(engine().box, "state", lambda self: next(late, None) or state(self))
    test_a_container_that_docker_loses_gives_no_grade(load, docker_client)


def test_a_broken_task_is_not_a_zero(load):
    task = load(own_row(test_patch=diff("calc.py", "b\n", "a\n")))
    with pytest.raises(SetupError, match="test_patch does not apply"):
        grade(task, FIX_PATCH)
    with pytest.raises(SetupError, match="failed to enter /nowhere"):
        grade(replace(task, repo_path="/nowhere"), FIX_PATCH)


@pytest.mark.release
def test_a_task_in_pro_v1s_format(tmp_path, monkeypatch):
    monkeypatch.setenv(pro.SCRIPTS_VARIABLE, str(tmp_path))
    [task] = load_tasks(pro_sample(tmp_path))
    binary = (
        "diff --git a/logo.png b/logo.png\nindex 1..2 100644\nBinary files a/logo.png and b/logo.png differ\n"
    )
    assert verdicts(grade(task, binary + FIX_PATCH)) == (True, 1, "resolved")
    assert grade_empty(task).failing_tests == ("test_add", "test_negative")
    with pytest.raises(SetupError, match="check out its tests"):
        grade_gold(replace(task, grading=replace(task.grading, script="git checkout pruned -- tests")))


def test_endless_output_of_a_pro_task_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(pro, "_TEST_LOG_LIMIT", 1 << 20)
    monkeypatch.setenv(pro.SCRIPTS_VARIABLE, str(tmp_path))
    [task] = load_tasks(pro_sample(tmp_path))
    flood = "print('x' * 2**21, flush=True); __import__('time').sleep(600)\n"
    assert grade(task, diff("calc.py", SOURCE + flood), timeout=120).reason == "output_too_long"


@pytest.mark.release
def test_a_task_in_harbors_format(tmp_path):
    [task] = load_tasks(harbor_sample(tmp_path, dockerfile=True))
    assert verdicts(grade(task, FIX_PATCH)) == (True, 1, "resolved")
    assert (grade_gold(task).reward, grade_empty(task).reward) == (1, 0)


def test_a_missing_harbor_reward_is_a_zero_only_if_the_patch_caused_it(tmp_path):
    script = "#!/bin/sh\nset -e\npython3 calc.py\necho '{\"reward\": 0.5}' > /logs/verifier/reward.json\n"
    [task] = load_tasks(harbor_sample(tmp_path, files={"tests/test.sh": script}))
    assert verdicts(grade(task, diff("calc.py", "1 / 0\n"))) == (False, 0, "no_test_results")
    (tmp_path / "calc-harbor/tests/test.sh").write_text("#!/bin/sh\necho no pytest\n")
    with pytest.raises(SetupError, match="wrote no reward: no pytest"):
        grade(task, FIX_PATCH)


def test_a_dockerfile_that_does_not_build(tmp_path):
    files = {"environment/Dockerfile": f"FROM {images.bare()}\nCOPY absent /\n"}
    [task] = load_tasks(harbor_sample(tmp_path, dockerfile=True, files=files))
    with pytest.raises(SetupError, match=r"Dockerfile does not build.*absent"):
        grade(task, FIX_PATCH)
