"""A `Sampler` in a pool of real containers. Its policy is a script, so this tests the harness alone."""

import asyncio
import threading
import time

import pytest

import confucius
from tests.cli.batches import containers, results
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.records import exported, trained
from tests.support.tasks import own_row
from tests.support.tokens import END, Policy, call, tokenizer

pytestmark = pytest.mark.container


@pytest.fixture
def task():
    return own_row("add", images.buggy(images.bare()))


def test_an_async_function_runs_on_the_callers_loop_and_its_ids_are_the_row(tmp_path, task):
    policy = Policy("Hm. <tool_call>{oops}</tool_call>" + END, call(FIX_COMMAND, separators=(",", ":")) + END)

    async def train():
        loop, stuck = asyncio.get_running_loop(), asyncio.Event()

        async def generate(prompt_ids, max_tokens):
            assert asyncio.get_running_loop() is loop
            return policy.generate(prompt_ids, max_tokens)

        async def never(prompt_ids):
            stuck.set()
            await asyncio.sleep(600)

        async with confucius.Pool(tmp_path, workers=1) as pool:
            straggler = asyncio.create_task(
                pool.run(task, model=confucius.Sampler(never, tokenizer=tokenizer()))
            )
            await stuck.wait()
            straggler.cancel()
            return await pool.run(task, model=confucius.Sampler(generate, tokenizer=tokenizer()))

    rollout = asyncio.run(train())
    assert (rollout.reward, len(rollout.rows()), rollout.result.slips) == (1, 1, 1)
    assert trained(exported(tmp_path, "rl", tmp_path / "rl.jsonl")) == policy.calls
    assert list(results(tmp_path)) == ["add.1"] and containers(tmp_path) == []


def test_the_limit_on_tokens_is_graded_and_a_failing_function_is_not(tmp_path, task):
    policy = Policy(call(FIX_COMMAND) + END, *[call("seq 100") + END] * 50)
    settings = {"prompt": "Be brief.", "tools": ["bash"], "max_total_tokens": 2500}
    with confucius.Pool(tmp_path, attempts=1, settings=settings) as pool:
        limited, broken = (
            pool.submit(task, model=each.sampler()) for each in (policy, Policy(lambda: 1 / 0))
        )
        assert (limited.result().reward, limited.result().result.reason) == (1, "max_total_tokens")
        assert broken.result().reward is None and "ZeroDivisionError" in broken.result().result.detail


@pytest.mark.parametrize("options", [{}, {"agent_outside": True}], ids=["inside", "outside"])
@pytest.mark.release
def test_a_trainer_that_is_slower_than_the_timeout_costs_no_reward(tmp_path, task, options):
    policy = Policy(lambda: time.sleep(11) or call("ls") + END, call(FIX_COMMAND) + END)
    with confucius.Pool(tmp_path, workers=2, attempts=1, settings={"timeout": 10}, **options) as pool:
        future = pool.submit(task, model=policy.sampler())
        with pool.episode(task) as episode:
            time.sleep(11)
            assert "seconds" not in episode.call("bash", command=FIX_COMMAND)
            rollouts = [episode.grade(), future.result()]
    assert [(each.reward, each.result.reason) for each in rollouts] == [(1, "done")] * 2
    assert not any("low_time" in (each.folder / "events.jsonl").read_text() for each in rollouts)


@pytest.mark.parametrize("options", [{}, {"agent_outside": True}], ids=["inside", "outside"])
@pytest.mark.release
def test_a_pause_longer_than_the_timeout_costs_no_reward(tmp_path, task, options):
    paused = threading.Event()

    def pause_then_wait_for_the_update():
        # The clock must stand still while a command runs, too.
        threading.Timer(1, lambda: (pool.pause(), paused.set())).start()
        return call(f"sleep 9; {FIX_COMMAND}") + END

    policy = Policy(pause_then_wait_for_the_update)
    with confucius.Pool(tmp_path, attempts=1, settings={"timeout": 8}, **options) as pool:
        future = pool.submit(task, model=policy.sampler())
        assert paused.wait(120)
        time.sleep(11)
        assert len(policy.calls) == 1
        pool.resume(weights_version=41)
        rollout = future.result()
    assert (rollout.reward, rollout.result.reason) == (1, "done")
    assert [each.weights for each in rollout.rows()[0].calls] == [None, "41"]
