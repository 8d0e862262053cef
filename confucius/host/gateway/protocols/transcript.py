"""An agent's messages as turns that every model takes."""

import json
import re
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

from confucius.events.types import Json, Message, Reply, Result, ToolCall, Turn
from confucius.host.gateway.protocols.checked import BadRequest, loads, plain
from confucius.models.adapter import never_blank

NOT_BY_REFERENCE = "The gateway takes no picture or file by its URL or id. Send its data."
_MOST_ENTRIES = 50_000
_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,")
# No model of ours goes on with a reply of its own, so it is asked for another.
_GO_ON = "Continue."


class Content(NamedTuple):
    text: str
    pictures: list[str]


class Gathered:
    """The parts of one message or result."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._pictures: list[str] = []

    def add_file(self, url: str) -> None:
        """A provider would fetch any other address, and look up an id among the account's files."""
        if not url.startswith("data:"):
            raise BadRequest(NOT_BY_REFERENCE)
        if _PICTURE.match(url) and url.isascii():
            self._pictures.append(url)
        else:
            self.texts.append("[A file is left out here, since the model cannot take its type.]")

    def content(self) -> Content:
        return Content("\n\n".join(self.texts), self._pictures)


class Transcript:
    """Takes the messages in the order that they were sent."""

    def __init__(self) -> None:
        # What the messages say about the request's settings.
        self.wished: Json = {}
        self._system: list[str] = []
        self._turns: list[Turn] = []
        self._ids: set[str] = set()
        self._entries = 0
        # The last reply's calls that lack a result, by the agent's id, each with its result's place in the turns.
        self._open: dict[str, tuple[ToolCall, int]] = {}

    @property
    def system(self) -> str:
        return "\n\n".join(self._system)

    def start(self) -> object:
        """All that it holds before the first message of the history."""
        return list(self._system), dict(self.wished), self._entries

    def become(self, other: "Transcript") -> Self:
        vars(self).update({key: copy(value) for key, value in vars(other).items()})
        return self

    def instruct(self, text: str) -> None:
        """A system or developer message."""
        self._count()
        if not text.strip():
            return
        if self._turns:
            self._turns.append(Message(text, "system"))
        else:
            self._system.append(text)

    def say(self, content: Content) -> None:
        self._count()
        self._turns.append(Message(content.text, "user", content.pictures))

    def reply(self, text: str, reasoning: str, calls: list[ToolCall]) -> None:
        self._check_answered()
        self._count()
        if not self._turns or isinstance(self._turns[-1], Reply):
            self._turns.append(Message(_GO_ON))
        reply = Reply(text, [], reasoning)
        self._turns.append(reply)
        for call in calls:
            if call.id in self._open:
                raise BadRequest(f"Two calls of one reply have the id {call.id!a:.80}.")
            self._count()
            # Some agents number each reply's calls from 0, and providers take an id only once.
            own = call if call.id not in self._ids else replace(call, id=self._fresh_id())
            self._ids.add(own.id)
            reply.calls.append(own)
            self._open[call.id] = own, len(self._turns)
            self._turns.append(reply)  # holds the result's place

    def result(self, call_id: str, content: Content, *, is_error: bool = False) -> None:
        if call_id not in self._open:
            raise BadRequest(f"The result for {call_id!a:.80} answers no open call of the reply before it.")
        call, place = self._open.pop(call_id)
        output = "(a picture)" if content.pictures and not content.text else never_blank(content.text)
        self._turns[place] = Result(call.id, call.name, output, is_error, pictures=content.pictures)

    def turns(self) -> list[Turn]:
        self._check_answered()
        if not self._turns:
            raise BadRequest("The request has no message from the user.")
        return [*self._turns, Message(_GO_ON)] if isinstance(self._turns[-1], Reply) else self._turns

    def _check_answered(self) -> None:
        if self._open:
            raise BadRequest(f"The call {next(iter(self._open))!a:.80} has no result.")

    def _count(self) -> None:
        self._entries += 1
        if self._entries > _MOST_ENTRIES:
            raise BadRequest(f"The request has over {_MOST_ENTRIES:,} messages and calls.")

    def _fresh_id(self) -> str:
        fresh = f"call_again_{self._entries}"
        while fresh in self._ids:
            fresh += "_"
        return fresh


def written_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """From arguments as text, which an agent sends back even if its model wrote no JSON."""
    try:
        parsed: Json = plain(loads(arguments.encode() or b"{}"))
    except (BadRequest, ValueError):
        return ToolCall(call_id, name, {}, arguments)
    return ToolCall(call_id, name, parsed) if type(parsed) is dict else ToolCall(call_id, name, {}, arguments)


def written_arguments(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False) if call.malformed is None else call.malformed
