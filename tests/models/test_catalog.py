from datetime import UTC, datetime

import pytest

from confucius.errors import SetupError
from confucius.events.types import Usage
from confucius.models.catalog import Rates, cost, given_rates, window
from confucius.models.providers import PROVIDERS
from confucius.settings import Settings

# Each count has its own digit, so a rate on the wrong one shows.
SHORT = Usage(input=1_000, cache_read=10_000, cache_write=100, output=10)
LONG = Usage(input=300_000, output=1_000)
PEAK = datetime(2026, 12, 23, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    ("name", "usage", "when", "micro_usd"),
    [
        ("anthropic/claude-opus-5-5", SHORT, PEAK, 4000 + 2000 + 500 + 200),
        ("anthropic/claude-opus-5", SHORT, PEAK, 5000 + 5000 + 625 + 250),
        ("anthropic/claude-haiku-5-5", SHORT, PEAK, 100 + 100 + 12.5 + 5),
        ("anthropic/claude-haiku-5-5", LONG, PEAK, 150_000 + 2500),
        ("bedrock/global.anthropic.claude-haiku-4-5-20251001-v1:0", SHORT, PEAK, 2175),
        ("bedrock/us.anthropic.claude-opus-4-6-v1", SHORT, PEAK, 10_875 * 1.1),
        ("bedrock/us-gov.anthropic.claude-opus-5", SHORT, PEAK, 10_875 * 1.2),
        ("azure/gpt-5.6-sol", SHORT, PEAK, 4000 + 4000 + 500 + 200),
        ("openai/gpt-5.6-sol", SHORT, PEAK, 5000 + 5000 + 625 + 300),
        ("openai/gpt-6.2-sol", SHORT, PEAK, 2000 + 1000 + 250 + 100),
        ("azure/gpt-6.2-sol", LONG, PEAK, 1_200_000 + 15_000),
        ("openai/gpt-4o-2024-08-06", LONG, PEAK, 750_000 + 10_000),
        ("deepseek/deepseek-v4-pro", LONG, PEAK, 396_000 + 3960),
        ("deepseek/deepseek-v4-pro", LONG, PEAK.replace(hour=5), 199_980),
        ("deepseek/deepseek-v4-pro", LONG, PEAK.replace(day=26), 199_980),
        ("gemini/gemini-3.1-pro-preview", LONG, PEAK, 1_200_000 + 18_000),
        ("gemini/gemini-3.8-flash", LONG, PEAK.replace(year=2027), 450_000 + 7500),
    ],
)
def test_list_prices(name, usage, when, micro_usd):
    assert cost(name, usage, when=when.timestamp()) == pytest.approx(micro_usd / 1e6)


@pytest.mark.parametrize(
    "name", ["anthropic/claude-opus-5-9", "anthropic/deepseek-v4-pro", "vllm/gpt-4o", "azure/my-deployment"]
)
def test_an_unknown_price_is_never_zero(name):
    assert cost(name, SHORT) is None and window(name) is None


def test_every_default_has_a_price_and_a_window():
    names = [f"{name}/{provider.default}" for name, provider in PROVIDERS.items() if provider.default]
    assert len(names) == 6 and all(cost(name, SHORT) and window(name) for name in names)


def test_the_prices_setting():
    settings = Settings(prices={"input": 2, "output": 8, "small": {"input": 1, "output": 3, "cache_read": 0}})
    assert given_rates("vllm/big", settings) == Rates(2, 2, 2, 8)
    assert given_rates("vllm/small", settings, main=False) == Rates(1, 0, 1, 3)
    assert given_rates("vllm/other", settings, main=False) is None
    assert cost("anthropic/claude-opus-5-5", SHORT, Rates(0, 0, 0, 0)) == 0


@pytest.mark.parametrize("output", ["3", -1, True, float("nan"), None])
def test_bad_prices(output):
    with pytest.raises(SetupError, match="USD per million"):
        given_rates("vllm/m", Settings(prices={"other": {"input": 1, "output": output}}))
