"""The one connection between the gateway and a container that runs another agent's program.

The container writes the gateway's `GREETING`. Then both ends write frames: a stream's number, a length, and so many bytes.

Each TCP connection of the program is a stream, numbered upwards from 1 by the container. Its frames hold the
connection's bytes as they are. An empty frame closes it, from either end, and frames for a closed one are dropped.

Stream 0 holds one JSON object a frame:

    from the gateway    {"name": MODEL, "window": TOKENS or null}, once, at the start
                        {"events": [...]}, for the log
    from the container  {"exited": STATUS, "said": TEXT}, once the program has ended, with its last words
                        {"steered": true}, when a person opens a shell

The first event is a `Start`, with only the model, the system prompt and the tools filled in. A list with a `Result`
ends a step, so record `Changes` after it. An `End` comes last: in answer to `exited`, or sooner, to stop the program.
"""

import struct
import threading
from collections.abc import Iterator
from typing import IO

from confucius.events.codec import dumps
from confucius.events.types import Json

CONTROL = 0
STEERED = {"steered": True}
# Of a frame from the container, and of the streams that it may hold open.
LARGEST_FRAME, MOST_STREAMS = 1 << 20, 64

_HEADER = struct.Struct("!II")


class Channel:
    """Either end. Any thread may send, and one reads. Sending raises OSError once the other end is gone."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        """`reader` is buffered."""
        self._reader, self._writer = reader, writer
        self._lock = threading.Lock()

    def send(self, stream: int, data: bytes) -> None:
        with self._lock:
            self._writer.write(_HEADER.pack(stream, len(data)) + data)
            self._writer.flush()

    def tell(self, message: Json) -> None:
        self.send(CONTROL, dumps(message).encode())

    def frames(self, largest: int = 1 << 32) -> Iterator[tuple[int, bytes]]:
        """Until the other end hangs up. Raises ValueError at a frame over `largest`."""
        while len(header := self._reader.read(_HEADER.size)) == _HEADER.size:
            stream, size = _HEADER.unpack(header)
            if size > largest:
                raise ValueError(f"a frame has {size:,} bytes")
            if len(data := self._reader.read(size)) < size:
                return
            yield stream, data
