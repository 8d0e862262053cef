"""How servers of open models, and the routers in front of them, really answer."""

import json
import sys
from itertools import pairwise

import pytest

from confucius.errors import SetupError
from confucius.events.types import Message, Usage
from confucius.models import connect
from confucius.models.base import ContextOverflow
from confucius.models.failures import Garbled, classify
from confucius.settings import Settings
from tests.support import images
from tests.support.conversation import Conversation, commands
from tests.support.servers import Call, Fault, Say, bash, serve
from tests.support.servers.routers import Mistral


def recorded(what, server):
    """A real server's answer."""
    file = images.SHARED.with_name("server_replies.json")
    if not file.exists():
        images.unavailable("../shared/data/server_replies.json is not on this machine")
    (found,) = (
        each
        for each in json.loads(file.read_bytes())
        if each["what"].startswith(what) and each["server"].startswith(server)
    )
    return found


def answering(provider, reply):
    """The first step of a conversation with a server that sends these very bytes."""
    with serve(provider) as server:
        if reply["body"].startswith("data:"):
            server.answer, server.frame = lambda *_: [reply["body"]], str.encode
        else:
            server.inject(Fault("given", status=reply["status"], body=json.loads(reply["body"])))
        return Conversation(server.connect(retries=0)).step()


@pytest.mark.parametrize(("what", "reasoning"), [("Text and", ""), ("Reasoning and", "\nLet me think.\n")])
def test_vllms_real_replies(what, reasoning):
    body = json.loads((sent := recorded(what, "vLLM"))["body"])
    reply, choice = answering("vllm", sent), body["choices"][0]
    assert (commands(reply), reply.text.strip(), reply.reasoning) == (
        ["cat calc.py"],
        "I will look.",
        reasoning,
    )
    assert (reply.tokens.prompt, reply.tokens.sampled) == (body["prompt_token_ids"], choice["token_ids"])
    assert reply.native["message"] == {key: value for key, value in choice["message"].items() if value}


def test_llama_cpps_real_stream():
    reply = answering("chat", recorded("A sampled", "llama.cpp"))
    assert reply.text.startswith("I'm") and reply.usage == Usage(144, 672, 0, 34)


@pytest.mark.parametrize(
    ("provider", "what", "server", "kind", "words"),
    [
        ("vllm", "Context overflow", "vLLM", ContextOverflow, "4096"),
        ("chat", "Context overflow", "llama.cpp", ContextOverflow, "1024"),
        ("vllm", "No tool-call parser", "vLLM", SetupError, "--tool-call-parser.*can call tools"),
    ],
)
def test_real_errors(provider, what, server, kind, words):
    with pytest.raises(kind, match=words):
        answering(provider, recorded(what, server))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (
            ContextOverflow,
            "the model's context length is only 15000 tokens, resulting in a maximum input length of",
        ),
        (ContextOverflow, "Invalid request: Your request exceeded model token limit: 262144"),  # Moonshot
        (ContextOverflow, "Please reduce the length of the messages or completion."),  # Groq
        (
            ContextOverflow,
            "Prompt contains 9 tokens, too large for model with 8 maximum context length",
        ),  # Mistral
        (ContextOverflow, "This endpoint's maximum context length is 8 tokens."),  # OpenRouter
        (Garbled, "error parsing tool call: raw='{', err=unexpected end of JSON input"),  # Ollama
        (Garbled, "Failed to parse tool call arguments as JSON"),  # llama.cpp
        (SetupError, "library/gemma does not support tools"),  # Ollama
    ],
)
def test_each_servers_wording_is_known(kind, message):
    assert type(classify("m", "KEY", 400, {"error": {"message": message}}, {})) is kind


def test_an_error_of_an_unknown_shape_is_shown_whole():
    assert "out of memory" in str(classify("m", "KEY", 400, {"why": "out of memory"}, {}))


@pytest.mark.parametrize("status", [400, 500])
def test_any_refusal_of_a_prompt_larger_than_the_window_is_an_overflow(status):
    with serve("vllm", lambda seen: Fault("given", status=status, body={}), window=1000) as server:
        chat = Conversation(server.connect(retries=0), [Message("word " * 1000, "task")])
        assert chat.model.window == 1000
        server.window = 10_000
        with pytest.raises(ContextOverflow):
            chat.step()


def test_thinking_inside_the_content_goes_back_there():
    with Mistral([Say("Looking.", [bash("ls")]), "pwd"]) as server:
        chat = Conversation(server.connect())
        first, second, _ = chat.steps(3)
    assert (first.text, first.reasoning, second.text) == ("Looking.", "Let me think.", "")
    assert "".join(chat.heard).startswith("Looking.") and not server.rejections
    assert server.requests[1].body["messages"][2]["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Let me think."}]},
        {"type": "text", "text": "Looking."},
    ]


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
def test_each_prompt_extends_the_sampled_tokens_through_blanks_and_slips(provider):
    script = [Say("\n\n", [bash("ls")]), Say(), Say("<function=bash>"), Say("So", stop="length"), "ls"]
    with serve(provider, script) as server:
        tokens = [reply.tokens for reply in Conversation(server.connect()).steps(5)]
    for before, after in pairwise(tokens):
        assert after.prompt[: len(before.prompt + before.sampled)] == before.prompt + before.sampled


