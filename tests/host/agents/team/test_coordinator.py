"""The coordinator and the players on the embedded bus, with scripted turns in place of containers."""

import json
import threading
import time
import uuid
from dataclasses import replace
from types import SimpleNamespace

import atif
import pytest

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.history import History
from confucius.events.log import read_events
from confucius.host.agents.single import ROLE as SINGLE
from confucius.host.agents.team import coordinator
from confucius.host.agents.team.agent import Team
from confucius.host.agents.team.entries import Answered, Assigned, Claimed, Opened, Resumed
from confucius.host.agents.team.players import Containers
from confucius.host.agents.team.state import TeamState
from confucius.host.agents.team.stored import TeamLog
from confucius.host.export.calls import conversations
from confucius.host.gateway import gateway
from confucius.host.gateway.record import RecordWriter
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store import redone
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.settings import Settings
from tests.support.boxes import engine
from tests.support.tasks import diff
from tests.support.team import REPRODUCTION, RIGHT, WRONG, EmbeddedEventBus, Roles, reply, says

SENT_BACK = reply(says(verdict="revise", score=4, feedback="Name it better."))
FAULT = reply(status="failed", reason="infrastructure")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


def standings(out):
    state = TeamLog(RolloutFolder(out)).state()
    return {name: state.standing(name) for name in state.proposed}


def ending(outcome):
    return outcome.status, outcome.reason, outcome.patch_file and outcome.patch_file.read_text()


def test_the_verified_candidate_wins_without_the_reproduction(tmp_path):
    outcome = (roles := Roles()).run(tmp_path)
    assert ending(outcome) == ("finished", "done", RIGHT)
    assert standings(tmp_path) == {"2a": "rejected", "2b": "verified"}
    assert roles.asked["2b.coder"].patch == REPRODUCTION
    assert roles.asked["2b.check"].commands == ["repro", "near"]
    assert "2a.critic" not in roles.asked
    assert "`repro` exited with 1" in roles.asked["3.architect"].brief
    assert {entry.stream for entry in TeamLog(RolloutFolder(tmp_path)).entries()} == {
        "task",
        "research",
        "diff",
        "test",
    }
    assert (outcome.totals.steps, outcome.totals.usage.output, outcome.totals.cost) == (
        8,
        40,
        pytest.approx(0.08),
    )
    assert History(read_events(tmp_path / "events.jsonl")).cost == pytest.approx(0.08)
    assert "TASK SUCCESS" in (tmp_path / "agent.log").read_text()
    atif.Trajectory.model_validate(json.loads((tmp_path / "trajectory.json").read_text()))


def test_coders_work_at_once(tmp_path):
    together = threading.Barrier(3, timeout=60)

    def meet(assigned, _):
        together.wait()
        return reply(patch=RIGHT)

    outcome = Roles({f"2{seat}.coder": meet for seat in "abc"}).run(tmp_path, coders=3)
    assert outcome.reason == "done" and len(standings(tmp_path)) == 3


@pytest.mark.parametrize(
    ("test", "standing"), [("near", "rejected"), ("far", "rejected"), ("other", "verified")]
)
def test_a_regression_rejects_and_a_test_that_always_failed_does_not(tmp_path, test, standing):
    turns = {
        "2b.coder": reply(patch=diff("fix.py", f"right, but breaks {test}\n")),
        "2b.verifier": reply(says(tests=["always-fails", "far"])),
    }
    Roles(turns).run(tmp_path)
    assert standings(tmp_path)["2b"] == standing


def test_a_dead_end_backtracks_and_the_next_revision_wins(tmp_path):
    better = diff("fix.py", "right, and well named\n")
    roles = Roles({"2b.critic": SENT_BACK, "2b1.coder": reply(patch=WRONG), "2b2.coder": reply(patch=better)})
    assert ending(roles.run(tmp_path)) == ("finished", "done", better)
    assert roles.asked["2b2.coder"].patch == RIGHT + REPRODUCTION
    assert all(text in roles.asked["2b2.coder"].brief for text in ("Name it better.", "dead end", "+wrong"))
    assert TeamLog(RolloutFolder(tmp_path)).state().proposed["2b2"].parent == "2b"


def test_the_critics_rounds_are_bounded_and_the_earlier_candidate_stands(tmp_path):
    roles = Roles({"2b.critic": SENT_BACK, "2b1.coder": reply(patch=WRONG)})
    assert ending(roles.run(tmp_path, critic_rounds=1)) == ("finished", "done", RIGHT)
    assert "2b2.coder" not in roles.asked


