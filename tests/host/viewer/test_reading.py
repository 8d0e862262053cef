"""Copying, finding and following in a real browser, on logs made by hand."""

import re
import time

import pytest
from playwright.sync_api import expect

from confucius.events.types import Compaction, End, Notice, Result
from tests.support import logs
from tests.support.browser import as_file, press, serving
from tests.support.runs import make_run, result

pytestmark = pytest.mark.slow

HEREDOC = "\n".join(["cat > a.py <<'EOF'", *(f"line_{number} = {number}" for number in range(23)), "EOF"])
# Where the chosen match is, and what it says.
CHOSEN = """() => [...CSS.highlights.get("chosen")].map((match) => {
  const range = new Range();
  range.setStart(match.startContainer, match.startOffset);
  range.setEnd(match.endContainer, match.endOffset);
  const line = match.startContainer.data.slice(match.startOffset).split("\\n")[0];
  return { top: range.getBoundingClientRect().top, line };
})[0]"""
AT_END = "() => scrollY + innerHeight >= document.documentElement.scrollHeight - 4"


def opened(page, folder, events, **files):
    run = make_run(folder, [result("a")])
    logs.finished(run, "a", events, **files)
    page.goto(as_file(run) + "#rollout=a.0")
    expect(page.locator(".step").first).to_be_visible()


def clipboard(page):
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")


def settled(page):
    page.evaluate("async () => { for (let n = 0; n < 8; n++) await new Promise(requestAnimationFrame); }")


@pytest.fixture
def live(page, tmp_path):
    """The log of a running rollout, whose page is open."""
    run = make_run(tmp_path, tasks=1)
    log = logs.running(run, "a", [*logs.long_log(60)[:-1], logs.call(HEREDOC)])
    with run.lock(), serving(run) as url:
        page.goto(url + "#rollout=a.0")
        expect(page.locator(".step")).to_have_count(62)
        yield run, log
        page.close()


@pytest.mark.parametrize("folded", [".command", ".output"])
def test_a_copy_of_folded_text_has_all_its_lines(page, tmp_path, folded):
    opened(page, tmp_path, [*logs.opening(), *logs.step(HEREDOC, HEREDOC)])
    expect(page.locator(folded)).not_to_contain_text("line_11 ")
    page.locator(folded).select_text()
    press(page, "Control+c")
    assert clipboard(page) == HEREDOC
    expect(page.locator(folded)).not_to_contain_text("line_11 ")


def test_buttons_copy_a_whole_command_and_a_whole_patch(page, tmp_path):
    opened(page, tmp_path, [*logs.opening(), *logs.step(HEREDOC)])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for tab, what, text in (("1", "command", HEREDOC), ("2", "patch", logs.PATCH)):
        press(page, tab)
        (button := page.get_by_role("button", name=f"Copy the {what}")).click()
        expect(button).to_have_class(re.compile("copied"))
        assert clipboard(page) == text


def test_enter_goes_from_match_to_match_and_clearing_the_box_stays_there(page, tmp_path):
    output = "".join(f"set_cookie {n}\n" if n in (60, 140) else f"other {n}\n" for n in range(200))
    events = logs.long_log(30)[:-1]
    opened(page, tmp_path, [*events, *logs.step("cat response.py", output), *events[2:]])
    page.get_by_role("searchbox").fill("Set_Cookie")
    for number, line in enumerate(["set_cookie 60", "set_cookie 140"], 1):
        press(page, "Enter")
        expect(page.locator(".tabs [role=status]")).to_have_text(f"{number} of 2 matches in 1 step")
        settled(page)
        assert page.evaluate(CHOSEN) == {"line": line, "top": pytest.approx(450, abs=30)}
    top = (step := page.locator("[data-step='31']")).bounding_box()["y"]
    page.get_by_role("searchbox").fill("")
    expect(page.locator(".step:visible")).to_have_count(62)
    settled(page)
    expect(step).to_contain_text("set_cookie 140")
    assert step.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_every_match_is_counted_and_marked_however_it_is_folded(page, tmp_path):
    output = "".join(f"import json  # {n}\n" if n % 5 == 0 else "pass\n" for n in range(90))
    diff = logs.PATCH + " same\n" * 40 + "+json\n"
    steps = [*logs.step("cat a", output), *logs.step("edit", diff=diff, text="So `js`on it is.")]
    opened(page, tmp_path, [*logs.opening(), *steps, *logs.step("ls") * 40, *logs.step("echo JSON")])
    page.get_by_role("searchbox").fill("json")
    status, marked = page.locator(".tabs [role=status]"), "n => CSS.highlights.get('match').size === n"
    expect(status).to_have_text("21 matches in 3 steps")
    page.locator("[data-step='2']").scroll_into_view_if_needed()
    page.wait_for_function(marked, arg=21)
    for name in ("Show less", "Show all 90 lines"):
        page.locator("[data-step='1']").get_by_role("button", name=name).click()
    expect(status).to_have_text("21 matches in 3 steps")
    page.locator("[data-step='2']").scroll_into_view_if_needed()
    page.wait_for_function(marked, arg=21)


