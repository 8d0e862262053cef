"""Episodes in real containers."""

import json

import pytest

import confucius
from confucius.errors import SetupError
from confucius.host.schedule.worker import RUN_LABEL
from confucius.host.store.run import RunFolder
from tests.cli.batches import containers, results, succeed
from tests.support import images
from tests.support.boxes import engine
from tests.support.images import FIX_COMMAND
from tests.support.tasks import own_row

pytestmark = pytest.mark.container


@pytest.fixture
def task():
    return own_row("add", images.buggy(images.bare()), problem_statement="Make it add.")


@pytest.mark.every_engine
def test_the_caller_makes_the_calls_and_gets_the_reward_of_its_patch(tmp_path, task):
    with confucius.Pool(tmp_path, workers=2) as pool:
        pool.pause()  # it holds calls to weights, and here there are none
        with pool.episode(task) as episode, pool.episode(task) as idle:
            assert episode.prompt == "Make it add." and "/testbed" in episode.system
            assert "bash" in [tool["function"]["name"] for tool in json.loads(json.dumps(episode.tools))]
            assert "calc.py" in episode.call("bash", command="export KEPT=yes; ls")
            assert episode.call("bash", command="echo $KEPT; ls /sys/class/net").split()[:2] == ["yes", "lo"]
            assert "There is no tool" in episode.call("hammer", tool="x")
            assert "Not run" in episode.call("bash", command=float("nan"))
            episode.call("bash", command=FIX_COMMAND)
            assert not episode.done
            assert (episode.grade().reward, idle.grade().reward) == (1, 0)
            assert episode.done and "is over" in episode.call("bash", command="ls")
        with pool.episode(task) as abandoned:
            abandoned.call("bash", command=FIX_COMMAND)
    assert {name: line["reason"] for name, line in results(tmp_path).items()} == {
        "add.0": "done",
        "add.1": "done",
    }
    assert containers(tmp_path) == []
    succeed("report", tmp_path)


@pytest.mark.release
def test_the_last_step_that_a_limit_allows_shows_its_output_and_is_graded(tmp_path, task):
    with confucius.Pool(tmp_path) as pool, pool.episode(task, settings={"max_steps": 1}) as episode:
        assert "fixed" in episode.call("bash", command=f"{FIX_COMMAND}; echo fixed")
        assert episode.done and (episode.grade().reward, episode.grade().result.reason) == (1, "max_steps")


def test_a_lost_container_gives_no_reward_and_is_not_quietly_replaced(tmp_path, task):
    with confucius.Pool(tmp_path, retry_wait=0) as pool:
        with pool.episode(task) as episode:
            episode.call("bash", command=FIX_COMMAND)
            (box,) = engine().find({RUN_LABEL: RunFolder(tmp_path).label})
            box.kill("SIGKILL")
            assert "is over" in episode.call("bash", command="ls")
            assert (episode.grade().reward, episode.grade().result.attempts) == (None, 1)
        with pytest.raises(SetupError, match="did not start"):
            pool.episode({**task, "instance_id": "lost", "repo_path": "/nowhere"})
