"""Enforces limits from the host, for boxes whose engine cannot.

It looks at each box ten times a second, so a process can be over a limit for a moment.
"""

import ctypes
import logging
import math
import os
import random
import signal
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from confucius.host.engines.limits import LIMITS, Limits
from confucius.host.engines.polling import Poller

log = logging.getLogger(__name__)

# For each engine, the limits that this process has asked for and the engine has not enforced.
_announced: dict[str, set[str]] = defaultdict(set)

_PAGE = os.sysconf("SC_PAGE_SIZE")
_PIDFD_SEND_SIGNAL = 424  # conda's Python lacks signal.pidfd_send_signal
_REMEDIES = {
    "memory": "kills the largest process of a container that is over --memory",
    "pids": "kills the newest processes of a container that is over --pids",
    "cpus": "confines a container to whole cores for --cpus",
}

_lock = threading.Lock()
_poller = Poller["LimitWatcher"](0.1)


def announce(engine: str, names: Collection[str], *, watched: bool = True) -> None:
    """Notes that `engine` leaves these limits to us, and says so the first time."""
    with _lock:
        new = [name for name in LIMITS if name in names and name not in _announced[engine]]
        _announced[engine].update(new)
    if new and watched:
        log.warning(
            "%s cannot enforce every limit here, so the launcher %s. Results list these as soft_limits.",
            *(engine, ", and ".join(_REMEDIES[name] for name in new)),
        )
    elif new:
        log.warning(
            "%s's containers show no limit on %s, and the launcher cannot watch them from this machine. "
            "Results list these as soft_limits.",
            *(engine, " or ".join(new)),
        )


def soft_limits(engine: str) -> list[str]:
    """What `announce` has noted."""
    return [name for name in LIMITS if name in _announced[engine]]


class _Process(NamedTuple):
    pid: int  # in the box
    threads: int
    started: int
    resident: int


class LimitWatcher:
    """Holds one box to those of its `limits` that `names` lists. `pid` is the box's first process, on the host."""

    def __init__(
        self, pid: int, limits: Limits, names: Collection[str], over_memory: Callable[[], None]
    ) -> None:
        self.oom_killed = False
        self._over_memory = over_memory
        self._memory = limits.memory if "memory" in names else 0
        self._pids = limits.pids if "pids" in names else 0
        self._cores: list[int] = []
        # The box's own /proc lists its processes and no others.
        self._root = os.open(f"/proc/{pid}/root", os.O_PATH)
        with _poller.lock:
            if "cpus" in names:
                self._cores = _quiet_cores(math.ceil(limits.cpus))
            _poller.add(self)
        self.confine(pid)

    def confine(self, pid: int) -> None:
        """Keeps a process of the box, and all that it starts, on the box's cores."""
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task") if self._cores else ():
                os.sched_setaffinity(int(thread), self._cores)

    def close(self) -> None:
        if _poller.remove(self):
            os.close(self._root)

    def look(self) -> None:
        with self._opened("proc") as folder:
            pids = [int(name) for name in os.listdir(folder) if name.isdigit()]
        processes = list(filter(None, map(self._process, pids)))
        if self._pids:
            self._hold_count(processes)
        if self._memory and processes:
            self._hold_memory(processes)

    def _hold_count(self, processes: list[_Process]) -> None:
        excess = sum(process.threads for process in processes) - self._pids
        for process in sorted(processes, key=lambda each: (each.started, each.pid), reverse=True):
            if excess > 0 and process.pid != 1:
                self._kill(process.pid)
                excess -= process.threads

    def _hold_memory(self, processes: list[_Process]) -> None:
        files = self._shared_files()
        if files + sum(process.resident for process in processes) <= self._memory:
            return
        # The quick sum counts cached files, and counts twice what a fork shares with its parent.
        exact = {process.pid: self._exact_memory(process) for process in processes}
        own, shared = map(sum, zip(*exact.values(), strict=True))
        if own + max(files, shared) > self._memory:
            self.oom_killed = True
            self._over_memory()
            self._kill(max(exact, key=lambda pid: (sum(exact[pid]), pid)))

    def _process(self, pid: int) -> _Process | None:
        with suppress(OSError, IndexError):
            fields = self._read(f"proc/{pid}/stat").rpartition(b")")[2].split()
            if fields[0] != b"Z":
                return _Process(pid, int(fields[17]), int(fields[19]), int(fields[21]) * _PAGE)
        return None

    def _exact_memory(self, process: _Process) -> tuple[int, int]:
        """Its own, and its part of what is shared, such as files of /dev/shm that it has mapped."""
        try:
            lines = self._read(f"proc/{process.pid}/smaps_rollup").splitlines()[1:]
        except PermissionError:
            return process.resident, 0
        except OSError:
            return 0, 0
        kilobytes = {name: int(size) for name, size, _ in map(bytes.split, lines)}
        own = kilobytes.get(b"Pss_Anon:", kilobytes.get(b"Pss:", 0))
        return own << 10, kilobytes.get(b"Pss_Shmem:", 0) << 10

    def _shared_files(self) -> int:
        with suppress(OSError), self._opened("dev/shm") as folder:
            return ((disk := os.fstatvfs(folder)).f_blocks - disk.f_bfree) * disk.f_frsize
        return 0

    def _kill(self, pid: int) -> None:
        with suppress(OSError), self._opened(f"proc/{pid}") as process:
            ctypes.CDLL(None).syscall(_PIDFD_SEND_SIGNAL, process, signal.SIGKILL, None, 0)

    def _read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0, opener=partial(os.open, dir_fd=self._root)) as file:
            return file.read(4096)

    @contextmanager
    def _opened(self, path: str) -> Iterator[int]:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._root)
        try:
            yield folder
        finally:
            os.close(folder)


def _quiet_cores(count: int) -> list[int]:
    """The cores with the fewest boxes. Ties are broken by chance, since other launchers choose too."""
    load = Counter(core for watcher in _poller.watchers for core in watcher._cores)
    return sorted(os.sched_getaffinity(0), key=lambda core: (load[core], random.random()))[:count]
