"""Events to and from JSON. What is read may have been written by the model's commands, so it is checked."""

import json
import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from confucius.events.types import (
    Changes,
    Compaction,
    End,
    Event,
    Json,
    Message,
    Notice,
    Reply,
    Result,
    Start,
)

T = TypeVar("T")

_KINDS: dict[str, type[Event]] = {
    kind.__name__.lower(): kind for kind in (Start, Message, Reply, Result, Changes, Compaction, Notice, End)
}


def dumps(value: Any) -> str:
    """One line of ASCII JSON for any mix of plain values, events and their parts."""
    return _ENCODER.encode(value)


def decode(data: Json) -> Event:
    """The event that `dumps` wrote. Raises ValueError for anything else."""
    if not (isinstance(data, dict) and isinstance(name := data.get("type"), str) and name in _KINDS):
        raise ValueError("not an event")
    return build(_KINDS[name], {key: value for key, value in data.items() if key != "type"})


def build(kind: type[T], data: Any) -> T:
    """A dataclass from JSON. Raises ValueError unless each field has its declared type."""
    try:
        return cast(T, _reader(kind)(data))  # type: ignore[arg-type]
    except (KeyError, OverflowError, TypeError) as error:
        raise ValueError(f"not a valid {kind.__name__} ({type(error).__name__}: {error!s:.200})") from error


def is_shallow(value: Any, levels: int) -> bool:
    """Whether JSON has at most so many levels, the value itself being the first."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels > 0 and all(is_shallow(each, levels - 1) for each in inner)


def _plain(value: object) -> Json:
    if not isinstance(value, Event):
        return vars(value)
    return {"type": type(value).__name__.lower(), **vars(value)}


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if is_dataclass(hint) and isinstance(hint, type):
        hints: Json = {field.name: field.type for field in fields(hint)}
        readers = {name: _reader(kind) for name, kind in hints.items()}
        return lambda data: hint(**{key: readers[key](value) for key, value in _a(dict, data).items()})
    if origin is Literal:
        return {choice: choice for choice in inner}.__getitem__
    if origin is UnionType:  # only ever `X | None`
        return lambda value: None if value is None else _reader(inner[0])(value)
    if origin is list:
        return lambda items: list(map(_reader(inner[0]), _a(list, items)))
    if origin is dict:
        return lambda table: {key: _reader(inner[1])(value) for key, value in _a(dict, table).items()}
    return _number if hint is float else lambda value: _a(hint, value)


def _a(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def _number(value: Any) -> float:
    if not math.isfinite(number := float(value) if type(value) is int else _a(float, value)):
        raise TypeError(f"{number} in place of a number")
    return number
