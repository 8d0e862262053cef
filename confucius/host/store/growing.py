"""Following a file of lines that a launcher appends to, and now and then replaces."""

import os
from pathlib import Path
from typing import NamedTuple

# So many of the last bytes that were read tell a file from another that got its inode.
_MARK = 1024


class NewLines(NamedTuple):
    # How many lines come before these. After 0, nothing that was read earlier holds.
    before: int
    # The last is what follows the last line end, so it is empty or may be torn. It comes again next time.
    lines: list[bytes]


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._status: os.stat_result | None = None
        self._offset = self._lines = 0
        self._mark = b""

    def read(self) -> NewLines:
        """What was added since the last call, or everything if the file was changed in any other way."""
        try:
            file = self.path.open("rb", buffering=0)
        except (FileNotFoundError, NotADirectoryError):
            self._status = None
            return NewLines(0, [b""])
        with file:
            status = os.fstat(file.fileno())
            if not self._only_grew(file.fileno(), status):
                self._offset, self._lines, self._mark = 0, 0, b""
            file.seek(self._offset)
            data = file.read()
        new, whole = NewLines(self._lines, data.split(b"\n")), data.rfind(b"\n") + 1
        self._mark = (self._mark + data[max(0, whole - _MARK) : whole])[-_MARK:]
        self._status, self._offset, self._lines = (
            status,
            self._offset + whole,
            new.before + len(new.lines) - 1,
        )
        return new

    def _only_grew(self, descriptor: int, now: os.stat_result) -> bool:
        if not (old := self._status) or old.st_ino != now.st_ino:
            return False
        if now.st_size <= old.st_size:
            return (now.st_size, now.st_mtime_ns) == (old.st_size, old.st_mtime_ns)
        return os.pread(descriptor, len(self._mark), self._offset - len(self._mark)) == self._mark
