"""Waiting on files, behind the `watch` tool."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

from confucius.text import without_escapes
from confucius.tools.base import ToolError
from confucius.tools.waiting import HOW_IT_MATCHES, Deadline, Sought

MAX_ENTRIES = 100_000
MAX_LISTED = 20
# A single file is also looked at this often, as no event tells of a new parent folder or a link's new target.
_TICK = 0.2
_SETTLE = 0.05
_CHUNK = 1 << 20
_TAIL = 1000


def await_change(path: Path, deadline: Deadline) -> str:
    before = _stamp(path)
    if path.is_dir():
        return _await_folder(path, deadline)
    with _observed(path) as changes:
        while (now := _stamp(path)) == before and not deadline.passed:
            changes.wait()
    if now != before:
        return f"{path} was {'created' if not before else 'modified' if now else 'deleted'}."
    if not now:
        return f"{path} still does not exist after {deadline.seconds:g} s."
    age = max(time.time() - now[-1] / 1e9, 0)
    return f"{path} did not change in {deadline.seconds:g} s. It last changed {age:.0f} s ago."


def await_text(path: Path, sought: Sought, deadline: Deadline) -> str:
    with closing(_Log(path)) as log:
        log.read(sought, deadline)
        if sought.line is not None:
            return f"{path} already has:\n{sought.line}"
        with _observed(path) as changes:
            while log.read(sought, deadline) is None and not deadline.passed:
                changes.wait()
        if sought.line is not None:
            return f"{path} now has:\n{sought.line}"
        ending = without_escapes(log.tail.decode(errors="replace"))
    state = (
        f"It ends with:\n{ending}" if ending else "It is empty." if path.exists() else "It does not exist."
    )
    return f"The text did not show in {path} within {deadline.seconds:g} s. {HOW_IT_MATCHES} {state}"


def _await_folder(folder: Path, deadline: Deadline) -> str:
    entries = 0
    for _, folders, files in os.walk(folder):
        if (entries := entries + len(folders) + len(files)) > MAX_ENTRIES:
            raise ToolError(f"{folder} holds more than {MAX_ENTRIES:,} files. Watch a smaller folder.")
    with _observed(folder, whole=True) as changes:
        while not changes.seen and not deadline.passed:
            changes.wait()
        time.sleep(_SETTLE)
    if not changes.seen:
        return f"Nothing in {folder} changed in {deadline.seconds:g} s."
    return "\n".join(f"{name} was {what}." for name, what in changes.seen.items())


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Changes(FileSystemEventHandler):
    def __init__(self) -> None:
        self.seen: dict[str, str] = {}
        self._news = threading.Event()

    def on_any_event(self, event: FileSystemEvent) -> None:
        what = event.event_type
        if what in ("created", "deleted", "moved") or (what == "modified" and not event.is_directory):
            if len(self.seen) < MAX_LISTED:
                what += f" to {os.fsdecode(event.dest_path)}" if what == "moved" else ""
                self.seen.setdefault(os.fsdecode(event.src_path), what)
            self._news.set()

    def wait(self) -> None:
        if self._news.wait(_TICK):
            time.sleep(0.01)  # a busy folder must not keep us spinning
        self._news.clear()


@contextmanager
def _observed(path: Path, *, whole: bool = False) -> Iterator[_Changes]:
    """Changes in the `whole` of a folder, or else beside a file."""
    changes, real = _Changes(), Path(os.path.realpath(path))
    observer: BaseObserver | None

    def started(observer: BaseObserver) -> BaseObserver:
        observer.schedule(changes, str(real if whole else real.parent), recursive=whole)
        observer.start()
        return observer

    try:
        observer = started(Observer())
    except OSError:  # all containers on a host share one allowance of inotify watches
        observer = started(PollingObserver(timeout=_TICK)) if whole else None
    try:
        yield changes
    finally:
        if observer:
            observer.stop()
            observer.join(1)


class _Log:
    """Follows a file by its name, as `tail -F` does, but from its start."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = -1
        self._offset = 0
        self.tail = b""

    def read(self, sought: Sought, deadline: Deadline) -> str | None:
        self._read_on(sought, deadline)  # a rotated file's last lines come first
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{self._path} is not a regular file, so it cannot be searched for `until`.")
            if self._fd < 0 or not os.path.samestat(status, os.fstat(self._fd)):
                self.close()
                self._fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                self._offset, self.tail = 0, b""
                self._read_on(sought, deadline)
        return sought.line

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _read_on(self, sought: Sought, deadline: Deadline) -> None:
        if self._fd < 0:
            return
        if os.pread(self._fd, len(self.tail), self._offset - len(self.tail)) != self.tail:  # written anew
            self._offset, self.tail = 0, b""
        while sought.line is None and (chunk := os.pread(self._fd, _CHUNK, self._offset)):
            sought.feed(chunk)
            self._offset += len(chunk)
            self.tail = (self.tail + chunk)[-_TAIL:]
            if deadline.passed:
                break
