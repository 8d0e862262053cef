"""Tells a kill at a box's own memory limit from one by a machine, or an outer cgroup, that is short of memory.

It goes by the kernel's counters, read on the host. No signal and no exit status moves them.
"""

import errno
import os
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

from confucius.host.engines.polling import Poller

CGROUPS = Path("/sys/fs/cgroup")

# An engine removes a cgroup, and its counters, as soon as the box ends.
_poller = Poller["Kills"](0.5)


class Kills:
    """What the kernel has killed in one box for want of memory. This base knows of nothing."""

    starved = False  # a process was killed, and not at the box's limit
    at_limit = False
    may_have_ended_at_limit = False  # if SIGKILL ended the box, it did

    def look(self) -> None:
        """Brings those up to date."""

    def excuse(self) -> None:
        """The launcher found the box over its limit, which explains any shortage so far."""

    def close(self) -> None:
        """Takes a last look."""
        with _poller.lock:
            with suppress(OSError):
                self.look()
            if _poller.remove(self):
                self._release()

    def _release(self) -> None:
        pass


def watch(pid: int, own: str, *, or_shared: bool) -> Kills:
    """For the box whose first process is `pid`. If it has a cgroup to itself, `own` is part of that one's name.

    `or_shared` accepts one that it shares with other programs, as it does where the launcher enforces its limit.
    """
    with suppress(OSError):
        folders = memory_cgroups(pid)
        for folder in reversed(folders):
            if own in folder.name and (folder / "memory.events").exists():
                return _Version2(folder)
            if own in folder.name and (folder / "memory.oom_control").exists():
                return _Version1(folder)
        if or_shared:
            return _Shared(folders)
    return Kills()


def memory_cgroups(pid: int | str = "self") -> list[Path]:
    """The folder of the cgroup that counts a process's memory, and then each one above it."""
    paths = dict(line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    top, path = (CGROUPS / "memory", paths["memory"]) if "memory" in paths else (CGROUPS, paths.get("", ""))
    folder = top / path.lstrip("/")
    return [each for each in (folder, *folder.parents) if each.is_relative_to(top)]


class _Version2(Kills):
    """Each kill at a limit comes after an `oom` event in the cgroup that has the limit."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kills = self._ooms = 0
        self._siblings = deque([self._count_siblings()] * 2, 2)  # at the last two looks
        _poller.add(self)

    def look(self) -> None:
        with _poller.lock:
            if self not in _poller.watchers:
                return
            siblings = self._count_siblings()
            if own := _counters(self._folder / "memory.events"):
                self._kills, self._ooms = own["oom_kill"], own["oom"]
                self._siblings.append(siblings)
            else:
                _poller.remove(self)
                self._count_the_end()
            self.starved, self.at_limit = self._kills > self._ooms, bool(self._kills and self._ooms)

    def _count_the_end(self) -> None:
        """The cgroup is gone, but its parent has counted what happened since the last look."""
        (kills, ooms), (earlier, last) = self._count_siblings(), self._siblings
        # A kill's `oom` may have come before that look.
        kills, ooms = kills - last[0], max(0, ooms - earlier[1])
        if kills > ooms:
            self._kills = self._ooms + 1
        self.may_have_ended_at_limit = 0 < kills <= ooms

    def _count_siblings(self) -> tuple[int, int]:
        """The kills under the parent, and the times that a cgroup under it met its own limit."""
        parent = self._folder.parent
        below, local = _counters(parent / "memory.events"), _counters(parent / "memory.events.local")
        return below["oom_kill"] - local["oom_kill"], below["oom"] - local["oom"]


class _Version1(Kills):
    """There is no count of `oom` events. A cgroup that meets its limit notifies itself and all below it."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "memory.oom_control"
        self._own = _subscribe(folder)
        try:
            self._outer = _subscribe(folder.parent)
        except OSError:
            os.close(self._own)
            raise
        self._before = _counters(self._file)["oom_kill"]
        self._own_notices = self._outer_notices = self._lately = 0
        _poller.add(self)

    def look(self) -> None:
        with _poller.lock:
            if self not in _poller.watchers:
                return
            counters, outer = _counters(self._file), _notices(self._outer)
            if not counters:
                self.starved |= bool(outer or self._lately)
                _poller.remove(self)
                return self._release()
            self._lately = outer
            self._outer_notices += outer
            self._own_notices += _notices(self._own) - outer
            kills, ooms = counters["oom_kill"] - self._before, max(0, self._own_notices)
            # Processes that meet a limit together give one notice, so more kills than notices prove nothing.
            self.starved |= kills > ooms and bool(self._outer_notices or not ooms)
            self.at_limit = bool(kills and ooms)

    def _release(self) -> None:
        os.close(self._own)
        os.close(self._outer)


class _Shared(Kills):
    """The kernel knows no limit of the box's, so any kill is by a shortage. It does not say whose process it was."""

    def __init__(self, folders: list[Path]) -> None:
        names = ("memory.events.local", "memory.oom_control")
        files = (folder / name for folder in folders for name in names)
        self._file = next(filter(Path.exists, files), Path("/proc/vmstat"))
        self.excuse()

    def look(self) -> None:
        self.starved = _counters(self._file)["oom_kill"] > self._before

    def excuse(self) -> None:
        self._before = _counters(self._file)["oom_kill"]


def _counters(file: Path) -> Counter[str]:
    """Empty if the cgroup is gone."""
    try:
        lines = file.read_text().splitlines()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
        lines = []
    return Counter({name: int(count) for name, count in map(str.split, lines)})


def _subscribe(folder: Path) -> int:
    events = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
    try:
        with (folder / "memory.oom_control").open() as control:
            (folder / "cgroup.event_control").write_text(f"{events} {control.fileno()}")
    except OSError:
        os.close(events)
        raise
    return events


def _notices(events: int) -> int:
    """How many have come since the last call."""
    with suppress(BlockingIOError):
        return os.eventfd_read(events)
    return 0
