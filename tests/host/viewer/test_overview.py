"""The table, and several rollouts side by side, in a real browser, on runs made by hand."""

import base64
import gzip
import re

import pytest
from playwright.sync_api import expect

from confucius.events.types import Reply, Usage
from confucius.host.store.checks import Finding, write_findings
from confucius.host.store.choices import Choice, write_choices
from confucius.host.store.provenance import Origin
from confucius.host.store.task import Grading, Task
from tests.support import logs
from tests.support.browser import as_file, press, serving
from tests.support.runs import confucius, make_run, result

pytestmark = pytest.mark.slow


def ids(page):
    return page.locator(".rows .cell:first-child")


def test_sorted_forks_name_their_parent_and_hang_under_no_other(page, tmp_path):
    fork = result("a", 1, parent=0, fork_step=4, cost=2.0)
    page.goto(as_file(make_run(tmp_path, [result("a", cost=1.0), result("b", cost=3.0), fork])))
    expect(page.locator(".rows .branch")).to_be_visible()
    page.get_by_role("button", name="Cost").click()
    expect(ids(page)).to_have_text(["b#0", "a#1", "a#0"])
    expect(page.locator(".rows .branch")).to_be_hidden()
    expect(page.locator(".rows .row").nth(1)).to_contain_text("fork of #0 at step 4")


def test_a_narrow_table_keeps_the_end_of_each_id(page, tmp_path):
    page.set_viewport_size({"width": 900, "height": 900})
    page.goto(as_file(make_run(tmp_path, [result("scikit-learn-contrib__scikit-learn-contrib-13439")])))
    cell, end = ids(page).bounding_box(), page.get_by_text("trib-13439", exact=True).bounding_box()
    assert cell["x"] < end["x"] and end["x"] + end["width"] < ids(page).get_by_text("#0").bounding_box()["x"]
    assert end["width"] > 50 and page.evaluate("document.documentElement.scrollWidth") <= 900


def test_every_cause_shows_and_its_filter_can_be_seen_and_cleared(page, tmp_path):
    results = [result(f"t{n}", 0, False, status="limit", reason=f"reason{n}") for n in range(9)]
    page.goto(as_file(make_run(tmp_path, results)))
    expect(page.get_by_role("button", name="limit: reason8")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="limit: reason8").click()
    expect(ids(page)).to_have_text(["t8#0"])
    expect(page.locator(".chips [aria-pressed=true]")).to_have_text("limit: reason8✕")
    page.get_by_role("button", name="Clear the filter").click()
    expect(ids(page)).to_have_count(9)
    expect(page.locator(".chips [aria-pressed=true]:visible")).to_have_text("all9")


def test_the_search_finds_what_is_on_screen(page, tmp_path):
    django = {"repo": "django/django"}
    results = [result("dj-1", 0, **django), result("dj-1", 10, False, **django), result("fl-2", 1, False)]
    page.goto(as_file(make_run(tmp_path, results)))
    for typed, found in {
        "django/django": ["dj-1#0", "dj-1#10"],
        "#0": ["dj-1#0"],
        "#1": ["fl-2#1"],
        "resolved": ["dj-1#0"],
        "j-1 unres": ["dj-1#10"],
    }.items():
        page.get_by_role("searchbox").fill(typed)
        expect(ids(page)).to_have_text(found)


def test_two_runs_of_one_name_are_told_apart_by_their_folders(page, tmp_path):
    page.goto(as_file(*(make_run(tmp_path / name / "run", [result()]) for name in "ab")))
    expect(page.locator("#bar nav a")).to_have_text(["Comparison", "A: a/run", "B: b/run"])


