"""Writing files so that a crash leaves either the old one or the new one."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[TextIO]:
    """A text file that takes the place of `path` once the block has ended well.

    A durable one also survives a power cut, for which a busy disk makes it wait.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as file:
        file.write(text)


def append_whole(path: Path, text: str) -> None:
    """Appends all of `text` or, on a full disk, none of it."""
    with path.open("ab", buffering=0) as file:
        size, rest = file.tell(), memoryview(text.encode())
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(size)
            raise


def ends_whole(path: Path) -> bool:
    """Whether no line of it is cut short."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        return file.read() in (b"", b"\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def first_free(folder: Path, prefix: str = "") -> Path:
    """The first of the names 1, 2, 3 that nothing in `folder` has."""
    return next(place for number in count(1) if not (place := folder / f"{prefix}{number}").exists())
