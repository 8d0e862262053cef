"""How a tool is written: a function of the machine, whose signature is its schema."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from confucius.events.types import Json, ToolSpec


class ToolError(Exception):
    """The model's mistake. The message goes back to it, and should say what to do instead."""


@dataclass(frozen=True)
class Output:
    """What a tool returns when plain text is not enough."""

    text: str
    is_error: bool = False
    exit_code: int | None = None
    # Shown after the text however much of that is cut.
    remark: str = ""
    # Bytes that were already dropped from the middle of the text.
    dropped: int = 0
    # As data URLs.
    pictures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    function: Callable[..., str | Output]

    def checked(self, arguments: Json) -> Json:
        """The arguments as the function takes them. Raises ToolError where they break the schema."""
        schemas = self.spec.parameters["properties"]
        given = {name: value for name, value in arguments.items() if value is not None}
        if unknown := sorted(given.keys() - schemas.keys()):
            raise ToolError(f"{self.spec.name} has no input {unknown[0]!r}. It takes: {', '.join(schemas)}.")
        if missing := [name for name in self.spec.parameters["required"] if name not in given]:
            raise ToolError(f"{self.spec.name} needs the input {missing[0]!r}.")
        return {name: _conform(name, value, schemas[name]) for name, value in given.items()}


def tool(function: Callable[..., str | Output]) -> Tool:
    """Make a tool of `function(machine, ...)`. The model reads its docstring and `Annotated` texts."""
    hints = get_type_hints(function, include_extras=True)
    if not (signature := list(inspect.signature(function).parameters.values())):
        raise TypeError(f"the first parameter of the tool {function.__name__} must be the machine")
    inputs = signature[1:]
    parameters = {
        "type": "object",
        "properties": {entry.name: _schema(hints.get(entry.name, str)) for entry in inputs},
        "required": [entry.name for entry in inputs if entry.default is entry.empty],
    }
    return Tool(
        ToolSpec(function.__name__, inspect.getdoc(function) or function.__name__, parameters), function
    )


_JSON_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_PYTHON_TYPES = {name: kind for kind, name in _JSON_NAMES.items()}


def _schema(hint: Any) -> Json:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return {**_schema(inner[0]), "description": inner[1]}
    if origin in (Union, UnionType):
        return _schema(next(option for option in inner if option is not NoneType))
    if origin is Literal:
        return {"type": _JSON_NAMES[type(inner[0])], "enum": list(inner)}
    if origin is list:
        return {"type": "array", "items": _schema(inner[0])}
    if (origin or hint) not in _JSON_NAMES:
        raise TypeError(f"a tool's input cannot be of type {hint}; use str, int, float, bool, list or dict")
    return {"type": _JSON_NAMES[origin or hint]}


def _conform(name: str, value: Any, schema: Json) -> Any:
    kind: Any = _PYTHON_TYPES[schema["type"]]
    if isinstance(value, str) and kind is not str:
        with suppress(ValueError):  # some servers' parsers quote every value
            value = json.loads(value)
    if (kind is float and type(value) is int) or (
        kind is int and type(value) is float and value.is_integer()
    ):
        value = kind(value)
    if type(value) is not kind:
        raise ToolError(f"The input {name!r} must be of type {schema['type']}.")
    if value not in schema.get("enum", [value]):
        raise ToolError(f"The input {name!r} must be one of: {', '.join(map(str, schema['enum']))}.")
    return [_conform(name, item, schema["items"]) for item in value] if "items" in schema else value