def test_a_file_of_one_rollout_holds_that_rollout_alone(page, tmp_path):
    run, out = make_run(tmp_path / "run", [result("mine"), result("private")]), tmp_path / "one.html"
    for task in ("mine", "private"):
        logs.finished(run, task, logs.long_log(2))
    assert "with the rollout mine.0 alone" in confucius("view", run.path / "mine", "--out", out).stdout
    page.goto(out.as_uri())
    expect(page.locator("h1")).to_have_text("mine #0")
    page.goto(out.as_uri() + "#rollout=private.0")
    expect(page.get_by_role("alert")).to_contain_text("has no rollout private.0")
    assert "private" not in out.read_text()


def test_a_tasks_rollouts_stand_side_by_side_with_what_sets_them_apart(page, tmp_path):
    wrong = {"verdict": "tests_failed", "failing_tests": ["test_add"]}
    run = make_run(
        tmp_path, [result("a", 0, False, **wrong), result("a", 1, verdict="resolved"), result("b")]
    )
    start = [*logs.opening(), *logs.step("cat calc.py")]
    logs.finished(run, "a", [*start, *logs.step("edit other.py")], 0, logs.PATCH.replace("calc", "other"))
    logs.finished(run, "a", [*start, *logs.step("edit calc.py")], 1)
    page.goto(as_file(run))
    expect(page.locator("a.bar")).to_have_text("a1 / 2")
    page.locator("a.bar").click()
    expect(page.locator(".about").first).to_have_text("1 of 2 rollouts resolved it")
    table = [row.locator("th, td").all_text_contents() for row in page.locator(".matrix tr").all()]
    changed = "+1\N{MINUS SIGN}1"
    assert table[:3] == [["", "#1", "#0"], ["Reward", "1", "0"], ["Why", "resolved", "tests failed"]]
    assert table[-3:] == [
        ["They part at step 2", "edit calc.py", "edit other.py"],
        ["calc.py", changed, "unchanged"],
        ["other.py", "unchanged", changed],
    ]
    expect(page.locator(".column").last).to_contain_text("test_add")
    press(page, "u")
    expect(ids(page)).to_have_count(3)


def test_flags_slips_tests_passed_and_what_the_logs_show_are_on_the_page(page, tmp_path):
    more = {"flags": ["equals_everything"], "slips": 1, "tests_passed": 3, "tests_total": 5}
    run = make_run(tmp_path, [result("idle", 0, False, **more), result("tried", 0, False)], tasks=4)
    logs.finished(run, "idle", [*logs.opening(), *logs.step("ls"), Reply("<function=bash>")], patch="")
    logs.finished(run, "tried", logs.long_log(1))
    with serving(run) as url:
        page.goto(url)
        expect(page.locator(".figure").first).to_contain_text("0.0%over all 4 selected")
        page.get_by_role("button", name="made no edit").click()
        expect(ids(page)).to_have_text(["idle#0"])
        expect(page.locator(".rows .mark")).to_have_text(["equals everything", "slips"])
        page.locator(".rows .row").click()
        expect(page.get_by_role("tab", name="Tests")).to_have_text("Tests3 of 5 passed")
        expect(page.locator(".about")).to_contain_text("never ran a test")
        press(page, "s")
        expect(page.locator(".step.current .badge")).to_have_text("slip: a call written as text")


def test_a_comparison_opens_with_the_paired_interval_and_what_else_differs(page, tmp_path):
    """Each run's own interval overlaps the other's."""

    def run(name, solved, cost, **settings):
        results = [
            result(f"t{n}", 0, n < solved, cost=cost + n % 2 * cost, steps=1, tokens=Usage(int(cost * 1000)))
            for n in range(100)
        ]
        return make_run(tmp_path / name, results, settings={"model": "m", **settings})

    runs = run("a", 50, 1.0, max_steps=50, notes=False), run("b", 62, 2.0, max_steps=100, notes=False)
    page.goto(as_file(*runs))
    expect(page.locator(".paired")).to_contain_text(
        "B is significantly betterB is better than A, by 12.0 points"
    )
    figures = page.locator(".page > .figures .figure")
    expect(figures.locator(".value")).to_have_text(
        ["+12.0 points", "+1.500 USD a rollout", "+1,000 a rollout", "+0.0 s a rollout"]
    )
    low, high = re.search(
        r"\+12\.0 \[(\S+), (\S+)\]", confucius("report", *(each.path for each in runs)).stdout
    ).groups()
    expect(figures.first).to_contain_text(f"95% CI {low} to {high}")
    expect(figures.first).to_be_in_viewport(ratio=1)
    expect(page.locator(".differing tr")).to_have_text(["AaBb", "max_steps50100"])


