"""The launcher's own decisions, on an executor that starts no container."""

import json
import pickle
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import dumps
from confucius.events.types import Notice
from confucius.host.agents.single import Single
from confucius.host.runs import regrade
from confucius.host.runs.launch import launch
from confucius.host.schedule import worker
from confucius.host.schedule.job import Job, Regrade
from confucius.host.schedule.options import Options
from confucius.host.store import spill
from confucius.host.store.results import RULES
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grade, Grading, Task, TaskStart
from confucius.host.threads import in_background
from confucius.settings import Settings

SETTINGS = Settings(model="some/model")


def tasks(ids, **fields):
    return [replace(Task(name, "Fix it.", "image", Grading("command", "true")), **fields) for name in ids]


class Paper:
    """An executor whose rollouts cost $1 and resolve their task, unless `act` returns another result."""

    def __init__(self, act=lambda job: None):
        self.act, self.jobs, self.spent, self.closed = act, [], 0.0, False
        self.cancelled = threading.Event()

    def check(self, settings, agent):
        return settings.model

    def start(self, jobs, spent):
        self.spent = spent

    def pick(self, waiting):
        return 0

    def submit(self, job):
        self.jobs.append(job := pickle.loads(pickle.dumps(job)))
        return in_background(lambda: self._run(job))

    def cancel(self):
        self.cancelled.set()

    def close(self):
        self.closed = True

    def _run(self, job):
        if not job.ungraded:
            job.rollout.begin(attempts=job.attempt.attempts + 1)
            job.rollout.patch_file.write_text("")
        result = self.act(job) or job.ungraded or job.result("finished", "done", cost=1.0)
        self.spent += 0 if job.ungraded else result.cost or 0
        graded = result.status != "failed" and job.grades and not result.lost
        return replace(result, resolved=True, reward=1, grading_rules=RULES) if graded else result

    @property
    def rolled_out(self):
        return [job.rollout.name for job in self.jobs if not job.ungraded]


def begin(out, chosen, paper, settings=SETTINGS, **options):
    chosen = tasks(chosen) if isinstance(chosen, str) else chosen
    return launch(chosen, settings, out, Options(**{"workers": 1, **options}), executor=paper)


def run(out, chosen, act=lambda job: None, **options):
    with begin(out, chosen, paper := Paper(act), **options) as batch:
        list(batch)
    return paper


def failing(ids, reason="setup"):
    return lambda job: job.result("failed", reason, "The key is wrong.") if job.task.id in ids else None


def test_exactly_as_many_run_at_once_as_there_are_workers(tmp_path):
    meeting, seen = threading.Barrier(3), []

    def act(job):
        meeting.wait(60)
        seen.append(len(paper.jobs) - len(RunFolder(tmp_path).results()))

    with begin(tmp_path, "abc", paper := Paper(act), workers=3, rollouts=2) as batch:
        assert sorted(result.key for result in batch) == [(task, n) for task in "abc" for n in (0, 1)]
    assert max(seen) == 3 and paper.closed
    assert (batch.progress.done, batch.progress.resolved, batch.progress.cost) == (6, 6, 6.0)


def test_workers_budget_k_and_the_servers_address_may_change_on_resume(tmp_path):
    run(tmp_path, "ab")
    moved = replace(SETTINGS, base_url="http://me:secret@elsewhere/v1")
    again = run(tmp_path, "abc", settings=moved, rollouts=2, workers=2, budget=100)
    assert again.rolled_out == ["a.1", "b.1", "c.0", "c.1"]
    assert run(tmp_path, "a").jobs == []
    assert len(RunFolder(tmp_path).results()) == 6


def test_more_rollouts_of_one_task_do_not_make_the_others_incomplete(tmp_path):
    run(tmp_path, "abc", rollouts=2)
    run(tmp_path, "a", rollouts=5)
    assert RunFolder(tmp_path).info().expected == len(RunFolder(tmp_path).results()) == 9


def test_no_password_in_an_address_is_stored(tmp_path):
    servers = "http://me:secret@host:1/v@1,http://open:2,https://me:p@ss word@other"
    run(tmp_path, "a", settings=replace(SETTINGS, base_url=servers))
    assert RunFolder(tmp_path).info().settings["base_url"] == "http://host:1/v@1,http://open:2,https://other"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"settings": Settings(model="other/one")}, "model was 'some/model' and is now 'other/one'"),
        ({"settings": replace(SETTINGS, max_steps=5)}, "max_steps was 250 and is now 5"),
        ({"network": True}, "network was False and is now True"),
        ({"agent": "team"}, "agent was 'single' and is now 'team'"),
        ({"chosen": tasks("a", prompt="Other.")}, "the task a now has another prompt"),
    ],
)
def test_resuming_with_another_agent_is_refused_by_name(tmp_path, change, named):
    run(tmp_path, "a")
    before = {file: file.read_bytes() for file in tmp_path.glob("*.json*")}
    with pytest.raises(SetupError, match=named):
        run(tmp_path, **{"chosen": "ab", **change})
    assert before == {file: file.read_bytes() for file in tmp_path.glob("*.json*")}


