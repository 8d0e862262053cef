import io
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.codec import dumps
from confucius.events.types import Message, Reply, Result, Tokens, ToolCall, ToolSpec, Usage
from confucius.host.gateway.gateway import BudgetSpent, Gateway
from confucius.host.gateway.record import paid, read_calls
from confucius.host.gateway.server import listening, serve
from confucius.models.base import ContextOverflow, Request
from confucius.models.gateway import GREETING, MAX_BYTES, GatewayModel, read_frame
from confucius.settings import Settings
from tests.support.scripted import Scripted
from tests.support.servers import Fault
from tests.support.servers import serve as serve_provider

TOOLS = [ToolSpec("bash", "Runs a command.", {"type": "object"})]
TASK = Message("Fix it. \ud800 né", "task")
FIRST = Request("Be brief.", TOOLS, [TASK])


@contextmanager
def connected(gateway, folder, **values):
    folder.mkdir(parents=True, exist_ok=True)
    with (
        gateway.open(Settings(**values), folder / "record") as session,
        listening(session, folder / "socket"),
        closing(GatewayModel(folder / "socket")) as client,
    ):
        yield client


def converse(client, steps, output="ok"):
    turns = [TASK]
    for _ in range(steps):
        reply = client.complete(Request(FIRST.system, TOOLS, list(turns)))
        turns += [reply, *(Result(call.id, call.name, output) for call in reply.calls)]
    return turns


def test_the_model_gets_whole_requests_made_of_the_same_objects(tmp_path):
    model, heard = Scripted("ls", "pwd", "id"), []
    with connected(model.gateway(), tmp_path) as client:
        assert (client.name, client.window) == ("scripted/model", 200_000)
        turns = converse(client, 3)
        compacted = Request("New.", [], [TASK, Message("So far.", "summary"), *turns[-2:]], 2, "summary")
        client.complete(compacted, heard.append)
    assert [request.turns for request in model.requests[:3]] == [turns[:1], turns[:3], turns[:5]]
    assert all(a is b for a, b in zip(model.requests[1].turns, model.requests[2].turns, strict=False))
    assert (model.requests[2].system, model.requests[2].tools) == ("Be brief.", TOOLS)
    assert (model.requests[3], heard) == (compacted, ["Done."])
    assert [call.request for call in read_calls(tmp_path / "record")] == model.requests


def test_the_record_grows_linearly(tmp_path):
    def counting(request):
        ids = list(range(50 * len(request.turns)))
        return Reply("", [ToolCall("c", "bash", {})], tokens=Tokens(ids, [len(ids)], [-0.5]))

    sizes = []
    for steps in (20, 200):
        with connected(Scripted(*[counting] * steps).gateway(), tmp_path) as client:
            converse(client, steps, "x" * 500)
        sizes.append((tmp_path / "record").stat().st_size)
    assert sizes[1] < 12 * sizes[0]


ids = st.lists(st.integers(0, 2), max_size=12)


