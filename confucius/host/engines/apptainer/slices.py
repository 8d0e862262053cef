"""The kernel's limits for a box, where the user's own systemd has the controllers: one slice for each box.

Each of the box's commands starts in a scope of that slice. The slice outlasts them, and so do its counters.
"""

import os
import secrets
import subprocess
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from confucius.host.engines.limits import LIMITS, PROBED, SHOWN, Limits
from confucius.host.engines.memory_kills import CGROUPS, memory_cgroups

PARENT = "confucius"
_PATIENCE = 120
_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
_probing = threading.Lock()


class Slice:
    def __init__(self, box: str) -> None:
        # To systemd, each dash is a step down the tree.
        self.name = f"{PARENT}-{box.removeprefix('confucius-').replace('-', '_')}.slice"
        self.folder = _users_cgroup() / f"user@{os.geteuid()}.service/{PARENT}.slice" / self.name

    def make(self, limits: Limits) -> None:
        values = {"TasksMax": limits.pids, "CPUQuotaPerSecUSec": round(limits.cpus * 1e6)}
        values = {name: value for name, value in values.items() if value}
        if limits.memory:
            values |= {"MemoryMax": limits.memory, "MemorySwapMax": 0}
        words = [word for name, value in values.items() for word in (name, "t", str(value))]
        unit = ("StartTransientUnit", "ssa(sv)a(sa(sv))", self.name, "fail", str(len(values)), *words, "0")
        _run(*_as_user("busctl"), "call", *_MANAGER, *unit)

    def entrance(self) -> list[str]:
        """What to put before a command, which keeps its process id."""
        # Without Delegate, systemd ends a whole scope when the kernel kills one of its processes.
        how = ("--scope", "--quiet", "--collect", "--property=Delegate=yes", "--description=Confucius")
        return [*_as_user("systemd-run"), *how, *_verbatim(), f"--slice={self.name}", "--"]

    def remove(self) -> None:
        if os.path.exists(self.folder):
            with suppress(OSError):
                _run(*_as_user("systemctl"), "stop", "--no-block", self.name)


def unenforced() -> tuple[str, ...]:
    """The limits that a slice does not hold here. Every thread gets the same answer."""
    with _probing:
        return _probe()


@cache
def _probe() -> tuple[str, ...]:
    """systemd accepts a limit whose controller it lacks."""
    shown: list[str] = []
    probe = Slice(secrets.token_hex(8))
    with suppress(OSError):
        if _may_leave_our_cgroup():
            probe.make(PROBED)
            _run(*probe.entrance(), "true")
            files = (probe.folder / name for name in ("memory.max", "pids.max", "cpu.max"))
            shown = [file.read_text().split()[0] for file in files if file.exists()]
    probe.remove()
    return tuple(name for name in LIMITS if SHOWN[name] not in shown)


def _may_leave_our_cgroup() -> bool:
    """Not that of a Slurm job or a service, nor one that somebody has limited: a box would escape it."""
    if _users_cgroup() not in (folders := memory_cgroups()):
        return False
    left = folders[: folders.index(_users_cgroup())]
    files = (folder / name for folder in left for name in ("memory.max", "memory.high", "cpu.max"))
    return all(file.read_text().startswith("max") for file in files if file.exists())


def _users_cgroup() -> Path:
    return CGROUPS / f"user.slice/user-{os.geteuid()}.slice"


def _as_user(program: str) -> tuple[str, ...]:
    return "env", f"XDG_RUNTIME_DIR=/run/user/{os.geteuid()}", program, "--user"


@cache
def _verbatim() -> tuple[str, ...]:
    """Newer versions can expand the variables in a command."""
    return ("--expand-environment=no",) * ("--expand-environment" in _run("systemd-run", "--help"))


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        raise OSError("systemd does not answer") from None
    if done.returncode:
        raise OSError(f"systemd said: {done.stderr.strip()}")
    return done.stdout
