"""The report in a real browser, on runs made by hand."""

import re

import pytest
from playwright.sync_api import expect

from confucius.events.types import Changes, Compaction, End, Message, Notice, Reply, Result, ToolCall
from tests.support import logs
from tests.support.browser import as_file, press, serving
from tests.support.runs import make_run, result

pytestmark = pytest.mark.slow

MARKUP = """</script><script>alert(1)</script>"'><img src=x onerror=alert(2)><a href=javascript:alert(3)>"""


def names(page):
    return page.locator(".rows .name")


@pytest.fixture
def run(tmp_path):
    failing = {"verdict": "tests_failed", "failing_tests": ["test_add"]}
    results = [
        result("alpha", cost=0.25, steered=True),
        result("beta", 0, False, cost=2.0, **failing),
        result("gamma", 0, False, cost=1.0, status="limit", reason="max_steps", notes=True),
        result("delta", 0, None, cost=None, status="failed", reason="infrastructure", detail="Docker died."),
    ]
    run = make_run(tmp_path / "first", results, tasks=4)
    for task in ("alpha", "beta", "gamma"):
        logs.finished(run, task, logs.long_log(20))
    return run


def test_the_overview_scores_sorts_and_filters_and_its_address_keeps_all_that(page, run):
    page.goto(as_file(run))
    expect(page.locator(".figure").nth(1)).to_contain_text("pass@133.3%95% CI 6.1% to 79.2%")
    expect(page.locator(".figure").nth(2)).to_contain_text(re.compile(r"\$3\.25.*unknown for 1 of 4"))
    expect(page.locator(".causes .bar")).to_have_text(
        ["tests failed1", "limit: max steps1", "no reward: infrastructure1"]
    )
    expect(page.locator(".rows .mark")).to_have_text(["steered", "notes"])
    page.get_by_role("button", name="Cost").click()
    expect(names(page)).to_have_text(["beta", "gamma", "alpha", "delta"])
    page.get_by_role("button", name="Cost").click()
    page.get_by_role("searchbox").fill("UNRESOLVED")
    page.reload()
    expect(names(page)).to_have_text(["gamma", "beta"])
    page.get_by_role("button", name="tests failed").click()
    expect(names(page)).to_have_text(["beta"])


def test_the_keyboard_alone_goes_from_the_overview_to_a_failures_cause_and_back(page, run):
    page.goto(as_file(run))
    expect(names(page)).to_have_count(4)
    press(page, "/ u n r e s Enter j Enter")
    expect(page.locator(".verdict")).to_have_text("tests failedtest_add")
    current = page.locator(".step.current")
    for keys, step in (("e", 7), ("e", 14), ("D", 10), ("j j k", 11), ("G", 20)):
        press(page, keys)
        expect(current).to_have_attribute("data-step", str(step))
        expect(current).to_be_in_viewport()
    expect(current.locator(".reasoning")).to_contain_text("Step 20 looks at add again.")
    expect(current.locator(".line.added")).to_have_text("+    return a + b")
    expect(current.locator(".line.added")).to_have_attribute("data-after", "8")
    expect(current).not_to_contain_text("test_case_20 ")
    press(page, "o")
    expect(current).to_contain_text("test_case_20 ")
    top = current.bounding_box()["y"]
    press(page, "4 1")
    assert current.bounding_box()["y"] == pytest.approx(top, abs=2)
    press(page, "/")
    page.keyboard.insert_text("TEST_3.py::test_case_21")
    press(page, "Enter")
    expect(page.locator("[data-step='3']")).to_contain_text("test_case_21")
    expect(page.locator(".step:visible > header a")).to_have_text(["Step 3"])
    press(page, "2")
    expect(page.locator(".diff .caption:visible")).to_have_text("calc.py+1\N{MINUS SIGN}1")
    press(page, "3")
    expect(page.get_by_role("tabpanel")).to_contain_text("test_add")
    press(page, "?")
    expect(page.get_by_role("dialog")).to_contain_text("failed call")
    press(page, "Escape ]")
    expect(page.locator("h1")).to_have_text("gamma #0")
    press(page, "u")
    expect(names(page)).to_have_text(["beta", "gamma"])
    expect(page.locator(".row.selected")).to_contain_text("gamma")


