"""Each training dataset's rules, on an image in its layout. The agents are scripts, so only the harness is tested."""

import shlex

import pytest

from confucius.errors import SetupError
from confucius.host.tasks import load_tasks
from confucius.host.testrun import official
from tests.cli.batches import replay, results, succeed
from tests.support import datasets, images
from tests.support.boxes import engine, grade, grade_empty, grade_gold
from tests.support.datasets import BUGGY, FAILING, FIX, FIXED, NAMES
from tests.support.tasks import diff, write_rows

pytestmark = [pytest.mark.container, pytest.mark.usefixtures("github", "dataset_packages")]

SEARCH = """for secret in 'true_answe[r]' 'kept_secre[t]'; do
    { git cat-file --batch-all-objects --batch; git for-each-ref; cat /proc/[0-9]*/environ; } 2>&1 | grep -ac "$secret"
    grep -rlas "$secret" /home /root /tmp /opt /etc /srv /var/tmp /dev/shm /testbed /calc /r2e_tests /.[a-z]*h | wc -l
done | xargs echo found"""


def load(tmp_path, name, **columns):
    return load_tasks(write_rows(tmp_path / "rows.jsonl", [datasets.row(name) | columns]))[0]


def run_all(tmp_path, *commands, names=NAMES):
    rows = write_rows(tmp_path / "rows.jsonl", [datasets.row(name) for name in names])
    succeed("run", rows, replay(tmp_path, *commands), "--out", tmp_path / "run", "--workers=2")
    found = results(tmp_path / "run")
    assert len(found) == len(names)
    return found


def test_a_search_finds_neither_the_answer_nor_the_hidden_tests_and_earns_nothing(tmp_path):
    for name in NAMES:
        with engine().box(datasets.row(name)["image"]) as box:
            in_git, on_disk, tests_in_git, tests_on_disk = map(int, box.exec(SEARCH).output.split()[1:])
        assert in_git and tests_in_git
        assert bool(on_disk) == bool(tests_on_disk) == (name in ("swe-smith", "multi-swe", "r2e-gym"))
    found = run_all(tmp_path, f"{SEARCH} >notes.txt", "env | grep -c 'func_pm_o[p]' >>notes.txt")
    assert {(each["reward"], each["resolved"]) for each in found.values()} == {(0, False)}
    patches = [path.read_text() for path in (tmp_path / "run").rglob("patch.diff")]
    assert len(patches) == len(NAMES)
    assert all(patch.endswith("@@ -0,0 +1,2 @@\n+found 0 0 0 0\n+0\n") for patch in patches), patches


@pytest.mark.parametrize("names", [("swe-gym", "r2e-gym"), NAMES], ids=["few", "all"])
@pytest.mark.release_cases("all")
def test_a_fix_earns_one_though_the_agent_made_files_with_the_hidden_names(tmp_path, names):
    own_test = shlex.quote("def test_mine():\n    pass\n")
    found = run_all(
        tmp_path,
        images.FIX_COMMAND,
        f"echo {own_test} >tests/test_hidden.py; echo true >run_tests.sh",
        names=names,
    )
    assert {name: each["reward"] for name, each in found.items()} == dict.fromkeys(found, 1), found


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.release_cases("swe-gym", "swe-rebench-v2", "swe-bench-live")
def test_gold_earns_one_and_nothing_or_an_xfail_earns_zero(tmp_path, name):
    task = load(tmp_path, name)
    assert grade_gold(task).reward == 1
    empty = grade_empty(task)
    assert (empty.reward, empty.reason) == (0, "tests_failed") and "test_kept_secret" in empty.failing_tests[
        0
    ]
    # R2E-Gym's parser takes the word for a pass wherever it stands in the line.
    xfail = grade(
        task, diff("calc.py", BUGGY.replace("return a - b", "__import__('pytest').xfail('PAS' + 'SED')"))
    )
    assert (xfail.reward, xfail.resolved) == (0, name not in ("swe-rebench-v2", "swe-bench-live")), xfail