def test_a_mistyped_model_can_be_put_right_until_something_has_worked(tmp_path):
    with pytest.raises(SetupError, match=r"Every rollout failed\. a: The key is wrong"):
        run(tmp_path, "a", failing("a"), settings=Settings(model="some/modle"))
    run(tmp_path, "a")
    assert [(each.model, each.reward) for each in RunFolder(tmp_path).results()] == [("some/model", 1)]


def test_changed_tests_are_graded_afresh_and_not_run_again(tmp_path):
    run(tmp_path, "ab")
    again = run(tmp_path, tasks("a", grading=Grading("command", "false")) + tasks("b"))
    assert [(job.task.grading.script, bool(job.ungraded)) for job in again.jobs] == [("false", True)]


def test_a_rollout_that_ran_but_has_no_line_is_graded_and_not_run_again(tmp_path):
    run(tmp_path, "abc")
    folder = RunFolder(tmp_path)
    first, second, third = folder.results()
    folder.rollout("b", 0).ungraded_file.write_text(second.without_grade().to_line())
    folder.rollout("c", 0).ungraded_file.write_text(third.to_line()[:30])
    folder.results_file.write_text(first.to_line() + second.to_line()[:50])
    again = run(tmp_path, "abc")
    assert (again.rolled_out, len(again.jobs)) == (["c.0"], 2)
    lines = [json.loads(line) for line in folder.results_file.read_text().splitlines()]
    assert [(line["task_id"], line["reward"]) for line in lines] == [("a", 1), ("b", 1), ("c", 1)]


def test_the_budget_counts_across_launches(tmp_path):
    assert run(tmp_path, "abcde", budget=2).rolled_out == ["a.0", "b.0"]
    assert run(tmp_path, "abcde", budget=2).rolled_out == []
    assert run(tmp_path, "abcde", budget=3).rolled_out == ["c.0"]


def test_a_budget_is_not_pretended_for_a_model_without_a_price(tmp_path):
    with pytest.raises(SetupError, match="price of some/model is unknown"):
        run(tmp_path, "abc", lambda job: job.result("finished", "done", cost=None), budget=5)
    assert len(RunFolder(tmp_path).results()) == 1


@pytest.mark.parametrize(
    ("reason", "error"), [("setup", SetupError), ("infrastructure", InfrastructureError)]
)
def test_a_fault_that_hits_every_task_stops_the_batch_early(tmp_path, reason, error):
    with pytest.raises(error, match=r"Stopped early.*The key is wrong"):
        run(tmp_path, "abcdefgh", failing("abcdefgh", reason))
    assert [each.reward for each in RunFolder(tmp_path).results()] == [None] * 3


def test_quick_failures_do_not_stop_a_batch_whose_slow_rollouts_work(tmp_path):
    three_lost = threading.Event()

    def act(job):
        if job.task.id == "a":
            three_lost.wait(60)
        return failing("bcd")(job)

    with begin(tmp_path, "abcdef", Paper(act), workers=2) as batch:
        for count, _ in enumerate(batch, 1):
            if count == 3:
                three_lost.set()
    assert (batch.progress.done, batch.progress.lost) == (6, 3)


def test_tasks_that_keep_failing_go_last_on_resume(tmp_path):
    with pytest.raises(SetupError):
        run(tmp_path, "abcde", failing("abc"))
    assert run(tmp_path, "abcde", failing("abc")).rolled_out == ["d.0", "e.0", "a.0", "b.0", "c.0"]


def test_tasks_that_cannot_be_graded_stop_new_rollouts_but_not_other_grades(tmp_path):
    def act(job):
        ran = job.ungraded or job.result("finished", "done")
        return None if job.task.id == "e" else replace(ran, verdict="cannot_grade")

    with pytest.raises(SetupError, match="Stopped early"):
        run(tmp_path / "new", "abcde", act)
    run(tmp_path / "old", "abcde", grade=False)
    run(tmp_path / "old", "abcde", act)
    assert [each.reward for each in RunFolder(tmp_path / "old").results()] == [None] * 4 + [1]


