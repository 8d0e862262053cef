import os
import time

import pytest

from confucius.events.types import Notice, Result
from confucius.host.viewer.comparison import comparison
from confucius.host.viewer.monitor import Monitor
from tests.support import logs
from tests.support.runs import make_run, result


def test_a_rollout_is_followed_from_its_start_to_its_result(tmp_path):
    run = make_run(tmp_path)
    monitor = Monitor(run)

    def now():
        (each,) = monitor.poll().active
        return each.state, each.steps, each.cost, each.doing

    with run.lock():
        log = logs.running(run, "a/b", [])
        assert now() == ("running", 0, 0, "starting")
        logs.append(log, *logs.opening(), logs.call("sleep\n  9"))
        assert now() == ("running", 1, 0.01, "sleep 9")
        logs.append(log, Result("c", "bash", "ok"))
        assert now() == ("running", 1, 0.01, "waiting for the model")
        logs.append(log, Notice("throttled", "retry"))
        assert now() == ("running", 1, 0.01, "retry: throttled")
        os.utime(log, (0, time.time() - 3000))
        assert monitor.poll().active[0].silent == pytest.approx(3000, abs=300)
        run.rollout("a/b", 0).ungraded_file.touch()
        assert now()[0] == "grading"
    assert now()[0] == "stopped"
    run.add_result(result("a/b"))
    done = monitor.poll()
    assert not done.active and [each.task_id for each in done.results.values()] == ["a/b"]


def test_a_failed_rollout_that_is_redone_counts_as_running(tmp_path):
    run = make_run(tmp_path)
    with run.lock():
        for task, started in (("again", time.time() - 600), ("failed", time.time())):
            logs.running(run, task, logs.opening())
            run.add_result(result(task, resolved=None, status="failed", started=started, seconds=60))
        now = Monitor(run).poll()
    assert [each.rollout.task_id for each in now.active] == ["again"]
    assert list(now.results) == ["failed.0"]


def test_damaged_results_and_stray_folders_leave_the_rest(tmp_path):
    run = make_run(tmp_path)
    run.results_file.write_text("nonsense\n" + result("a").to_line() + '{"task_id": "to')
    (tmp_path / "rollouts/empty").mkdir(parents=True)
    (tmp_path / "rollouts/.DS_Store").touch()
    now = Monitor(run).poll()
    assert (list(now.results), now.active) == (["a.0"], [])
    assert "line 1, is damaged" in now.problems[0]


def test_only_tasks_that_both_runs_graded_can_flip(tmp_path):
    first = [
        result("same"),
        result("broke"),
        result("lost"),
        result("half", 0, False),
        result("half", 1, False),
    ]
    second = [result("same"), result("same", 1, False, parent=0), result("broke", 0, False)]
    second += [result("lost", 0, None, status="failed"), result("half", 0), result("half", 1, False)]
    runs = make_run(tmp_path / "a", first), make_run(tmp_path / "b", second)
    compared = comparison(*(Monitor(run).poll() for run in runs))
    assert {flip["task"]: flip["change"] for flip in compared["flipped"]} == {"broke": -1, "half": 0.5}
    assert (compared["shared"], compared["unshared"]) == (3, 1)
    assert compared["differences"][0]["value"] == "-16.7"
