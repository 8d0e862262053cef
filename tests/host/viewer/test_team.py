import json

import pytest
from playwright.sync_api import expect

from confucius.events.codec import dumps
from confucius.events.types import End
from confucius.host.agents.team.entries import Answered, Assigned, Check, Ended, Judged, Proposed, Relayed
from confucius.host.agents.team.stored import TeamLog
from confucius.host.store.run import RunFolder
from confucius.host.viewer.monitor import Monitor
from confucius.host.viewer.team import read_team
from tests.support import logs
from tests.support.browser import serving
from tests.support.runs import make_run, result


def turn(name, role, start, end, checks=(), **more):
    own = {"role": role, "turn": name}
    events = [] if checks else [*logs.opening(f"You are {name}."), *logs.step(f"echo {name}")]
    return [
        Assigned(
            **own, job=name, iteration=1, commands=[check.command for check in checks], time=start, **more
        ),
        *(Relayed(**own, event=json.loads(dumps(event)), time=start) for event in events),
        Answered(**own, status="finished", reason="done", checks=list(checks), time=end),
    ]


@pytest.fixture
def rollout(tmp_path):
    run = make_run(tmp_path, [result("a")], agent="team")
    rollout = logs.finished(run, "a", [*logs.opening(), End("finished", "done")])
    TeamLog(rollout).append(
        *turn("plan", "architect", 100, 110),
        *turn("one", "coder", 110, 130),
        *turn("two", "coder", 110, 125),
        Proposed(candidate="c1", patch=logs.PATCH),
        *turn("check", "verifier", 130, 140, [Check("sh check.sh", 1, "<b>wrong</b>")]),
        Judged(candidate="c1", standing="rejected", detail="A check fails."),
        Ended(status="finished", reason="done", winner="c1", time=140),
    )
    return rollout


@pytest.mark.slow
def test_each_role_has_a_lane_and_each_turn_its_steps(page, rollout):
    with serving(RunFolder.of(rollout)) as url:
        page.goto(url + "#rollout=a.0")
        expect(page.locator(".role")).to_have_text(["architect", "researcher", "coder", "critic", "verifier"])
        plan, one, two, check = (block.bounding_box() for block in page.locator(".turn").all())
        assert plan["x"] < one["x"] == two["x"] < check["x"] and one["y"] != two["y"]
        assert one["width"] == pytest.approx(2 * plan["width"], abs=2)
        page.locator(".turn", has_text="two").click()
        expect(page.locator(".command")).to_have_text("echo two")
        page.keyboard.press("J")
        expect(page.locator(".call.failed .output")).to_have_text("<b>wrong</b>")
        page.keyboard.press("5")
        expect(page.locator(".candidate header")).to_have_text("c1rejectedchosen")


@pytest.mark.slow
def test_a_coders_patch_is_its_own_and_the_teams_names_the_winner(page, rollout):
    TeamLog(rollout).append(
        *turn("three", "coder", 110, 120, candidate="c2"),
        Proposed(candidate="c2", patch=logs.PATCH.replace("a + b", "a * b")),
        Judged(candidate="c2", standing="broken"),
    )
    with serving(RunFolder.of(rollout)) as url:
        for place, heading, line in (("", "c1rejectedchosen", "a + b"), ("&turn=three", "c2broken", "a * b")):
            page.goto(f"{url}#rollout=a.0&tab=patch{place}")
            expect(page.get_by_role("tabpanel").locator(".title")).to_have_text(f"Candidate {heading}")
            expect(page.get_by_role("tabpanel").locator(".line.added")).to_contain_text(line)


@pytest.mark.slow
def test_a_rejected_candidates_tests_are_its_own_checks_and_not_the_winners_grade(page, rollout):
    patch = logs.PATCH.replace("a + b", "a * b")
    TeamLog(rollout).append(
        *turn("three", "coder", 110, 120, candidate="c2"),
        Proposed(candidate="c2", patch=patch),
        *turn("with", "verifier", 120, 122, [Check("sh near.sh", 1, "6 != 5")], candidate="c2", patch=patch),
        *turn("without", "verifier", 122, 124, [Check("sh near.sh", 0, "fine")], candidate="c2"),
        Judged(candidate="c2", standing="rejected"),
    )
    with serving(RunFolder.of(rollout)) as url:
        page.goto(f"{url}#rollout=a.0&tab=tests&turn=three")
        expect(page.get_by_role("tab", name="Tests")).to_have_text("Tests0 of 1 checks passed")
        expect(page.get_by_role("tabpanel").locator(".call")).to_have_text(["checkexit 1sh near.sh6 != 5"])
        expect(page.get_by_role("tabpanel")).not_to_contain_text("All the task's tests pass")
        page.goto(f"{url}#rollout=a.0&tab=tests")
        expect(page.get_by_role("tabpanel")).to_contain_text("All the task's tests pass")


def test_a_damaged_team_log_opens_with_the_rest(rollout):
    file = TeamLog(rollout).path
    file.write_text("nonsense\n" + file.read_text() + '{"torn')
    team = read_team(rollout.path, growing=False)
    assert [each["outcome"] for each in team["turns"]] == ["finished"] * 3 + ["checks failed"]
    assert team["problems"] == ["The team's log is damaged. Lines left out: 1."]


def test_a_running_team_is_doing_what_its_open_turns_are(tmp_path):
    run = make_run(tmp_path)
    logs.running(run, "a", logs.opening())
    for name, events in {
        "plan": logs.long_log(2),
        "one": [logs.call("ls")],
        "two": [logs.call("pwd")],
    }.items():
        (folder := run.rollout("a", 0).turns_folder / name).mkdir(parents=True)
        (folder / "events.jsonl").write_text(logs.as_lines(events))
    (team,) = Monitor(run).poll().active
    assert (team.steps, team.doing) == (4, "one: ls; two: pwd")
