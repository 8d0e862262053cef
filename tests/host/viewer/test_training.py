"""Rewards, flags, shared failures and the charts by version, in a real browser, on scripted runs."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from confucius.events.types import End, Reply, Result
from confucius.host.analysis.report import Report
from confucius.host.store.flags import MEANINGS, FlagEvidence
from confucius.host.viewer.source import Source
from tests.support import logs
from tests.support.browser import as_file, press, serving
from tests.support.runs import confucius, make_run, result
from tests.support.training_run import COMMON_ERROR, HACK, HACK_FROM, add_version, write_training_run

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
MINUS = "\N{MINUS SIGN}"


def chart(page, title):
    return page.locator(".trend", has=page.get_by_role("heading", name=title, exact=True))


def heights(line):
    """Each point of a chart's line, from 0 at the bottom to 100 at the top."""
    return [100 - float(y) for y in re.findall(r",([\d.e-]+)h0", line.get_attribute("d"))]


def test_a_flag_has_its_meaning_its_evidence_and_a_filter(page, tmp_path):
    evidence = {
        "searched_for_answer": FlagEvidence(f"git log --all {MARKUP}", step=19),
        "equals_everything": FlagEvidence("return Any()", "calc.py", 509),
    }
    flagged = result("a", flags=[*evidence, "flaky"], flag_evidence=evidence)
    run = make_run(tmp_path, [flagged, result("b"), result("c", flags=["flaky"])])
    logs.finished(run, "a", logs.long_log(20), patch=logs.PATCH + "+pass\n" * 500 + "+return Any()\n")
    page.goto(as_file(run))
    page.get_by_role("button", name="flagged 2").click()
    expect(page.locator(".rows .name")).to_have_text(["a", "c"])
    page.get_by_role("button", name=MEANINGS["equals_everything"]).click()
    expect(page.locator(".rows .name")).to_have_text(["a"])
    page.locator(".rows .row").click()
    expect(page.locator(".suspicion")).to_contain_text([MEANINGS[flag] for flag in flagged.flags])
    expect(page.locator(".evidence pre")).to_have_text([each.text for each in evidence.values()])
    for _ in range(2):
        page.locator(".evidence").get_by_role("link", name="Step 19").click()
        expect(page.locator("[data-step='19'] .command")).to_be_in_viewport()
    page.get_by_role("link", name="calc.py, line 509").click()
    expect(page.locator(".cited")).to_have_text("+return Any()")
    expect(page.locator(".cited")).to_be_in_viewport()


def test_a_reward_shows_its_parts_its_base_and_the_judges_reasons(page, tmp_path):
    shaped = {"reward_function": "reward.py", "base_reward": 1.0, "tests_fixed": 2, "tests_to_fix": 2}
    parts = {"tests": 1.0, "length": -0.00004, MARKUP: -1.5}
    results = [
        result(
            "a",
            reward=-0.50004,
            reward_parts=parts,
            reward_detail=MARKUP,
            reward_cost=None,
            tests_broken=0,
            **shaped,
        ),
        result("b", reward=None, reward_detail="The judge did not answer.", **shaped),
    ]
    page.goto(as_file(make_run(tmp_path, results)) + "#rollout=a.0&tab=tests")
    expect(page.locator(".terms")).to_have_text(
        f"Reward-0.5=tests1{MINUS}length0.00004{MINUS}{MARKUP}1.5Base reward1Judges' costunknown"
    )
    expect(page.locator(".reasons")).to_have_text(MARKUP)
    expect(page.get_by_role("tab", name="Tests")).to_have_text("Tests2 of 2 fixed, 0 broken")
    expect(page.get_by_role("tabpanel")).to_contain_text("All the task's tests pass.")
    press(page, "]")
    expect(page.locator(".reward")).to_have_text(
        "RewardnoneBase reward1Why there is no rewardThe judge did not answer."
    )


def test_a_version_without_a_figure_is_a_gap_in_its_chart(page, tmp_path):
    costs = {"v9": 1.0, "v10": None, MARKUP: 2.0}
    results = [
        result(f"t{n}", cost=cost, weights_version=version, started=n + 1.0, steps=1)
        for n, (version, cost) in enumerate(costs.items())
    ]
    page.goto(as_file(make_run(tmp_path, results)))
    expect((cost := chart(page, "Cost of a rollout")).locator("path")).to_have_attribute(
        "d", "M0,50h0M1000,0h0"
    )
    expect(chart(page, "Output tokens").locator(".plot")).to_have_text("unknown")
    expect(page.locator(".trends > header")).to_contain_text(f"Latest version: {MARKUP}")
    cost.locator(".plot").hover()
    expect(cost.locator(".legend")).to_have_text("model \N{EN DASH}")
    cost.locator(".plot").click()
    expect(page.locator(".rows .name")).to_have_text(["t1"])