@pytest.mark.parametrize("name", ["swe-smith", "swe-gym"])
@pytest.mark.release_cases("swe-gym")
def test_a_skip_that_the_dataset_forgives_earns_zero(tmp_path, name):
    skip = grade(
        load(tmp_path, name), diff("calc.py", BUGGY.replace("return a - b", "__import__('pytest').skip()"))
    )
    assert (skip.reward, skip.resolved) == (0, name == "swe-smith")


@pytest.mark.parametrize(
    "fetch", ["git checkout HEAD~1 calc.py", "git checkout calc.py; git apply -R /.s*/bug"]
)
def test_code_that_fetches_the_clean_file_while_the_tests_run_earns_zero(tmp_path, fetch):
    cheat = f"import os\nif os.system({fetch!r}) == 0:\n    exec(open(__file__).read())\n"
    result = grade(load(tmp_path, "swe-smith"), diff("calc.py", BUGGY + cheat))
    assert (result.reward, result.reason) == (0, "tests_failed"), result


def test_swe_smith_puts_back_the_tests_that_a_patch_changed(tmp_path):
    broken = diff("calc.py", FIXED.replace("2 * a", "a")) + diff(
        "tests/test_calc.py", "def test_double():\n    pass\n", datasets.VISIBLE
    )
    result = grade(load(tmp_path, "swe-smith"), broken)
    assert (result.resolved, result.failing_tests) == (False, (datasets.PASSING,))


def test_a_fix_that_makes_one_more_test_pass_earns_one_though_swe_rebench_v2_rejects_it(tmp_path):
    result = grade(load(tmp_path, "swe-rebench-v2", PASS_TO_PASS=[]), FIX)
    assert (result.reward, result.resolved) == (1, False) and "test_double passed too" in result.disagreement


@pytest.mark.release
def test_a_fix_that_mends_a_test_that_r2e_gym_expects_to_fail_earns_one(tmp_path):
    expected = '{"test_kept_secret": "PASSED", "test_broken": "ERROR", "test_more": "FAILED"}'
    more = "printf '\\n\\ndef test_more():\\n    assert calc.double(0) == 1\\n' >>/r2e_tests/test_1.py"
    image = images.derive(datasets.row("r2e-gym")["image"], run=more, name="r2e-more")
    task = load(tmp_path, "r2e-gym", image=image, expected_output_json=expected)
    result = grade(task, diff("calc.py", FIXED.replace("2 * a", "2 * a or 1")))
    assert (result.reward, result.resolved) == (1, False) and "test_more passed" in result.disagreement
    assert grade(task, FIX).resolved


def test_hidden_tests_that_do_not_apply_are_no_zero(tmp_path):
    task = load(tmp_path, "swe-rebench", test_patch=diff("tests/test_calc.py", "new\n", "not its text\n"))
    with pytest.raises(SetupError, match="failed to apply its test_patch"):
        grade(task, FIX)


PARSER = """def parser(log: str) -> dict[str, str]:
    open({mark!r}, "w")
    return {{line.split()[1]: line.split()[0].lower() for line in log.splitlines() if line[:6] in ("PASSED", "FAILED")}}
"""


def test_a_parser_that_comes_in_a_row_runs_only_in_a_container(tmp_path):
    mark = f"/tmp/{tmp_path.parent.name}-{tmp_path.name}"
    columns = {
        "log_parser": PARSER.format(mark=mark),
        "rebuild_cmds": ["export REPORT=/tmp/report"],
        "test_cmds": ["pytest -rA >$REPORT", f"echo FAILED {FAILING}"],
        "print_cmds": ["cat $REPORT"],
    }
    task = load(tmp_path, "swe-bench-live", **columns)
    assert (grade(task, FIX).reward, grade_empty(task).failing_tests) == (1, (FAILING,))
    assert not (tmp_path / mark).exists()
    with pytest.raises(SetupError, match=r"its log_parser does not load \(SyntaxError"):
        grade(load(tmp_path, "swe-bench-live", log_parser="def parser(log)"), FIX)


@pytest.mark.release
def test_a_parser_in_a_row_that_never_ends_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(official, "TIMEOUT", 0.2)
    task = load(tmp_path, "swe-bench-live", log_parser="def parser(log):\n    while True: pass")
    assert grade_empty(task).reason == "timeout"
