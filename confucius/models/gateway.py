"""The model as a sealed container sees it: a connection to the launcher, on the standard library alone.

A message is four bytes of length, then a JSON object. The client greets and learns the model's name and
window. Each request is then answered by any number of `text` and `retry` messages, and one `reply` or
`error`. A `paused` message gets no answer. In a task of several steps, `next` is answered when the next begins.
"""

import json
import os
import socket
import threading
from collections.abc import Sequence
from copy import copy
from typing import IO, cast

from confucius.errors import InfrastructureError, LimitReached, SetupError, from_wire
from confucius.events.codec import decode, dumps
from confucius.events.types import Json, Reply, ToolSpec, Turn
from confucius.models.base import ContextOverflow, OnText, Request

GREETING = b"\0confucius gateway 1\n"
# Of one message and of one whole prompt: some eight million tokens.
MAX_BYTES = 32 << 20
TOO_LARGE = f"The request is over the gateway's limit of {MAX_BYTES >> 20} MiB."
# In place of a socket's path: the launcher is at the other end of stdin and stdout.
STDIO = "-"
ERRORS = (ContextOverflow, SetupError, LimitReached, InfrastructureError)


class GatewayModel:
    """Connects at once. The gateway takes one connection, so make it before any command runs."""

    def __init__(self, path: str | os.PathLike[str], on_retry: OnText | None = None) -> None:
        self.on_retry, self._lock, self._is_over = on_retry, threading.Lock(), False
        self._reader, self._writer = open_streams(os.fspath(path))
        self._encoder = RequestEncoder()
        # The seconds so far that the launcher does not count against the timeout.
        self.excused = 0.0
        welcome = self._exchange(GREETING)
        self.name: str = welcome["name"]
        self.window: int | None = welcome["window"]

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        message = frame({**self._encoder.changes(request), "stream": on_text is not None})
        if len(message) > MAX_BYTES:
            raise ContextOverflow(TOO_LARGE)
        self._encoder.advance(request)
        with self._lock:
            if self._is_over:
                raise InfrastructureError("The step has ended.")
            answer = self._exchange(message, on_text)
        reply, self.excused = cast(Reply, decode(answer["reply"])), answer.get("excused", 0.0)
        self._encoder.advance(request, reply)
        return reply

    def report_steering(self, paused: bool) -> None:
        """Says that a person has acted on the run, and whether they hold it now. It is heard between calls."""
        if not self._is_over:
            write_all(self._writer, frame({"paused": paused}))

    def next_step(self) -> tuple["GatewayModel", Json]:
        """Waits for the task's next step, and gives it with the model that takes over this connection."""
        following = copy(self)
        with self._lock:  # the launcher abandons a call that is still under way
            self._is_over = True
        following._encoder, following._lock, following.excused = RequestEncoder(), threading.Lock(), 0.0
        return following, following._exchange(frame({"next": True}))

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _exchange(self, message: bytes, on_text: OnText | None = None) -> Json:
        try:
            write_all(self._writer, message)
            while (answer := read_frame(self._reader)) and answer.keys() & {"text", "retry"}:
                for key, listener in (("text", on_text), ("retry", self.on_retry)):
                    if listener and key in answer:
                        listener(answer[key])
        except (OSError, ValueError) as error:
            raise InfrastructureError(f"The connection to the gateway broke: {error}") from error
        if not answer:
            raise InfrastructureError("The gateway hung up: the launcher has stopped.")
        if "error" in answer:
            raise from_wire(answer, ERRORS)
        return answer


class RequestEncoder:
    """Describes each request by how it differs from the one before and its reply."""

    def __init__(self) -> None:
        self._system = ""
        self._tools: Sequence[ToolSpec] = []
        self._turns: list[Turn] = []

    def changes(self, request: Request) -> Json:
        keep = 0
        for known, turn in zip(self._turns, request.turns, strict=False):
            if known is not turn:
                break
            keep += 1
        changes: Json = {
            "keep": keep,
            "turns": list(request.turns[keep:]),
            "edited": request.edited,
            "purpose": request.purpose,
        }
        if request.system != self._system:
            changes["system"] = request.system
        if list(request.tools) != self._tools:
            changes["tools"] = list(request.tools)
        return changes

    def advance(self, request: Request, *reply: Reply) -> None:
        self._system, self._tools = request.system, list(request.tools)
        self._turns = [*request.turns, *reply]


def frame(message: Json) -> bytes:
    body = dumps(message).encode()
    return len(body).to_bytes(4) + body


def read_frame(reader: IO[bytes]) -> Json | None:
    """The next message from a buffered reader, or None once it ends. Raises ValueError for a bad one."""
    if len(header := reader.read(4)) < 4:
        return None
    if (size := int.from_bytes(header)) > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    if len(body := reader.read(size)) < size:
        return None
    try:
        message = json.loads(body)
    except RecursionError:
        raise ValueError("the message is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("the message is not a JSON object")
    return message


def write_all(writer: IO[bytes], data: bytes) -> None:
    writer.write(data)
    writer.flush()


def open_streams(path: str) -> tuple[IO[bytes], IO[bytes]]:
    return _take_stdio() if path == STDIO else _dial(path)


def _dial(path: str) -> tuple[IO[bytes], IO[bytes]]:
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(path)
        except OSError as error:
            raise SetupError(
                f"Cannot reach the gateway at {path}: {error.strerror or error}. "
                "Put the run's folder on a local disk."
            ) from None
        return connection.makefile("rb"), connection.makefile("wb")


def _take_stdio() -> tuple[IO[bytes], IO[bytes]]:
    """Moves stdin and stdout out of the way of prints and child processes."""
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return reader, writer