@pytest.mark.parametrize(("favourite", "winner"), [(None, "2c"), ("2b", "2b"), ("2a", "2c"), ("9z", "2c")])
def test_the_architect_chooses_only_among_the_verified(tmp_path, favourite, winner):
    turns = {"2c.critic": reply(says(verdict="approve", score=10))}
    Roles({**turns, "3.architect": reply(says(next="finish", winner=favourite))}).run(tmp_path, coders=3)
    assert TeamLog(RolloutFolder(tmp_path)).state().ended.winner == winner


def test_the_architect_can_go_back_to_an_earlier_candidate(tmp_path):
    (roles := Roles({"3.architect": reply(says(next="code", base="2a"))})).run(tmp_path)
    assert roles.asked["3a.coder"].patch == WRONG + REPRODUCTION
    assert standings(tmp_path).keys() == {"2a", "2b"}, "a patch that is known already is no new candidate"


def test_a_reproduction_must_fail_first_and_a_new_one_judges_old_candidates(tmp_path):
    turns = {"1.researcher": reply(says(reproduction="near")), "3.architect": reply(says(next="research"))}
    turns |= {"2a.coder": reply(patch=WRONG), "2b.coder": reply(patch=RIGHT)}
    assert ending((roles := Roles(turns)).run(tmp_path)) == ("finished", "done", RIGHT)
    assert "no reproduction that fails" in roles.asked["2.architect"].brief
    assert "Verifier: unrefuted" in roles.asked["3.architect"].brief
    assert standings(tmp_path) == {"2a": "rejected", "2b": "verified"}


def test_a_researchers_edits_reach_nobody(tmp_path):
    report = reply(says(reproduction="repro"), diff("calc.py", "right\n") + REPRODUCTION)
    (roles := Roles({"1.researcher": report})).run(tmp_path)
    assert roles.asked["1.baseline"].patch == roles.asked["2a.coder"].patch == REPRODUCTION


def test_with_nothing_verified_the_best_is_returned_and_said_to_be_unverified(tmp_path):
    broken = reply(reason="does_not_apply")
    assert ending(Roles({"2b.check": broken}).run(tmp_path)) == ("finished", "unverified", WRONG)


@pytest.mark.parametrize(
    "text", ["", "I would rather chat.", '{"next": "dance", "verdict": 3}', '{"next": [']
)
def test_a_model_that_never_gives_the_expected_output_ends_with_a_reason(tmp_path, text):
    roles = Roles()
    roles.usual = lambda *_: reply(text)
    outcome = roles.run(tmp_path)
    assert ending(outcome) == ("finished", "no_output", "")
    assert "no new patch" in outcome.detail and len(roles.asked) == 8


def test_endless_fruitless_research_gives_way_to_coding(tmp_path):
    turns = {f"{n}.architect": reply(says(next="research")) for n in range(1, 13)}
    roles = Roles(turns | {f"{n}.researcher": reply() for n in range(1, 13)})
    assert roles.run(tmp_path).reason == "unverified"
    assert "3.researcher" not in roles.asked and "3a.coder" in roles.asked


def test_at_max_iterations_the_best_so_far_is_returned(tmp_path):
    assert ending(Roles().run(tmp_path, max_iterations=2)) == ("limit", "max_iterations", RIGHT)


def test_at_max_cost_candidates_are_still_tested_and_the_best_is_returned(tmp_path):
    roles = Roles(cost=1.0)
    outcome = roles.run(tmp_path, max_cost=4.0)
    assert ending(outcome) == ("limit", "max_cost", RIGHT)
    assert outcome.totals.cost == 5.0, "each of the last two turns may finish the call that crosses its share"
    assert [roles.asked[turn].max_cost for turn in ("1.architect", "2a.coder", "2b.coder")] == [1, 0.5, 0.5]


def test_at_the_timeout_the_best_so_far_is_returned(tmp_path, monkeypatch):
    def slow(assigned, _):
        assert assigned.timeout <= 1000
        now = time.time
        monkeypatch.setattr("confucius.host.agents.team.run.time.time", lambda: now() + 1000)
        return reply(status="limit", reason="timeout")

    assert ending(Roles({"3.architect": slow, "3a.coder": FAULT}).run(tmp_path, timeout=1000))[2] == RIGHT
    entries = TeamLog(RolloutFolder(tmp_path)).entries()
    upto = next(n for n, entry in enumerate(entries) if entry.turn == "3.architect")
    (end,) = coordinator.decide(TeamState(entries[:upto]), Settings(coders=2, timeout=1000), time.time())
    assert (end.status, end.reason, end.winner) == ("limit", "timeout", "2b")


def test_time_for_which_the_launcher_stood_still_costs_the_team_nothing(tmp_path, monkeypatch):
    def stand_still(assigned, cancellation):
        now, awake = time.time, gateway.awake
        monkeypatch.setattr(gateway, "awake", lambda: awake() - 5000)
        monkeypatch.setattr("confucius.host.agents.team.run.time.time", lambda: now() + 5000)
        return roles.usual(assigned, cancellation)

    roles = Roles({"1.architect": stand_still})
    assert ending(roles.run(tmp_path, timeout=1000)) == ("finished", "done", RIGHT)


