"""What every adapter must do, through its real SDK: directly, and through the gateway."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import decode, dumps
from confucius.events.mistakes import slip_of
from confucius.events.types import Message, Reply, Result, ToolCall, Usage
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.server import listening
from confucius.models.base import ContextOverflow, Request
from confucius.models.gateway import GatewayModel
from confucius.models.preflight import preflight
from tests.support.conversation import SYSTEM, Conversation, commands
from tests.support.servers import KEY, PROVIDERS, VARIANTS, Call, Fault, Say, bash, serve

CLAUDE = ("anthropic", "bedrock", "vertex")
SELF_HOSTED = ("vllm", "sglang")
KEEP_IDS = (*SELF_HOSTED, "chat", "ollama", "openrouter", "litellm_proxy")


@pytest.fixture(params=[*PROVIDERS, *(pytest.param(name, marks=pytest.mark.slow) for name in VARIANTS)])
def provider(request):
    return request.param


@pytest.fixture(params=["direct", "gateway"])
def talk(request, provider, tmp_path):
    """talk(script) -> the server, and a conversation with it. The server must reject nothing."""
    strict, sockets = [], count()

    def start(script=(), *, server=None, turns=None, window=1_000_000, rejects=False, **settings):
        server = server or stack.enter_context(serve(provider, script, window=window))
        strict.extend([] if rejects else [server])
        model = direct = server.connect(**settings)
        if request.param == "gateway":
            path = tmp_path / str(next(sockets))
            session = Gateway(lambda _: direct).open(server.settings(max_cost=0), path.with_suffix(".jsonl"))
            stack.enter_context(listening(stack.enter_context(session), path))
            model = stack.enter_context(closing(GatewayModel(path)))
        return server, Conversation(model, turns)

    with ExitStack() as stack:
        yield start
    assert [server.rejections for server in strict] == [[]] * len(strict)


def test_text_calls_and_usage_arrive_whole(talk, provider):
    awkward = 'echo "né 🙂" \\ \t\n'
    server, chat = talk(
        [Say("Looking → now.", [bash("ls", timeout=5), bash(awkward), bash("ls")]), Say("Done.")]
    )
    first, last = chat.steps(2)
    assert [call.arguments for call in first.calls] == [
        {"command": "ls", "timeout": 5},
        {"command": awkward},
        {"command": "ls"},
    ]
    assert (first.text, first.stop, last.text, last.calls) == ("Looking → now.", "done", "Done.", [])
    assert "".join(chat.heard) == "Looking → now.Done."
    assert [first.usage, last.usage] == [seen.usage for seen in server.requests]
    assert first.model == chat.model.name == server.name and first.seconds > 0
    assert (first.cost is None) == (provider in (*SELF_HOSTED, "chat", "ollama")) and first.cost != 0
    seen = server.requests[1]
    assert (seen.system, seen.tools, seen.results) == (SYSTEM, ["bash"], ["ok"] * 3)
    assert '"timeout"' in seen.blocks[0].text


def test_a_throttled_call_is_sent_again_unchanged(talk):
    notes = []
    server, chat = talk(["ls", Fault("throttle", times=2), Fault("overloaded"), "pwd"], on_retry=notes.append)
    assert commands(*chat.steps(2)) == ["ls", "pwd"]
    assert len(server.requests) == 5 and len({seen.raw for seen in server.requests[1:]}) == 1
    assert len(notes) == 3 and "429" in notes[0] and "Retry 3 of 8" in notes[2]


def test_only_a_real_overflow_is_one(talk):
    server, chat = talk(["ls", "pwd"], window=500, rejects=True)
    chat.output = "x" * 4000
    chat.step()
    with pytest.raises(ContextOverflow):
        chat.step()
    # Ollama has told its length, so it is not sent what it could cut.
    assert server.rejections == ([] if server.provider == "ollama" else ["overflow"])
    chat.turns[-1], chat.edited = replace(chat.turns[-1], output="(hidden)"), 3
    assert commands(chat.step()) == ["pwd"]


def test_half_a_reply_is_discarded(talk):
    half = Say("Half of this.", [bash("touch first"), bash("touch second")])
    kinds = ["half_error", "half_drop", "half_close", "half_garbage"]
    server, chat = talk([*(Fault(kind, say=half) for kind in kinds), Say("Whole.", [bash("ls")])])
    reply = chat.step()
    assert (reply.text, commands(reply)) == ("Whole.", ["ls"])
    assert [seen.fault for seen in server.requests] == [*kinds, None]
    chat.step()
    assert "touch" not in server.requests[-1].text


def test_silence_is_given_up_on(talk):
    notes = []
    script = [Fault("half_silence", say=Say("Half.", [bash("touch x")])), "ls"]
    _, chat = talk(script, stall_timeout=0.05, retries=200, on_retry=notes.append)
    assert commands(chat.step()) == ["ls"]
    assert "stall_timeout" in notes[0]


def test_retries_are_bounded(talk):
    server, chat = talk([Fault("error", times=9), "ls"], retries=2)
    with pytest.raises(InfrastructureError, match=r"500.*Gave up after 3 attempts"):
        chat.step()
    assert len(server.requests) == 3


def test_a_call_that_was_cut_off_is_not_repaired(talk):
    cut = '{"command": "cat > main.py <<EOF\\nprint(1'
    _, chat = talk([Say("", [bash("ls"), Call("bash", cut)], stop="length"), Say(stop="length"), "pwd"])
    reply, only_thinking, last = chat.steps(3)
    assert reply.stop == only_thinking.stop == "length"
    assert (reply.calls[1].arguments, reply.calls[1].malformed) == ({}, cut)
    assert commands(last) == ["pwd"]


def test_nothing_blank_is_sent(talk):
    server, chat = talk([Say(" \n", [bash("true")]), Say(""), Say("\n", thinking=None), "ls"])
    chat.output, chat.system = "", " "
    assert [reply.text for reply in chat.steps(3)] == ["", "", ""]
    chat.turns += [Message(" "), Message("A hint.", "user")]
    assert commands(chat.step()) == ["ls"]
    chat.turns.append(Message("After the results."))
    chat.step()
    assert server.requests[-1].results == ["(empty)"] * 2
    assert server.requests[-1].blocks[-1].text == "After the results."


def test_bad_arguments_are_marked_and_the_run_goes_on(talk):
    broken = ['{"command": ls}', '["ls"]', '{"timeout": NaN}', '{"timeout": 1e999}', "[" * 5000]
    broken.append('{"command": ' + "[" * 200 + "]" * 200 + "}")
    calls = [Call("bash", text) for text in broken] + [bash("a\0b"), Call("bash", ""), Call("made.up!", {})]
    _, chat = talk([calls, "ls"])
    reply, last = chat.steps(2)
    assert [call.malformed for call in reply.calls] == [*broken, None, None, None]
    assert [call.arguments for call in reply.calls[-3:]] == [{"command": "a\0b"}, {}, {}]
    assert (reply.calls[-1].name, commands(last)) == ("made.up!", ["ls"])


def test_call_ids_are_unique_in_a_run(talk):
    same = "call_the_same_id_every_time"
    calls = [Call("bash", {"command": str(n)}, id) for n, id in enumerate([same, same, "", "call_0"])]
    server, chat = talk([calls] * 3)
    replies = chat.steps(2)
    _, resumed = talk(server=server, turns=chat.turns)
    replies += resumed.steps(2)
    assert commands(*replies) == list("0123") * 3
    assert len({call.id for reply in replies for call in reply.calls} - {""}) == 12


def test_a_servers_own_call_ids_go_back_unchanged_even_when_they_repeat(talk, provider):
    ids = ["functions.bash:0", "functions.bash:1", "functions.bash:0", "call_7"]
    if provider not in KEEP_IDS:  # these take only unique ids, and only of the form that they make
        ids = [f"call_of_the_server_{n}" for n in range(4)]
    server, chat = talk([Call("bash", {"command": "ls"}, each) for each in ids])
    chat.steps(3)
    _, resumed = talk(server=server, turns=[decode(json.loads(dumps(turn))) for turn in chat.turns])
    resumed.steps(2)
    for kind in ("call", "result"):
        assert [block.id for block in server.requests[-1].blocks if block.kind == kind] == ids


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (
            400,
            {"code": "tool_use_failed", "message": "Failed.", "failed_generation": "bash{prompt is too long"},
        ),
        (500, {"type": "server_error", "message": "Failed to parse input at pos 3: bash{prompt is too long"}),
    ],
)
def test_a_call_that_the_server_cannot_read_is_the_models_slip(talk, status, error):
    server, chat = talk(lambda seen: "ls")
    server.inject(Fault("given", status=status, body={"error": error}))
    garbled, sound = chat.steps(2)
    assert slip_of(garbled) == "garbled_call" and garbled.rejection.endswith("bash{prompt is too long")
    assert commands(sound) == ["ls"] and len(server.requests) == 2


def test_an_overflow_in_unknown_words_is_known_by_our_own_count(talk):
    unknown = Fault("given", body={"error": {"message": "We serve 15000 tokens at the most."}})
    server, chat = talk(lambda seen: "ls")
    chat.step()
    server.inject(unknown, unknown)
    with pytest.raises(InfrastructureError, match="15000"):
        chat.step()
    chat.turns.append(Message("word " * 12_000))
    with pytest.raises(ContextOverflow, match="15000"):
        chat.step()


def test_an_error_shows_the_servers_whole_reason(talk):
    reason = "First. " + "Then more. " * 150 + "The middle matters. " + "And more. " * 150 + "Last."
    server, chat = talk()
    server.inject(Fault("given", body={"error": {"message": "Provider error", "metadata": {"raw": reason}}}))
    with pytest.raises(SetupError, match=reason):
        chat.step()


def test_a_server_that_answers_passes_the_preflight_with_no_completion(provider):
    with serve(provider) as server:
        assert preflight(server.settings(), server.environ) == [] == server.requests
        server.page = lambda path: None
        assert preflight(server.settings(), server.environ) == []
    with pytest.raises(SetupError, match=f"{server.url}.*refused"):
        preflight(server.settings(), server.environ)


def test_lone_surrogates_go_neither_way(talk):
    server, chat = talk([Say("a\ud83d b", [bash("echo \udc80")], thinking=None), "ls"])
    chat.output = "out \udcff"
    reply = chat.steps(2)[0]
    assert (reply.text, commands(reply)) == ("a\ufffd b", ["echo \ufffd"])
    assert server.requests[1].results == ["out \ufffd"]


def test_reasoning_goes_back_unchanged_and_in_order(talk, provider):
    script = [Say("", [bash("ls")], thinking=f"Thought {n}.", redacted=n == 1) for n in range(3)]
    server, chat = talk(script)
    replies = chat.steps(3)
    # As after a resume: a new model, and turns that have been through the log.
    _, resumed = talk(server=server, turns=[decode(json.loads(dumps(turn))) for turn in chat.turns])
    resumed.step()
    expected = {
        **dict.fromkeys(CLAUDE, ["Thought 0.", "Thought 1.", "", "Thought 2."]),  # noqa: RUF024
        "gemini": [""] * 3,
        "gpt-4o": [],
    }.get(provider, ["Thought 0.", "Thought 1.", "Thought 2."])
    assert [block.text for block in server.requests[-1].thinking] == expected
    assert server.requests[-1].blocks[: len(server.requests[-2].blocks)] == server.requests[-2].blocks
    assert replies[0].reasoning == ("" if provider in ("gemini", "gpt-4o") else "Thought 0.")


def test_after_an_edit_bound_reasoning_is_dropped(talk, provider):
    server, chat = talk([Say("", [bash(str(n))], thinking=f"Thought {n}.", redacted=True) for n in range(7)])
    chat.steps(3)
    chat.turns[2], chat.edited = replace(chat.turns[2], output="(hidden)"), len(chat.turns)
    chat.steps(2)
    if provider in CLAUDE:
        assert [block.text for block in server.requests[-1].thinking] == ["Thought 3.", ""]
    else:
        assert len(server.requests[-1].thinking) == (0 if provider == "gpt-4o" else 4)
    summary = chat.summarize()
    assert server.requests[-1].summary and server.requests[-1].tools == ["bash"] and not summary.calls
    chat.compact(summary.text, keep=2)
    assert commands(*chat.steps(2)) == ["5", "6"]


def test_a_history_from_other_models_converts(talk):
    turns = [Message("The task.", "task")]
    for n, native in enumerate([None, {"origin": "replay"}, {"origin": "x/y", "content": 1, "output": 2}]):
        call = ToolCall(f"functions.bash:{n}" + "x" * 60, "bash", {"command": f"echo {n}"})
        turns += [Reply(f"Step {n}.", [call], "Why.", native=native), Result(call.id, "bash", str(n))]
    turns += [Reply(), Message("Go on."), Reply("Text alone."), Message("More.")]
    server, chat = talk(lambda seen: "ls", turns=turns)
    chat.steps(2)
    assert server.requests[0].results == ["0", "1", "2"]
    assert all(
        f"Step {n}." in server.requests[0].text and f"echo {n}" in server.requests[0].text for n in "012"
    )


def test_a_refusal_has_no_calls(talk):
    _, chat = talk([Say("Half", [bash("rm -r x")], stop="refusal")])
    reply = chat.step()
    assert (reply.stop, reply.calls) == ("refusal", []) and reply.usage.output > 0


def test_faults_that_every_task_would_meet_are_set_up_errors(talk):
    server, chat = talk(["ls"])
    for kind in ("bad_key", "spend_cap", "unknown_model", "invalid"):
        server.inject(Fault(kind))
        with pytest.raises(SetupError) as error:
            chat.step()
        assert (
            KEY not in str(error.value) and "\n" not in str(error.value) and server.name in str(error.value)
        )
    chat.step()
    server.inject(Fault("invalid"))
    with pytest.raises(InfrastructureError, match="calls this request invalid"):
        chat.step()
    assert len(server.requests) == 6


def test_a_request_may_have_no_tools(talk):
    server, chat = talk()
    assert chat.model.complete(Request("", [], [Message("Hello.")], purpose="summary")).text
    assert server.requests[0].tools == []


def test_settings_reach_the_server(talk, provider):
    prices = {"input": 1, "output": 1e6}
    server, chat = talk(effort="high", max_tokens=4321, sampling={"service_tier": "auto"}, prices=prices)
    reply = chat.step()
    body = server.requests[0].body
    limits = [
        body[key] for key in ("max_tokens", "max_output_tokens", "max_completion_tokens") if key in body
    ]
    efforts = body.get("output_config") or body.get("reasoning") or {"effort": body["reasoning_effort"]}
    assert (limits, efforts, body["service_tier"]) == ([4321], {"effort": "high"}, "auto")
    assert reply.cost == pytest.approx(reply.usage.output + reply.usage.prompt / 1e6)


def test_a_hundred_steps_are_read_from_the_cache(provider):
    with serve(provider, [f"cat file{n}" for n in range(100)]) as server:
        task = [Message("A line of the issue.\n" * 800, "task")]  # Gemini caches nothing under 4,096 tokens
        replies = Conversation(server.connect(), task, "a line of output\n" * 15).steps(100)
    usage = sum((reply.usage for reply in replies), Usage())
    assert usage.cache_read / usage.prompt >= 0.95


def test_tls_is_verified(provider):
    with serve(provider, ["ls"], tls=True) as server:
        with pytest.raises(SetupError, match=r"Cannot trust .*ca_file"):
            Conversation(server.connect(ca_file="")).step()
        assert not server.requests
        assert commands(Conversation(server.connect()).step()) == ["ls"]
