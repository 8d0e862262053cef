"""Finding and ending a command's processes, from /proc alone: psutil is too slow to import for this."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

# Start times come in ticks of 10 ms. Within one tick, the process id gives the order.
Moment = tuple[int, int]
_HIDING = rb"(?m) /(?!dev/|memfd:|SYSV).* \(deleted\)$|^(scm_fds|UserFiles):\s*[1-9]"


class Process(NamedTuple):
    parent: int
    session: int
    started: Moment
    memory: int


def now() -> Moment:
    with open("/proc/loadavg", "rb", buffering=0) as file:
        last_pid = int(file.read().split()[-1])
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK")), last_pid


def living() -> dict[int, Process]:
    table, page = {}, os.sysconf("SC_PAGE_SIZE")
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            facts = file.read().rpartition(b")")[2].split()
            if facts[0] != b"Z":
                table[pid] = Process(
                    int(facts[1]), int(facts[3]), (int(facts[19]), pid), int(facts[21]) * page
                )
    return table


def started_by(shell: int, since: Moment) -> dict[int, Process]:
    """What a shell has started since a moment, less what its earlier background jobs have."""
    table = living()

    def belongs(process: Process | None) -> bool:
        while process and process.started > since:
            parent = table.get(process.parent)
            orphan_of_shell = process.session == shell and not (parent and parent.session == shell)
            if process.parent == shell or orphan_of_shell or process.parent == os.getpid() == 1:
                return True
            process = parent
        return False

    return {pid: process for pid, process in table.items() if pid != shell and belongs(process)}


def in_sessions(sessions: set[int]) -> set[int]:
    """Everything in or below the sessions that children of ours have led."""
    table = living()
    reused = {leader for leader in sessions if leader in table and table[leader].parent != os.getpid()}
    sessions = sessions - reused
    return _with_descendants({pid for pid, process in table.items() if process.session in sessions}, table)


def detached() -> set[int]:
    """All our descendants outside our own session, which no command is in."""
    table, session = living(), os.getsid(0)
    family = _with_descendants({os.getpid()}, table) - {os.getpid()}
    return {pid for pid in family if table[pid].session != session}


def bytes_written(*, children: bool = True) -> int:
    """By this process and its dead descendants, to files and pipes alike. `children` adds the living ones."""
    total = 0
    for pid in _with_descendants({os.getpid()}, living() if children else {}):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/io", "rb", buffering=0) as file:
            total += int(file.read().split()[3])
    return total


def open_files() -> Iterator[str]:
    """A path for each descriptor that our descendants hold."""
    for pid in _with_descendants({os.getpid()}, living()) - {os.getpid()}:
        yield from _entries(f"/proc/{pid}/task", "fd")  # a thread can have descriptors of its own


def may_hide_files() -> bool:
    """Whether a descendant may hold a file with no descriptor: mapped, sent to a socket or given to io_uring."""
    for pid in _with_descendants({os.getpid()}, living()) - {os.getpid()}:
        for path in (f"/proc/{pid}/maps", *_entries(f"/proc/{pid}/task", "fdinfo")):
            try:
                with open(path, "rb") as file:
                    if re.search(_HIDING, file.read()):
                        return True
            except PermissionError:
                return True
            except OSError:  # it has just gone
                pass
    return False


def _entries(tasks: str, folder: str) -> Iterator[str]:
    with suppress(OSError):
        for task in os.listdir(tasks):
            with suppress(OSError):
                yield from (entry.path for entry in os.scandir(f"{tasks}/{task}/{folder}"))


def freeze(find: Callable[[], Iterable[int]]) -> set[int]:
    """Stop every process that `find` gives, until none is left to fork another."""
    frozen: set[int] = set()
    for _ in range(50):
        if not (running := set(find()) - frozen):
            break
        send(running, signal.SIGSTOP)
        frozen |= running
    return frozen


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def await_end(pids: set[int], timeout: float) -> None:
    """Until they are reaped, the killed count against the limit on processes, and so could starve us."""
    deadline = time.monotonic() + timeout
    while (pids := {pid for pid in pids if os.path.exists(f"/proc/{pid}")}) and time.monotonic() < deadline:
        if os.getpid() != 1 and pids.isdisjoint(living()):
            return  # another init may be in no hurry
        time.sleep(0.005)


def _with_descendants(pids: set[int], table: dict[int, Process]) -> set[int]:
    while children := {pid for pid, process in table.items() if process.parent in pids} - pids:
        pids = pids | children
    return pids