def test_a_fault_is_retried_once(tmp_path):
    roles = Roles()
    roles.turns = {"2b.coder": FAULT, "2b.coder-2": roles.usual}
    assert ending(roles.run(tmp_path)) == ("finished", "done", RIGHT)


@pytest.mark.parametrize("reason", ["infrastructure", "cancelled"])
def test_what_a_lost_turn_cost_is_reported_but_not_taken_from_max_cost(tmp_path, reason):
    roles = Roles(cost=1.0)
    roles.turns = {"2a.coder": reply(status="failed", reason=reason), "2a.coder-2": reply(patch=RIGHT)}
    outcome = roles.run(tmp_path, coders=1, max_cost=4.0)
    assert ending(outcome) == ("limit", "max_cost", RIGHT) and outcome.totals.cost == 5.0


def test_a_stuck_role_times_out_into_an_event_and_the_rest_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(
        coordinator, "_deadline", lambda turn: 0 if turn.claim and "2a" in turn.claim.turn else 1e99
    )

    def hang(_, cancellation):
        with cancellation.calling((stopped := threading.Event()).set):
            stopped.wait(120)
        return reply(patch=WRONG)

    assert ending(Roles({"2a.coder": hang}).run(tmp_path)) == ("finished", "done", RIGHT)
    assert [turn.answer.reason for turn in TeamLog(RolloutFolder(tmp_path)).state().attempts("2a.coder")] == [
        "stuck"
    ] * 2


def test_when_a_turn_counts_as_stuck():
    opened = Opened(task_id="", statement="", image="", settings={}, sandbox={}, sidecar={}, time=0)
    state = TeamState([opened, Assigned(role="coder", turn="t", job="t", iteration=1, timeout=600, time=0)])
    assert not coordinator.overdue(state, Settings(), 299)
    assert "team-worker --role coder" in coordinator.overdue(state, Settings(), 301)[0].detail
    state.add(Claimed(turn="t", worker="w", time=200))
    assert not coordinator.overdue(state, Settings(), 919)
    assert coordinator.overdue(state, Settings(), 921) and coordinator.overdue(
        state, Settings(timeout=100), 221
    )


def test_time_without_a_coordinator_does_not_count():
    opened = Opened(task_id="", statement="", image="", settings={}, sandbox={}, sidecar={}, time=0)
    answered = [Assigned(turn="t", job="t", iteration=1), replace(reply(), turn="t", time=40)]
    assert TeamState([opened, *answered, Resumed(time=9000)]).elapsed(9005) == 45


@pytest.mark.parametrize("job", ["1.architect", "1.researcher", "1.baseline", "2b.coder", "2b.check"])
@pytest.mark.parametrize(
    ("error", "reason"), [(InfrastructureError, "infrastructure"), (SetupError, "setup")]
)
def test_a_fault_gives_no_patch_to_grade_and_a_retry_goes_on_from_it(tmp_path, job, error, reason):
    def fail(*_):
        raise error("It broke.")

    failed = Roles({job: fail}).run(tmp_path)
    assert ending(failed) == ("failed", reason, None) and "It broke." in failed.detail
    done = {
        turn.assigned.job
        for turn in TeamLog(RolloutFolder(tmp_path)).state().turns.values()
        if finished(turn)
    }
    outcome = (again := Roles()).run(tmp_path)
    assert ending(outcome) == ("finished", "done", RIGHT)
    assert not done & {assigned.job for assigned in again.asked.values()}
    assert outcome.carried == failed.totals.cost


def finished(turn):
    return turn.answer and turn.answer.status != "failed"


def test_killed_after_any_entry_it_resumes_to_the_same_result_and_repeats_no_finished_turn(tmp_path):
    better = diff("fix.py", "right, and well named\n")
    turns = {"2b.critic": SENT_BACK, "2b1.coder": reply(patch=WRONG), "2b2.coder": reply(patch=better)}
    (whole := Roles(turns)).run(tmp_path / "whole")
    jobs = {assigned.job: assigned.brief for assigned in whole.asked.values()}
    lines = (tmp_path / "whole/team.jsonl").read_text().splitlines(keepends=True)
    for count in range(len(lines) + 1):
        (out := tmp_path / str(count)).mkdir()
        (out / "team.jsonl").write_text("".join(lines[:count]) + '{"kind": "torn')
        done = {
            turn.assigned.job for turn in TeamLog(RolloutFolder(out)).state().turns.values() if turn.answer
        }
        again = Roles(turns)
        assert ending(again.run(out)) == ("finished", "done", better)
        asked = [(assigned.job, assigned.brief) for assigned in again.asked.values()]
        assert sorted(asked) == sorted((job, brief) for job, brief in jobs.items() if job not in done)