def test_the_theme_follows_the_system_until_it_is_switched(page, run):
    dark, light = "rgb(14, 16, 20)", "rgb(246, 247, 249)"
    page.goto(as_file(run))
    expect(names(page)).to_have_count(4)
    expect(page.locator("html")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", dark)
    press(page, "t")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", light)


@pytest.mark.parametrize("mode", ["file", "served"])
def test_markup_stays_text_wherever_it_is(page, tmp_path, mode):
    diff = logs.PATCH.replace("calc.py", MARKUP).replace("a + b", MARKUP)
    events = [
        *logs.opening(f"{MARKUP} `{MARKUP}` **{MARKUP}**\n```\n{MARKUP}\n```"),
        *logs.step(MARKUP, f"\x1b[31m{MARKUP}\u202e\ud800", diff=diff, reasoning=MARKUP, text=MARKUP),
        Reply(calls=[ToolCall("c", MARKUP, {MARKUP: {MARKUP: 1}}), ToolCall("d", "bash", {}, MARKUP)]),
        Result("c", MARKUP, MARKUP),
        Changes(2, MARKUP, left_out={MARKUP: MARKUP}),
        *(Compaction(summary=MARKUP), Notice(MARKUP, MARKUP), Message(MARKUP, "user")),
        End("finished", MARKUP, MARKUP),
    ]
    fields = dict.fromkeys(("verdict", "verdict_detail", "repo", "model"), MARKUP)
    runs = [
        make_run(tmp_path / name, [result(MARKUP, 0, ok, failing_tests=[MARKUP], **fields)], source=MARKUP)
        for name, ok in (("<b>", False), ("<i>", True))
    ]
    for run in runs:
        logs.finished(run, MARKUP, events, patch=diff)

    def shows(selector, text=MARKUP):
        expect(page.locator(selector).first).to_contain_text(text)
        assert (
            page.locator("#view, #bar").locator("img, script, b, i, [onerror], a:not([href^='#'])").count()
            == 0
        )

    with serving(*runs) as url:
        page.goto(url if mode == "served" else as_file(*runs))
        shows(".rows .name")
        press(page, "Enter")
        shows(".column .command")
        press(page, "a")
        shows(".main h1")
        for selector in ("[data-step='0'] p", ".command", ".line.added", ".path", ".reasoning", ".ending"):
            shows(selector)
        shows(".output", MARKUP + r"\u202e\ud800")
        for key in "234":
            press(page, key)
            shows("[role=tabpanel]:visible")
        press(page, "u")
        shows("button.bar")
        page.evaluate("hash => location.hash = hash", f"rollout={MARKUP}")
        shows("[role=alert]")
    assert page.faults == []
    # Were the page's own code to slip, the browser would still refuse.
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    assert page.evaluate("fetch('data:,x').then(() => 'loaded', () => 'refused')") == "refused"
    page.close()
    page.faults.clear()


def test_torn_damaged_and_missing_logs_open_and_say_so(page, run):
    files = {task: run.rollout(task, 0).events_file for task in ("alpha", "beta", "gamma")}
    files["alpha"].write_bytes(files["alpha"].read_bytes()[:-10])
    files["beta"].write_bytes(files["beta"].read_bytes().replace(b"\n", b"\n\xff\x00\n", 1))
    files["gamma"].write_text(logs.as_lines(logs.long_log(3)[:-1]))
    url = as_file(run)
    for task, warning, steps in (
        ("alpha", "last line is torn", 21),
        ("beta", "Left out: line 2.", 21),
        ("gamma", "no last event", 4),
        ("delta", "no event log", 0),
    ):
        page.goto(f"{url}#rollout={task}.0")
        expect(page.locator(".warnings")).to_contain_text(warning)
        expect(page.locator(".step")).to_have_count(steps)
    expect(page.locator(".verdict")).to_contain_text("Docker died.")


def test_a_live_run_refreshes_and_leaves_the_reader_in_place(page, tmp_path):
    run = make_run(tmp_path, tasks=1)
    with run.lock(), serving(run) as url:
        page.goto(url)
        expect(page.locator(".table")).to_contain_text("No rollout has started yet.")
        log = logs.running(run, "a", [*logs.long_log(30)[:-1], logs.call("make test")])
        page.locator(".row", has_text="make test").click()
        expect(page.locator(".step").last).to_contain_text("no result yet")
        press(page, "e e o")
        step = page.locator("[data-step='14']")
        expect(step).to_contain_text("test_case_20 ")
        top = step.bounding_box()["y"]
        logs.append(log, Result("c", "bash", "all built"))
        expect(page.locator(".step").last).to_contain_text("all built")
        expect(step).to_contain_text("test_case_20 ")
        assert step.bounding_box()["y"] == pytest.approx(top, abs=2)
        run.add_result(result("a", flags=["flaky"]))
        expect(page.locator(".title .badge")).to_have_text("resolved")
        assert step.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator("#bar")).to_contain_text("The server does not answer")