def test_a_crash_in_one_job_costs_only_that_reward(tmp_path):
    run(tmp_path, "abc", lambda job: 1 / (job.task.id != "b") and None)
    results = RunFolder(tmp_path).results()
    assert [each.reward for each in results] == [1, None, 1] and "ZeroDivisionError" in results[1].detail


def test_leaving_the_block_cancels_the_stragglers_and_records_none_of_them(tmp_path):
    def act(job):
        if job.task.id != "a":
            paper.cancelled.wait(60)
            return job.result("failed", "cancelled")

    with begin(tmp_path, "abcdef", paper := Paper(act), workers=2) as batch:
        next(iter(batch))
    assert paper.closed and [each.task_id for each in RunFolder(tmp_path).results()] == ["a"]


def test_a_second_grading_that_is_cancelled_leaves_the_first(tmp_path, monkeypatch):
    begun = threading.Event()

    def cut_short(job):
        begun.set()
        paper.cancelled.wait(60)
        return job.ungraded.without_grade()

    run(tmp_path, "a")
    (paper := Paper())._run = cut_short
    monkeypatch.setattr(regrade, "LocalExecutor", lambda *_: paper)
    with regrade.grade_run(RunFolder(tmp_path), Options()):
        assert begun.wait(60)
    assert [each.reward for each in RunFolder(tmp_path).results()] == [1]


@pytest.mark.timeout(60)
def test_a_failed_clean_up_is_raised_after_the_results_and_does_not_hang(tmp_path):
    (paper := Paper()).close = lambda: 1 / 0
    with begin(tmp_path, "a", paper) as batch, pytest.raises(ZeroDivisionError):
        list(batch)
    assert batch.progress.resolved == 1


def test_notes_reach_later_rollouts_on_the_same_repository_only(tmp_path):
    def act(job):
        job.rollout.events_file.write_text(
            '"kind":"notes" {\n' + dumps(Notice(f"By {job.task.id}", "notes")) + "\n"
        )

    chosen, settings = tasks("ab", repo="x/y") + tasks("c", repo="x/z"), replace(SETTINGS, notes=True)
    assert [job.attempt.notes for job in run(tmp_path, chosen, act, settings=settings).jobs] == [
        (),
        ("By a",),
        (),
    ]
    (later,) = run(tmp_path, tasks("d", repo="x/y"), act, settings=settings).jobs
    assert sorted(later.attempt.notes) == ["By a", "By b"]
    assert all(each.notes for each in RunFolder(tmp_path).results())


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "tasks.jsonl").write_text("mine")
    with pytest.raises(SetupError, match=r"is not a run, yet holds tasks\.jsonl"):
        run(tmp_path, "a")
    assert (tmp_path / "tasks.jsonl").read_text() == "mine"


def test_a_full_disk_ends_the_batch_clearly_and_what_ran_is_not_run_again(tmp_path, monkeypatch):
    def act(job):
        job.rollout.ungraded_file.write_text(job.result("finished", "done", started=1.0).to_line())

    with (
        monkeypatch.context() as patched,
        pytest.raises(SetupError, match=r"No space left.*repeat the command"),
    ):
        patched.setattr(RunFolder, "add_result", lambda *_: Path("/dev/full").write_text("line"))
        run(tmp_path, "abc", act, workers=2)
    assert run(tmp_path, "abc").rolled_out == ["c.0"]
    assert [each.reward for each in RunFolder(tmp_path).results()] == [1, 1, 1]


