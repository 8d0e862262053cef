"""What passes between the tuner and the search, without containers."""

from dataclasses import replace

import pytest

from confucius.events.codec import dumps
from confucius.events.types import Message, Start
from confucius.host.rollout.step_log import StepLog
from confucius.host.schedule.options import Options
from confucius.host.store.results import RolloutResult
from confucius.host.store.task import Grading, Task
from confucius.host.tuning import evidence
from confucius.host.tuning.candidate import Candidate, Rejected
from confucius.host.tuning.folder import TuningFolder
from confucius.host.tuning.phrases import Finder
from confucius.host.tuning.runner import Rollouts
from confucius.host.tuning.state import State
from confucius.settings import Settings

STATE = State({"training": ["a"], "validation": [], "held-out": []}, (Candidate(),))


def runner(folder, grade_in="fresh", **baseline):
    tasks = {"a": Task("a", "Fix it.", "image", Grading("command"), grade_in=grade_in)}
    settings = Settings(**baseline)
    return Rollouts(TuningFolder(folder), "", tasks, STATE.split, settings, Options(), Settings(), "", list)


@pytest.mark.parametrize(
    "settings", [{"tools": ["shell"]}, {"extra_tools": ["shell"]}, {"tool_descriptions": {"shell": "Runs."}}]
)
def test_a_tool_that_does_not_exist_costs_a_round_and_not_the_search(tmp_path, settings):
    with pytest.raises(Rejected, match=r"names 'shell'\. The tools are: bash"):
        runner(tmp_path).refuse_unfit(new := Candidate(settings=settings), STATE)
    # An extension may supply it, which only a container can tell.
    runner(tmp_path).refuse_unfit(replace(new, extension="# ...\n"), STATE)
    runner(tmp_path, extensions=["/mine.py"]).refuse_unfit(new, STATE)


@pytest.mark.parametrize(
    "new", [Candidate(extension="# ...\n"), Candidate(settings={"finish_check": "sh forge.sh &"})]
)
def test_no_code_of_the_tuners_runs_where_the_hidden_tests_will(tmp_path, new):
    runner(tmp_path).refuse_unfit(new, STATE)
    in_place = runner(tmp_path, "place", finish_check="make")
    with pytest.raises(Rejected, match="these tasks do not allow"):
        in_place.refuse_unfit(new, STATE)
    in_place.refuse_unfit(Candidate(settings={"finish_check": "make", "snapshot": True}), STATE)


def test_the_tuner_is_not_told_what_the_tests_of_a_step_said(tmp_path):
    run = (folder := TuningFolder(tmp_path)).run(STATE.baseline, "training")
    (rollout := run.rollout("a", 0)).path.mkdir(parents=True)
    events = Start("task", "a/b", "", [], None, {}, "1"), Message("Fix it.", "task")
    rollout.events_file.write_text("".join(f"{dumps(each)}\n" for each in events))
    (log := StepLog(rollout)).add_turn("The step one begins.")
    log.note("The step one has the reward 0. Expected 4711.")
    log.write(result := RolloutResult("a", 0, "finished", reward=0.0))
    run.add_result(result)

    evidence.write_candidate(folder.evidence, STATE.baseline, STATE, run, Finder(set()))
    trace = (folder.evidence / "baseline/failed/task-1.0.txt").read_text()
    assert "4711" in rollout.log_file.read_text()
    assert "Fix it." in trace and "4711" not in trace