def test_cancelling_stops_the_turns_and_loses_nothing_finished(tmp_path):
    cancellation = Cancellation()

    def interrupt(_, own):
        with own.calling((stopped := threading.Event()).set):
            cancellation.cancel()
            assert stopped.wait(60)
        return FAULT

    assert ending(Roles({"2.architect": interrupt}).run(tmp_path, cancellation)) == (
        "failed",
        "cancelled",
        None,
    )
    assert (again := Roles()).run(tmp_path).reason == "done"
    assert next(iter(again.asked)) == "2.architect-2"


def test_one_steered_turn_marks_the_whole_team(tmp_path):
    assert not Roles().run(tmp_path / "left").steered
    assert Roles({"2a.coder": replace(reply(patch=WRONG), steered=True)}).run(tmp_path / "steered").steered


def test_other_settings_start_afresh(tmp_path):
    Roles().run(tmp_path)
    assert (again := Roles()).run(tmp_path, coders=3).carried == 0
    assert "1.architect" in again.asked


def test_it_resumes_where_its_extensions_have_other_paths(tmp_path):
    failed = Roles({"2b.coder": FAULT}).run(tmp_path, extensions=["/one/node/tools.py"])
    assert Roles().run(tmp_path, extensions=["/another/tools.py"]).carried == failed.totals.cost > 0


def test_a_rollout_that_the_single_agent_redid_is_no_longer_the_teams(tmp_path):
    rollout = RunFolder(tmp_path).rollout("task", 0)
    Roles({"2b.coder": FAULT}).run(rollout.path)
    assert rollout.is_team
    RecordWriter(rollout.record_file, "model").close()
    assert [each.role for each in conversations(rollout)] == [SINGLE]


def test_a_redone_team_that_is_cut_off_has_spent_both_times(tmp_path):
    run, first = RunFolder(tmp_path), RolloutResult("task", 0, "finished", cost=100.0)
    redone.set_aside(run, first, redone.due_again(first))
    (rollout := run.rollout("task", 0)).begin(retry_cost=first.spent)
    paid = Roles({"2b.coder": FAULT}).run(rollout.path).totals.cost
    assert Team().spent(rollout) == 100 + paid > 100


def test_no_turn_keeps_its_container(tmp_path, monkeypatch):
    monkeypatch.setattr("confucius.host.agents.team.players.take_turn", lambda assigned, spec, *_: spec)
    team = RolloutSpec(engine(), "image", "", Settings(), tmp_path, tmp_path, keep=True)
    assert not Containers(team, None, None)(Assigned(role="coder", job="t", iteration=1), None, None).keep


def test_a_bus_that_refuses_a_rollouts_connection_is_worth_a_retry(tmp_path):
    def refuse(_):
        raise SetupError("It failed to connect.")

    assert ending(Roles().run(tmp_path, bus=SimpleNamespace(open=refuse))) == (
        "failed",
        "infrastructure",
        None,
    )


def test_a_bus_that_lost_the_run_gets_it_back_from_the_folder(tmp_path):
    Roles({"2b.coder": FAULT}).run(tmp_path / "out", bus=EmbeddedEventBus(tmp_path / "old"))
    assert (again := Roles()).run(tmp_path / "out", bus=EmbeddedEventBus(tmp_path / "new")).reason == "done"
    assert "1.architect" not in again.asked
    (log,) = (tmp_path / "new").iterdir()
    assert log.read_text() == (tmp_path / "out/team.jsonl").read_text()


def test_a_bus_that_is_lost_is_an_infrastructure_fault(tmp_path):
    def unplug(*_):
        (tmp_path / "bus").rename(tmp_path / uuid.uuid4().hex)
        (tmp_path / "bus").touch()
        return reply()

    outcome = Roles({"2.architect": unplug}).run(tmp_path / "out", bus=EmbeddedEventBus(tmp_path / "bus"))
    assert ending(outcome) == ("failed", "infrastructure", None)


def test_the_first_claim_and_the_first_answer_count():
    state = TeamState([Assigned(turn="t", job="t", iteration=1)])
    for name in ("first", "second"):
        state.add(Claimed(turn="t", worker=name))
    for name in ("first", "second"):
        state.add(Answered(turn="t", status="finished", reason="done", text=name))
    assert (state.turns["t"].claim.worker, state.turns["t"].answer.text) == ("first", "first")


def test_a_password_in_the_address_stays_off_the_bus(tmp_path):
    Roles().run(tmp_path, base_url="http://me:hunter2@127.0.0.1:1")
    assert not [file for file in tmp_path.iterdir() if file.is_file() and "hunter2" in file.read_text()]