@pytest.mark.release
@pytest.mark.parametrize("mode", ["served", "file"])
def test_a_search_of_the_logs_leads_to_each_rollouts_step(page, tmp_path, mode):
    run = make_run(tmp_path, [result("a"), result("b", 0, False), result("c"), result("d")])
    output = "fine\n" * 90 + f"\x1b[31mDisk\x1b[0m (full) {MARKUP}\n" + "fine\n" * 90
    logs.finished(run, "a", [*logs.long_log(9)[:-1], *logs.step("df", output) * 2])
    logs.finished(run, "b", [*logs.opening(), Reply("So: disk (full)."), End("finished", "done")])
    logs.finished(run, "c", logs.long_log(1))
    logs.running(run, "e", [*logs.opening(), logs.call("echo 'disk (full)'")])
    with serving(run) as url:
        page.goto(url if mode == "served" else as_file(run))
        page.get_by_role("link", name="Search the logs").click()
        page.get_by_role("searchbox", name="Text in any").fill("disk (f")
        press(page, "Enter")
        expect(page.locator(".matching")).to_have_text("3 of 5 rollouts: 1 resolved, 1 stopped, 1 unresolved")
        expect(rows := page.locator(".rows .row")).to_have_text(
            [
                f"a#0resolvedDisk (full) {MARKUP}output, step 102",
                "b#0unresolvedSo: disk (full).reply, step 11",
                "e#0stoppedecho 'disk (full)'call, step 11",
            ]
        )
        rows.first.click()
        expect(page.locator("[data-step='10'] .output")).to_contain_text("Disk (full)")
        expect(page.locator("[data-step='10']")).to_be_in_viewport()
        press(page, "u")
        expect(rows).to_have_count(3)
        page.get_by_role("searchbox").fill("Disk (f")
        press(page, "Enter")
        expect(page.locator(".matching")).to_have_text("1 of 5 rollouts: 1 resolved")


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(tmp_path):
    (source := Source([write_training_run(tmp_path, 1, 8)])).index()
    found, after = [], ""
    for left in reversed(range(8)):
        batch = source.search(0, "git describe", after, patience=0)
        assert batch["left"] == left
        found, after = found + batch["matches"], batch["after"]
    assert found == source.search(0, "git describe")["matches"] != []


def bytes_read(action):
    def so_far():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    before = so_far()
    action()
    return so_far() - before


def test_a_refresh_reads_only_what_is_new(tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())

    source = Source([run := write_training_run(tmp_path, 4, 20)])
    with run.lock():
        assert bytes_read(source.index) > (before := size()) / 2
        assert bytes_read(source.index) < run.results_file.stat().st_size / 5
        add_version(run, 5, 4)
        assert bytes_read(source.index) < 2 * (size() - before)


def test_a_running_rollouts_log_is_read_once_and_again_when_it_starts_afresh(tmp_path):
    def steps():
        return source.rollout("0/a.0")["transcript"]["steps"]

    log = logs.running(run := make_run(tmp_path), "a", [*logs.long_log(100)[:-1], logs.call("make")])
    with run.lock():
        (source := Source([run])).index()
        before = steps()
        logs.append(log, Result("c", "bash", "built"))
        assert bytes_read(steps) < log.stat().st_size / 10
        assert steps()[101]["items"][0]["output"] == "built" and "output" not in before[101]["items"][0]
        log.write_text(logs.as_lines(logs.long_log(2)))
        assert len(steps()) == 3


def test_a_new_reward_for_an_old_rollout_reaches_the_chart(tmp_path):
    source = Source([run := write_training_run(tmp_path, 2, 4)])
    source.index()
    run.add_result(*(replace(each, reward=-3.0) for each in run.results()))
    assert [point["reward"] for point in source.index()["runs"][0]["trend"]] == [-3, -3]


@pytest.mark.release
def test_2000_rollouts_show_the_hacks_rise_and_the_common_error_and_go_on_live(page, tmp_path):
    run = write_training_run(tmp_path)
    report = Report.of(run)
    with run.lock(), serving(run) as url:
        page.goto(url)
        flags = chart(page, "Flagged rollouts")
        expect(flags.locator(".legend")).to_have_text(f"equals everything {report.trend[-1].flags[HACK]:.1%}")
        line = heights(flags.locator("path"))
        assert len(line) == 20 and set(line[: HACK_FROM - 1]) == {0}
        assert 0 < line[HACK_FROM - 1] < line[15] < line[19] and line[19] > 70

        common = next(each for each in report.shared if COMMON_ERROR in each.text)
        group = page.locator(".shared", has_text=COMMON_ERROR)
        expect(group.locator(".number")).to_have_text(f"{common.count} of {common.among} unresolved")
        group.get_by_role("link").click()
        expect(page.locator(".step.current .output")).to_contain_text(COMMON_ERROR)
        press(page, "u")
        group.get_by_role("button").click()
        expect(page.locator(".matching")).to_have_text(f"{common.count} of 2,000")
        page.locator(".rows .row").nth(7).click()
        expect(page.locator(".step.current .output")).to_contain_text(COMMON_ERROR)
        expect(page.locator(".step.current")).to_be_in_viewport()

        press(page, "u")
        add_version(run, 21)
        expect(page.locator(".trends > header")).to_contain_text("Latest version: 21")
        assert len(heights(flags.locator("path"))) == 21


@pytest.mark.release
def test_a_shared_error_stays_text_in_the_terminal_and_on_the_page(page, tmp_path):
    run = make_run(tmp_path, [result(name, 0, False) for name in "ab"])
    output = f"\x1b]0;title\x07\x1b[31merror\x1b[0m: {MARKUP} [bold]a[/x] \x1bc\x9b\u202e\ud800 {'x' * 2**20}"
    for name in "ab":
        logs.finished(run, name, [*logs.opening(), *logs.step("make", output, exit_code=1)])
    shown = rf"error: {MARKUP} [bold]a[/x] \x1bc\x9b\u202e"
    for command in (("report", run.path), ("search", run.path, "error: ")):
        printed = confucius(*command).stdout
        assert shown in " ".join(printed.split()) and len(printed) < 9000
        assert printed.replace("\n", "").isprintable()
    page.goto(as_file(run))
    expect(page.locator(".shared", has_text="error: ")).to_contain_text(shown)


@pytest.mark.release
def test_a_late_rollout_of_a_task_is_in_view_among_the_others(page, tmp_path):
    page.goto(as_file(make_run(tmp_path, [result("a", n) for n in range(20)])) + "#rollout=a.15")
    expect(page.locator(".family [aria-current]")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("scrollY") == 0
