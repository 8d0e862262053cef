"""Requests that can never pass as they are, whatever the server calls that."""

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Compaction, Message, Result
from confucius.models.base import ContextOverflow
from tests.support.conversation import Conversation, commands
from tests.support.local import solve
from tests.support.servers import Fault, serve

TPM = "on tokens per min (TPM): Limit {:d}, {}Requested {:d}. The input or output tokens must be reduced."
CLAUDES = "This request would exceed the rate limit for your organization of 8,000 {} tokens per minute."
GEMINIS = "Quota exceeded for metric: generate_content_paid_tier_input_token_count, limit: {}, model: m"
AZURES = (
    "Requests have exceeded token rate limit of your current pricing tier. Please retry after 60 seconds."
)


def error(status, message):
    code = "rate_limit_exceeded" if status in (413, 429) else None
    return Fault("given", status=status, body={"error": {"message": message, "code": code}})


def after_growing(provider, fault, headers=None, *, answered=False, **settings):
    """A step with a prompt of over 10,000 tokens, which meets `fault` once."""
    with serve(provider, lambda seen: "ls") as server:
        chat = Conversation(server.connect(**settings))
        chat.step()
        chat.turns.append(Message("word " * 9000))
        chat.steps(answered)
        server.headers = headers
        server.inject(fault)
        return chat.step()


def claudes_headers(remaining):
    prefix = "anthropic-ratelimit-input-tokens"
    return {f"{prefix}-limit": 8000, f"{prefix}-remaining": remaining}


@pytest.mark.parametrize(
    ("provider", "fault", "headers", "answered"),
    [
        ("openai", error(429, f"Request too large {TPM.format(30_000, '', 30_001)}"), None, True),
        ("chat", error(413, f"Request too large {TPM.format(6000, '', 11_000)}"), None, False),  # Groq
        ("anthropic", error(429, CLAUDES.format("input")), None, False),
        ("anthropic", error(429, CLAUDES.format("input")), claudes_headers(8000), True),
        ("gemini", error(429, GEMINIS.format(8000)), None, False),
        ("azure", error(429, AZURES), {"x-ratelimit-limit-tokens": 8000}, False),
        ("chat", error(429, "Tokens per minute exceeded"), {"x-ratelimit-limit-tokens-minute": 8000}, False),
        (
            "litellm_proxy",
            error(429, "Limit type: tokens. Current limit: 8000, Remaining: 8000."),
            None,
            False,
        ),
    ],
)
def test_a_request_over_the_limit_on_tokens_is_an_overflow(provider, fault, headers, answered):
    with pytest.raises(ContextOverflow):
        after_growing(provider, fault, headers, answered=answered)


@pytest.mark.parametrize(
    ("provider", "fault", "headers", "answered"),
    [
        (
            "openai",
            error(429, f"Rate limit reached {TPM.format(12_000, 'Used 9000, ', 11_000)}"),
            None,
            False,
        ),
        ("openai", error(429, "On requests per min (RPM): Limit 3, Used 3, Requested 1."), None, False),
        ("anthropic", error(429, CLAUDES.format("output")), claudes_headers(8000), False),
        # What Claude reads from its cache does not count.
        ("anthropic", error(429, CLAUDES.format("input")), claudes_headers(10), True),
        ("gemini", error(429, GEMINIS.format(250_000)), None, False),
        ("azure", error(429, AZURES), {"x-ratelimit-limit-tokens": -1}, False),
        ("bedrock", Fault("throttle"), None, False),
    ],
)
def test_a_request_that_a_wait_lets_through_is_not_compacted(provider, fault, headers, answered):
    assert commands(after_growing(provider, fault, headers, answered=answered)) == ["ls"]


def test_a_limit_that_compaction_cannot_meet_is_not_graded():
    with pytest.raises(InfrastructureError, match="account's limit"):
        after_growing("gemini", error(429, GEMINIS.format(8000)), compaction="off")
    with pytest.raises(
        InfrastructureError, match="account's limit"
    ):  # nearly all of it is room for the reply
        after_growing("openai", error(429, TPM.format(30_000, "", 75_000)))
    with serve("gemini", [error(429, GEMINIS.format(0))]) as server, pytest.raises(SetupError, match="limit"):
        Conversation(server.connect()).step()


@pytest.mark.parametrize(
    "refuse",
    [
        lambda tokens: error(429, f"Request too large {TPM.format(8000, '', tokens)}"),
        lambda tokens: error(400, f"max_tokens must be at least 1, got {8000 - tokens}."),
        lambda tokens: error(422, "This conversation has grown too big for us."),
    ],
    ids=["rate limit", "no room for a reply", "new words"],
)
def test_a_rollout_compacts_and_finishes(tmp_path, refuse):
    def script(seen):
        if seen.usage.prompt > 8000:
            return refuse(seen.usage.prompt)
        return f"seq {seen.step}000 {seen.step}900" if seen.step < 12 else {"text": "Done."}

    with serve("chat", script) as server:
        ran = solve(tmp_path, server.connect(), tools=["bash"])
    assert ran.events[-1].reason == "done" and len(ran.events_of(Result)) == 12 and ran.events_of(Compaction)


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens must be at least 1, got -7584.",  # older vLLM
        "max_tokens must be at least 1, got 0. (parameter=max_tokens, value=0)",
        "max_new_tokens must be at least 0, got -12.",  # SGLang
        "Request prompt exceeds the KV memory budget: input_len=40000.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 32769.",  # TGI and Together
        "Current length is 40000 while limit is 32768",  # Cerebras
        "Prompt exceeds max length",  # Zhipu
        "Range of input length should be [1, 30720]",  # Alibaba
        "Request payload size exceeds the limit",  # Gemini
        "too many tokens: the size is over what this model takes",  # Cohere
        "The messages do not fit.",
        "Remaining tokens: -12",
    ],
)
def test_an_overflow_in_other_words(message):
    with pytest.raises(ContextOverflow):
        after_growing("chat", error(400, message))


@pytest.mark.parametrize(
    "message",
    [
        "temperature exceeds 2",
        "Reading the prompt failed: context deadline exceeded",
        "messages.3: an unknown role",
        "[{'msg': 'Field required', 'input': {'content': 'fix: too many tokens'}}]",
    ],
)
def test_other_rejections_of_a_large_prompt_are_faults(message):
    with pytest.raises(InfrastructureError):
        after_growing("chat", error(400, message))


def test_a_guess_at_an_overflow_is_dropped_once_a_shorter_prompt_fails_too(tmp_path):
    def script(seen):
        spent = sum(not each.fault for each in server.requests) > 5
        return (
            error(400, "Your tokens exceed today's share.") if spent else f"seq {seen.step}000 {seen.step}900"
        )

    with serve("chat", script) as server:
        end = solve(tmp_path, server.connect(), tools=["bash"]).events[-1]
    assert (end.status, end.reason) == ("failed", "infrastructure")


def test_a_resumed_rollout_knows_how_large_a_prompt_has_passed():
    with serve("chat", lambda seen: "ls") as server:
        chat = Conversation(server.connect(), output="word " * 5000)
        chat.steps(4)
        server.inject(error(400, "Your tokens exceed today's share."))
        with pytest.raises(InfrastructureError):
            Conversation(server.connect(), [chat.turns[0], *chat.turns[-2:]]).step()
