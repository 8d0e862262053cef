"""The HTTP connections that a channel carries. Each is served on a thread of its own."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

import h11

from confucius.models.channel import CONTROL, LARGEST_FRAME, MOST_STREAMS, Channel
from confucius.models.gateway import MAX_BYTES

# Of all that a container has sent and that is not yet answered.
MOST_HELD = 4 * MAX_BYTES


class Received(NamedTuple):
    method: str
    path: str
    # None if it is over MAX_BYTES.
    body: bytes | None


class Connection:
    """Sending raises OSError once the client is gone."""

    def __init__(self, channel: Channel, number: int) -> None:
        self.closed = False
        # The bytes that have arrived, and how many of them are let go. Each has one writer.
        self.arrived = self.freed = 0
        self.inbox: SimpleQueue[bytes] = SimpleQueue()
        self._channel, self._number, self._taken = channel, number, 0
        self._http, self._method = h11.Connection(h11.SERVER), ""

    def requests(self) -> Iterator[Received]:
        """Answer each before the next. A connection whose answer was not finished ends."""
        try:
            while isinstance(head := self._next(), h11.Request):
                self._method = head.method.decode()
                yield Received(self._method, head.target.decode(errors="replace"), self._body())
                if (self._http.our_state, self._http.their_state) != (h11.DONE, h11.DONE):
                    return
                self.freed = self._taken
                self._http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            self._method = ""
            self.respond(error.error_status_hint, b"", "text/plain")

    def respond(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        head = [("content-type", content_type), ("content-length", str(len(body)))]
        data = h11.Data(b"" if self._method == "HEAD" else body)
        self._send(h11.Response(status_code=status, headers=head), data, h11.EndOfMessage())

    def stream(self, part: bytes, content_type: str, *, last: bool = False) -> None:
        """A part of a body with status 200."""
        head = h11.Response(status_code=200, headers=[("content-type", content_type)])
        opening = [head] if self._http.our_state is h11.SEND_RESPONSE else []
        self._send(*opening, h11.Data(part), *([h11.EndOfMessage()] if last else []))

    def _body(self) -> bytes | None:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        parts, size = [], 0
        while isinstance(part := self._next(), h11.Data):
            size += len(part.data)
            parts.append(part.data)
            if size > MAX_BYTES:  # read on, since a client reads no answer before it has written all
                parts, self.freed = [], self._taken
        return b"".join(parts) if size <= MAX_BYTES else None

    def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(data := self.inbox.get())
            self._taken += len(data)
        return event

    def _send(self, *events: h11.Event) -> None:
        if self.closed:
            raise BrokenPipeError
        self._channel.send(self._number, b"".join(self._http.send(event) or b"" for event in events))


def demultiplex(channel: Channel, answer: Callable[[Connection, Received], None]) -> Iterator[bytes]:
    """Serves the connections, and yields what comes on the control stream. Raises ValueError at a bad frame."""
    connections: dict[int, Connection] = {}
    # Their first bytes come in any order, and a frame for one that has ended must not open it again.
    served: deque[int] = deque(maxlen=16 * MOST_STREAMS)

    def serve(number: int, connection: Connection) -> None:
        try:
            with suppress(OSError, ValueError, h11.LocalProtocolError):  # the client or the container is gone
                for received in connection.requests():
                    answer(connection, received)
        finally:
            del connections[number]
            with suppress(OSError, ValueError):
                channel.send(number, b"")

    def close(connection: Connection) -> None:
        connection.closed = True
        connection.inbox.put(b"")

    try:
        for number, data in channel.frames(LARGEST_FRAME):
            if number == CONTROL:
                yield data
                continue
            if data and number not in connections and number not in served:
                served.append(number)
                if len(connections) >= 2 * MOST_STREAMS:  # a closed one takes a moment to end
                    channel.send(number, b"")
                    continue
                connections[number] = new = Connection(channel, number)
                threading.Thread(target=serve, args=(number, new), name="gateway", daemon=True).start()
            if (connection := connections.get(number)) and not connection.closed:
                held = sum(each.arrived - each.freed for each in list(connections.values()))
                if data and held + len(data) <= MOST_HELD:
                    connection.arrived += len(data)
                    connection.inbox.put(data)
                else:
                    close(connection)
    finally:
        for connection in list(connections.values()):
            close(connection)
