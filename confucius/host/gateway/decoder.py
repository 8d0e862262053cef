"""Rebuilding whole model requests from their changes, trusting nothing about them."""

from copy import copy
from dataclasses import replace
from typing import Any

from confucius.events.codec import build, decode, dumps
from confucius.events.types import Json, Message, Reply, Result, ToolSpec, Turn
from confucius.models.base import Request


class RequestDecoder:
    """The other end of `RequestEncoder`. Turns that were kept are the very same objects."""

    def __init__(self) -> None:
        self._request = Request("", [], [])
        self._turns: list[Turn] = []
        self._sizes: list[int] = []

    @property
    def size(self) -> int:
        """The bytes of all the turns that are held."""
        return self._sizes[-1] if self._sizes else 0

    def copy(self) -> "RequestDecoder":
        other = copy(self)
        other._turns, other._sizes = self._turns.copy(), self._sizes.copy()
        return other

    def apply(self, changes: Json) -> Request:
        """Raises ValueError, and changes nothing, unless `changes` describes a well-formed request."""
        try:
            keep, edited, purpose = changes["keep"], changes["edited"], changes["purpose"]
            system = changes.get("system", self._request.system)
            tools = self._request.tools
            if "tools" in changes:
                tools = build(list[ToolSpec], changes["tools"])
            added = [_turn(turn) for turn in build(list[Any], changes["turns"])]
        except KeyError as error:
            raise ValueError(f"{error} is missing") from None
        if type(keep) is not int or not 0 <= keep <= len(self._turns):
            raise ValueError("it keeps turns that were never sent")
        if type(system) is not str or type(edited) is not int or purpose not in ("step", "summary"):
            raise ValueError("`system`, `edited` or `purpose` has a wrong value")
        first = self._turns[:1] if keep else added[:1]
        if not first or not isinstance(first[0], Message):
            raise ValueError("it does not begin with a message")
        del self._turns[keep:], self._sizes[keep:]
        for turn in added:
            self.add(turn)
        self._request = Request(system, tools, list(self._turns), edited, purpose)
        return self._request

    def add(self, turn: Turn) -> None:
        self._sizes.append(self.size + len(dumps(turn)))
        self._turns.append(turn)


def without_tokens(reply: Reply) -> Reply:
    """And without the server's address, which is no business of the container's."""
    return replace(reply, tokens=None, server="") if reply.tokens or reply.server else reply


def _turn(data: Json) -> Turn:
    turn = decode(data)
    if not isinstance(turn, Message | Reply | Result):
        raise ValueError(f"a {type(turn).__name__} is not a turn")
    return without_tokens(turn) if isinstance(turn, Reply) else turn