def test_a_server_that_refuses_its_own_repeated_id_gets_ours():
    with serve("chat", lambda seen: Call("bash", {}, "call_0")) as server:
        server.ids_repeat = False
        assert len(Conversation(server.connect(retries=0)).steps(3)) == 3
    assert len(server.rejections) == 1


@pytest.mark.parametrize(
    ("versions", "recorded"), [(["41"], "41"), (["41", "42"], "41,42"), (["default"], "40")]
)
def test_vllms_weight_versions_win_over_the_setting(versions, recorded):
    with serve("vllm") as server:
        server.weight_versions = versions
        assert Conversation(server.connect(weights_version="40")).step().tokens.weights == recorded


@pytest.mark.parametrize(
    ("provider", "window", "settings", "limit"),
    [
        ("vllm", 8192, {}, 2048),
        ("sglang", 1_000_000, {}, 16_384),
        ("ollama", 1_000_000, {}, 8192),
        ("vllm", 8192, {"max_tokens": 5000}, 5000),
        ("vllm", 8192, {"sampling": {"max_completion_tokens": 9}}, None),
        ("openrouter", 8192, {}, None),
        ("chat", 8192, {}, None),
    ],
)
def test_a_self_hosted_model_always_has_an_output_limit(provider, window, settings, limit):
    with serve(provider, window=window) as server:
        Conversation(server.connect(**settings)).step()
    assert server.requests[0].body.get("max_tokens") == limit


def test_ollama_is_not_left_to_drop_the_start_of_a_prompt():
    with serve("ollama", lambda seen: "ls") as server:
        server.truncates_at = 4096
        with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
            Conversation(server.connect(), [Message("word " * 5000, "task")]).step()
        chat = Conversation(server.connect(), output="word " * 5000)
        chat.step()
        with pytest.raises(ContextOverflow, match="4,096"):
            chat.step()
    assert len(server.requests) == 2


def test_an_ollama_that_does_not_tell_its_length_needs_a_context_limit():
    with serve("ollama", lambda seen: "ls") as server:
        server.tells_length = False
        with pytest.raises(SetupError, match="set context_limit"):
            Conversation(server.connect()).step()
        assert Conversation(server.connect(context_limit=3000)).step().calls


def test_openrouter_gives_its_own_cost_and_window():
    with serve("openrouter", window=200_000) as server:
        chat = Conversation(server.connect())
        assert (chat.model.window, chat.step().cost) == (200_000, server.price)
        assert Conversation(server.connect(prices={"input": 0, "output": 0})).step().cost == 0
        server.price = 0
        assert chat.step().cost == 0


@pytest.mark.parametrize("provider", ["openrouter", "litellm_proxy"])
def test_a_router_gets_cache_marks_for_claude_alone(provider):
    with serve(provider, ["a", ["b", "c"], "d"]) as server:
        Conversation(server.connect()).steps(4)
        Conversation(server.connect(cache=False)).step()
        server.model = "google/gemini"
        Conversation(server.connect()).step()
    assert [seen.marks for seen in server.requests] == [[0, 1], [0, 1, 3], [0, 1, 3, 6], [0, 1, 6, 8], [], []]


def test_geminis_garbled_call_through_a_router_is_a_slip():
    ending = {"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}
    with serve("openrouter") as server:
        server.answer = lambda *_: [ending]
        assert Conversation(server.connect(retries=0)).step().rejection == "MALFORMED_FUNCTION_CALL"


def test_a_region_of_vertex_costs_a_tenth_more():
    with serve("vertex", model="claude-haiku-4-5@20251001") as server:
        usual, regional = (
            Conversation(connect(server.settings(), server.environ | {"CLOUD_ML_REGION": region})).step().cost
            for region in ("", "europe-west1")
        )
    assert regional == pytest.approx(usual * 1.1) and "/locations/europe-west1/" in server.requests[1].path


@pytest.mark.parametrize(
    ("model", "environ", "advice"),
    [
        ("groq/llama", {}, "chat/<name>"),
        ("vertex/claude", {}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("vertex/claude", {"ANTHROPIC_VERTEX_PROJECT_ID": "p"}, "CLOUDSDK_AUTH_ACCESS_TOKEN"),
        ("litellm_proxy/m", {}, "LITELLM_PROXY_API_BASE"),
        ("openrouter/a/b", {}, "OPENROUTER_API_KEY"),
    ],
)
def test_a_missing_part_of_the_set_up_is_named(monkeypatch, model, environ, advice):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(SetupError, match=advice):
        connect(Settings(model=model), environ)
