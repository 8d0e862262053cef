"""A machine that is short of memory gives no reward. A container's own limit still gives a zero."""

from dataclasses import replace

import pytest

from confucius.errors import InfrastructureError
from confucius.host.engines import Limits
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.tasks import load_tasks
from confucius.host.testrun import lent_git
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine, grade, grade_gold, grade_in_place
from tests.support.scripted import Scripted
from tests.support.shortage import HOG, small_machine
from tests.support.tasks import FIX_PATCH, diff, own_row, write_rows

pytestmark = pytest.mark.container

HUNGRY = FIX_PATCH + diff("hungry", "yes\n")


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    with small_machine(monkeypatch, 300 << 20):
        yield


@pytest.fixture
def load(tmp_path):
    def load(command=f"if [ -e hungry ]; then {HOG}; else sh check.sh; fi", **fields):
        row = own_row(image=images.buggy(images.bare()), test_command=command, **fields)
        return load_tasks(write_rows(tmp_path / "rows.jsonl", [row]))[0]

    return load


def short():
    return pytest.raises(InfrastructureError, match="ran short of memory")


def test_a_patchs_tests_get_no_grade(load):
    with short():
        grade(load(), HUNGRY)


@pytest.mark.release
def test_the_same_patch_scores_zero_at_its_own_limit(load):
    result = grade(load(), HUNGRY, limits=Limits(memory=64 << 20))
    assert (result.reward, result.reason) == (0, "out_of_memory")


@pytest.mark.release
def test_the_task_is_not_called_broken_for_its_reference(load):
    task = load(patch=HUNGRY)
    with short():
        grade_gold(task)
    with short():
        grade(task, diff("other", "text\n"))


@pytest.mark.release
def test_a_control_that_is_killed_has_not_held(load, tmp_path):
    """Any change to the tests, as a control makes, brings on the shortage."""
    command = f"git diff --quiet -- check.sh tests || {HOG}; sh run_tests.sh"
    task = replace(load(command), image=images.buggy())
    with short():
        grade(task, FIX_PATCH + diff("other.py", "x = 1\n"), logs=tmp_path)
    assert "OK" in (tmp_path / "official.log").read_text()
    assert (tmp_path / "control.log").exists()


def test_tests_in_the_agents_container_get_no_grade(load, bundle):
    task = load(grade_in="place")
    with short(), engine().box(task.image, mounts=lent_git.needed(bundle)) as box:
        box.exec("touch /testbed/hungry")
        with short():
            grade_in_place(task, box, "", bundle)


@pytest.mark.release_cases("True")
@pytest.mark.parametrize("outside", [False, True])
def test_an_agent_whose_command_was_killed_is_not_graded(bundle, tmp_path, outside):
    image = images.buggy(images.bare())
    spec = RolloutSpec(engine(), image, "Fix it.", Settings(), bundle, tmp_path, agent_outside=outside)
    outcome = run_rollout(spec, Scripted(HOG, images.FIX_COMMAND).gateway())
    assert (outcome.status, outcome.reason) == ("failed", "infrastructure")
    assert "ran short of memory" in outcome.detail