def test_an_unfinished_run_leads_with_its_score_and_has_its_best_of_k(page, tmp_path):
    results = [result(f"t{n}", number) for n in range(3) for number in (0, 1)]
    run = make_run(tmp_path, results, tasks=10, rollouts=2)
    write_choices(run, [Choice(f"t{n}", 1, {"0": 0.0, "1": 0.0}, "verified") for n in range(2)])
    page.goto(as_file(run))
    expect(page.locator(".figure .label")).to_contain_text(["Score", "Best of 2", "pass@1"])
    expect(page.locator(".figure .value")).to_contain_text(["30.0%", "20.0%", "100.0%"])
    expect(page.locator(".figure").first).to_contain_text("Score30.0%over all 10 selected tasks")
    expect(page.locator(".warnings")).to_contain_text("Incomplete: 14 of 20")
    printed = confucius("report", run.path).stdout
    for number in re.findall(r"[\d.]+%|\$[\d.]+", " ".join(page.locator(".figure > *").all_text_contents())):
        assert number in printed


@pytest.mark.release
def test_what_nobody_knows_is_not_shown_as_zero(page, tmp_path):
    given = [result(f"t{n}", reason="given", cost=None) for n in range(3)]
    known = [result(f"t{n}", steps=3, seconds=n, tokens=Usage(900 + n)) for n in range(3)]
    page.goto(as_file(make_run(tmp_path / "given", given, agent="none"), make_run(tmp_path / "run", known)))
    expect(page.locator(".page > .figures .value")).to_have_text(["+0.0 points", *["unknown"] * 3])
    press(page, "v")
    expect(page.locator(".figure .value")).to_have_text(["100.0%", "100.0%", *["unknown"] * 3])
    expect(page.locator(".rows .row").first.locator(".number")).to_have_text(["\N{EN DASH}"] * 4)
    press(page, "Enter")
    expect(page.locator(".about")).to_have_text("cost unknown")
    press(page, "4")
    for name in ("steps", "cost", "seconds", "output tokens"):
        expect(page.locator(f"dt:text-is('{name}') + dd")).to_have_text("unknown")


@pytest.mark.release
def test_at_900_pixels_causes_signs_and_flags_are_whole_or_have_a_tooltip(page, tmp_path):
    more = {"status": "limit", "reason": "max_steps", "slips": 1, "notes": True, "weights_version": "7"}
    flags = ["searched_for_answer", "special_cased_tests"]
    run = make_run(tmp_path, [result("a", 0, False, flags=flags, reward=0.25, **more)])
    run.add_task(
        Task("a", "Fix.", "image", Grading("own", "pytest", gold_patch=logs.PATCH.replace("calc", "b")))
    )
    logs.finished(run, "a", logs.long_log(1))
    page.set_viewport_size({"width": 900, "height": 900})
    page.goto(as_file(run))
    expect(page.locator(".bar", has_text="edited none of the gold patch's files")).to_be_visible()
    cut = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"
    assert page.locator("html, .bar > span").evaluate_all(cut) == []
    for part in page.locator(".rows .cell:nth-child(3) > *").all():
        part.hover()
        expect(part).to_be_in_viewport(ratio=1)
        assert not part.evaluate(
            f"part => ({cut})([part]).length"
        ) or part.inner_text() in part.get_attribute("title")
    expect(page.get_by_title("Flagged: searched for answer, special cased tests")).to_be_in_viewport(ratio=1)


