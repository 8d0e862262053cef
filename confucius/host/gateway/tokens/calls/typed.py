"""Gives each argument the type that its tool's schema asks for, where it can be read as one."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def typed(value: Any, schema: Any) -> Any:
    """A value that has no schema stays as it is."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, dict):
        return {key: typed(each, schema.get("properties", {}).get(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [typed(each, schema.get("items")) for each in value]
    text, kinds = value if isinstance(value, str) else json.dumps(value), _kinds(schema)
    for read in (*(read for kind, read in _READERS.items() if kind in kinds), _json):
        with suppress(ValueError, KeyError, RecursionError):
            return read(text)
    return text


def _kinds(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return {"string"}
    declared = schema.get("type", [])
    kinds = {declared} if isinstance(declared, str) else set(declared)
    kinds.update(_KINDS[type(each)] for each in schema.get("enum", ()))
    for key in ("anyOf", "oneOf", "allOf"):
        kinds.update(*map(_kinds, schema.get(key, ())))
    return kinds or {"string"}


def _number(text: str) -> float:
    with suppress(ValueError):
        return int(text)
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return int(number) if number.is_integer() else number


def _json(text: str) -> Any:
    value = json.loads(text)
    json.dumps(value, allow_nan=False)  # raises for NaN and infinity
    return value


# In the order in which they are tried.
_READERS: dict[str, Callable[[str], Any]] = {
    "null": lambda text: {"null": None}[text.lower()],
    "integer": int,
    "number": _number,
    "boolean": lambda text: {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()],
    "object": _json,
    "array": _json,
    "string": str,
}
_KINDS = dict(zip((type(None), int, float, bool, dict, list, str), _READERS, strict=True))
