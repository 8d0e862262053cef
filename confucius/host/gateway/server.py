"""Answers one container's model calls, over a Unix socket or over its stdin and stdout."""

import io
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

from confucius.errors import InfrastructureError, SetupError, to_wire
from confucius.events.types import Json
from confucius.host.engines.stream import Stream
from confucius.host.gateway.decoder import RequestDecoder
from confucius.host.gateway.gateway import Session
from confucius.models.base import ContextOverflow
from confucius.models.gateway import ERRORS, GREETING, MAX_BYTES, TOO_LARGE, frame, read_frame, write_all

_MAX_SOCKET_PATH = 100

# `Front.serve`, which answers another agent's program in place of `serve`.
Serve = Callable[[IO[bytes], IO[bytes]], None]


def serve(session: Session, reader: IO[bytes], writer: IO[bytes]) -> None:
    """Answers a client that has greeted, until it hangs up or sends something malformed."""

    def send(message: Json) -> None:
        write_all(writer, frame(message))

    def tell(key: str, text: str) -> None:
        with suppress(OSError):  # not the provider's fault, so not the adapter's to see
            send({key: text})

    send_text, session.on_retry = partial(tell, "text"), partial(tell, "retry")
    decoder = RequestDecoder()
    with suppress(OSError):
        send({"name": session.name, "window": session.window})
        while True:
            try:
                if (changes := read_frame(reader)) is None:
                    return
                if changes.keys() == {"paused"}:
                    session.steered = True
                    session.clock.pauses.set(changes["paused"] is True)
                    continue
                if changes.keys() == {"next"}:
                    if not (step := session.await_step()):
                        return
                    send(step)
                    continue
                request = decoder.apply(changes)
                if decoder.size > 2 * MAX_BYTES:
                    raise ValueError(TOO_LARGE)
            except (ValueError, RecursionError) as error:
                session.refused = f"The gateway refused a request: {str(error)[:300]}"
                return send(to_wire(InfrastructureError(session.refused), ERRORS))
            try:
                if decoder.size > MAX_BYTES:
                    raise ContextOverflow(TOO_LARGE)
                reply = session.complete(request, send_text if changes.get("stream") else None)
            except ERRORS as error:
                send(to_wire(error, ERRORS))
            else:
                decoder.add(reply)
                send({"reply": reply, "excused": session.clock.excused()})


def serve_stdio(session: Session, stream: Stream, front: Serve | None = None) -> None:
    """Serves a container over its own stdin and stdout, past whatever it prints before its greeting."""
    reader = io.BufferedReader(stream)
    while line := reader.readline(1 << 16):
        if line.endswith(GREETING):
            (front or partial(serve, session))(reader, cast(IO[bytes], stream))
            break
    reader.detach()


@contextmanager
def listening(session: Session, path: Path, front: Serve | None = None) -> Iterator[None]:
    """Serves the first connection to a socket at `path`, and no other.

    Anyone who can reach the path may connect, since the container's user is unknown: put it in a private
    folder.
    """
    listener = _bind(path)
    sockets = [listener]

    def accept() -> None:
        with suppress(OSError):
            connection = listener.accept()[0]
            sockets.append(connection)
            listener.close()
            path.unlink(missing_ok=True)
            with connection, connection.makefile("rb") as reader, connection.makefile("wb") as writer:
                if reader.read(len(GREETING)) == GREETING:
                    (front or partial(serve, session))(reader, writer)
                else:
                    session.refused = "The bundle speaks another version of the gateway. Build it again."

    # Never joined: it may be waiting for a provider long after the container is gone.
    threading.Thread(target=accept, name="gateway", daemon=True).start()
    try:
        yield
    finally:
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        listener.close()
        path.unlink(missing_ok=True)


def _bind(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        # A socket's address holds 107 bytes, and a descriptor names a folder of any depth in a few.
        short = len(os.fsencode(path)) <= _MAX_SOCKET_PATH
        listener.bind(str(path) if short else f"/proc/self/fd/{folder}/{path.name}")
        path.chmod(0o666)
        listener.listen(1)
    except OSError as error:
        listener.close()
        raise SetupError(f"Cannot make a socket in {path.parent}: {error.strerror or error}.") from None
    finally:
        os.close(folder)
    return listener
