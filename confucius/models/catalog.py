"""What models cost and how much they take, as of December 2026. `docs/models.md` gives the sources."""

import math
import re
import time
from typing import Any, NamedTuple

from confucius.errors import SetupError
from confucius.events.types import Usage
from confucius.models.terms import Terms
from confucius.settings import Settings


class Rates(NamedTuple):
    """USD per million tokens."""

    input: float
    cache_read: float
    cache_write: float
    output: float

    def times(self, prompt: float, output: float) -> "Rates":
        return Rates(
            self.input * prompt, self.cache_read * prompt, self.cache_write * prompt, self.output * output
        )


class Entry(NamedTuple):
    window: int
    rates: Rates
    # Above this many prompt tokens, the whole call's prompt and output rates are multiplied by these.
    tier: tuple[float, float, float] = (math.inf, 1, 1)


def _claude(input: float, cache_read: float, window: int = 1_000_000) -> Entry:
    return Entry(window, Rates(input, cache_read, input * 1.25, input * 5))


def _gpt(input: float, cache_read: float, output: float, write: float = 1.25) -> Entry:
    return Entry(922_000, Rates(input, cache_read, input * write, output), (272_000, 2, 1.5))


def _free_writes(window: int, input: float, cache_read: float, output: float) -> Entry:
    return Entry(window, Rates(input, cache_read, input, output))


_MODELS = {
    "claude-fable-5-2": _claude(8, 0.20),
    "claude-fable-5-1": _claude(10, 0.25),
    "claude-fable-5": _claude(10, 1.00),
    "claude-opus-5-6": _claude(4, 0.20),
    "claude-opus-5-5": _claude(4, 0.20),
    "claude-opus-5": _claude(5, 0.50),
    "claude-opus-4-8": _claude(5, 0.50),
    "claude-opus-4-7": _claude(5, 0.50),
    "claude-opus-4-6": _claude(5, 0.50),
    "claude-opus-4-5": _claude(5, 0.50, 200_000),
    "claude-sonnet-5-6": _claude(2, 0.10),
    "claude-sonnet-5-5": _claude(2, 0.10),
    "claude-sonnet-5": _claude(2, 0.20),
    "claude-sonnet-4-6": _claude(3, 0.30),
    "claude-sonnet-4-5": _claude(3, 0.30, 200_000),
    "claude-haiku-5-5": _claude(0.10, 0.01)._replace(tier=(100_000, 5, 5)),
    "claude-haiku-4-5": _claude(1, 0.10, 200_000),
    "gpt-6.3-astra": _gpt(8, 0.40, 40),
    "gpt-6.2-astra": _gpt(8, 0.40, 40),
    "gpt-6-astra": _gpt(10, 1, 50),
    "gpt-6.2-sol": _gpt(2, 0.10, 10),
    "gpt-6.1-sol": _gpt(2, 0.10, 10),
    "gpt-6-sol": _gpt(2, 0.20, 10),
    "gpt-6.1-terra": _gpt(1, 0.05, 5),
    "gpt-6-luna": _gpt(0.10, 0.01, 0.50),
    "gpt-5.6-sol": _gpt(5, 0.50, 30),
    "gpt-5.6-terra": _gpt(2, 0.20, 12),
    "gpt-5.6-luna": _gpt(0.20, 0.02, 1.2),
    "gpt-5.5": _gpt(5, 0.50, 30, write=1),
    "gpt-5.4": _gpt(2.5, 0.25, 15, write=1),
    "gpt-4o": _free_writes(128_000, 2.5, 1.25, 10),
    "gpt-4o-2024-05-13": _free_writes(128_000, 5, 5, 15),
    "gpt-4o-mini": _free_writes(128_000, 0.15, 0.075, 0.60),
    "deepseek-v4-pro": _free_writes(1_000_000, 1.32, 0.044, 3.96),
    "deepseek-flash": _free_writes(1_000_000, 0.30, 0.006, 1.20),
    "deepseek-v4-flash": _free_writes(1_000_000, 0.30, 0.006, 1.20),
    "gemini-4-carbon": _free_writes(1_048_576, 4, 0.20, 20),
    "gemini-4-argon": _free_writes(1_048_576, 4, 0.20, 20),
    "gemini-4-neon": _free_writes(1_048_576, 3, 0.15, 15),
    "gemini-4-hydrogen": _free_writes(1_048_576, 1.5, 0.075, 7.5),
    "gemini-3.8-flash": _free_writes(1_048_576, 0.75, 0.075, 3.75),
    "gemini-3.1-pro-preview": _free_writes(1_048_576, 2, 0.20, 12)._replace(tier=(200_000, 2, 1.5)),
}
# A provider's list price is only for its own models.
_SELLS = {
    "anthropic": "claude",
    "bedrock": "claude",
    "vertex": "claude",
    "openai": "gpt",
    "azure": "gpt",
    "deepseek": "deepseek",
    "gemini": "gemini",
}
# A provider's own price for a model, where it is not the maker's.
_RESOLD = {("azure", "gpt-5.6-sol"): _gpt(4, 0.40, 20)}
# A provider's tier -> the models that have a list price in it -> what it multiplies their rates by.
_TIERS: dict[tuple[str, str], dict[str, float]] = {
    ("anthropic", "fast"): {"claude-(opus-5|opus-5-5|fable-5-2)": 2},
    ("openai", "priority"): {
        r"gpt-(6.*|5\.6.*|5\.4)": 2,
        r"gpt-5\.5": 2.5,
        "gpt-4o": 1.7,
        "gpt-4o-2024-05-13": 1.75,
        "gpt-4o-mini": 5 / 3,
    },
    ("openai", "flex"): {r"gpt-(5\..*|6-.*|6\.1-.*)": 0.5},
    ("openai", "ultrafast"): {r"gpt-6-astra|gpt-6\.1-sol": 6, r"gpt-6\.2-.*": 3},
    ("azure", "priority"): {r"gpt-(6-sol|5\.6.*|5\.4)": 2, r"gpt-5\.5": 2.5},
    ("azure", "flex"): {r"gpt-(5\..*|6-.*|6\.1-sol)": 0.5},
    ("gemini", "priority"): {".*": 1.8},
    ("gemini", "flex"): {r"gemini-(4-.*|3\.8-flash)": 0.5},
}
_TIERS["openai", "fast"] = _TIERS["openai", "priority"]
# The same for its regions.
_REGIONS: dict[tuple[str, str], dict[str, float]] = {
    ("anthropic", "us"): {".*": 1.1},
    ("openai", "us"): {"gpt-4o.*": 1, ".*": 1.1},
    ("openai", "eu"): {"gpt-4o.*": 1, ".*": 1.1},
    ("openai", "gov"): {".*": 1.1},
    ("bedrock", "regional"): {".*": 1.1},
    ("bedrock", "us-gov"): {".*": 1.2},
    ("vertex", "regional"): {".*": 1.1},
}
# What a cache write costs if it is kept for longer, against an ordinary one.
_LONG_WRITES = {"claude": 1.6, "gpt": 2}
_DEEPSEEK_PEAK_HOURS = (1, 2, 3, 6, 7, 8, 9)


