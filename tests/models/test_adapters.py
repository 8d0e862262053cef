"""What is particular to one provider."""

from dataclasses import replace
from itertools import pairwise

import pytest

from confucius.events.types import Message, Reply, Tokens
from tests.support.conversation import Conversation, commands
from tests.support.servers import Fault, Say, bash, serve

ADAPTIVE = {"type": "adaptive", "display": "summarized"}
LONG_TASK = [Message("A long task. " * 400, "task")]


@pytest.mark.parametrize(
    ("provider", "model", "effort", "thinking"),
    [
        ("anthropic", "claude-opus-5-6", "", ADAPTIVE),
        ("anthropic", "claude-sonnet-5", "none", {"type": "disabled"}),
        ("bedrock", "global.anthropic.claude-sonnet-5-5", "none", {"type": "between_tools"}),
        ("anthropic", "claude-haiku-4-5", "", None),
        ("anthropic", "claude-sonnet-4-20250514", "max", {"type": "enabled", "budget_tokens": 24_000}),
        ("anthropic", "another-makers-model", "", None),
        ("bedrock", "us.anthropic.claude-opus-4-6-v1", "", ADAPTIVE),
        (
            "bedrock",
            "us.anthropic.claude-opus-4-5-20251101-v1:0",
            "low",
            {"type": "enabled", "budget_tokens": 2000},
        ),
        ("bedrock", "arn:aws:bedrock:us-east-1:1:application-inference-profile/x", "high", ADAPTIVE),
        ("deepseek", "deepseek-flash", "none", {"type": "disabled"}),
    ],
)
def test_thinking_suits_the_model(provider, model, effort, thinking):
    with serve(provider, ["ls"], model=model) as server:
        Conversation(server.connect(effort=effort)).steps(2)
    assert server.requests[1].body.get("thinking") == thinking


def test_an_older_claude_takes_a_temperature():
    with serve("anthropic", model="claude-haiku-4-5") as server:
        Conversation(server.connect(sampling={"temperature": 0.2})).step()
    assert server.requests[0].body["temperature"] == 0.2


def test_the_cache_survives_many_parallel_calls_and_serves_other_rollouts():
    with serve("anthropic", ["ls", [f"cat {n}" for n in range(30)], "ls"]) as server:
        replies = Conversation(server.connect(), LONG_TASK).steps(4)
        other = Conversation(server.connect(), LONG_TASK).step()
        uncached = Conversation(server.connect(cache=False), LONG_TASK).steps(2)
    assert all(later.usage.cache_read == earlier.usage.prompt for earlier, later in pairwise(replies))
    assert other.usage.cache_read == other.usage.prompt
    assert all(reply.usage.input == reply.usage.prompt for reply in uncached)


def test_thinking_with_no_text_goes_back_too():
    with serve("anthropic", [Say("", [bash("ls")], thinking="")]) as server:
        Conversation(server.connect()).steps(2)
    assert [block.text for block in server.requests[1].thinking] == [""]


@pytest.mark.parametrize("change", ["system", "result"])
def test_thinking_that_the_server_rejects_is_dropped_once_and_for_good(change):
    with serve("anthropic", list("abcde")) as server:
        chat = Conversation(server.connect(retries=0))
        chat.steps(2)
        if change == "system":
            chat.system = "Another prompt."
        else:
            chat.turns[2] = replace(chat.turns[2], output="changed, with no word of it")
        assert commands(*chat.steps(3)) == list("cde")
    assert len(server.rejections) == 1 and "bound to a different conversation" in server.rejections[0]
    assert [len(seen.thinking) for seen in server.requests] == [0, 1, 2, 0, 1, 2]


def test_another_models_reply_leaves_no_gap():
    with serve("anthropic", lambda seen: "ls") as server:
        chat = Conversation(server.connect())
        chat.step()
        chat.turns += [Reply("By another.", native={"origin": "anthropic/other"}), Message("Go on.")]
        chat.steps(2)
    assert [len(seen.thinking) for seen in server.requests] == [0, 0, 1]


