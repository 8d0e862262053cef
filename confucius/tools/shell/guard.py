"""Stops a command before it takes all of the disk or the memory, and tells who filled a disk."""

import os
import signal
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from math import inf
from operator import sub
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from confucius.tools.shell import processes
from confucius.tools.shell.processes import Process, bytes_written, open_files

_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SEARCH_SECONDS, _ENDING_SECONDS = 30, 5
# The kernel frees some files a little later. In a longer wait, others might free their room too.
_FREEING_SECONDS = 0.1


class _Room(NamedTuple):
    """A disk can run out of either."""

    space: float
    inodes: float


_FULL = _Room(1 << 20, 10)
# The agent's own files can come to this much, so less is never held against the commands.
_NEGLIGIBLE = _Room(8 << 20, 100)
# A command is stopped once it has left a disk a tenth of what was free, or this much if that is less.
_FLOOR = _Room(1 << 30, 100_000)


class Guard:
    """Other containers share the disks, so a fall in free space alone says nothing about this one."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list({folder.stat().st_dev: folder for folder in folders}.values())
        # Held open, since a command can put a file, or a link to a full disk, in a folder's place.
        self._held = [os.open(folder, os.O_PATH) for folder in self._folders]
        for fd in self._held:
            weakref.finalize(self, os.close, fd)
        self._began = time.time()
        self._written_earlier = bytes_written(children=False)
        self._at_start = self._before = self._least = self._free()
        self._guilty, self._searched = False, set[bool]()

    @cached_property
    def memory_limit(self) -> int:
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
        for path in _MEMORY_LIMITS:
            with suppress(OSError, ValueError):
                limits.append(int(Path(path).read_text()))
        return min(limits) * 9 // 10

    @property
    def commands_filled_disk(self) -> bool:
        """Whether a disk that is short of room, or once was, is the commands' doing.

        If it is full and nothing shows that, the run is lost anyway. So commands that may hold a file out of
        sight are ended, to see whether the room comes back.
        """
        if not self._traced() and any(map(_is_full, self._free())) and processes.may_hide_files():
            jobs, before = processes.freeze(processes.detached), self._free()
            processes.send(jobs, signal.SIGKILL)
            processes.await_end(jobs, _ENDING_SECONDS)
            time.sleep(_FREEING_SECONDS)
            gains = (map(_gain, *pair) for pair in zip(before, self._free(), strict=True))
            if any(map(any, returned := [_Room(*each) for each in gains])):
                self._traced(returned)
        return self._guilty

    @property
    def others_filled_disk(self) -> bool:
        """Whether a disk has been full since `begin`, through no fault of the commands."""
        self._look()
        return any(map(_is_full, self._least)) and not self.commands_filled_disk

    def begin(self) -> None:
        self._before = self._least = self._free()
        self._searched = set()

    def objection(self, running: Iterable[Process]) -> str | None:
        """Why the running command has to stop, if it does."""
        for at_start, before, free in zip(self._at_start, self._before, self._look(), strict=True):
            floor = _Room(*(min(had / 10, most) for had, most in zip(at_start, _FLOOR, strict=True)))
            if any(now < low < was - now for now, low, was in zip(free, floor, before, strict=True)):
                # A search is slow, so a command gets one, and another once the disk is full.
                search = _is_full(free) not in self._searched
                self._searched.add(_is_full(free))
                wrote = free.space < floor.space and self._written() > max(floor.space, _NEGLIGIBLE.space)
                if wrote or (search and self.commands_filled_disk):
                    return "it was filling the disk. Delete what it wrote"
        if any(process.memory > self.memory_limit for process in running):
            return f"it took more than {self.memory_limit >> 20} MB of memory"
        return None

    def _traced(self, returned: Sequence[_Room] = ()) -> bool:
        """`returned` is the room on each disk that the commands are known to have held, and hold no more."""
        self._look()
        disks = zip(self._folders, self._at_start, self._least, returned or repeat(_Room(0, 0)), strict=False)
        for folder, at_start, least, held in disks:
            halves = zip(least, at_start, _NEGLIGIBLE, strict=True)
            share = _Room(*(max(had / 2, little) if left < had / 2 else inf for left, had, little in halves))
            share = _Room(*map(sub, share, held))
            # Remembered, since they may delete the evidence.
            self._guilty = self._guilty or (min(share) < inf and self._commands_took(share, folder))
        return self._guilty

    def _commands_took(self, share: _Room, folder: Path) -> bool:
        if self._written() > share.space or share.inodes < 0:
            return True
        # fallocate and mmap take space without a write, and an empty file takes an inode.
        (space, inodes), deadline = share, time.monotonic() + _SEARCH_SECONDS
        for status in chain(_unlinked_on_the_disk_of(folder), _files_on_the_disk_of(folder)):
            if status.st_ctime > self._began - 1:
                space, inodes = space - status.st_blocks * 512, inodes - 1
                deadline = time.monotonic() + _SEARCH_SECONDS
            if min(space, inodes) < 0 or time.monotonic() > deadline:
                break
        return min(space, inodes) < 0

    def _written(self) -> int:
        return bytes_written() - self._written_earlier

    def _look(self) -> list[_Room]:
        free = self._free()
        self._least = [_Room(*map(min, least, now)) for least, now in zip(self._least, free, strict=True)]
        return free

    def _free(self) -> list[_Room]:
        return [_room(os.fstatvfs(fd)) for fd in self._held]


def _room(disk: os.statvfs_result) -> _Room:
    """Some file systems count no inodes, as Btrfs, or no blocks. Nobody fills one that is read-only."""
    if disk.f_flag & os.ST_RDONLY:
        return _Room(inf, inf)
    return _Room(
        disk.f_bavail * disk.f_frsize if disk.f_blocks else inf, disk.f_favail if disk.f_files else inf
    )


def _is_full(room: _Room) -> bool:
    return room.space < _FULL.space or room.inodes < _FULL.inodes


def _gain(before: float, after: float) -> float:
    return after - before if after > before else 0


def _unlinked_on_the_disk_of(folder: Path) -> Iterator[os.stat_result]:
    """Files that have no name, and keep their space for as long as a process holds them."""
    seen = set()
    for path in open_files():
        with suppress(OSError):
            status = os.stat(path)
            # In an overlay, a file and its folder can be on different devices.
            here = S_ISREG(status.st_mode) and os.statvfs(path).f_blocks == os.statvfs(folder).f_blocks
            if here and not status.st_nlink and status.st_ino not in seen:
                seen.add(status.st_ino)
                yield status


def _files_on_the_disk_of(folder: Path) -> Iterator[os.stat_result]:
    waiting = [str(next(each for each in (folder, *folder.parents) if os.path.ismount(each)))]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False) and not os.path.ismount(entry):
                    waiting.append(entry.path)
