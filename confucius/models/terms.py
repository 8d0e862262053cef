"""All that a call's price depends on, besides the model's name and the token counts."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from confucius.events.types import Json

_ORDINARY = ("auto", "default", "standard", "standard_only", "on_demand", "global", "not_available")
_TIER_FIELDS = ("service_tier", "speed")
_TIER_HEADERS = r"(x-amzn-bedrock|x-gemini)-(service-tier|performanceconfig-latency)"
# The providers' own hosts, and this machine, which can only lead to another.
_LISTED = r".*\.((anthropic|openai|deepseek|googleapis|amazonaws)\.com|api\.aws)|localhost|127\.[\d.]+|::1"
# No price list has this tier.
_UNKNOWN = "unknown"


class Terms(NamedTuple):
    """An empty field is the ordinary case."""

    tier: str = ""
    # Where the call must be served.
    region: str = ""
    # The model that answered, which an alias or a fallback can make another than the one that was named.
    model: str = ""
    # Of the tokens written to the cache, those that are kept for longer. None for all of them.
    long_writes: int | None = 0


def asked(sampling: Json, address: str = "") -> Terms:
    """The terms that a request to this server asks for."""
    # Only the global address of OpenAI, and the public cloud of Azure, have the ordinary price.
    host = re.fullmatch(r"(\w+)\.api\.openai\.com|.*\.azure\.(us|cn)", urlsplit(address).hostname or "")
    region = host and (host[1] or f"azure-{host[2]}")
    return Terms(
        _unusual(*map(sampling.get, _TIER_FIELDS)),
        _unusual(region, sampling.get("inference_geo")),
        long_writes=None if _table(sampling, "prompt_cache_options").get("ttl") == "12h" else 0,
    )


def is_listed(address: str) -> bool:
    """Whether the list price holds there. No reply shows a reseller's price, or the type of an Azure deployment."""
    return bool(re.fullmatch(_LISTED, urlsplit(address).hostname or ""))


def served(wanted: Terms, reply: Json, headers: Mapping[str, str]) -> Terms:
    """The terms that the server reports. An account's default, or a busy server, can override those `wanted`."""
    usage = _table(reply, "usage")
    tiers = [source.get(field) for source in (reply, usage) for field in _TIER_FIELDS]
    tiers += [value for name, value in headers.items() if re.fullmatch(_TIER_HEADERS, name)]
    # Claude bills its own tools, and the passes that it makes unasked, beside the counts that we read.
    passes = usage.get("iterations")
    extras = any(_table(usage, "server_tool_use").values()) or (isinstance(passes, list) and len(passes) > 1)
    unconfirmed = wanted.tier and not any(tier and tier != "auto" for tier in tiers)
    details = _table(usage, "input_tokens_details")
    writes = _table(usage, "cache_creation") or _table(details, "cache_write_tokens_details")
    long_writes = writes.get("ephemeral_1h_input_tokens") or writes.get("ttl_12h_tokens") or 0
    return Terms(
        _UNKNOWN if extras or unconfirmed else _unusual(*tiers),
        _unusual(usage.get("inference_geo")) or wanted.region,
        str(headers.get("x-ms-served-model") or reply.get("model") or ""),
        long_writes if writes else wanted.long_writes,
    )


def _table(source: Json, key: str) -> Json:
    return value if isinstance(value := source.get(key), dict) else {}


def _unusual(*values: object) -> str:
    words = {str(value).lower() for value in values if value}
    return "+".join(sorted(words.difference(_ORDINARY)))
