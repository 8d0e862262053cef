"""What a team asks of an event bus, and the embedded one, which is a file."""

import fcntl
import os
import re
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, Protocol

from confucius.errors import InfrastructureError
from confucius.host.agents.team.entries import STREAMS, Entry, Relayed, Stream, decode, encode

_NAME = re.compile(r"[a-z0-9_]{1,100}")
# How soon a reader sees what another process appended. Within a process it is told at once.
_POLL_SECONDS = 0.1


class Reader(Protocol):
    def poll(self, timeout: float = 0.0) -> list[Entry]:
        """The entries after those it last gave. It waits up to `timeout` seconds for there to be any.

        The first call gives all that the log held by then.
        """


class Log(Protocol):
    """One run's four streams. Every reader sees their entries in the same order, each once."""

    def append(self, *entries: Entry) -> None:
        """Returns once they are stored. Any thread or process may call it."""

    def reader(self, streams: Collection[Stream] = STREAMS) -> Reader:
        """Reads from the start, for one thread."""


class EventBus(Protocol):
    """A bus that is lost raises InfrastructureError, and never hangs."""

    def open(self, name: str) -> Log:
        """The log of that name, which is made if it is new."""

    def close(self) -> None: ...


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"A log cannot be called {name!r}. Use lower-case letters, digits and underscores.")
    return name


class OnceEach:
    """Lets each entry of the wanted streams through once."""

    def __init__(self, streams: Collection[Stream]) -> None:
        self._streams = streams
        self._seen: set[str] = set()

    def __call__(self, entry: Entry) -> bool:
        fresh = entry.stream in self._streams and entry.id not in self._seen
        self._seen.add(entry.id)
        return fresh


class FileLog:
    """One line an entry. A line that a crash tore is never read, and the next writer removes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.grown = threading.Condition()

    def append(self, *entries: Entry) -> None:
        data = "".join(f"{encode(entry)}\n" for entry in entries).encode()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                _drop_torn_line(file)
                file.write(data)
                file.flush()
                if not all(isinstance(entry, Relayed) for entry in entries):
                    os.fsync(file.fileno())
        except OSError as error:
            raise InfrastructureError(f"Cannot write to {self.path}: {error.strerror}.") from error
        with self.grown:
            self.grown.notify_all()

    def reader(self, streams: Collection[Stream] = STREAMS) -> "FileReader":
        return FileReader(self, OnceEach(streams))


class FileReader:
    def __init__(self, log: FileLog, is_new: OnceEach) -> None:
        self._log, self._is_new = log, is_new
        self._offset = self._lines = 0

    def poll(self, timeout: float = 0.0) -> list[Entry]:
        deadline = time.monotonic() + timeout
        with self._log.grown:
            while not (entries := self._read()) and (left := deadline - time.monotonic()) > 0:
                self._log.grown.wait(min(left, _POLL_SECONDS))
        return entries

    def _read(self) -> list[Entry]:
        path, entries = self._log.path, []
        try:
            with path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    entries.append(decode(line, f"{path}, line {self._lines + 1},"))
                    self._offset += len(line)
                    self._lines += 1
        except OSError as error:
            if self._offset or not isinstance(error, FileNotFoundError):
                raise InfrastructureError(f"Cannot read {path}: {error.strerror}.") from error
        return list(filter(self._is_new, entries))


def _drop_torn_line(file: IO[bytes]) -> None:
    whole = size = file.seek(0, os.SEEK_END)
    while whole:
        start = file.seek(max(0, whole - 4096))
        whole = start + file.read(whole - start).rfind(b"\n") + 1
        if whole > start:
            break
    if whole < size:
        file.truncate(whole)