def test_reasoning_that_openai_cannot_decrypt_is_dropped():
    with serve("openai", list("abc")) as server:
        chat = Conversation(server.connect(retries=0))
        chat.step().native["output"][0]["encrypted_content"] = "another account's"
        assert commands(*chat.steps(2)) == list("bc")
    assert len(server.rejections) == 1 and len(server.requests[-1].thinking) == 1


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
def test_the_servers_own_tokens_are_recorded(provider):
    with serve(provider, [Say("Look.", [bash("ls")]), "pwd", "id"], window=32_768) as server:
        chat = Conversation(
            server.connect(sampling={"temperature": 0.7, "top_k": 20}, weights_version="step-9")
        )
        assert (chat.model.window, server.connect(max_tokens=768).window) == (32_768, 32_000)
        replies = chat.steps(2)
        chat.compact("A summary.", keep=2)
        replies.append(chat.step())
    tokens = [reply.tokens for reply in replies]
    assert tokens == [Tokens(**seen.tokens, temperature=0.7, weights="step-9") for seen in server.requests]
    so_far = tokens[0].prompt + tokens[0].sampled
    assert tokens[1].prompt[: len(so_far)] == so_far != tokens[2].prompt[: len(so_far)]
    assert server.requests[0].body["top_k"] == 20


def test_the_servers_weights_version_wins():
    with serve("sglang") as server:
        chat = Conversation(server.connect())
        assert chat.step().tokens.weights is None
        server.weight_versions = ["41"]
        assert Conversation(server.connect(weights_version="40")).step().tokens.weights == "41"


@pytest.mark.parametrize("ids", [{}, {"token_ids": [7]}])
def test_an_incomplete_record_of_tokens_is_no_record(ids):
    def add_tokens(answer, choice, body, prompt, **_):
        choice.update(ids, prompt_token_ids=prompt)

    with serve("vllm", ["ls"]) as server:
        server.add_tokens = add_tokens
        reply = Conversation(server.connect()).step()
    assert (commands(reply), reply.tokens) == (["ls"], None)


def test_a_call_without_usage_has_no_known_cost():
    with serve("gpt-4o") as server:
        server.counts = lambda usage: None
        assert Conversation(server.connect()).step().cost is None


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_attempts_that_fail_midway_are_paid_for_once(provider):
    script = [Fault("throttle"), Fault("half_drop"), Fault("half_error"), "ls", "pwd"]
    with serve(provider, script) as server:
        prices = {"input": 1e6, "output": 0}  # a dollar for each token of a prompt
        first, second = Conversation(server.connect(prices=prices)).steps(2)
    assert (first.cost, second.cost) == (3 * first.usage.prompt, second.usage.prompt)


def ending_first_with(server, reason):
    reasons, add_tokens = [reason], server.add_tokens

    def change(answer, choice, *rest, **named):
        add_tokens(answer, choice, *rest, **named)
        choice["finish_reason"] = reasons.pop() if reasons else choice["finish_reason"]

    server.add_tokens = change


@pytest.mark.parametrize("reason", ["abort", "server_interrupted"])
def test_a_reply_that_sglang_gave_up_on_is_paid_for_and_asked_for_again(reason):
    with serve("sglang", ["ls"]) as server:
        ending_first_with(server, reason)
        reply = Conversation(server.connect(prices={"input": 1e6, "output": 0})).step()
    assert (len(server.requests), reply.cost) == (2, 2 * reply.usage.prompt)


def test_a_reply_that_vllm_cut_for_looping_is_not_whole():
    with serve("vllm", ["ls"]) as server:
        ending_first_with(server, "repetition")
        assert Conversation(server.connect()).step().stop == "length"


@pytest.mark.parametrize("style", ["repeats itself", "has no index", "sends objects"])
def test_odd_ways_to_stream_calls(style):
    def deltas(index, call):
        name, arguments = call["function"].values()
        if style == "repeats itself":
            pieces = [arguments[:5], arguments[5:], ""]
            return [
                {"index": index, **call, "function": {"name": name, "arguments": piece}} for piece in pieces
            ]
        if style == "has no index":
            return [
                {"function": {"name": name, "arguments": piece}} for piece in (arguments[:5], arguments[5:])
            ]
        return [{"index": index, "function": {"name": name, "arguments": {"command": "ab"[index]}}}]

    with serve("chat", [["a", "b"]]) as server:
        server.call_deltas = deltas
        assert commands(Conversation(server.connect()).step()) == ["a", "b"]
