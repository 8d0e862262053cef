"""A port on loopback, whose connections are carried to the gateway as the streams of one channel."""

import json
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from confucius.models.channel import LARGEST_FRAME, MOST_STREAMS, Channel

REFUSED = "Only the agent's own program may call the model. A command may not."
_BODY = json.dumps({"type": "error", "error": {"type": "permission_error", "message": REFUSED}})
_FORBIDDEN = (
    "HTTP/1.1 403 Forbidden\r\nContent-Type: application/json\r\nConnection: close\r\n"
    f"Content-Length: {len(_BODY)}\r\n\r\n{_BODY}"
).encode()
# A client that reads nothing for this long is dropped, since it holds up the whole channel.
_STALLED = struct.pack("ll", 60, 0)


class Relay:
    """`may_call` gets the client's port and ours."""

    def __init__(self, channel: Channel, may_call: Callable[[int, int], bool]) -> None:
        self._channel, self._may_call = channel, may_call
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._clients: dict[int, socket.socket] = {}
        self._numbers, self._opening = count(1), threading.Lock()
        self._room = threading.Semaphore(MOST_STREAMS)
        threading.Thread(target=self._accept, daemon=True).start()

    def deliver(self, stream: int, data: bytes) -> None:
        if client := self._clients.get(stream):
            with suppress(OSError):
                if data:
                    return client.sendall(data)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                client, (_, port) = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, port), daemon=True).start()
            except (OSError, RuntimeError):  # commands have used up the descriptors or the threads, for now
                time.sleep(0.1)

    def _serve(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError):
            if self._may_call(port, self.port):
                with self._room:
                    return self._carry(client)
            client.settimeout(2)
            client.sendall(_FORBIDDEN)
            while client.recv(1 << 16):  # closing on an unread request would lose the answer
                pass

    def _carry(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _STALLED)
        if not (data := client.recv(LARGEST_FRAME)):
            return
        with self._opening:  # streams open in the order of their numbers
            self._clients[stream := next(self._numbers)] = client
            self._channel.send(stream, data)
        try:
            while data := client.recv(LARGEST_FRAME):
                self._channel.send(stream, data)
        finally:
            del self._clients[stream]
            self._channel.send(stream, b"")