@pytest.mark.release
def test_thousands_of_rollouts_draw_only_what_is_in_sight_and_load_only_what_is_opened(page, tmp_path):
    run = make_run(tmp_path, [result(f"task-{number}") for number in range(5000)])
    logs.finished(run, "task-4999", logs.long_log(1000))
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with serving(run) as url:
        page.goto(url)
        expect(page.locator(".matching")).to_have_text("5,000 rollouts")
        press(page, "G")
        expect(names(page).last).to_have_text("task-4999")
        expect(names(page).last).to_be_in_viewport()
        assert names(page).count() < 60
        press(page, "Enter")
        expect(page.locator(".plot .cut")).to_have_count(6)
        page.locator(".plot .cut").nth(3).click()
        expect(page.locator(".outline [aria-current] .index")).to_have_text(re.compile("^(59[89]|60[012])$"))
        page.goto("about:blank")
        page.goto(f"{url}#rollout=task-4999.0&step=900")
        expect(page.locator("[data-step='900'] .command")).to_be_in_viewport()
    assert {each.removeprefix(url) for each in asked if each.startswith(url)} == {
        "",
        "index",
        "0/task-4999.0",
    }


def test_forks_hang_under_the_rollout_that_they_left(page, tmp_path):
    forks = [result("a", n, parent=parent, fork_step=n + 1) for n, parent in ((2, 0), (3, 0), (4, 2))]
    run = make_run(tmp_path, [result("a", 0, False), result("a", 1), *forks])
    logs.finished(run, "a", logs.long_log(9), 2)
    page.goto(as_file(run) + "#rollout=a.4")
    tree = page.locator(".family .entry")
    expect(tree).to_have_text([re.compile(f"^#{number} ") for number in (0, 2, 4, 3, 1)])
    assert [entry.get_attribute("data-depth") for entry in tree.all()] == list("01210")
    page.get_by_text("forked from #2 at step 5").click()
    expect(page.locator(".step.current")).to_have_attribute("data-step", "5")


def test_two_runs_show_the_tasks_that_flipped_side_by_side(page, run, tmp_path):
    other = make_run(
        tmp_path / "second", [result("alpha", 0, False), result("beta"), result("gamma", 0, False)]
    )
    logs.finished(other, "beta", [*logs.opening(), *logs.step("the better way")])
    page.goto(as_file(run, other))
    expect(names(page)).to_have_text(["alpha", "beta"])
    expect(page.locator(".rows .number")).to_have_text(["▼ worse", "▲ better"])
    press(page, "j j Enter")
    expect(page.locator(".column .title .badge")).to_have_text(["unresolved", "resolved"])
    expect(page.locator(".column").last).to_contain_text("the better way")
    press(page, "u")
    expect(page.locator(".row.selected")).to_contain_text("beta")
    press(page, "v")
    expect(names(page)).to_have_count(4)


def test_a_file_that_was_cut_short_says_so(page, run):
    url = as_file(run)
    file = run.path / "report.html"
    text = file.read_text()
    file.write_text(text[: text.index("data/0/gamma.0") + 100])
    page.goto(url + "#rollout=gamma.0")
    expect(page.get_by_role("alert")).to_contain_text("cut short")