def test_escape_ends_a_search_in_the_box_and_on_the_page(page, tmp_path):
    opened(page, tmp_path, logs.long_log(3))
    for listed, size in ((".step:visible", 4), (".rows .row", 1)):
        expect(page.locator(listed)).to_have_count(size)
        press(page, "/ z z z")
        expect(page.locator(listed)).to_have_count(0)
        press(page, "Escape")
        expect(page.get_by_role("searchbox")).to_have_value("")
        expect(page.locator(listed)).to_have_count(size)
        assert "zzz" not in page.url
        press(page, "u")


@pytest.mark.release
def test_find_shows_the_first_match_while_typing_and_escape_after_enter_stays_there(page, tmp_path):
    output = "".join(f"set_cookie {n}\n" if n == 140 else f"other {n}\n" for n in range(200))
    events = logs.long_log(20)[:-1]
    opened(page, tmp_path, [*events, *logs.step("cat response.py", output), *events[2:]])
    press(page, "/ s e t _ c")
    settled(page)
    assert page.evaluate(CHOSEN) == {"line": "set_cookie 140", "top": pytest.approx(450, abs=300)}
    press(page, "Enter Escape")
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator(".step:visible")).to_have_count(42)
    settled(page)
    expect(page.locator(".step.current")).to_have_attribute("data-step", "21")
    expect(page.locator(".step.current")).to_be_in_viewport()
    press(page, "Escape")
    expect(page.locator(".rows .row")).to_have_count(1)


@pytest.mark.release
def test_the_step_outlasts_a_reload_on_another_tab(page, tmp_path):
    opened(page, tmp_path, logs.long_log(30))
    page.locator(".outline .entry").nth(21).click()
    press(page, "2")
    page.reload()
    page.get_by_role("tab", name="Steps").click()
    expect(page.locator("[data-step='21'] .command")).to_be_in_viewport()


@pytest.mark.release
def test_an_inherited_step_names_its_parent_and_has_no_time_before_the_start(page, tmp_path):
    results = [result("a"), result("a", 1, parent=0, fork_step=1), result("a", 2, resumed_step=1)]
    run, past = make_run(tmp_path, results), logs.step("ls", time=time.time() - 18)
    for number in (1, 2):
        logs.finished(run, "a", [*logs.opening(), *past, *logs.step("pwd")], number)
    url = as_file(run)
    for number, note in ((1, "inherited from #0"), (2, "before it was resumed")):
        page.goto(f"{url}#rollout=a.{number}")
        expect(page.locator("[data-step='1'] > header")).to_contain_text(note)
        expect(page.locator("[data-step='1'] > header")).not_to_contain_text("at ")
        expect(page.locator("[data-step='2'] > header")).to_contain_text(re.compile(r"at \d"))


def test_a_steps_link_opens_that_step_whichever_tab_the_page_began_on(page, tmp_path):
    opened(page, tmp_path, logs.long_log(9))
    press(page, "2")
    page.reload()
    page.get_by_role("tab", name="Steps").click()
    address = page.get_by_role("link", name="Step 7", exact=True).evaluate("link => link.href")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator("[data-step='7'] .command")).to_be_in_viewport()


def test_the_chart_reaches_the_size_that_caused_a_compaction(page, tmp_path):
    steps = [*logs.step("a", context=9000), Compaction(tokens_before=30_000), *logs.step("b", context=4000)]
    opened(page, tmp_path, [*logs.opening(), *steps])
    expect(page.locator(".axis.left span").first).to_have_text("30K")
    expect(page.locator("polyline.context")).to_have_attribute("points", re.compile(r"^0,70 500,0 1000,86"))
    expect(page.locator(".cut")).to_have_attribute("title", "Compacted at 30,000 tokens, after step 1")


