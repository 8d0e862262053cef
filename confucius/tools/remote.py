"""A workbench at the other end of a pipe. Every tool goes through the one generic `call`."""

import json
import queue
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from confucius.errors import InfrastructureError, LimitReached, SetupError, from_wire, to_wire
from confucius.events.codec import build, decode, dumps
from confucius.events.types import Changes, Event, Json, Result, ToolCall
from confucius.tools.workbench import Hook, Site, Workbench

E = TypeVar("E", bound=Event)

MAX_ANSWER = 256 << 20  # bytes
_ERRORS = (InfrastructureError, LimitReached, SetupError)


class Reader(Protocol):
    def readline(self, limit: int = ..., /) -> bytes: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...

    def flush(self) -> object: ...


class WorkbenchLost(InfrastructureError):
    """The other end stopped answering. Only its owner can tell whose fault that is."""


class RemoteWorkbench:
    def __init__(self, reader: Reader, writer: Writer) -> None:
        self._reader = reader
        self._writer = writer
        self._asking = threading.Lock()
        self._writing = threading.Lock()

    def open(self) -> Site:
        return build(Site, self._ask("open"))

    def call(self, call: ToolCall) -> Result:
        return replace(_event(self._ask("call", call), Result), call_id=call.id, tool=call.name)

    def record(self, step: int, final: bool = False) -> Changes:
        return _event(self._ask("record", step, final), Changes)

    def replay(self, changes: Changes, recorded: bool = True) -> None:
        self._ask("replay", changes, recorded)

    def restore_extras(self, log: str) -> None:
        self._ask("restore_extras", log)

    def hook(self, name: Hook, step: int) -> list[str]:
        return list(map(str, self._ask("hook", name, step)))

    def objection(self, answer: str) -> str:
        return str(self._ask("objection", answer))

    def stash(self, files: dict[str, str]) -> None:
        self._ask("stash", files)

    def commands_filled_disk(self) -> bool:
        return False  # the disk that the loop writes to is not theirs

    def halt(self) -> None:
        self._tell("halt")

    def close(self) -> None:
        self._tell("close")

    def _tell(self, method: str) -> None:
        with suppress(OSError, ValueError):
            self._send(method)

    def _send(self, method: str, *arguments: Any) -> None:
        with self._writing:
            self._writer.write(f"{dumps([method, *arguments])}\n".encode())
            self._writer.flush()

    def _ask(self, method: str, *arguments: Any) -> Any:
        with self._asking:
            try:
                self._send(method, *arguments)
                answer = json.loads(self._reader.readline(MAX_ANSWER))
                if "error" not in answer:
                    return answer["value"]
                error = from_wire(answer, _ERRORS)
            except (OSError, ValueError, KeyError, TypeError) as fault:
                raise WorkbenchLost(f"The tools in the container stopped answering ({fault}).") from fault
        raise error


def _event(data: Json, kind: type[E]) -> E:
    with suppress(ValueError):
        if isinstance(event := decode(data), kind):
            return event
    raise WorkbenchLost(f"The tools in the container sent something other than a {kind.__name__}.")


def serve(workbench: Workbench, reader: Reader, writer: Writer) -> None:
    """Answer a `RemoteWorkbench` until it closes or goes away."""
    requests: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()

    def listen() -> None:
        # On a thread of its own, so that a running command can be halted.
        with suppress(OSError, ValueError):
            while (request := json.loads(reader.readline())) != ["close"]:
                if request != ["halt"]:
                    requests.put(request)
                    continue
                with suppress(OSError):  # the last record says whose fault that is
                    workbench.halt()
        requests.put(None)
        workbench.halt()

    threading.Thread(target=listen, daemon=True).start()
    while request := requests.get():
        method, *arguments = request
        if method in ("call", "replay"):
            arguments[0] = ToolCall(**arguments[0]) if method == "call" else decode(arguments[0])
        try:
            answer = {"value": getattr(workbench, method)(*arguments)}
        except _ERRORS as error:
            answer = to_wire(error, _ERRORS)
        except Exception as error:
            answer = to_wire(InfrastructureError(repr(error)), _ERRORS)
        writer.write(f"{dumps(answer)}\n".encode())
        writer.flush()
