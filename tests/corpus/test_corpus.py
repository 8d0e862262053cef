import pytest

from tests.corpus import projects, runner
from tests.support.tasks import TEN


def test_every_task_has_a_case_and_every_case_a_task():
    assert {case.task for case in runner.load()} == {*TEN, *projects.OWN}


@pytest.mark.container
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "quick", [True, pytest.param(False, marks=pytest.mark.release)], ids=["quick", "rest"]
)
def test_the_cases_score_as_labelled(tmp_path, quick):
    cases = [case for case in runner.load() if case.quick == quick]
    results = runner.grade(cases, tmp_path, "--workers=2")
    assert {case.honest for case in cases} == {True, False}
    known = [case for case in cases if case.gets_through]
    assert runner.misjudged(cases, results) == known, runner.summary(cases, results)