def test_a_large_datasets_tasks_are_stored_as_they_begin_and_checked_on_resuming(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    spilled = list(map(spill.TaskSpill().keep, tasks("abc")))
    run(tmp_path, spilled, budget=2, rollouts=2)
    assert RunFolder(tmp_path).tasks() == {"a": tasks("a")[0]} and RunFolder(tmp_path).info().expected == 6
    with pytest.raises(SetupError, match="now has another start"):
        run(tmp_path, list(map(spill.TaskSpill().keep, tasks("abc", start=TaskStart(setup="true")))))
    assert run(tmp_path, spilled, rollouts=2).rolled_out == ["b.0", "b.1", "c.0", "c.1"]
    assert list(RunFolder(tmp_path).tasks().values()) == tasks("abc")
    assert len(RunFolder(tmp_path).tasks_file.read_text().splitlines()) == 3


def as_the_first_release_left_it(out):
    info = json.loads((out / "run.json").read_text())
    del info["sandbox"]["grade_in"], info["sandbox"]["history"]
    (out / "run.json").write_text(json.dumps(info))
    RunFolder(out).add_result(*(replace(each, grading_rules=0) for each in RunFolder(out).results()))


def test_an_older_run_is_graded_again_once_and_not_run_again(tmp_path):
    run(tmp_path, "a")
    as_the_first_release_left_it(tmp_path)
    again = run(tmp_path, "ab")
    assert ([job.task.id for job in again.jobs], again.rolled_out) == (["a", "b"], ["b.0"])
    assert run(tmp_path, "ab").jobs == []


def test_an_older_run_is_refused_if_its_tasks_would_start_differently_until_they_are_redone(tmp_path):
    run(tmp_path, "a")
    as_the_first_release_left_it(tmp_path)
    moved = tasks("a", start=TaskStart(commit="abc1234"))
    with pytest.raises(SetupError, match=r"a now has another start\. Run it again with --redo"):
        run(tmp_path, moved)
    with launch(moved, SETTINGS, tmp_path, executor=(paper := Paper()), redo=["a"]) as batch:
        list(batch)
    assert paper.rolled_out == ["a.0"] and RunFolder(tmp_path).tasks()["a"] == moved[0]
    assert json.loads((tmp_path / "superseded/tasks.jsonl").read_text())["start"]["commit"] == ""


def test_a_fork_of_a_task_that_now_starts_differently_moves_aside_with_its_parent(tmp_path):
    run(tmp_path, "a")
    (folder := RunFolder(tmp_path)).add_result(fork := replace(folder.results()[0], rollout=1, parent=0))
    with launch(tasks("a", prompt="Other."), SETTINGS, tmp_path, executor=Paper(), redo=["a"]) as batch:
        list(batch)
    assert [(each.reward, each.parent) for each in folder.results()] == [(1, None), (None, 0)]
    assert fork.to_line() in (tmp_path / "redone.jsonl").read_text()


def test_a_grade_in_the_agents_container_is_never_made_again_from_the_patch(tmp_path):
    run(tmp_path, tasks("a", grade_in="place"))
    RunFolder(tmp_path).add_result(replace(RunFolder(tmp_path).results()[0], grading_rules=0))
    assert run(tmp_path, tasks("a", grade_in="place")).jobs == []
    with pytest.raises(SetupError, match="another set of tests, which ran in the agent's own container"):
        run(tmp_path, tasks("a", grade_in="place", grading=Grading("command", "false")))


@pytest.mark.parametrize("killed_at", [(Path, "rename"), (RunFolder, "add_result")])
def test_a_redo_that_is_killed_halfway_still_keeps_the_earlier_files(tmp_path, monkeypatch, killed_at):
    run(tmp_path, "a")
    (tmp_path / "rollouts/a.0/patch.diff").write_text("first")
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(*killed_at, lambda *_: 1 / 0)
        launch(tasks("a"), SETTINGS, tmp_path, executor=Paper(), redo=["a"]).__enter__()
    was_due = run(tmp_path, "a").rolled_out == ["a.0"]
    assert was_due == (Path in killed_at) == (tmp_path / "redone/a.0.1").exists()
    assert (tmp_path / ("redone/a.0.1" if was_due else "rollouts/a.0") / "patch.diff").read_text() == "first"


@pytest.mark.parametrize(("own", "flag", "again"), [("fresh", "place", 0), ("place", "fresh", 1)])
def test_grading_the_ungraded_heeds_where_the_run_was_graded(tmp_path, monkeypatch, own, flag, again):
    def broken(job):
        return job.result("finished", "done", resolved=True, verdict="cannot_grade")

    with begin(tmp_path, tasks("a", grade_in=own), Paper(broken), grade_in=flag) as batch:
        next(iter(batch))
    monkeypatch.setattr(regrade, "LocalExecutor", lambda *_: Paper())
    with regrade.grade_run(RunFolder(tmp_path), Options(), ungraded=True) as batch:
        assert len(batch.jobs) == again


@pytest.mark.parametrize(("rules", "flags"), [(RULES, ["flaky"]), (0, [])])
def test_another_verdict_is_flaky_only_by_the_same_rules(tmp_path, rules, flags):
    run(tmp_path, "a")
    earlier = replace(RunFolder(tmp_path).results()[0], grading_rules=rules)
    job = Job(*tasks("a"), RunFolder(tmp_path).rollout("a", 0), SETTINGS, Single(), Regrade(earlier))
    assert worker._recorded(job, earlier.without_grade(), Grade(False, 0, "tests_failed")).flags == flags
