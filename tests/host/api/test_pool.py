"""A pool of real containers. The models are scripts, so this tests the harness alone."""

import asyncio
import json
import threading
from concurrent.futures import Future, wait
from contextlib import contextmanager

import pytest

import confucius
from confucius.errors import SetupError
from confucius.host.schedule.worker import Worker
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grading, Task
from tests.cli.batches import containers, results, succeed, wait_until
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.records import exported, trained
from tests.support.servers import KEY, Fault, Say, bash, serve
from tests.support.tasks import own_row


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)


def task(name="add", **fields):
    return own_row(name, images.buggy(images.bare()), **{"problem_statement": f"Task {name}.", **fields})


def address(server):
    return {"model": server.name, "base_url": server.environ["VLLM_BASE_URL"]}


def fixes(seen):
    return Say("Done.") if seen.step else Say(calls=[bash(FIX_COMMAND)])


def test_mistakes_are_named_before_anything_starts(tmp_path):
    for arguments, said in [
        ({"max_steps": 3}, "Put a setting in `settings`"),
        ({"settings": {"max_step": 3}}, "Did you mean 'max_steps'"),
        ({"starts": -1}, "starts cannot be -1"),
    ]:
        with pytest.raises(SetupError, match=said):
            confucius.Pool(tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()
    row = own_row(image="some/image")
    with confucius.Pool(tmp_path / "run") as pool:
        with pytest.raises(SetupError, match="Another launcher"):
            confucius.Pool(tmp_path / "run")
        for given, arguments, said in [
            (row, {}, "has no model"),
            (row, {"model": "nobody/m"}, "no known provider"),
            (row, {"model": "vllm/m", "settings": {"bundle": "b"}}, "Give it to the Pool"),
            ("an-id", {"model": "vllm/m"}, "a row must be an object"),
            ({**row, "problem_statement": ""}, {"model": "vllm/m"}, "problem_statement"),
        ]:
            with pytest.raises(SetupError, match=said):
                pool.submit(given, **arguments)
    with pytest.raises(SetupError, match="closed"):
        pool.submit(row, model="vllm/m")


def test_a_task_that_a_killed_pool_half_stored_is_passed_over(tmp_path):
    run, (first, second) = (
        RunFolder(tmp_path),
        (Task(name, "Fix it.", "image", Grading("command", "true")) for name in "ab"),
    )
    run.add_task(first)
    with run.tasks_file.open("a") as file:
        file.write('{"id": "torn", "pro')
    assert list(run.tasks()) == ["a"]
    run.add_task(second)
    assert run.tasks() == {"a": first, "b": second}


@pytest.mark.container
def test_each_submission_is_a_new_rollout_with_its_own_model_also_after_a_restart(tmp_path):
    out = tmp_path / "run"
    with serve("vllm", fixes) as good, serve("vllm", lambda seen: Say("No.")) as idle:
        with confucius.Pool(out, workers=2, settings={"max_steps": 5}) as pool:
            futures = [
                pool.submit(task(), **address(good)),
                pool.submit(task(), **address(idle)),
                pool.submit(task(), **address(good), settings={"max_steps": 1}),
                pool.submit(task("lost", repo_path="/nowhere"), **address(good)),
            ]
            ended = [(each.result().reward, each.result().result.reason) for each in futures]
            assert ended == [(1, "done"), (0, "done"), (1, "max_steps"), (None, "setup")]
            with pytest.raises(SetupError, match="another task with the id add"):
                pool.submit(task(problem_statement="Other."), **address(good))

        async def again():
            async with confucius.Pool(out) as pool:
                return await pool.run(task(), **address(good))

        assert asyncio.run(again()).folder.name == "add.3"
    assert sorted(results(out)) == ["add.0", "add.1", "add.2", "add.3", "lost.0"]
    assert json.loads((out / "rollouts/add.2/rollout.json").read_text())["settings"]["max_steps"] == 1
    assert "Incomplete" not in succeed("report", out).stdout
    succeed("view", out, "--out", tmp_path / "page.html")
    rows = exported(out, "rl", tmp_path / "rl.parquet")
    assert len(trained(rows)) == 7 and {row["rollout"] for row in rows} == {0, 1, 2, 3}
    assert len({seen.headers["x-session-id"] for seen in good.requests}) == 3
    with pytest.raises(SetupError, match="network was False and is now True"):
        confucius.Pool(out, network=True)


@pytest.mark.container
def test_cancelling_stops_one_rollout_and_closing_stops_the_rest(tmp_path):
    def script(seen):
        return Say(calls=[bash("sleep 600")]) if "Task slow" in seen.text else fixes(seen)

    out = tmp_path / "run"
    with serve("vllm", script) as server, confucius.Pool(out, workers=2) as pool:
        doomed, left, unstarted, quick = (
            pool.submit(task(name), **address(server)) for name in ("slow", "slow", "slow", "quick")
        )
        wait_until(lambda: len(server.requests) == 2)
        assert unstarted.cancel() and doomed.cancel()
        assert not wait([doomed, unstarted], timeout=120).not_done
        assert containers(out, rollout="slow.0") == [] and containers(out, rollout="slow.1")
        assert quick.result().reward == 1 and not left.done()
    assert left.cancelled() and containers(out) == []
    assert list(results(out)) == ["quick.0"] and not (out / "rollouts/slow.2").exists()


@pytest.mark.container
def test_only_so_many_start_at_once_though_more_run(tmp_path):
    all_there, begun = threading.Barrier(3), []

    def script(seen):
        if not seen.step:
            all_there.wait(120)
        return fixes(seen)

    with serve("vllm", script) as server, confucius.Pool(tmp_path, workers=3, starts=1, grade=False) as pool:
        note = pool._gateway.on_first_call

        def count(record):
            begun.append(len(containers(tmp_path, role="agent")))
            note(record)

        pool._gateway.on_first_call = count
        wait([pool.submit(task(), **address(server)) for _ in range(3)])
    assert begun == [1, 2, 3]


@pytest.mark.container
def test_a_spent_budget_gives_no_reward_and_raises_nothing(tmp_path):
    settings = {"prices": {"input": 1e6, "output": 1e6}, "max_steps": 1}
    with serve("vllm", fixes) as server, confucius.Pool(tmp_path, budget=1, settings=settings) as pool:
        assert pool.submit(task(), **address(server)).result().reward == 1
        late = pool.submit(task(), **address(server)).result()
    assert (late.reward, late.result.reason, late.rows()) == (None, "budget", [])


@pytest.mark.container
def test_a_reply_that_an_update_broke_is_asked_again_under_the_new_version(tmp_path):
    def script(seen):
        if len(server.requests) == 2:
            pool.pause()
            return Fault("error")
        return fixes(seen)

    settings = {"retries": 0, "weights_version": "step-40"}
    with serve("vllm", script) as server, confucius.Pool(tmp_path, attempts=1, settings=settings) as pool:
        future = pool.submit(task(), **address(server))
        wait_until(lambda: len(server.requests) == 2)
        assert not wait([future], timeout=1.5).done and len(server.requests) == 2
        pool.resume(weights_version="step-41")
        rollout = future.result()
    assert rollout.reward == 1
    assert [call.weights for row in rollout.rows() for call in row.calls] == ["step-40", "step-41"]


def _closes(pool, submit):
    pool.close()


def _waits_for_another_rollout(pool, submit):
    assert submit().result().reward is None


def _plays_an_episode(pool, submit):
    with pytest.raises(SetupError, match="did not start"):
        pool.episode(task())


@pytest.mark.container
@pytest.mark.parametrize("action", [_closes, _waits_for_another_rollout, _plays_an_episode])
def test_a_callback_may_wait_for_the_pool(tmp_path, monkeypatch, action):
    with held_pool(tmp_path, monkeypatch) as (pool, submit, release):
        over = Future()
        submit().add_done_callback(lambda _: over.set_result(action(pool, submit)))
        release.set()
        over.result(timeout=120)


@pytest.mark.container
def test_every_callback_may_close_the_pool_and_all_have_run_when_the_block_ends(tmp_path, monkeypatch):
    called = []
    with held_pool(tmp_path, monkeypatch) as (pool, submit, release):
        for future in (futures := [submit() for _ in range(4)]):
            future.add_done_callback(lambda done: (pool.close(), called.append(done)))
        release.set()
        assert not wait(futures, timeout=120).not_done
    assert set(called) == set(futures)
    confucius.Pool(tmp_path / "run").close()  # the folder is free again


@contextmanager
def held_pool(tmp_path, monkeypatch):
    """Its rollouts fail at once when released, so no future ends before it has its callback."""
    release = threading.Event()

    def run(worker, job):
        release.wait(120)
        return job.result("failed", "setup", "It has no container.")

    monkeypatch.setattr(Worker, "run", run)
    with serve("vllm", fixes) as server, confucius.Pool(tmp_path / "run", workers=2) as pool:
        yield pool, lambda: pool.submit(task(), **address(server)), release
