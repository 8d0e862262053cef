"""Built folders, kept by the hash of their inputs and shared between processes."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from confucius.errors import SetupError

UNUSED_SECONDS = 14 * 24 * 3600


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "confucius"


def digest(*parts: str | Path) -> str:
    """A short hash of texts and of files' contents."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part.read_bytes() if isinstance(part, Path) else part.encode()).digest())
    return whole.hexdigest()[:16]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` against other threads and processes. A killed holder lets go."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def cached(kind: str, key: str, fill: Callable[[Path], object], root: Path | None = None) -> Path:
    """The folder that `fill` made for `key`, now or earlier. It appears whole or not at all."""
    entry = (root or cache_root()) / kind / key
    if not entry.is_dir():
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with locked(entry.parent):
                if not entry.is_dir():
                    _drop_unused(entry.parent)
                    with staged(entry) as partial:
                        fill(partial)
        except OSError as error:
            raise SetupError(
                f"Could not build in {entry.parent}: {error}. "
                "Free some space there, or set XDG_CACHE_HOME to a folder that you can write."
            ) from None
    with suppress(OSError):
        os.utime(entry)
    return entry


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """An empty folder that becomes `target` on success. The caller holds the parent's lock."""
    partial = target.with_name(".staged")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        partial.chmod(0o755)
        yield partial
        try:
            partial.rename(target)
        except OSError:
            if not target.is_dir():  # Else a container unpacked the same bundle meanwhile.
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _drop_unused(parent: Path) -> None:
    for entry in parent.iterdir():
        if time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
            discard(entry)


def discard(folder: Path) -> None:
    """Remove `folder` so that an interruption leaves no half of it under its name."""
    with suppress(OSError):
        shutil.rmtree(folder.rename(folder.with_name(f".discarded-{time.time_ns()}")))