def test_a_large_patch_is_a_list_of_files_that_unfold(page, tmp_path):
    patch = "".join(logs.PATCH.replace("calc", f"file_{n}") + "+more\n" * 70 for n in range(56))
    opened(page, tmp_path, logs.long_log(1), patch=patch)
    press(page, "2")
    tab = page.get_by_role("tabpanel")
    expect(tab.locator("summary .path")).to_have_text([f"file_{n}.py" for n in range(56)])
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    for lines in (71, 0):
        tab.get_by_text("file_40.py").click()
        expect(tab.locator(".line.added:visible")).to_have_count(lines)


@pytest.mark.release
def test_a_live_page_keeps_following_through_tall_steps_until_the_reader_scrolls_up(page, live):
    _, log = live
    press(page, "G")
    page.wait_for_function(f"() => (scrollBy(0, 1e6), ({AT_END})())")
    settled(page)
    page.evaluate("scrollBy(0, 1e6)")
    for count in (63, 64):
        logs.append(log, Result("c", "bash", HEREDOC), logs.call(HEREDOC, reasoning="So.\n" * 9))
        expect(page.locator(".step")).to_have_count(count)
        settled(page)
        assert page.evaluate(AT_END)
    page.mouse.move(800, 400)
    page.mouse.wheel(0, -600)
    page.wait_for_function(f"() => !({AT_END})()")
    logs.append(log, Result("c", "bash", "ok"), logs.call("ls"))
    expect(page.locator(".step")).to_have_count(65)
    settled(page)
    assert not page.evaluate(AT_END)


@pytest.mark.release
def test_a_live_page_refreshes_under_the_cursor_and_says_when_a_selection_pauses_it(page, live):
    run, log = live
    press(page, "/ p y t ArrowLeft")
    logs.append(log, Result("c", "bash", "ok"), logs.call("pytest last"))
    expect(page.locator(".step").last).to_contain_text("pytest last")
    press(page, "x")
    expect(page.get_by_role("searchbox")).to_have_value("pyxt")
    press(page, "Escape")
    page.locator("h1").select_text()
    run.add_result(result("a"))
    expect(page.locator("#bar")).to_contain_text("Paused while text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".title .badge")).to_have_text("resolved")
    expect(page.locator("#bar")).not_to_contain_text("Paused")


@pytest.mark.release
def test_a_refresh_leaves_the_step_list_and_an_unfolded_running_command_as_they_are(page, live):
    _, log = live
    press(page, "G o")
    step, outline = page.locator("[data-step='61']"), page.locator(".outline")
    expect(step).to_contain_text("line_11 ")
    settled(page)
    outline.evaluate("list => list.scrollTop = 200")
    logs.append(log, Notice("Still at it."))
    expect(step).to_contain_text("Still at it.")
    settled(page)
    expect(step).to_contain_text("line_11 ")
    assert outline.evaluate("list => list.scrollTop") == 200


@pytest.mark.release
def test_following_outlasts_a_look_at_the_patch_and_ends_at_the_verdict(page, live):
    run, log = live
    press(page, "G")
    for _ in range(3):
        page.evaluate("scrollBy(0, 1e6)")
        settled(page)
    page.get_by_role("tab", name="Patch").click()
    logs.append(log, Result("c", "bash", HEREDOC), logs.call(HEREDOC))
    expect(page.get_by_role("tab", name="Steps")).to_have_text("Steps62")
    page.get_by_role("tab", name="Steps").click()
    logs.append(log, Result("c", "bash", HEREDOC), *logs.step(HEREDOC), End("finished", "done"))
    expect(page.locator(".ending")).to_be_in_viewport()
    run.add_result(
        result("a", 0, False, verdict="tests_failed", tests_fixed=1, tests_to_fix=2, tests_broken=0)
    )
    expect(page.locator(".closing")).to_have_text(
        "unresolvedReward 0tests failedTests: 1 of 2 fixed, 0 broken"
    )
    expect(page.locator(".closing")).to_be_in_viewport(ratio=1)
