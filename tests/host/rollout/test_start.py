"""A task's start in real containers. The models are scripts that search for what they must not find."""

import subprocess
import uuid
from dataclasses import replace

import pytest

from confucius.events.log import read_events
from confucius.events.types import Result
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import TaskStart
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine, reap
from tests.support.starts import SEARCH, commands, image_with_history

pytestmark = pytest.mark.container


@pytest.fixture
def attempt(bundle, tmp_path):
    """Gives the outcome and each command's output."""
    labels = {"confucius.test": uuid.uuid4().hex}

    def run(start, *script, **changes):
        settings = Settings(model=commands(tmp_path, *script))
        spec = RolloutSpec(
            engine(), image_with_history(), "Go.", settings, bundle, tmp_path / "out", labels=labels
        )
        outcome = run_rollout(replace(spec, start=start, **changes), Gateway())
        log = RolloutFolder(spec.out).events_file
        events = read_events(log) if log.exists() else []
        return outcome, [event.output.strip() for event in events if isinstance(event, Result)]

    yield run
    assert reap(labels) == 0


LOG = "git log --all --date-order --format=%s | xargs"


def test_the_search_finds_all_that_nothing_hides(attempt):
    _, (found, log) = attempt(TaskStart(history="all"), SEARCH, LOG)
    assert found.split() == ["branch", "head", "outside", "tracked"]
    assert log == "Branch Head Second Start"


def test_a_base_commit_behind_head_is_the_start_and_the_end_of_history(attempt, either_way):
    outcome, (found, log, status) = attempt(TaskStart(commit="HEAD~1"), SEARCH, LOG, "git status --short")
    assert (found.split(), log) == (["outside", "tracked"], "Second Start")
    assert "calc" not in status and outcome.patch_file.read_text() == ""


@pytest.mark.parametrize("outside", [False, True], ids=["inside", "outside"])
def test_a_setup_may_use_the_later_history_and_its_result_is_committed(attempt, either_way, outside):
    setup = (
        "git cat-file -e other:branch.txt # the word is SECRET-script\necho new >made; echo more >>calc.py"
    )
    script = (
        SEARCH,
        LOG,
        "git status --short; git fsck 2>&1; git stash -q; cat made; tail -n 1 calc.py",
        "touch a",
    )
    outcome, (found, log, kept, _) = attempt(TaskStart(setup=setup), *script, agent_outside=outside)
    assert (found.split(), log) == (["head", "outside", "tracked"], "Start Head Second Start")
    assert kept.split() == ["??", "left", "new", "more"]
    assert outcome.patch_file.read_text().count("diff --git") == 1


def test_without_history_neither_git_nor_bytecode_holds_what_a_setup_removed(attempt):
    start = TaskStart(setup=f"git checkout -qb SECRET-name\n: {'x' * 200_000}\n: >head.py", history="none")
    _, (found, log) = attempt(start, SEARCH, LOG + "; git branch")
    assert (found.split(), log.split()) == (["outside", "tracked"], ["Start", "*", "main"])


def test_history_can_be_dropped_from_a_task_that_has_no_setup(attempt, either_way):
    _, (log, status) = attempt(TaskStart(history="none"), LOG, "git status --short")
    assert (log, status) == ("Start", "?? left")


def test_an_untracked_hidden_path_costs_no_history(attempt):
    _, (found, log) = attempt(TaskStart(hide=("/ans*", "left", "/absent*")), SEARCH, LOG)
    assert (found.split(), log) == (["head", "tracked"], "Head Second Start")


@pytest.mark.parametrize("history", ["earlier", "all"])
def test_a_tracked_hidden_path_leaves_no_trace_in_git_or_in_the_patch(attempt, either_way, history):
    start = TaskStart(hide=("tests/it's [hidden].txt", "head.py", "/answers"), history=history)
    outcome, (found, status) = attempt(start, SEARCH + "; echo none", "git status --short; git fsck; " + LOG)
    assert (found, status.split()) == ("none", ["??", "left", "Start"])
    assert outcome.patch_file.read_text() == ""


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (TaskStart(commit="abc1234"), "has no commit abc1234"),
        (TaskStart(setup="echo why; false; true"), "its setup exited 1: why"),
        (TaskStart(hide=("tpyo",)), "hides tpyo, which is not there"),
        (
            TaskStart(hide=("left", "tests/**/tpyo"), must_match=True),
            "hides tests/**/tpyo, which is not there",
        ),
    ],
    ids=["commit", "setup", "hide", "pattern"],
)
def test_a_start_that_fails_is_the_tasks_fault(attempt, either_way, start, cause):
    outcome, outputs = attempt(start, "true")
    assert (outcome.status, outcome.reason, outputs) == ("failed", "setup", []) and cause in outcome.detail


def test_another_user_owns_what_the_setup_wrote_on_an_image_without_git_or_bash(attempt):
    image = images.derive(images.bare(), repository="/app", run="chown -R nobody /app", user="nobody")
    start = TaskStart(setup="mkdir d; echo a >d/new; git rm -q check.sh", history="none")
    outcome, (strays,) = attempt(
        start, "find /app ! -user nobody; echo b >>d/new && echo written", image=image
    )
    assert strays == "written" and "+b" in outcome.patch_file.read_text()


def test_tasks_of_one_image_share_one_derived_image(attempt):
    source = engine().required(image_with_history()).id

    def derived():
        command = ["docker", "images", "-qa", "--filter", f"label=confucius.source={source}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    attempt(TaskStart(setup="touch a"), "true")
    before = derived()
    attempt(TaskStart(setup="touch b", hide=("/answers",)), "true")
    assert derived() == before != []


@pytest.mark.parametrize("changes", [{}, {"agent_outside": True}], ids=["inside", "outside"])
def test_the_container_and_its_jobs_outlive_the_agent_when_asked(attempt, changes):
    seen = []
    script = ("sleep 600 & echo $! >/job", r"printf '\0ended\n'; sleep 0.3; touch /last")
    look = lambda box: seen.append(box.exec("kill -0 $(cat /job) && ls /last").output)  # noqa: E731
    outcome, _ = attempt(TaskStart(), *script, afterwards=look, **changes)
    assert (outcome.reason, seen) == ("done", ["/last\n"])