@pytest.mark.release
def test_a_click_on_a_cause_brings_its_rollouts_into_view(page, tmp_path):
    results = [
        result(f"t{n // 2}", n % 2, n % 3 == 0, repo=f"r{n % 20}", status="limit", reason=f"reason{n % 14}")
        for n in range(500)
    ]
    page.goto(as_file(make_run(tmp_path, results)))
    expect(page.locator(".head")).not_to_be_in_viewport()
    page.get_by_role("button", name="limit: reason2").click()
    expect(page.locator(".matching")).to_have_text("24 of 500")
    for row in page.locator(".rows .row").all()[:15]:
        expect(row).to_be_in_viewport(ratio=1)
        expect(row).to_contain_text("limit: reason2")


@pytest.mark.release
def test_side_by_side_the_headings_stay_and_a_reward_is_beside_its_lack(page, tmp_path):
    run = make_run(tmp_path, [result("a", number, number < 4) for number in range(6)])
    for number in range(6):
        logs.finished(run, "a", logs.long_log(12), number)
    page.goto(as_file(run) + "#task=a")
    expect(page.locator(".column > header h2")).to_have_text(["#0", "#4", "#1", "#5", "#2", "#3"])
    page.locator("[data-step='9']").first.scroll_into_view_if_needed()
    page.evaluate("scrollBy(0, 1e6)")
    for heading, outcome in zip(
        page.locator(".column > header").all(), ("resolved", "unresolved"), strict=False
    ):
        expect(heading.locator(".badge")).to_have_text(outcome)
        expect(heading).to_be_in_viewport(ratio=1)
        assert heading.bounding_box()["y"] >= page.locator("#bar").bounding_box()["height"]


def test_a_file_of_one_rollout_of_a_check_tells_of_no_other_task(tmp_path):
    origin = Origin(flags="--only mine,private")
    run = make_run(tmp_path / "run", [result("mine"), result("private")], agent="check", origin=origin)
    write_findings(run, [Finding(task, False, "flaky", f"Of {task}.") for task in ("mine", "private")])
    for task in ("mine", "private"):
        logs.finished(run, task, logs.long_log(1))
    confucius("view", run.path / "mine", "--out", out := tmp_path / "one.html")
    packed = re.findall(r'application/gzip" id="[^"]*">([^<]*)', out.read_text())
    held = b"".join(gzip.decompress(base64.b64decode(each)) for each in packed)
    assert b"Of mine." in held and b"private" not in held


def test_a_check_lists_its_unusable_tasks_first_and_gives_no_score(page, tmp_path):
    gold, none = {"model": "answer/gold"}, {"model": "answer/none"}
    results = [
        result("a", **gold),
        result("a", 1, False, **none),
        result("b", **gold),
        result("b", 1, **none),
    ]
    run = make_run(tmp_path, results, agent="check")
    write_findings(
        run, [Finding("a", True), Finding("b", False, "passes_already", "<b>No answer</b> earns 1.")]
    )
    page.goto(as_file(run))
    expect(page.locator(".figure")).to_have_text(["usable1 of 2 tasks", "passes already1"])
    expect(page.locator(".rows .row")).to_have_text(["bpasses already<b>No answer</b> earns 1.", "ausable"])
    press(page, "Enter")
    expect(page.locator(".matrix tr", has_text="Model").locator("td")).to_have_text(
        ["answer/gold", "answer/none"]
    )
    expect(page.locator(".finding")).to_have_text("Unusable: passes already<b>No answer</b> earns 1.")
    expect(page.locator(".finding")).to_be_in_viewport(ratio=1)
    logs.finished(run, "b", logs.long_log(1))
    confucius("view", run.path / "b", "--out", out := tmp_path / "one.html")
    page.goto(out.as_uri())
    expect(page.locator(".finding")).to_contain_text("Unusable: passes already")
