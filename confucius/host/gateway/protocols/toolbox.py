"""An agent's tools as function tools that every model takes, and the way back for their calls."""

from typing import Any, NamedTuple

from confucius.events.types import Json, ToolCall, ToolSpec
from confucius.host.gateway.protocols.checked import BadRequest, chosen, plain, take
from confucius.host.gateway.protocols.transcript import written_arguments
from confucius.models.adapter import tool_name

# OpenAI's limit.
_MOST_TOOLS = 128
_LONGEST_NAME = 1000
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_CHOICES = ("anyOf", "oneOf", "allOf")
# The keywords that hold a table of schemas, and those that hold one schema.
_TABLES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_INNER = ("additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_INPUT = {"type": "string", "description": "The tool's whole input, as plain text."}


class Offered(NamedTuple):
    """A tool as the agent knows it."""

    name: str
    kind: str = "function"
    namespace: str = ""


class Toolbox:
    def __init__(self) -> None:
        self._specs: list[ToolSpec] = []
        self._offered: dict[str, Offered] = {}
        self._withheld = ""
        self.no_calls = self._must_call = False
        self._chosen = ""

    def add(self, offered: Offered, description: str, schema: Json) -> ToolSpec:
        if len(offered.name) + len(offered.namespace) > _LONGEST_NAME:
            raise BadRequest(f"A tool's name has over {_LONGEST_NAME} characters.")
        name = tool_name(offered.name, offered.namespace)
        if name in self._offered:
            raise BadRequest(f"Two tools have the name {name}.")
        if len(self._specs) >= _MOST_TOOLS:
            raise BadRequest(f"The request has over {_MOST_TOOLS} tools.")
        self._offered[name] = offered
        self._specs.append(ToolSpec(name, description, _parameters(schema)))
        return self._specs[-1]

    def add_free_form(self, offered: Offered, description: str, grammar: Json) -> None:
        """A tool whose input is text. As a function, it has that one argument."""
        if definition := take(grammar, "definition", str, ""):
            description += f"\n\nIts input follows this grammar:\n{definition}"
        description += "\n\nPass that text as the argument `input`."
        self.add(offered, description.strip(), {"properties": {"input": _INPUT}, "required": ["input"]})

    def withhold(self, kind: str) -> None:
        """Leaves out a tool that the provider would run."""
        self._withheld = kind

    def choose(self, mode: object, name: str | None = None) -> None:
        """Takes the request's `tool_choice`, once every tool is added."""
        self.no_calls, self._must_call = mode == "none", mode == "required" or name is not None
        if name is not None:
            self._chosen = tool_name(name)
            if self._chosen not in self._offered:
                raise withheld(name)

    def forced(self) -> Json:
        """A `tool_choice` that asks for a call, in each protocol."""
        if not (self._must_call and self._specs):
            return {}
        if not (name := self._chosen):
            return {"chat": "required", "responses": "required", "messages": {"type": "any"}}
        return {
            "chat": {"type": "function", "function": {"name": name}},
            "responses": {"type": "function", "name": name},
            "messages": {"type": "tool", "name": name},
        }

    def specs(self) -> list[ToolSpec]:
        # Such a request is there only to use that tool, and the model would make up its results.
        if self._withheld and not self._specs:
            raise withheld(self._withheld)
        return self._specs

    def offered(self, call: ToolCall) -> Offered:
        """A tool that the model made up keeps its name, for the agent to complain of."""
        return self._offered.get(call.name) or Offered(call.name or "unnamed")


def withheld(kind: str) -> BadRequest:
    return BadRequest(f"The tool {kind!a:.60} is not available: this rollout is offline. Go on without it.")


def free_form_input(call: ToolCall) -> str:
    """Where the model gave no such argument, the tool gets what it wrote, and says what is wrong with that."""
    text = call.arguments.get("input")
    return text if isinstance(text, str) else written_arguments(call)


def output_format(given: Json) -> Json:
    """A wish for an answer in JSON, in the form of the Responses API. Empty if there is none."""
    if given.get("type") != "json_schema":
        return chosen(given, type=("json_object",))
    schema = _sound(plain(take(given, "schema", dict)))
    return {"type": "json_schema", "schema": schema} | chosen(given, name=str, strict=bool)


def _parameters(given: Json) -> Json:
    """Providers want an object with properties at the top, and no choice between schemas there."""
    schema = _sound(plain(given))
    properties = schema.setdefault("properties", {})
    for key in _CHOICES:
        for choice in schema.pop(key, ()):
            for name, each in choice.get("properties", {}).items():
                properties.setdefault(name, each)
    return {"type": "object"} | {
        key: value for key, value in schema.items() if key not in ("type", "enum", "not", "$schema")
    }


def _sound(given: Any) -> Json:
    """Without keywords of the wrong shape, which servers reject and chat templates fail on."""
    schema: Json = {}
    for key, value in given.items() if type(given) is dict else ():
        if key in _TABLES:
            if type(value) is dict:
                schema[key] = {name: _sound(each) for name, each in value.items()}
        elif key in _CHOICES or key == "prefixItems":
            if type(value) is list and value:
                schema[key] = list(map(_sound, value))
        elif key == "items" or (key in _INNER and type(value) is dict):
            schema[key] = _sound(value)
        elif _is_sound(key, value):
            schema[key] = value
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    return schema


def _is_sound(key: str, value: Any) -> bool:
    if key == "type":
        return bool(value) and all(each in _TYPES for each in (value if type(value) is list else [value]))
    if key == "required":
        return type(value) is list and all(type(each) is str for each in value)
    if key == "$ref":  # a server might fetch any other
        return type(value) is str and value.startswith("#")
    wanted = {"enum": list, "description": str, "title": str}.get(key)
    return wanted is None or type(value) is wanted
