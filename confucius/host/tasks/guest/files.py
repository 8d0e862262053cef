"""Listing, reading and replacing a container's files."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress

Folders = dict[str, dict[str, int]]  # each folder, ending in a slash, with its files' names and sizes

NOT_FILES = ("/proc", "/sys", "/dev")


def walk(top: str, skipped: Collection[str] = (), known: Collection[str] = ()) -> Folders:
    """Follows no link, and enters no folder that is `known`. A `.git` is listed as an empty file."""
    found: Folders = {}
    waiting = [top]
    while waiting:
        names = found[folder := waiting.pop()] = {}
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git":
                    names[".git"] = 0
                elif entry.path in skipped:
                    pass
                elif entry.is_file(follow_symlinks=False):
                    with suppress(OSError):
                        names[entry.name] = entry.stat().st_size
                elif entry.is_dir(follow_symlinks=False) and f"{entry.path}/" not in known:
                    waiting.append(f"{entry.path}/")
    return found


def each_file(folders: Folders) -> Iterator[tuple[str, str, int]]:
    return ((folder, name, size) for folder, names in folders.items() for name, size in names.items())


def read(path: str, most: int = 1 << 30) -> bytes | None:
    """None for anything but a regular file of up to `most` bytes."""
    with suppress(OSError):
        if stat.S_ISREG((found := os.lstat(path)).st_mode) and found.st_size <= most:
            with open(path, "rb") as file:
                return file.read(found.st_size)
    return None


def changed_at(path: str) -> float:
    """No program can set this time back. A file that is gone has only just changed."""
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return float("inf")


def replace(path: str, content: bytes | None, like: str = "") -> None:
    """Gives it a new inode, since a cache may share the old one. None deletes it.

    It keeps its date, or takes that of `like`, so that a build still finds the source newer.
    """
    was = os.lstat(like or path)
    with suppress(FileNotFoundError):
        os.unlink(path)
    if content is not None:
        with open(path, "xb") as file:
            file.write(content)
        with suppress(OSError):  # a rootless engine may know only one user
            os.chown(path, was.st_uid, was.st_gid)
        os.chmod(path, was.st_mode)
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
