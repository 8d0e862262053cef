"""The Python API and the exports, from real containers. The model is a script behind vLLM's protocol."""

import asyncio
import subprocess
import sys
import threading

import pytest

import confucius
from confucius.errors import SetupError
from examples.group_advantages import advantages
from tests.cli.batches import containers, results, rows, succeed
from tests.support import images
from tests.support.records import exported, trained
from tests.support.runs import CHECKOUT
from tests.support.servers import KEY, Fault, Say, bash, serve
from tests.support.tasks import own_row, write_rows


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    monkeypatch.setenv("SGLANG_API_KEY", KEY)


def address(server):
    return {"model": server.name, "base_url": server.environ[f"{server.provider.upper()}_BASE_URL"]}


def sampled(server):
    return [seen.tokens for seen in server.requests if seen.tokens and not seen.fault]


def as_dicts(rollout):
    return [{**vars(row), "calls": list(map(vars, row.calls))} for row in rollout.rows()]


def test_importing_the_package_loads_none_of_it():
    code = "import sys, confucius; assert 'confucius.host' not in sys.modules; confucius.roll_out"
    subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, check=True)


def test_mistakes_are_named_before_anything_starts(tmp_path):
    (task,) = confucius.load_tasks(write_rows(tmp_path / "rows.jsonl", [own_row(image="some/image")]))
    for changes, said in [
        ({"k": 0}, "k cannot be 0"),
        ({"settings": {"max_step": 3}}, "Did you mean 'max_steps'"),
        ({"max_steps": 3}, "Put a setting in `settings`"),
        ({"tasks": [task, task]}, "given twice"),
        ({"tasks": [{"instance_id": "a"}]}, "load_tasks"),
    ]:
        with pytest.raises(SetupError, match=said):
            confucius.roll_out(**{"tasks": [task], "model": "vllm/m", "out": tmp_path / "run", **changes})
    with pytest.raises(RuntimeError, match="inside `with`"):
        next(confucius.roll_out([task], model="vllm/m", out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.container
def test_the_example_keeps_an_outage_out_of_the_group_mean(tmp_path):
    first_replies = iter([images.FIX_COMMAND, "echo >notes", Fault("bad_key"), "echo >notes"])
    with serve("vllm", lambda seen: None if seen.step else next(first_replies)) as server:
        tasks, out = str(rows(tmp_path, "a")), str(tmp_path / "run")
        found = list(advantages(tasks, *address(server).values(), out, weights="step-7"))
    assert sorted(advantage for _, advantage in found) == pytest.approx([-1 / 3, -1 / 3, 2 / 3])
    assert {(call.weights, call.temperature) for row, _ in found for call in row.calls} == {("step-7", 1.0)}
    assert {seen.body["temperature"] for seen in server.requests} == {1.0}


@pytest.mark.container
def test_each_rollout_keeps_its_server_and_its_ids_through_retries_and_compaction(tmp_path):
    # A server's own fault would move the rollout to the other server.
    script = [Fault("throttle"), *(f"seq {n}000 {n}400" for n in range(1, 8)), images.FIX_COMMAND]
    settings = {"context_limit": 4000, "tools": ["bash"], "weights_version": "the caller's"}
    with serve("sglang", script) as one, serve("sglang", script) as two:
        one.weight_versions, two.weight_versions = ["one"], ["two"]
        urls = [address(server)["base_url"] for server in (one, two)]
        how = {"model": one.name, "base_url": urls, "k": 2, "out": tmp_path / "run", "settings": settings}
        with confucius.roll_out(rows(tmp_path, "a"), **how, workers=1) as rollouts:
            ended = list(rollouts)
        # The same call finds them done, and asks no model.
        with confucius.roll_out(rows(tmp_path, "a"), **how) as rollouts:
            assert [each.result for each in rollouts] == [each.result for each in ended]
    assert [each.reward for each in ended] == [1.0, 1.0]
    by_server = {each.rows()[0].calls[0].weights: each for each in ended}
    for server in (one, two):
        assert any(seen.summary for seen in server.requests) and any(seen.fault for seen in server.requests)
        assert trained(as_dicts(by_server[server.weight_versions[0]])) == sampled(server)

    # The container's own files count for nothing.
    for each in ended:
        (each.folder / "events.jsonl").write_text("forged\n")
    assert exported(tmp_path / "run", "rl", tmp_path / "rl.parquet") == as_dicts(ended[0]) + as_dicts(
        ended[1]
    )
    chats = exported(tmp_path / "run", "sft", tmp_path / "sft.jsonl", "--rollout", "0")
    assert len(chats) == len(ended[0].rows()) > 1
    steps = exported(tmp_path / "run", "atif", tmp_path / "atif.jsonl")[0]["steps"]
    assert sum(step["source"] == "agent" for step in steps) == ended[0].result.steps
    assert sum("observation" in step for step in steps) == 8


@pytest.mark.container
def test_a_resumed_rollout_is_trained_whole_and_a_fork_only_from_where_it_left(tmp_path):
    script, out = ["echo one", "echo two", Fault("bad_key"), images.FIX_COMMAND], tmp_path / "run"
    with serve("vllm", script) as server:
        with confucius.roll_out(rows(tmp_path, "a"), **address(server), out=out) as rollouts:
            lost = next(rollouts)
            assert (lost.reward, lost.rows()) == (None, [])
            with pytest.raises(SetupError, match="Every rollout failed"):
                next(rollouts)
        succeed("resume", out / "a")
        succeed("fork", out / "a", "--step", "3")
    whole, fork = exported(out, "rl", tmp_path / "rl.jsonl", "--forks")
    assert trained([whole, fork]) == sampled(server)
    assert [(row["group"], len(row["calls"]), row["reward"]) for row in (whole, fork)] == [
        ("a", 4, 1),
        ("a@0.3", 1, 1),
    ]


@pytest.mark.container
def test_a_first_reply_without_ids_stops_the_run(tmp_path):
    tasks, out = rows(tmp_path, "a"), tmp_path / "run"
    with serve("vllm", [images.FIX_COMMAND]) as server:
        server.add_tokens = lambda *_, **__: None
        with confucius.roll_out(tasks, **address(server), out=out, k=5, workers=1) as rollouts:
            assert next(rollouts).reward is None
            with pytest.raises(SetupError, match="Training needs token ids"):
                next(rollouts)
        assert len(server.requests) == 1


@pytest.mark.container
@pytest.mark.release
def test_async_code_takes_what_is_ready_and_cancels_the_stragglers(tmp_path):
    out, straggling, go = tmp_path / "run", threading.Event(), threading.Event()

    def script(seen):
        if "Task slow." in seen.text:
            straggling.set()
            return Say("", [bash("sleep 500")])
        assert straggling.wait(300) and go.wait(300)
        return None if seen.step else images.FIX_COMMAND

    async def loop(server):
        tasks = confucius.load_tasks(rows(tmp_path, "slow", "quick", "later"))[:2]
        async with confucius.roll_out(tasks, **address(server), out=out, workers=2) as rollouts:
            with pytest.raises(TimeoutError):  # a wait that is given up loses nothing
                await asyncio.wait_for(anext(rollouts), 0.01)
            go.set()
            ended = []
            async for rollout in rollouts:
                ended.append((rollout.task_id, rollout.reward))
                rollouts.cancel()
            return ended

    with serve("vllm", script) as server:
        assert asyncio.run(loop(server)) == [("quick", 1.0)]
    assert list(results(out)) == ["quick.0"] and not containers(out)
