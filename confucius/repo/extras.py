"""The extras: work that a patch does not hold. `docs/formats.md` describes their log."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from confucius.repo.files import MB, git_refuses

VERSION = 1
# A launcher sets this variable. Extras can hold secrets, so nobody else is left any.
KEEP_EXTRAS = "CONFUCIUS_KEEP_EXTRAS"
# What the event log says of a path among the extras.
BESIDE = "it is kept beside the patch"
MOST_PATHS = 5_000
PERMISSIONS = 0o1777  # never setuid or setgid
# Past this, only the last record is written, so a large file that changes at each step cannot fill the disk.
_ROOM = 128 * MB


class Extra(NamedTuple):
    """How one path differs from what the patch makes of it. A folder's path ends in a slash."""

    diff: str = ""
    mode: int | None = None  # a folder with none was removed
    owner: int = 0  # who set the mode


Extras = Mapping[str, Extra]


def log_beside(file: Path) -> Path:
    """Where the extras are that go with a patch or an event log."""
    return file.with_suffix(".extras.jsonl")


def can_name(path: str) -> bool:
    """Whether it is a path inside the repository that any script can take."""
    parts = path.removesuffix("/").split("/")
    plain = path.isprintable() and len(path) < 1000
    return plain and {"", ".", ".."}.isdisjoint(parts) and not git_refuses(path)


def line(step: int, changes: Mapping[str, Extra | None]) -> str:
    paths = {path: extra and extra._asdict() for path, extra in changes.items()}
    return json.dumps({"version": VERSION, "step": step, "paths": paths}) + "\n"


def records(lines: Iterable[str | bytes]) -> Iterator[tuple[int, dict[str, Extra | None]]]:
    """Each line's step and changes. Commands can write the log, so damage is passed over and stops nothing."""
    for text in lines:
        with suppress(AttributeError, KeyError, RecursionError, TypeError, ValueError):
            data = json.loads(text)
            changes = {path: _extra(value) for path, value in data["paths"].items() if can_name(path)}
            if data["version"] == VERSION and type(data["step"]) is int:
                yield data["step"], changes


def latest(lines: Iterable[str | bytes]) -> dict[str, Extra]:
    """What a log amounts to."""
    extras: dict[str, Extra] = {}
    for _, changes in records(lines):
        for path, extra in changes.items():
            if not extra:
                extras.pop(path, None)
            elif path in extras or len(extras) < MOST_PATHS:
                extras[path] = extra
    return extras


def _extra(value: Any) -> Extra | None:
    if value is None:
        return None
    diff, mode, owner = value["diff"], value["mode"], value["owner"]
    diff.encode()  # which only well-formed text can
    if type(owner) is not int or not 0 <= owner < 1 << 32:
        raise ValueError("not a user's id")
    return Extra(diff, None if mode is None else mode & PERMISSIONS, owner)


def put_back(root: Path, extras: Extras) -> None:
    """Makes and removes the folders, and sets the modes."""
    root = root.resolve()
    for path, extra in sorted(extras.items(), reverse=True):  # a folder after what it holds
        target, is_folder = root / path, path.endswith("/")
        with suppress(OSError):
            if os.path.realpath(target) != str(target):
                continue
            if extra.mode is not None:
                if is_folder:
                    target.mkdir(parents=True, exist_ok=True)
                target.chmod(extra.mode)
            elif is_folder:
                target.rmdir()


class ExtrasLog:
    """There is no file until there are extras."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._written: Extras = {}

    @property
    def is_full(self) -> bool:
        return self._size > _ROOM

    def go_on_from(self, log: str) -> None:
        """Keeps an earlier run's lines, so that this one can be forked at any of its steps."""
        self._size = self._path.write_bytes(log.encode())
        self._written = latest(log.splitlines())

    def write(self, step: int, extras: Extras) -> None:
        written = self._written if (is_intact := self._is_intact()) else {}
        # Removals come first, since a reader takes only so many paths.
        changes: dict[str, Extra | None] = {path: None for path in written if path not in extras}
        changes |= {path: extra for path, extra in extras.items() if written.get(path) != extra}
        if not is_intact:
            self._path.unlink(missing_ok=True)
            self._size, self._written = 0, {}
        if changes:
            with self._path.open("ab") as file:
                size = file.write(line(step, changes).encode())
            self._size += size
        self._written = extras

    def _is_intact(self) -> bool:
        """A full disk can cut a line short, and a command can do anything to the file."""
        try:
            status = self._path.lstat()
        except FileNotFoundError:
            return not self._size
        return (
            stat.S_ISREG(status.st_mode) and status.st_size == self._size and os.access(self._path, os.W_OK)
        )
