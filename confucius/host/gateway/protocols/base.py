"""What the three protocols share."""

import json
import os
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Literal

from confucius.errors import LimitReached
from confucius.events.types import Json, Reply, Usage
from confucius.host.gateway.protocols.checked import BadRequest, parse, take
from confucius.host.gateway.protocols.memory import Memory
from confucius.host.gateway.protocols.toolbox import Toolbox
from confucius.host.gateway.protocols.transcript import Transcript
from confucius.models.base import ContextOverflow, Request, Wishes

# "stop": asking again cannot help, since a limit is reached or the gateway has already retried.
Trouble = Literal["invalid", "overflow", "stop"]

_CHARACTERS_PER_TOKEN = 3.5
_PICTURE_TOKENS = 1500


class Exchange(ABC):
    """One HTTP request of an agent, and the bytes that answer it."""

    # Whether the agent only asks how long its prompt is. `count` answers that, with no model.
    counts_only: ClassVar[bool] = False

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.stream = False
        # Whether `keep_alive` has begun the body, so that the status can only be 200.
        self.begun = False
        self._id, self._created = os.urandom(12).hex(), int(time.time())
        self._model = ""
        self._request = Request("", [], [])
        self._tools = Toolbox()

    @property
    def content_type(self) -> str:
        """Of an answer with status 200. Any other is JSON."""
        return "text/event-stream" if self.stream else "application/json"

    def read(self, body: bytes) -> Request:
        """The request in our terms. Raises BadRequest, and nothing else.

        It begins with a Message, ends in no Reply, and each Reply's results follow it in the order of its calls.
        Equal content gives equal turns, whatever its form and its cache marks. A Reply has only the text,
        reasoning and calls that the agent sent, under the ids that `answer` gave: signed thinking reaches a
        model only in a stored Reply. Pass `wishes` on to the model.
        """
        fields, transcript = parse(body), Transcript()
        self.stream, self._model = take(fields, "stream", bool, False), take(fields, "model", str, "")[:200]
        wished = self._read(fields, transcript)
        for protocol, choice in self._tools.forced().items():
            wished.setdefault(protocol, {})["tool_choice"] = choice
        wishes = Wishes(wished, self._tools.no_calls)
        self._request = Request(transcript.system, self._tools.specs(), transcript.turns(), wishes=wishes)
        return self._request

    def keep_alive(self) -> bytes:
        """More of a body with status 200, which keeps the agent waiting."""
        return self._begin(Usage()) + (self._ping() if self.stream else b"\n")

    def answer(self, reply: Reply) -> bytes:
        """The body, or the rest of it."""
        # Agents summarise by these counts, so a server's silence must not look like an empty prompt.
        usage = reply.usage if reply.usage.prompt else Usage(self._estimate(), output=reply.usage.output)
        whole = self._whole(reply, usage)
        return self._begin(replace(usage, output=0)) + self._events(whole) if self.stream else encode(whole)

    def error(self, failure: Exception, window: int | None = None) -> tuple[int, bytes]:
        """The status and the body, or the rest of the body if it has begun. No SDK retries any of these."""
        trouble: Trouble = "stop"
        # A fault's own words may name a server or an account, which are no business of the container's.
        text = str(failure) if isinstance(failure, LimitReached) else "The model is not available."
        if isinstance(failure, ContextOverflow):
            tokens = max(self._estimate(), (window or 1) + 1)
            trouble, text = "overflow", self._too_long(tokens, window or tokens * 9 // 10)
        elif isinstance(failure, BadRequest):
            trouble, text = "invalid", str(failure)
        status, body = self._error(trouble, text)
        if not self.begun:
            return status, encode(body)
        return 200, self._error_event(body) if self.stream else encode(body)

    def count(self) -> bytes:
        return encode({"object": "response.input_tokens", "input_tokens": self._estimate()})

    @abstractmethod
    def _read(self, fields: Json, transcript: Transcript) -> dict[str, Json]:
        """Fills the transcript and `_tools`, and gives the fields for `Wishes`."""

    @abstractmethod
    def _whole(self, reply: Reply, usage: Usage) -> Json: ...

    @abstractmethod
    def _opening(self, usage: Usage) -> bytes: ...

    @abstractmethod
    def _ping(self) -> bytes: ...

    @abstractmethod
    def _events(self, whole: Json) -> bytes:
        """The stream after its opening."""

    @abstractmethod
    def _error_event(self, body: Json) -> bytes: ...

    def _error(self, trouble: Trouble, text: str) -> tuple[int, Json]:
        """In OpenAI's words."""
        code = {"overflow": "context_length_exceeded", "stop": "insufficient_quota"}.get(trouble)
        return 400, {"error": {"message": text, "type": "invalid_request_error", "param": None, "code": code}}

    def _too_long(self, tokens: int, window: int) -> str:
        return (
            f"This model's maximum context length is {window} tokens. "
            f"However, your messages resulted in {tokens} tokens."
        )

    def _begin(self, usage: Usage) -> bytes:
        begun, self.begun = self.begun, True
        return self._opening(usage) if self.stream and not begun else b""

    def _estimate(self) -> int:
        request = self._request
        size, pictures = len(request.system) + len(str(request.tools)), 0
        for turn in request.turns:
            if isinstance(turn, Reply):
                size += len(turn.text) + len(turn.reasoning) + len(str(turn.calls))
            else:
                # In bytes, since a character of most other scripts is about a token.
                size += len((getattr(turn, "text", "") or getattr(turn, "output", "")).encode())
                pictures += len(turn.pictures)
        return int(size / _CHARACTERS_PER_TOKEN) + pictures * _PICTURE_TOKENS + 1


def is_assistants(message: Json) -> bool:
    return message.get("role") == "assistant"


def encode(value: Json) -> bytes:
    """In ASCII, since some clients end a line at U+2028."""
    return json.dumps(value, separators=(",", ":")).encode()


def event(kind: str, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), encode({"type": kind, **fields}))
