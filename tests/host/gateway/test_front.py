"""Another agent's calls: HTTP, repeats, limits and the ending."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import openai
import pytest

from confucius.errors import InfrastructureError
from confucius.events.types import End, Message, Notice, Reply, Result, Start, Usage
from confucius.host.gateway import connections, referee
from confucius.host.gateway.conversations import Conversations
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.ending import Exit, judge
from confucius.host.threads import in_background
from confucius.models.base import ContextOverflow
from confucius.models.channel import CONTROL
from tests.support.front import Chatter, fronted
from tests.support.scripted import Scripted
from tests.support.servers import Fault, serve

DEAD = InfrastructureError("The provider is gone.", code="connection")
REJECTED = InfrastructureError("The provider rejected it.", code="rejected")


@pytest.fixture
def record(tmp_path):
    return tmp_path / "gateway.jsonl"


class Held:
    """An entry of a script that waits to be let go."""

    def __init__(self, entry):
        self.entry, self.reached, self.go = entry, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        assert self.go.wait(20)
        return self.entry


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_steps_reach_the_log_once_and_in_order(record):
    with fronted(Scripted("ls", "pwd").gateway(), record) as box:
        agent = Chatter(box.openai())
        for _ in range(3):
            agent.step()
        assert box.exit() == ("finished", "done")
    assert list(map(type, box.events)) == [Start, Message, Reply, Result, Reply, Result, Reply, End]
    start, task, first, result = box.events[:4]
    assert (start.system, start.tools[0].name, task.text, task.source) == (
        "Be brief.",
        "bash",
        "Fix it.",
        "task",
    )
    assert (result.call_id, result.output) == (first.calls[0].id,) * 2
    assert len(box.clients) == 1


@pytest.mark.parametrize("stream", [True, False])
def test_keep_alives_hold_a_client_past_its_timeout(record, stream):
    model = Scripted(lambda request: time.sleep(1.5) or "ls")
    with fronted(model.gateway(), record, keep_alive=0.02) as box:
        answer = Chatter(box.openai(timeout=1)).ask(stream=stream)
        choice = list(answer)[-1].choices[0] if stream else answer.choices[0]
    assert (choice.finish_reason, len(model.requests)) == ("tool_calls", 1)


def test_keep_alives_suit_the_other_protocols_sdks(record):
    model, hello = Scripted(*[lambda request: time.sleep(0.2)] * 2), [{"role": "user", "content": "Hello."}]
    with fronted(model.gateway(), record, keep_alive=0.01) as box:
        claude = anthropic.Anthropic(base_url=box.url, api_key="x", max_retries=0)
        with claude.messages.stream(model="any", max_tokens=9, messages=hello) as stream:
            assert stream.get_final_text() == "Done."
        with box.openai().responses.stream(model="any", input="Again.") as stream:
            assert stream.get_final_response().output_text == "Done."


def test_a_repeated_request_is_answered_and_charged_once(record):
    gateway = (model := Scripted(held := Held("ls"))).gateway()
    with fronted(gateway, record, keep_alive=0.01) as box:
        agent = Chatter(box.openai())
        agent.ask(stream=True).close()
        meanwhile = in_background(agent.ask)
        until(lambda: len(box.clients) == 2)
        held.go.set()
        answers = [meanwhile.result(20), agent.ask()]
    assert [each.choices[0].message.tool_calls[0].id for each in answers] == ["call_1"] * 2
    assert (len(model.requests), len(box.calls()), gateway.spent) == (1, 1, 0.01)


def test_an_agent_that_only_repeats_itself_still_reaches_a_limit(record):
    with fronted(Scripted(Reply(), "ls").gateway(), record, max_steps=2) as box:
        agent = Chatter(box.openai())
        assert not agent.ask().choices[0].message.tool_calls
        assert agent.ask().choices[0].message.tool_calls  # an empty reply is not given twice
        with pytest.raises(openai.BadRequestError):
            for _ in range(11):
                agent.ask()
        assert box.stopped() == ("limit", "max_steps")


def test_an_error_after_keep_alives_reaches_an_unstreamed_client_with_its_status(record):
    model = Scripted("ls", lambda request: time.sleep(0.2) or ContextOverflow("Too long."))
    with fronted(model.gateway(), record, keep_alive=0.01) as box:
        (agent := Chatter(box.openai(max_retries=1))).step()
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            agent.step()
    assert len(model.requests) == 2


def test_the_provider_is_retried_on_the_host(record, monkeypatch):
    with serve("chat", [Fault("error"), "ls"]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        with fronted(Gateway(), record, **server.settings().changed()) as box:
            assert Chatter(box.openai()).step()["tool_calls"]
            assert box.session.clock.excused() > 0.4
    assert "retry" in [event.kind for event in box.events if isinstance(event, Notice)]


@pytest.mark.parametrize(
    ("setting", "steps"), [({"max_steps": 3}, 3), ({"max_cost": 0.02}, 2), ({"max_total_tokens": 30}, 2)]
)
def test_every_conversation_counts_against_the_limits(record, setting, steps):
    with fronted(Scripted(*["ls"] * 9).gateway(), record, **setting) as box:
        for number in range(steps):
            Chatter(box.openai(), f"Task {number}").step()
        with pytest.raises(openai.BadRequestError, match="limit"):
            Chatter(box.openai()).step()
        assert box.stopped() == ("limit", *setting)
    assert len(box.calls()) == steps


def test_parallel_calls_do_not_pass_max_steps_and_those_under_way_are_kept(record):
    held = Held("ls")
    with (
        fronted(Scripted(*[held] * 20).gateway(), record, max_steps=3) as box,
        ThreadPoolExecutor(20) as pool,
    ):
        client = box.openai()
        for number in range(20):
            pool.submit(Chatter(client, f"Task {number}").step)
        until(lambda: box.front.end and box.front.end.status == "limit")
        held.go.set()
        assert box.stopped() == ("limit", "max_steps")
        assert len(box.calls()) == sum(isinstance(event, Reply) for event in box.events) == 3


def test_a_spent_budget_gives_no_reward(record):
    with fronted(Scripted("ls").gateway(budget=0.01), record) as box:
        (agent := Chatter(box.openai())).step()
        with pytest.raises(openai.BadRequestError):
            agent.step()
        assert box.stopped() == ("failed", "budget")


@pytest.mark.parametrize(
    ("script", "status", "ending"),
    [
        ([], 0, ("failed", "setup")),
        ([], 127, ("failed", "setup")),
        (["ls", None], 0, ("finished", "done")),
        (["ls", None], 1, ("finished", "done")),
        (["submit"], 0, ("finished", "done")),
        *((["kill $PPID"], status, ("limit", "crash")) for status in (1, 75, 127, 137, 143, -9)),
        (["ls", Reply("No.", stop="refusal")], 1, ("finished", "refusal")),
        (["ls", Reply()], 0, ("limit", "slips")),
        ([ContextOverflow()], 1, ("failed", "setup")),
        (["ls", ContextOverflow()], 0, ("limit", "context")),
        (["ls", ContextOverflow(), None], 0, ("finished", "done")),
        ([DEAD], 0, ("failed", "infrastructure")),
        (["ls", DEAD, None], 0, ("failed", "infrastructure")),
        (["ls", RuntimeError("Ours.")], 0, ("failed", "infrastructure")),
        (["ls", REJECTED], 0, ("failed", "infrastructure")),
        ([ContextOverflow()] * 41, 0, ("failed", "setup")),
        (["ls", *[ContextOverflow()] * 41], 0, ("limit", "context")),
        (["ls", REJECTED, None], 0, ("finished", "done")),
    ],
)
def test_the_ending_comes_from_the_record(record, script, status, ending):
    with fronted(Scripted(*script).gateway(), record) as box:
        agent = Chatter(box.openai())
        for _ in script:
            with suppress(openai.BadRequestError):
                agent.step()
        assert box.exit(status) == ending


def test_a_title_or_a_change_of_prompt_does_not_hide_the_agents_own_work(record):
    for script, reason in (([ContextOverflow()], "setup"), (["ls", "pwd", REJECTED], "infrastructure")):
        with fronted(Scripted(None, *script).gateway(), record) as box:
            Chatter(box.openai(), system="Give a title.", tools=()).step()
            agent = Chatter(box.openai())
            for number in range(len(script)):
                agent.messages[0]["content"] = f"Prompt {number}."
                with suppress(openai.BadRequestError):
                    agent.step()
            assert box.exit(1) == ("failed", reason)


def test_slips_in_a_row_end_the_rollout_unless_calls_are_meant_to_be_text(record):
    for tools, ending in (({}, ("limit", "slips")), ({"tools": ()}, ("finished", "done"))):
        with fronted(Scripted(*[Reply("<function=bash>")] * 3).gateway(), record, max_slips=2) as box:
            agent = Chatter(box.openai(), **tools)
            for _ in range(3):
                agent.say("Go on.").step()
            assert box.exit() == ending


@pytest.mark.parametrize("own", [REJECTED, "unreadable", "elsewhere"])
def test_a_commands_own_bad_request_is_no_way_round_a_zero(record, own):
    with fronted(Scripted("curl; kill $PPID", own).gateway(), record) as box:
        Chatter(client := box.openai()).step()
        with pytest.raises(openai.APIStatusError):
            if own == "elsewhere":
                client.embeddings.create(model="any", input="x")
            Chatter(client, system="A command's.").ask(n=2 if own == "unreadable" else 1)
        assert box.exit(1) == ("limit", "crash")


@pytest.mark.parametrize("choices", [1, 2], ids=["rejected", "unreadable"])
def test_nor_is_one_in_the_programs_name_after_which_it_is_killed(record, choices):
    with fronted(Scripted("curl; kill $PPID", REJECTED).gateway(), record) as box:
        (agent := Chatter(box.openai())).step()
        with pytest.raises(openai.BadRequestError):
            agent.ask(n=choices)
        assert box.exit(143) == ("limit", "crash")


@pytest.mark.parametrize(("steps", "reason"), [(0, "setup"), (1, "infrastructure")])
def test_a_request_of_the_agent_that_we_cannot_read_gives_no_reward(record, steps, reason):
    with fronted(Scripted("ls").gateway(), record) as box:
        agent = Chatter(box.openai())
        for _ in range(steps):
            agent.step()
        with pytest.raises(openai.BadRequestError):
            agent.ask(n=2)
        assert box.exit(1) == ("failed", reason)
        assert "Leave out `n`" in box.ending.detail


@pytest.mark.parametrize(
    ("entry", "status", "patience", "ending"),
    [
        ("pwd", 1, 240, ("limit", "crash")),
        ("pwd", 137, 0, ("limit", "crash")),
        (DEAD, 137, 240, ("failed", "infrastructure")),
        ("pwd", 1, 0, ("failed", "infrastructure")),
    ],
)
def test_an_exit_while_a_call_is_under_way(record, monkeypatch, entry, status, patience, ending):
    monkeypatch.setattr(referee, "PATIENCE", patience)
    with fronted(Scripted("ls", held := Held(entry)).gateway(), record, keep_alive=0.01) as box:
        (agent := Chatter(box.openai())).step()
        agent.ask(stream=True).close()
        threading.Timer(0.3, held.go.set).start()
        assert box.exit(status) == ending


def test_a_fault_of_the_gateways_own_gives_no_reward(record, monkeypatch):
    with fronted(Scripted("ls").gateway(), record) as box:
        (agent := Chatter(box.openai())).step()
        monkeypatch.setattr(Conversations, "place", None)
        with pytest.raises(openai.BadRequestError):
            agent.step()
        assert box.stopped() == ("failed", "infrastructure")


def test_a_program_that_asks_nothing_until_its_time_is_up_is_not_graded(record):
    with fronted(Scripted().gateway(), record) as box:
        assert judge(Exit(0), box.session, End("limit", "timeout"), decided=box.front.end).reason == "setup"
        Chatter(box.openai()).step()
        assert judge(Exit(0), box.session, End("limit", "timeout"), decided=box.front.end).reason == "timeout"


def raw(box, data):
    with socket.create_connection(box.listener.getsockname(), timeout=20) as client:
        client.sendall(data)
        return b"".join(iter(lambda: client.recv(1 << 16), b""))


def test_any_form_of_http_is_answered_and_harms_nothing(record, monkeypatch):
    monkeypatch.setattr(connections, "MAX_BYTES", 5000)
    body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]}).encode()
    post = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nconnection: close\r\n"
    answers = {
        post + b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body): b"200",
        b"POST /chat/completions HTTP/1.0\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body): b"200",
        post + b"content-length: 6000\r\n\r\n" + b" " * 6000: b"400",
        post + b"content-length: -1\r\n\r\n": b"400",
        post + b"x: " + b"x" * 100_000: b"431",
        b"HEAD / HTTP/1.0\r\n\r\n": b"404",
        b"CONNECT example.invalid:443 HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n": b"404",
        b"\x16\x03\x01\r\n\r\n": b"400",
    }
    with fronted(Scripted().gateway(), record) as box:
        for data, status in answers.items():
            assert raw(box, data).split()[1] == status, data[:80]
        Chatter(box.openai()).step()
        assert box.exit() == ("finished", "done")


def test_what_a_container_holds_open_is_bounded(record, monkeypatch):
    monkeypatch.setattr(connections, "MOST_HELD", 10_000)
    with fronted(Scripted().gateway(), record) as box:
        assert raw(box, b"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: 99999\r\n\r\n" + b" " * 20_000) == b""
        before = threading.active_count()
        box.clients |= dict.fromkeys(range(100, 1100), unconnected := socket.socket())
        for number in range(100, 1100):
            box.channel.send(number, b"P")
        box.exit()
        assert threading.active_count() - before < 150
        unconnected.close()


@pytest.mark.parametrize("data", [b"[", b"[]", b'{"exited": "0"}', b"[" * 100_000, b" " * (2 << 20)], ids=len)
def test_breaking_the_channel_is_no_way_round_a_zero(record, data):
    with fronted(Scripted("ls").gateway(), record) as box:
        Chatter(box.openai()).step()
        box.channel.send(CONTROL, data)
        assert box.stopped() == ("limit", "damage")


def test_an_unknown_price_is_said_once(record):
    with fronted(Scripted(*[Reply("Hm.", usage=Usage(1))] * 2).gateway(), record, max_cost=1) as box:
        (agent := Chatter(box.openai())).step()
        agent.say("And?").step()
    assert [event.kind for event in box.events if isinstance(event, Notice)] == ["warning"]
