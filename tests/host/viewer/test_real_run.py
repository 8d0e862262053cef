"""The report of the shared SWE-bench tasks' run. Its commands are replayed, so it measures no model."""

import pytest
from playwright.sync_api import expect

from confucius.background import Background
from confucius.events.log import read_events
from confucius.events.types import Reply
from tests.support.real_run import real_run
from tests.support.runs import confucius

pytestmark = [pytest.mark.container, pytest.mark.timeout(3600)]


@pytest.mark.release
def test_each_rollout_shows_its_commands_its_chart_and_its_patch(page, tmp_path):
    # In a thread: building its images needs an event loop, and the browser has this thread's.
    run, report = Background(real_run).result(), tmp_path / "report.html"
    results = run.results()
    assert confucius("view", run.path, "--out", report).returncode == 0
    page.goto(report.as_uri())
    resolved = sum(result.resolved for result in results)
    expect(page.locator(".value").first).to_have_text(f"{resolved / len(results):.1%}")
    expect(page.locator(".rows .row")).to_have_count(len(results))
    for result in results:
        rollout = run.rollout(*result.key)
        page.locator(".rows .row", has_text=result.task_id).click()
        expect(page.locator(".title .badge")).to_have_text("resolved" if result.resolved else "unresolved")
        expect(page.locator(".step")).to_have_count(result.steps + 1)
        expect(page.locator(".warnings")).to_have_count(0)
        assert len(page.locator("polyline.cached").get_attribute("points").split()) == result.steps

        page.eval_on_selector_all(".more", "buttons => buttons.forEach(button => button.click())")
        replies = [event for event in read_events(rollout.events_file) if isinstance(event, Reply)]
        commands = [call.arguments["command"].removesuffix("\n") for reply in replies for call in reply.calls]
        assert commands and page.locator(".command").all_text_contents() == commands

        page.keyboard.press("2")
        lines = rollout.patch_file.read_text().split("\n")
        added = [line for line in lines if line.startswith("+") and not line.startswith("+++ ")]
        assert added and page.get_by_role("tabpanel").locator(".line.added").all_text_contents() == added
        page.keyboard.press("3")
        for text in result.failing_tests if not result.reward else ["All the task's tests pass."]:
            expect(page.get_by_role("tabpanel")).to_contain_text(text)
        page.keyboard.press("u")
