import pytest

from confucius.host.runs.findings import finding
from tests.support.runs import result

PASS, FAIL = result(), result(resolved=False, verdict="tests_failed")
LOST = result(resolved=False, verdict="lost_on_the_way")
FAULT = result(resolved=None, status="failed", reason="infrastructure")


@pytest.mark.parametrize(
    ("gold", "empty", "why"),
    [
        ([PASS, PASS], [FAIL, FAIL], ""),
        ([PASS], [result(resolved=False, reward=0.5)], ""),
        ([PASS, FAIL], [FAIL, FAIL], "flaky"),
        ([PASS, PASS], [FAIL, PASS], "flaky"),
        ([LOST, FAIL], [FAIL, FAIL], "flaky"),
        ([result(resolved=False, flags=["flaky"])], [FAIL], "flaky"),
        ([FAIL, FAIL], [FAIL, FAULT], "never_passes"),
        ([result(resolved=False, reward=0.5)], [FAIL], "never_passes"),
        ([LOST, LOST], [FAIL, FAIL], "lost_on_the_way"),
        ([result(reward=0, verdict="forged_results")], [FAIL], "lost_on_the_way"),
        ([], [PASS], "passes_already"),
        ([], [FAIL], "no_answer"),
        ([PASS, FAULT], [FAIL, FAIL], "not_checked"),
        ([PASS, PASS], [FAIL, None], "not_checked"),
    ],
)
def test_a_task_is_usable_only_if_every_rollout_went_as_it_should(gold, empty, why):
    found = finding("a", gold, empty)
    assert (found.why, found.usable) == (why, not why)
