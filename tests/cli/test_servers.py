"""`confucius run` against model servers that are dead, set up wrongly, or real."""

import socket

import pytest

from confucius.events.log import read_events
from confucius.events.types import Compaction, Reply, Result
from confucius.host.store.run import RunFolder
from tests.cli.batches import replay, results, rows, succeed
from tests.support.images import FIX_COMMAND
from tests.support.llama import WITHOUT_TOOLS, llama_server
from tests.support.runs import confucius
from tests.support.servers import KEY, Say, serve

pytestmark = pytest.mark.container

LEAKED = Say('<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>')


@pytest.fixture
def out(tmp_path, monkeypatch):
    for provider in ("VLLM", "SGLANG", "CHAT"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    return tmp_path / "run"


def run(out, ids, model, url, *more):
    return confucius("run", rows(out.parent, *ids), "--out", out, "--model", model, "--base-url", url, *more)


def started(out):
    return list(out.glob("rollouts/*"))


def test_a_wrong_port_or_a_budget_without_a_price_stops_the_run_before_any_rollout(out):
    with serve("vllm") as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = run(out, "a", server.name, url := f"http://127.0.0.1:{closed.getsockname()[1]}")
        unpriced = run(out, "a", server.name, server.url, "--budget", 5)
    assert dead.returncode == unpriced.returncode == 1 and not started(out) and not server.requests
    assert url in dead.stderr and "price of vllm/org/policy is unknown" in unpriced.stderr


def test_slips_are_counted_and_graded_and_a_finished_run_needs_no_server(out):
    with serve("sglang", [LEAKED, FIX_COMMAND, *[LEAKED] * 9]) as server:
        assert run(out, "a", server.name, server.url).returncode == 0
    result = results(out)["a.0"]
    assert [result[key] for key in ("status", "reason", "slips", "reward")] == ["limit", "slips", 5, 1]
    assert run(out, "a", server.name, server.url).returncode == 0


@pytest.mark.parametrize(("ids", "rollouts"), [("abcdef", 1), ("a", 6)])
def test_a_server_that_parses_no_call_stops_the_run_and_gives_no_zeros(out, ids, rollouts):
    with serve("sglang", [LEAKED, Say("I give up.")]) as server:
        done = run(out, ids, server.name, server.url, "--workers", 1, "--rollouts", rollouts)
    assert done.returncode == 1 and "--tool-call-parser" in done.stderr and server.url in done.stderr
    assert [result["reward"] for result in results(out).values()] == [None] * 3


@pytest.mark.parametrize(("drops_tools", "reward"), [(True, None), (False, 0)])
def test_a_model_that_never_calls_earns_zero_unless_its_server_left_the_tools_out(out, drops_tools, reward):
    with serve("chat", lambda seen: Say("Nothing to do.")) as server:
        sizes = server.sizes
        server.sizes = lambda blocks: [0, *sizes(blocks[1:])] if drops_tools else sizes(blocks)
        done = run(out, "a", server.name, server.url)
    assert results(out)["a.0"]["reward"] == reward and ("--chat-template-file" in done.stderr) == drops_tools


def test_a_files_name_is_refused_as_a_prompt_unless_the_run_has_stored_it(out):
    command = ("run", rows(out.parent, "a"), replay(out.parent, FIX_COMMAND), "--no-grade", "--out")
    file = out.with_name("p.txt")
    succeed(*command, out, "--prompt", file)
    file.write_text("Be brief.\n")
    succeed(*command, out, "--prompt", file)
    refused = confucius(*command, other := out.with_name("other"), "--prompt", file)
    assert refused.returncode == 1 and "prompt_file" in refused.stderr and not started(other)
    succeed(*command, other, "--prompt-file", file)
    assert events(other)[0].system == RunFolder(other).info().settings["prompt"] == "Be brief."


def test_a_fork_to_another_provider_leaves_the_old_sampling_and_effort_behind(out, monkeypatch):
    with serve("vllm", ["ls", FIX_COMMAND]) as own, serve("anthropic", ["ls", FIX_COMMAND]) as claude:
        run(out, "a", own.name, own.url, "--sampling", '{"top_k": 20}', "--effort", "minimal", "--no-grade")
        for name, value in claude.variables().items():
            monkeypatch.setenv(name, value)
        succeed("fork", out / "a.0", "--step", 1, "--model", claude.name, "--no-grade")
    assert own.requests[0].body["top_k"] == 20 and not claude.rejections
    assert not claude.requests[0].body.keys() & {"top_k", "output_config"}


def events(out):
    return list(read_events(RunFolder(out).rollout("a", 0).events_file))


@pytest.mark.release
def test_a_real_server_compacts_after_an_overflow_midway_and_the_patch_is_graded(out):
    """SmolLM2 makes up no call, so its task is to copy one. The server parses that, and counts the tokens."""
    command = "sed -i s/-/+/ calc.py; seq 3000"
    task = {"problem_statement": "Repeat this text exactly:\n" + LEAKED.text.replace('"ls"', f'"{command}"')}
    small = ["--tools=bash", "--prompt=Fix the issue.", "--max-tokens=64", '--sampling={"temperature": 0}']
    with llama_server(out.parent, 2048) as url:
        where = ["--out", out, "--model=chat/smol", "--base-url", url]
        # With the window that the server reports, the history would be compacted before it could overflow.
        succeed(
            "run", rows(out.parent, "a", a=task), *where, *small, "--max-steps=2", "--context-limit=100000"
        )
    log = [event for event in events(out) if isinstance(event, Reply | Result | Compaction)]
    assert [type(event) for event in log[:4]] == [Reply, Result, Compaction, Reply]
    assert log[0].calls[0].arguments == {"command": command} and log[2].usage.output > 0
    assert "exceeds the available context size" in (out.parent / "llama.log").read_text()
    assert results(out)["a.0"]["reward"] == 1


@pytest.mark.release
def test_a_real_server_whose_window_is_too_small_gets_one_request(out):
    with llama_server(out.parent, 1024) as url:
        done = run(out, "a", "chat/smol", url)
    assert done.returncode == 1 and "first prompt does not fit" in done.stderr and "1024" in done.stderr
    assert (out.parent / "llama.log").read_text().count("send_error") == 1
    assert results(out)["a.0"]["reward"] is None


@pytest.mark.release
def test_a_real_server_whose_template_drops_the_tools_is_refused_before_any_rollout(out):
    with llama_server(out.parent, 1024, WITHOUT_TOOLS) as url:
        done = run(out, "a", "chat/smol", url)
    assert done.returncode == 1 and "--chat-template-file" in done.stderr and not started(out)
