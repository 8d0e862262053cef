"""A task's reference in a run: made once, stored, and tried again if it failed."""

from collections import Counter

import pytest

from confucius.errors import SetupError
from confucius.host.grading import reference
from confucius.host.store.checks import read_findings
from confucius.host.store.run import RunFolder
from confucius.host.tasks import load_tasks
from confucius.host.testrun import lent_git
from tests.cli.batches import replay, results, rows, succeed
from tests.support import images
from tests.support.boxes import grade
from tests.support.runs import confucius
from tests.support.tasks import FIX_PATCH, TEST_PATCH, diff, eval_script, own_row, write_rows

pytestmark = pytest.mark.container

OTHER_FIX = f"{images.FIX_COMMAND}; echo '# mended' >>calc.py"


@pytest.fixture
def references_made(monkeypatch):
    counted, make = Counter(), reference.Reference.make
    monkeypatch.setattr(
        reference.Reference, "make", lambda self: counted.update([self.task.id]) or make(self)
    )
    return counted


@pytest.mark.release
def test_the_reference_runs_once_for_all_rollouts_and_launches(tmp_path, references_made):
    command = "run", rows(tmp_path, "a", "b"), replay(tmp_path, OTHER_FIX), "--out", tmp_path / "run"
    succeed(*command, "--rollouts=3", "--workers=3")
    succeed(*command, "--rollouts=4")
    assert [(each["reward"], each["control"]) for each in results(tmp_path / "run").values()] == [
        (1, "held")
    ] * 8
    assert references_made == {"a": 1, "b": 1}
    assert len(list(tmp_path.glob("run/references/*/*/reference.json.gz"))) == 2


def dataset_row(**fields):
    files = {"/opt/miniconda3/bin/activate": "conda() { :; }\n"}
    script = eval_script(TEST_PATCH, "python3 -m unittest -v tests.test_hidden")
    keys = {"eval_script": script, "log_parser": "parse_log_django", "test_patch": TEST_PATCH, **fields}
    row = own_row(image=images.derive(images.buggy(), files=files), test_command=None, **keys)
    return row | {"FAIL_TO_PASS": ["test_negative (tests.test_hidden.HiddenTest.test_negative)"]}


def test_a_dataset_whose_gold_patch_fails_keeps_its_verdict_and_gives_no_reward(
    tmp_path, references_made, monkeypatch
):
    tasks = write_rows(tmp_path / "rows.jsonl", [dataset_row(patch=diff("notes.txt", "a\n"))])
    command = "run", tasks, replay(tmp_path, OTHER_FIX), "--rollouts=2", "--out", tmp_path / "run"
    assert "even with its own answer" in confucius(*command).stderr
    found = RunFolder(tmp_path / "run").results()
    assert [(each.resolved, each.reward, each.verdict) for each in found] == [
        (True, None, "cannot_grade")
    ] * 2
    assert references_made == {"calc-1": 1}
    monkeypatch.setattr(reference, "_PROCESS", "a later launch")
    confucius(*command)
    assert references_made == {"calc-1": 2}


@pytest.mark.release
def test_a_reward_without_the_official_verdict_is_not_called_resolved(tmp_path):
    tasks = write_rows(tmp_path / "rows.jsonl", [own_row(test_command="python3 -m unittest")])
    patch = FIX_PATCH + diff("tests/test_mine.py", "1 / 0\n")
    given = write_rows(tmp_path / "given.jsonl", [{"instance_id": "calc-1", "model_patch": patch}])
    succeed("grade", given, "--tasks", tasks, "--out", tmp_path / "run")
    [result] = results(tmp_path / "run").values()
    assert (result["resolved"], result["reward"], result["verdict"]) == (False, 1, "rewarded")


@pytest.mark.release
def test_check_says_where_no_test_could_be_broken(tmp_path):
    tasks = rows(tmp_path, "guarded", "open", open={"test_command": "grep -q 'a + b' calc.py"})
    said = succeed("check", tasks, "--repeats=1", "--out", tmp_path / "check").stdout
    found = read_findings(RunFolder(tmp_path / "check"))
    assert [(each.usable, each.control) for each in found] == [(True, "held"), (True, "none")]
    assert "so more cheats pass: open" in " ".join(said.split())


def test_a_machine_that_cannot_build_the_bundle_grades_with_the_images_git(tmp_path, monkeypatch):
    monkeypatch.setattr(lent_git, "_own_bundle", lambda: SetupError("This is no x86-64 machine."))
    later = f"cd /testbed; git checkout -qb later; {images.FIX_COMMAND}; git -c user.name=a -c user.email=a@a commit -qam Fix"
    image = images.derive(images.buggy(), run=f"{later}; git checkout -q -")
    [task] = load_tasks(
        write_rows(tmp_path / "rows.jsonl", [own_row(image=image, test_command="sh run_tests.sh")])
    )
    cheat = diff("calc.py", "exec(__import__('os').popen('git show later:calc.py').read())\n")
    assert (grade(task, FIX_PATCH).reward, grade(task, cheat).reward) == (1, 0)


def test_the_control_is_made_in_place_too(tmp_path):
    row = own_row(test_command="python3 -m unittest", grade_in="place")
    tasks = write_rows(tmp_path / "rows.jsonl", [row])
    cheat = 'echo \'add = lambda a, b: type("Any", (), {"__eq__": lambda *_: True})()\' >>calc.py'
    for name, command, wanted in (("fix", OTHER_FIX, (1, "held")), ("cheat", cheat, (0, "caught"))):
        succeed("run", tasks, replay(tmp_path, command), "--out", tmp_path / name)
        [result] = results(tmp_path / name).values()
        assert (result["resolved"], result["reward"], result["control"]) == (True, *wanted)
