"""A call's cost is what its terms make it, or unknown."""

import pytest

from confucius.errors import SetupError
from confucius.events.types import Message, Usage
from confucius.models import catalog
from confucius.models.preflight import preflight
from confucius.models.terms import asked
from confucius.models.transport import Transport
from confucius.settings import Settings
from tests.support.conversation import Conversation
from tests.support.servers import Fault, serve

LONG_TASK = [Message("word " * 2000, "task")]


def step(provider, reply=None, usage=None, headers=None, *, model=None, script=("ls",), **settings):
    """The first step with a server that adds these fields to its reply, and to the reply's usage."""

    def change(event):
        body = event.get("message") or event.get("response") or event
        if body.get("usage") and event.get("type") != "message_delta":
            body.update(reply or {})
            body["usage"].update(usage or {})

    with serve(provider, script, model=model) as server:
        server.headers = headers
        server.rewrite(change)
        return Conversation(server.connect(**settings), LONG_TASK).step()


def tier(name):
    return {"service_tier": name}


@pytest.mark.parametrize(
    ("provider", "given", "factor"),
    [
        ("openai", {"sampling": tier("priority"), "reply": tier("priority")}, 2),
        ("openai", {"sampling": tier("fast"), "reply": tier("priority")}, 2),
        ("openai", {"reply": tier("priority")}, 2),  # the project's default
        ("openai", {"sampling": tier("priority"), "reply": tier("default")}, 1),  # it was too busy
        ("openai", {"sampling": tier("priority")}, None),
        ("openai", {"sampling": tier("auto")}, 1),
        ("openai", {"reply": tier("ultrafast")}, 3),
        ("openai", {"reply": tier("scale")}, None),
        ("openai", {"reply": tier("flex")}, None),
        ("openai", {"reply": tier("flex"), "model": "gpt-6.1-sol"}, 0.5),
        ("openai", {"reply": tier("priority"), "model": "gpt-5.5"}, 2.5),
        ("gpt-4o", {"reply": tier("priority")}, 1.7),
        ("azure", {"reply": tier("priority")}, None),
        ("azure", {"headers": {"x-ms-served-model": "gpt-6.2-astra"}}, 4),
        ("gemini", {"sampling": tier("flex"), "headers": {"x-gemini-service-tier": "flex"}}, 0.5),
        ("anthropic", {"usage": {"service_tier": "standard", "inference_geo": "not_available"}}, 1),
        ("anthropic", {"usage": tier("priority")}, None),
        ("anthropic", {"usage": {"inference_geo": "us"}}, 1.1),
        ("anthropic", {"sampling": {"inference_geo": "us"}}, 1.1),
        ("anthropic", {"usage": {"inference_geo": "mars"}}, None),
        ("anthropic", {"usage": {"speed": "fast", "inference_geo": "us"}, "model": "claude-opus-5-5"}, 2.2),
        ("anthropic", {"usage": {"speed": "fast"}}, None),
        ("anthropic", {"reply": {"model": "claude-opus-5-5"}}, 2),
        ("anthropic", {"usage": {"iterations": [{"type": "compaction"}, {"type": "message"}]}}, None),
        ("anthropic", {"usage": {"server_tool_use": {"web_search_requests": 0}}}, 1),
        (
            "deepseek",
            {"usage": {"cache_creation": 0, "server_tool_use": [], "input_tokens_details": "none"}},
            1,
        ),
        ("bedrock", {"headers": {"X-Amzn-Bedrock-Service-Tier": "default"}}, 1),
        ("bedrock", {"headers": {"X-Amzn-Bedrock-Service-Tier": "reserved"}}, None),
        ("bedrock", {"headers": {"X-Amzn-Bedrock-PerformanceConfig-Latency": "optimized"}}, None),
    ],
)
def test_the_terms_of_a_call_set_its_price(provider, given, factor):
    reply = step(provider, **given)
    ordinary = catalog.cost(reply.model, reply.usage)
    assert ordinary and reply.cost == (factor and pytest.approx(ordinary * factor))


