"""Taking files from a container's `live/out` folder without trusting them."""

import errno
import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Mount, choose

# No file that a container left can cause these, so they must not cost it its patch.
_HOST_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE)


def take(path: Path, target: Path, limit: int, live: Path) -> str:
    """Copies `path` to `target`, or says what is wrong with it."""
    try:
        try:
            source = open_regular(path)
        except PermissionError:
            _unlock(live)
            source = open_regular(path)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        if error.errno in _HOST_FAULTS:
            raise
        return "is not a regular file"
    with source:
        if (left := os.fstat(source.fileno()).st_size) > limit:
            return f"is over the limit of {limit >> 20} MiB"
        # A copy belongs to this user, and no process in a container holds it open.
        with (partial := live / "partial").open("wb") as copy:
            while chunk := source.read(min(left, 1 << 20)):
                left -= copy.write(chunk)
    partial.replace(target)
    return ""


def open_regular(path: Path) -> IO[bytes]:
    """Follows no link, and does not wait for a FIFO's writer."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    parent = os.open(path.parent, flags | os.O_DIRECTORY)
    try:
        descriptor = os.open(path.name, flags, dir_fd=parent)
    finally:
        os.close(parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("not a regular file")
    return os.fdopen(descriptor, "rb")


def remove(live: Path) -> None:
    outputs = live / "out"
    with suppress(OSError, RecursionError):
        shutil.rmtree(outputs)
    if outputs.exists():
        _unlock(live)
        # Unlike rmtree, this copes with any depth.
        subprocess.run(["rm", "-rf", "--", outputs], stderr=subprocess.DEVNULL, check=False)
    if not outputs.exists():
        shutil.rmtree(live, ignore_errors=True)


def _unlock(live: Path) -> None:
    """Only a container can open up what the container's root closed to an ordinary user."""
    if os.geteuid():
        mounts = [Mount(live / "out", "/out", writable=True)]
        with suppress(InfrastructureError, SetupError, OSError):
            engine = choose((live / "engine").read_text() if (live / "engine").exists() else "")
            with engine.box((live / "image").read_text(), mounts=mounts, user="0") as container:
                container.exec(["chmod", "-R", "a+rwX", "/out"], timeout=600)
