"""What gives way in a request, another agent's or one with pictures, where the model cannot take it.

A provider's rejection is a fault, which leaves a rollout without its reward. So nothing that an agent sends may
cause one: the request is made plainer until it holds only text.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cache

from confucius.events.types import Json, Message, Reply, ToolSpec, Turn
from confucius.models.base import Request

_LEFT_OUT = "[A picture is left out here, since the model cannot take it.]"


@dataclass(frozen=True)
class Concessions:
    # The pictures that the provider has taken, and those that it has not.
    taken: frozenset[str] = frozenset()
    refused: frozenset[str] = frozenset()
    blind: bool = False
    # The fields of `Wishes` that are left out.
    dropped: frozenset[str] = frozenset()
    plain_tools: bool = False

    def __str__(self) -> str:
        more = ["some pictures"] * bool(self.refused) + ["tools' schemas"] * self.plain_tools
        return ", ".join([*sorted(self.dropped), *more])

    def applied(self, request: Request, protocol: str) -> Request:
        """The request to send, whose wishes are only this protocol's."""
        wishes, turns = request.wishes, request.turns
        if self.blind or self.refused:
            turns = [without_pictures(turn, None if self.blind else self.refused) for turn in turns]
        if not wishes:
            return replace(request, turns=turns)
        kept = {key: value for key, value in request.wished(protocol).items() if key not in self.dropped}
        tools = list(map(plain_tool, request.tools)) if self.plain_tools else request.tools
        return replace(request, turns=turns, tools=tools, wishes=replace(wishes, fields={protocol: kept}))

    def after_answer(self, sent: Request) -> "Concessions":
        return replace(self, taken=pictures_in(sent))

    def over_pictures(self, sent: Request, failure: Exception) -> "Concessions | None":
        """One more, if the failure is about a picture. Providers report that in every kind of error."""
        fresh = pictures_in(sent) - self.taken
        if fresh and re.search(r"image|picture|\bvision", str(failure).partition(" answered ")[2].lower()):
            return replace(self, refused=self.refused | fresh)
        return None

    def over_anything(self, sent: Request, protocol: str, failure: Exception) -> "Concessions | None":
        """One more, or None once the request is as plain as can be. What the failure names first goes first."""
        wished, said = sent.wished(protocol), str(failure).partition(" answered ")[2]
        if named := next((word for word in re.findall(r"\w+", said) if word in wished), None):
            return replace(self, dropped=self.dropped | {named})
        about_tools = re.search("schema|tool|function", said.lower())
        if sent.wishes and sent.tools and not self.plain_tools and (about_tools or not wished):
            return replace(self, dropped=self.dropped | ({"tools"} & wished.keys()), plain_tools=True)
        if wished:
            return replace(self, dropped=self.dropped.union(wished))
        pictures = pictures_in(sent)
        return replace(self, refused=self.refused | pictures) if pictures else None


def pictures_in(request: Request) -> frozenset[str]:
    return frozenset(each for turn in request.turns if not isinstance(turn, Reply) for each in turn.pictures)


def without_pictures(turn: Turn, refused: frozenset[str] | None = None) -> Turn:
    """With a note in place of the refused pictures, or of all."""
    if isinstance(turn, Reply) or not turn.pictures:
        return turn
    kept = [] if refused is None else [each for each in turn.pictures if each not in refused]
    if kept == turn.pictures:
        return turn
    if isinstance(turn, Message):
        return replace(turn, text=f"{turn.text}\n\n{_LEFT_OUT}".lstrip(), pictures=kept)
    return replace(turn, output=f"{turn.output}\n\n{_LEFT_OUT}", pictures=kept)


@cache
def warn_of_blindness(model: str) -> None:
    import logging

    logging.getLogger(__name__).warning(
        "%s gets no pictures, so view_picture can only tell it so. Leave that tool out, or use a model that sees.",
        model,
    )


def _only_type(schema: Json) -> Json:
    """The first that it allows."""
    schema = (schema.get("anyOf") or schema.get("oneOf") or [schema])[0]
    given = schema.get("type", "object" if "$ref" in schema else "string")
    kind = given if isinstance(given, str) else next((each for each in given if each != "null"), "string")
    inner = {"items": _only_type(schema.get("items", {}))} if kind == "array" else {}
    return {"type": kind, "description": schema.get("description", ""), **inner}


def plain_tool(tool: ToolSpec) -> ToolSpec:
    """Each provider and chat template knows another part of JSON Schema, and a model can read all of it."""
    properties = {
        name: _only_type(each)
        for name, each in tool.parameters.get("properties", {}).items()
        if re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII)
    }
    description = (
        f"{tool.description}\n\nIts arguments follow this JSON Schema: {json.dumps(tool.parameters)}"
    )
    required = sorted(properties.keys() & tool.parameters.get("required", ()))
    return ToolSpec(
        tool.name, description.lstrip(), {"type": "object", "properties": properties, "required": required}
    )
