"""JSON from a container. Anything may have written it, so each value is checked as it is taken."""

import json
import math
from contextlib import suppress
from typing import Any, TypeVar

import jiter

from confucius.events.types import Json
from confucius.models.base import ContextOverflow
from confucius.models.gateway import MAX_BYTES, TOO_LARGE
from confucius.text import well_formed

T = TypeVar("T")

# Parsing takes some hundred bytes for each value, however short it is.
_MOST_VALUES = 1_000_000
# Servers parse arguments and schemas, and their parsers give up on deep nesting long before ours.
_DEEPEST = 32
_KINDS = {str: "text", int: "an integer", bool: "true or false", list: "a list", dict: "an object"}


class BadRequest(Exception):
    """The agent gets a 400. That is its own doing, and no fault of the rollout's set-up."""


class TooLarge(BadRequest, ContextOverflow):
    pass


def parse(body: bytes) -> Json:
    if len(body) > MAX_BYTES:
        raise TooLarge(TOO_LARGE)
    if len(body) > _MOST_VALUES and sum(map(body.count, b",[{")) > _MOST_VALUES:
        raise TooLarge(f"The request has over {_MOST_VALUES:,} values.")
    try:
        parsed = loads(body)
    except ValueError as error:
        raise BadRequest(f"The request is not valid JSON: {error}") from None
    if type(parsed) is not dict:
        raise BadRequest("The request must be a JSON object.")
    return parsed


def loads(data: bytes) -> Any:
    """Its texts can all be encoded. Raises ValueError."""
    with suppress(ValueError):
        return jiter.from_json(data, allow_inf_nan=False, cache_mode="keys")  # five times as fast as `json`
    try:
        # JavaScript leaves half a surrogate pair where it cuts a text, and only `json` takes that.
        mended = well_formed(json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return jiter.from_json(mended.encode(), allow_inf_nan=False, cache_mode="keys")


def take(source: Json, key: str, kind: type[T], default: T | None = None) -> T:
    """A field, which is required unless it has a default. Null is the same as missing."""
    value = source.get(key)
    if type(value) is kind:
        return value
    if value is None and default is not None:
        return default
    raise BadRequest(f"`{key}` must be {_KINDS[kind]}.")


def objects(source: Json, key: str) -> list[Json]:
    items = take(source, key, list, [])
    if not {dict}.issuperset(map(type, items)):
        raise BadRequest(f"`{key}` must be a list of objects.")
    return items


def parts(source: Json, key: str) -> list[Json]:
    """Content, which is text or a list of parts."""
    return [{"type": "text", "text": text}] if type(text := source.get(key)) is str else objects(source, key)


def texts(source: Json, key: str) -> list[str]:
    """A list of texts, or a single one."""
    items = [text] if type(text := source.get(key)) is str else take(source, key, list, [])
    return [take({key: each}, key, str) for each in items]


def chosen(source: Json, **allowed: Any) -> Json:
    """Those of the named fields that hold an allowed value: one of a tuple, or any of a type."""
    return {
        key: plain(value)
        for key, wanted in allowed.items()
        if (value := source.get(key)) is not None
        and (value in wanted if isinstance(wanted, tuple) else type(value) is wanted)
    }


def plain(value: T, levels: int = _DEEPEST) -> T:
    """Free-form JSON, if every server and every log can take it."""
    if not levels:
        raise BadRequest(f"A tool's schema or arguments have over {_DEEPEST} levels.")
    if isinstance(value, float) and not math.isfinite(value):
        raise BadRequest("A number is too large.")
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        plain(each, levels - 1)
    return value


def unsupported(what: str, kind: object) -> BadRequest:
    return BadRequest(f"The gateway takes no {what} of the type {kind!a:.60}. Leave it out.")
