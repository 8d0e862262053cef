"""The disks that images and results go to, and their free space."""

import os
import shutil
import socket
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import cache_root

GIGABYTE = 1 << 30
LOCAL_DISK = "CONFUCIUS_LOCAL_DISK"


class DiskFull(SetupError):
    """Ends a batch once its running rollouts have."""

    def __init__(self, path: Path, free: int, needed: float) -> None:
        super().__init__(
            f"{path} has {gigabytes(free)} free, and going on takes {gigabytes(needed)}. "
            "Free some space or lower --min-free-disk, then repeat the command."
        )
        self.path = path


def local_folder() -> Path:
    """This machine's alone, and only its owner may enter it."""
    top = Path(os.environ.get(LOCAL_DISK) or _on_a_disk(tempfile.gettempdir())).absolute()
    folder = top / f"confucius-{os.geteuid()}-{socket.gethostname()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user")
    except OSError as error:
        fix = f"Set {LOCAL_DISK} to a folder of yours on a local disk."
        raise SetupError(f"Cannot use {folder}: {error.strerror}. {fix}") from None
    return folder


def node_cache() -> Path:
    """For what machines must not share, though their homes may be one."""
    return local_folder() if os.environ.get(LOCAL_DISK) else cache_root()


@cache
def _on_a_disk(temporary: str) -> str:
    """Many systems keep /tmp in memory, which a few images would fill."""
    with suppress(OSError):
        if temporary == "/tmp" and b" /tmp tmpfs " in Path("/proc/mounts").read_bytes():
            return "/var/tmp" if os.access("/var/tmp", os.W_OK) else temporary
    return temporary


def same_disk(one: Path, other: Path) -> bool:
    return one.stat().st_dev == other.stat().st_dev


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


def fullest(*folders: Path) -> Path | None:
    """The one with the least room, of those that can be seen from here."""
    return min(filter(os.path.isdir, folders), key=free_bytes, default=None)


def gigabytes(size: float) -> str:
    return f"{size / GIGABYTE:,.1f} GB"
