"""Tells the program's own processes from the model's commands, which share its user and its variables.

It is no wall, so the gateway trusts no request. `docs/agents.md` says what can be told apart.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from confucius.tools.shell import processes
from confucius.tools.shell.processes import Moment, Process

_FORKED_ONLY = 0x40  # the kernel's flag on a process that has started no other program
_PYTHON_WORKER = (b"\0--multiprocessing-fork\0", b"\0from multiprocessing.forkserver import")


class Callers:
    """Make it just before the program starts. `script` is what its shell runs, and `files` where its own are."""

    def __init__(self, script: Path, files: str) -> None:
        self._began, self._first_reply = processes.now(), (sys.maxsize, 0)
        self._script = os.fsencode(script)
        self._marks = (os.fsencode(files), b"AGENT_FILES", *_PYTHON_WORKER) if files else ()
        # Those that called before there could be a command, each with the programs that led to it.
        self._early: dict[Moment, list[bytes]] = {}

    def model_has_replied(self) -> None:
        self._first_reply = min(self._first_reply, processes.now())

    def own(self, table: dict[int, Process]) -> set[int]:
        return {pid for pid in table if self._is_own(pid, table)}

    def may_call(self, client_port: int, port: int) -> bool:
        if (socket := _socket_of(client_port, port)) is None:
            return True  # this kernel does not say
        table = processes.living()
        held = {pid: _holds(pid, socket) for pid in self.own(table)}
        for pid in filter(held.get, held):
            if table[pid].started <= self._first_reply:
                self._early[table[pid].started] = _lineage(pid, table)
            return True
        others = [pid for pid in table.keys() - held.keys() if _holds(pid, socket)]
        if not others:
            return None in held.values()
        # A script may start `curl` for each call. Then only the way that it was started marks the next one.
        living = {process.started for process in table.values()}
        passing = [lineage for started, lineage in tuple(self._early.items()) if started not in living]
        return any(_lineage(pid, table) in passing for pid in others)

    def _is_own(self, pid: int, table: dict[int, Process]) -> bool:
        if not (process := table.get(pid)) or process.started <= self._began:
            return False
        if process.started <= self._first_reply:
            return True
        return self._is_own(process.parent, table) and (
            _is_only_a_fork(pid)
            or _read(process.parent, "cmdline").endswith(self._script + b"\0")
            or any(mark in _read(pid, "cmdline") for mark in self._marks)
        )


def _socket_of(client_port: int, port: int) -> str | None:
    """As a descriptor's link names it. Empty if the client has gone."""
    tables = [_read("net", name).splitlines() for name in ("tcp", "tcp6")]
    for fields in (line.split() for lines in tables for line in lines[1:]):
        if [int(end[-4:], 16) for end in fields[1:3]] == [client_port, port] and fields[9] != b"0":
            return f"socket:[{fields[9].decode()}]"
    return "" if tables[0][1:] else None


def _holds(pid: int, socket: str) -> bool | None:
    """None if the process hides its descriptors."""
    try:
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{number}") == socket:
                    return True
    except PermissionError:
        return None
    except OSError:
        pass
    return False


def _lineage(pid: int, table: dict[int, Process]) -> list[bytes]:
    names = []
    while pid in table and pid != os.getpid():
        if not _is_only_a_fork(pid):
            names.append(_read(pid, "comm"))
        pid = table[pid].parent
    return names


def _is_only_a_fork(pid: int) -> bool:
    facts = _read(pid, "stat").rpartition(b")")[2].split()
    return bool(facts and int(facts[6]) & _FORKED_ONLY)


def _read(folder: int | str, name: str) -> bytes:
    try:
        return Path(f"/proc/{folder}/{name}").read_bytes()
    except OSError:
        return b""