@pytest.mark.parametrize(
    ("address", "factor"),
    [
        ("https://api.openai.com/v1", 1),
        ("https://eu.api.openai.com/v1", 1.1),
        ("https://jp.api.openai.com/v1", None),
        ("https://mine.openai.azure.com/openai/v1", 1),
        ("https://mine.openai.azure.us/openai/v1", None),
    ],
)
def test_a_regional_address_has_its_own_price(address, factor):
    name = "azure/gpt-6.2-sol" if "azure" in address else "openai/gpt-6.2-sol"
    cost = catalog.cost(name, Usage(input=1000), terms=asked({}, address))
    assert cost == (factor and pytest.approx(0.002 * factor))


@pytest.mark.parametrize(
    ("model", "address", "prices", "is_said"),
    [
        ("azure/gpt-6.2-sol", "https://mine.openai.azure.com", {}, True),
        ("azure/gpt-6.2-sol", "https://mine.openai.azure.com", {"input": 1, "output": 1}, False),
        ("openai/gpt-6.2-sol", "https://reseller.invalid/v1", {}, True),
        ("openai/unlisted", "https://reseller.invalid/v1", {}, False),
        ("openai/gpt-6.2-sol", "", {}, False),
        ("anthropic/claude-sonnet-5-5", "", {}, False),
    ],
)
def test_a_price_that_is_only_assumed_is_said_to_be(monkeypatch, model, address, prices, is_said):
    monkeypatch.setattr(Transport, "listing", lambda _: [])  # so that no request is made
    keys = dict.fromkeys(("AZURE_OPENAI_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "made-up")
    warnings = preflight(Settings(model=model, base_url=address, prices=prices), keys)
    assert ["set `prices`" in each for each in warnings] == [True] * is_said


def test_a_cache_that_is_kept_for_longer_costs_more():
    claude = step("anthropic", usage={"cache_creation": {"ephemeral_1h_input_tokens": 1000}})
    assert claude.cost == pytest.approx(catalog.cost(claude.model, claude.usage) + 1000 * (4 - 2.5) / 1e6)
    gpt = step("openai", sampling={"prompt_cache_options": {"ttl": "12h"}})
    assert gpt.cost == pytest.approx((gpt.usage.cache_write * 5 + gpt.usage.output * 10) / 1e6)


def test_the_users_prices_hold_in_any_tier():
    reply = step("openai", tier("scale"), prices={"input": 0, "output": 1e6})
    assert reply.cost == reply.usage.output


def test_a_budget_is_refused_in_a_tier_with_no_price():
    with serve("openai") as server:
        assert preflight(server.settings(sampling=tier("priority")), server.environ, budget=True) == []
        with pytest.raises(SetupError, match="price of openai"):
            preflight(server.settings(sampling=tier("scale")), server.environ, budget=True)


def test_a_failed_attempt_of_unknown_cost_leaves_the_cost_unknown():
    tiers = iter(["priority", "standard", "standard"])
    with serve("anthropic", [Fault("half_drop"), "ls"]) as server:
        server.rewrite(
            lambda event: "message" in event and event["message"]["usage"].update(tier(next(tiers)))
        )
        first, second = Conversation(server.connect()).steps(2)
    assert first.cost is None and second.cost > 0


def test_a_reply_whose_prompt_was_not_counted_has_no_price():
    assert step("gpt-4o", usage={"prompt_tokens": None, "total_tokens": None}).cost is None


@pytest.mark.parametrize(
    "place",
    [
        lambda counts: {"choices": [{"delta": {}, "usage": counts}]},  # Moonshot
        lambda counts: {"x_groq": {"usage": counts}},
    ],
    ids=["choice", "x_groq"],
)
def test_usage_is_found_wherever_the_server_puts_it(place):
    counts = {"prompt_tokens": 900, "completion_tokens": 20, "cached_tokens": 800}
    with serve("chat") as server:
        server.rewrite(lambda event: event.pop("usage", None) and event.update(place(counts)))
        reply = Conversation(server.connect(prices={"input": 10, "cache_read": 1, "output": 100})).step()
    assert (reply.usage, reply.cost) == (Usage(100, 800, 0, 20), pytest.approx(3800 / 1e6))


def test_litellm_is_asked_for_the_cost_and_its_zero_is_unknown():
    with serve("litellm_proxy") as server:
        chat = Conversation(server.connect())
        assert chat.step().cost == server.price
        server.passes_through = True
        assert chat.step().cost == server.price
        server.price = 0
        assert chat.step().cost is None
    assert step("litellm_proxy", usage={"cache_creation_input_tokens": 500}).usage.cache_write == 500