@settings(deadline=None, max_examples=60, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), ids, st.none() | ids), max_size=6))
def test_each_call_keeps_the_ids_that_the_server_saw(tmp_path_factory, calls):
    replies, seen = [], []
    for compacted, added, sampled in calls:
        prompt = (seen[: len(seen) // 2] if compacted else seen) + added
        tokens = None if sampled is None else Tokens(prompt, sampled, [-1.5] * len(sampled), 0.7, "v3")
        replies.append(Reply("text", tokens=tokens))
        seen = prompt + (sampled or [])
    folder = tmp_path_factory.mktemp("b6")
    with connected(Scripted(*replies).gateway(), folder) as client:
        assert all(turn.tokens is None for turn in converse(client, len(replies))[1:])
    assert [call.reply for call in read_calls(folder / "record")] == replies


def test_a_record_cut_anywhere_opens_and_a_damaged_one_is_named(tmp_path):
    with connected(Scripted("ls").gateway(), tmp_path) as client:
        converse(client, 2)
    whole, path = (tmp_path / "record").read_bytes(), tmp_path / "copy"
    assert b'"model":"scripted/model"' in whole.partition(b"\n")[0]
    assert [call.reply.usage for call in read_calls(tmp_path / "record")] == [Usage(10, 0, 0, 5)] * 2
    assert paid(tmp_path / "record") == 0.02
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        assert len(list(read_calls(path))) == max(0, whole[:size].count(b"\n") - 1)
    path.write_bytes(whole.replace(b'"keep":2', b'"keep":9'))
    with pytest.raises(SetupError, match="line 3: the record is damaged"):
        list(read_calls(path))
    path.write_bytes(whole.replace(b'"version":2', b'"version":3'))
    with pytest.raises(SetupError, match="Upgrade"):
        list(read_calls(path))


@pytest.mark.parametrize(
    "error",
    [
        ContextOverflow("long"),
        SetupError("key"),
        LimitReached("context", "full"),
        InfrastructureError("down"),
    ],
)
def test_errors_keep_their_type_and_the_conversation_goes_on(tmp_path, error):
    with connected(Scripted(error).gateway(), tmp_path) as client:
        with pytest.raises(type(error)) as raised:
            client.complete(FIRST)
        assert raised.value.args == error.args
        assert client.complete(FIRST).text == "Done."
    assert [call.request for call in read_calls(tmp_path / "record")] == [FIRST]


def test_a_bug_in_an_adapter_is_infrastructure(tmp_path):
    gateway = Scripted(KeyError("x")).gateway()
    with connected(gateway, tmp_path) as client, pytest.raises(InfrastructureError, match="KeyError"):
        client.complete(FIRST)


@pytest.mark.parametrize(("limit", "value"), [("max_steps", 2), ("max_cost", 0.015)])
def test_a_client_cannot_pass_its_limits(tmp_path, limit, value):
    model = Scripted()
    with (
        connected(model.gateway(), tmp_path, **{limit: value}) as client,
        pytest.raises(LimitReached) as raised,
    ):
        converse(client, 5)
    assert (raised.value.reason, len(model.requests)) == (limit, 2)


def test_summaries_are_no_way_round_the_step_limit(tmp_path):
    model = Scripted(cost=None)
    with connected(model.gateway(), tmp_path, max_steps=2) as client, pytest.raises(LimitReached):
        for _ in range(10):
            client.complete(Request("", [], [TASK], purpose="summary"))
    assert len(model.requests) == 4
    assert [call.reply.cost for call in read_calls(tmp_path / "record")] == [None] * 4


def test_the_total_budget_is_shared(tmp_path):
    gateway = Gateway(lambda settings: Scripted(cost=1.0), budget=4, spent=1)
    with connected(gateway, tmp_path / "a") as client:
        converse(client, 2)
    with gateway.open(Settings(), tmp_path / "b") as session, pytest.raises(BudgetSpent):
        converse(session, 2)
    assert (gateway.spent, gateway.exhausted, session.totals.steps) == (4, True, 1)


def test_only_the_first_connection_is_served_however_long_the_path(tmp_path):
    folder = tmp_path / ("deep" * 40)
    folder.mkdir()
    (tmp_path / "short").symlink_to(folder)
    with (
        Scripted().gateway().open(Settings(), folder / "record") as session,
        listening(session, folder / "s"),
        closing(GatewayModel(tmp_path / "short/s")) as client,
    ):
        with pytest.raises(SetupError, match="local disk"):
            GatewayModel(tmp_path / "short/s")
        assert client.complete(FIRST).text == "Done."


def test_a_launcher_that_stops_is_infrastructure(tmp_path):
    with Scripted().gateway().open(Settings(), tmp_path / "record") as session:
        with listening(session, tmp_path / "socket"):
            client = GatewayModel(tmp_path / "socket")
        with pytest.raises(InfrastructureError):
            client.complete(FIRST)


def test_an_oversized_prompt_is_an_overflow_whole_or_in_parts(tmp_path, monkeypatch):
    for module in ("confucius.models.gateway", "confucius.host.gateway.server"):
        monkeypatch.setattr(f"{module}.MAX_BYTES", 10_000)
    model = Scripted(*["ls"] * 9)
    with connected(model.gateway(), tmp_path) as client:
        for size in (20_000, 3000):
            with pytest.raises(ContextOverflow, match="32 MiB"):
                converse(client, 9, "x" * size)
        assert client.complete(FIRST).calls
    assert max(len(dumps(request.turns)) for request in model.requests) < 10_100


def test_an_oversized_message_is_refused_before_its_body_arrives(tmp_path):
    with (
        Scripted().gateway().open(Settings(), tmp_path / "record") as session,
        listening(session, tmp_path / "socket"),
        socket.socket(socket.AF_UNIX) as raw,
    ):
        raw.connect(str(tmp_path / "socket"))
        raw.sendall(GREETING + (MAX_BYTES + 1).to_bytes(4))
        with raw.makefile("rb") as reader:
            _, refusal, end = (read_frame(reader) for _ in range(3))
    assert "32 MiB" in refusal["arguments"][0]
    assert end is None


def test_deep_nesting_is_refused(tmp_path):
    body = b"[" * 200_000
    with Scripted().gateway().open(Settings(), tmp_path / "record") as session:
        serve(session, io.BytesIO(len(body).to_bytes(4) + body), io.BytesIO())
    assert "nested" in session.refused


def test_200_rollouts_wait_for_the_model_at_once(tmp_path):
    everyone = threading.Barrier(200, timeout=120)
    gateway = Gateway(lambda settings: Scripted(lambda request: f"echo {everyone.wait()}", cost=0.5))

    def rollout(number):
        with connected(gateway, tmp_path / str(number)) as client:
            return converse(client, 2)[1].calls[0].arguments["command"]

    with ThreadPoolExecutor(200) as pool:
        assert len(set(pool.map(rollout, range(200)))) == 200
    assert gateway.spent == 200


def test_one_throttled_rollout_holds_the_others_back(tmp_path, monkeypatch):
    with serve_provider("vllm", []) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        server.inject(Fault("throttle", retry_after=1))
        gateway, values = Gateway(), server.settings(retries=0)
        with gateway.open(values, tmp_path / "a") as one, gateway.open(values, tmp_path / "b") as other:
            with pytest.raises(InfrastructureError):
                one.complete(Request("", TOOLS, [Message("One.")]))
            other.complete(Request("", TOOLS, [Message("Two.")]))
    assert server.requests[1].arrived - server.requests[0].arrived >= 1


def test_the_client_needs_only_the_standard_library():
    code = "import sys, confucius.models.gateway; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True, check=True)
    assert set(loaded.stdout.split()) - sys.stdlib_module_names == {"__main__", "confucius"}
    assert not {"ssl", "http", "asyncio"} & set(loaded.stdout.split())