def window(name: str) -> int | None:
    model = _listed(*name.partition("/")[::2])
    return _MODELS[model].window if model else None


def cost(
    name: str, usage: Usage, given: Rates | None = None, when: float | None = None, terms: Terms | None = None
) -> float | None:
    """USD for one call, at the `given` rates or else the list price on its `terms`. None when neither is known."""
    rates = given or _list_rates(name, usage, terms or Terms(), time.gmtime(when))
    if rates is None:
        return None
    return (
        usage.input * rates.input
        + usage.cache_read * rates.cache_read
        + usage.cache_write * rates.cache_write
        + usage.output * rates.output
    ) / 1e6


def given_rates(name: str, settings: Settings, *, main: bool = True) -> Rates | None:
    """The `prices` setting for this model: a table under its name, or bare rates for the `main` model."""
    tables = {key: _rates(value) for key, value in settings.prices.items() if isinstance(value, dict)}
    bare = {key: value for key, value in settings.prices.items() if key not in tables}
    unnamed = _rates(bare) if bare else None
    return tables.get(name) or tables.get(name.partition("/")[2]) or (unnamed if main else None)


def _rates(table: dict[str, Any]) -> Rates:
    if not (
        {"input", "output"} <= table.keys() <= set(Rates._fields)
        and all(type(rate) in (int, float) and 0 <= rate < math.inf for rate in table.values())
    ):
        raise SetupError(
            f"prices cannot be {table!r}. Give USD per million tokens for input and output, "
            "and optionally cache_read and cache_write."
        )
    return Rates(**{"cache_read": table["input"], "cache_write": table["input"], **table})


def _listed(provider: str, model: str) -> str | None:
    """The model's name in `_MODELS`."""
    model = re.sub(r"^.*anthropic\.|^models/|-v\d(:\d)?$|@\w+$", "", model)
    if provider not in _SELLS or not model.startswith(_SELLS[provider]):
        return None
    return next(
        (each for each in (model, re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model)) if each in _MODELS), None
    )


def _list_rates(name: str, usage: Usage, terms: Terms, now: time.struct_time) -> Rates | None:
    provider, _, named = name.partition("/")
    if not (model := _listed(provider, named)):
        return None
    model = _listed(provider, terms.model) or model
    entry = _RESOLD.get((provider, model), _MODELS[model])
    threshold, *factors = entry.tier
    region = terms.region
    if provider == "bedrock":
        region = "us-gov" if "us-gov" in named else "" if "global.anthropic." in named else "regional"
    for_tier = _factor(_TIERS, provider, terms.tier, model)
    for_region = _factor(_REGIONS, provider, region, model)
    # The lists do not agree on a long prompt in another tier.
    if not (for_tier and for_region) or (terms.tier and usage.prompt > threshold):
        return None
    factor = for_tier * for_region
    if provider == "deepseek" and not (now.tm_wday < 5 and now.tm_hour in _DEEPSEEK_PEAK_HOURS):
        factor /= 2
    if model == "gemini-3.8-flash" and now.tm_year >= 2027:
        factor *= 2
    rates = (entry.rates.times(*factors) if usage.prompt > threshold else entry.rates).times(factor, factor)
    long_share = 1 if terms.long_writes is None else min(terms.long_writes / (usage.cache_write or 1), 1)
    dearer = 1 + long_share * (_LONG_WRITES.get(_SELLS[provider], 1) - 1)
    return rates._replace(cache_write=rates.cache_write * dearer)


def _factor(
    table: dict[tuple[str, str], dict[str, float]], provider: str, choice: str, model: str
) -> float | None:
    if not choice:
        return 1
    factors = table.get((provider, choice), {})
    return next((factor for models, factor in factors.items() if re.fullmatch(models, model)), None)
