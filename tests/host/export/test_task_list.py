import pytest

from confucius.host.tasks import load_tasks
from confucius.host.tasks.selection import TaskSelection
from tests.support import tasks
from tests.support.runs import confucius, make_run, result

MARKS = {
    "1": {},
    "0": {"resolved": False, "reward": 0.9, "base_reward": 0},
    "g": {"reward": 0},  # it passes the official verdict alone
    "h": {"flags": ["special_cased_tests"]},
    "x": {"resolved": None, "status": "failed"},
    "?": {"resolved": None},
}


def chosen(tmp_path, outcomes, *flags):
    """The tasks that --only then loads. A task's rollout N has the version vN."""
    results = [
        result(name, n, weights_version=f"v{n}", started=n + 1, **MARKS[mark])
        for name, marks in outcomes.items()
        for n, mark in enumerate(marks)
    ]
    run, out = make_run(tmp_path / "run", results), tmp_path / "keep.txt"
    done = confucius("export", run.path, "--format", "tasks", "--out", out, *flags)
    if done.returncode:
        return done.stderr
    rows = tasks.write_rows(tmp_path / "rows", [tasks.own_row(name, "i") for name in outcomes])
    return [task.id for task in load_tasks(rows, TaskSelection.from_flags(only=[f"@{out}"]))]


def test_tasks_are_chosen_by_their_strict_pass_rate_and_a_fault_is_no_failure(tmp_path):
    outcomes = {
        "easy": "11xx",
        "hard": "00g0",
        "mixed": "0011",
        "hacked": "00hh",
        "ungraded": "??",
        "lost": "x",
    }
    between = "--min-pass-rate=0.1", "--max-pass-rate=0.5"
    assert chosen(tmp_path, outcomes, *between) == ["mixed", "hacked"]
    assert chosen(tmp_path, outcomes, *between, "--unflagged") == ["mixed"]
    assert chosen(tmp_path, outcomes, "--max-pass-rate=0") == ["hard"]
    assert chosen(tmp_path, outcomes, "--min-pass-rate=1", "--since=v2") == ["mixed", "hacked"]


@pytest.mark.parametrize("names", [["A", "ID", "task-id"], ["id"], ["größe"], ["任务-1", "7"]])
def test_any_id_comes_back_from_the_list(tmp_path, names):
    assert chosen(tmp_path, dict.fromkeys(names, "1") | {"other": "0"}, "--min-pass-rate=1") == names


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--max-pass-rate=50", "from 0 to 1"),
        ("--min-pass-rate=nan", "from 0 to 1"),
        ("--since=v9", "from v0 to v1"),
        ("--min-pass-rate=0.9", "passes the filters"),
    ],
)
def test_a_choice_that_gives_no_task_is_refused(tmp_path, flag, said):
    assert said in chosen(tmp_path, {"a": "01"}, flag) and not (tmp_path / "keep.txt").exists()
