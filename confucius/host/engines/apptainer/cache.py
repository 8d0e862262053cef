"""The image cache, which many machines may share: one squashfs file for each image.

It asks of its disk only what Lustre, GPFS and NFS all give: exclusive creation, and renaming. It takes no locks.
"""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.bundle.cache import cache_root
from confucius.host.engines.apptainer.programs import attempt, bare_environment, last_words
from confucius.host.engines.disk import local_folder
from confucius.host.threads import in_background

# A claim that has not been renewed for this long is a dead machine's. NFS may show a file's time a minute late.
SILENCE = 90.0
_ABANDONED = 24 * 3600


def folder() -> Path:
    return Path(os.environ.get("CONFUCIUS_IMAGE_CACHE") or cache_root() / "apptainer").absolute()


def file_of(key: str) -> Path:
    return folder() / f"{key}.squashfs"


@contextmanager
def claim(key: str) -> Iterator[bool]:
    """True if the caller is to make the file, and False once it exists. The caller is its machine's only one.

    A claim only saves pulls. If two machines both make the file, each puts a whole one in place.
    """
    if not _wait_for_turn(key, mark := folder() / f".{key}.claim"):
        yield False
        return
    done = threading.Event()

    def renew() -> None:
        while not done.wait(SILENCE / 20):
            with suppress(OSError):
                os.utime(mark)

    in_background(renew)
    try:
        for left in (*folder().glob(".*.claim"), *folder().glob(".*.partial")):
            with suppress(OSError):
                if left.match(f".{key}.*.partial") or time.time() - left.stat().st_mtime > _ABANDONED:
                    left.unlink()
        yield not file_of(key).exists()
    finally:
        done.set()
        mark.unlink(missing_ok=True)


def _wait_for_turn(key: str, mark: Path) -> bool:
    us, renewed, seen_at = os.fsencode(local_folder()), 0, 0.0
    while not file_of(key).exists():
        folder().mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), mark.open("xb") as file:
            file.write(us)
            return True
        with suppress(FileNotFoundError):
            # By our own clock, since the other machine's may differ.
            if (stamp := mark.stat().st_mtime_ns) != renewed:
                renewed, seen_at = stamp, time.monotonic()
            is_ours = os.access(mark, os.R_OK) and mark.read_bytes() == us  # so its maker was killed
            if is_ours or time.monotonic() - seen_at > SILENCE:
                mark.unlink()
            else:
                time.sleep(0.5)
    return False


def pack(source: Path, key: str) -> None:
    partial = folder() / f".{key}.{secrets.token_hex(8)}.partial"
    line = (_tool("mksquashfs"), source, partial, "-noappend", "-no-progress", "-exit-on-error")
    options = ("-all-root", "-no-xattrs", "-mem", "256M", "-Xcompression-level", "3")
    try:
        for compressor in ("zstd", "gzip"):
            done = attempt(*line, "-comp", compressor, *options)
            if "is not supported" not in done.stderr:
                break
        if done.returncode:
            raise OSError(0, last_words(done.stderr))
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.rename(file_of(key))
    finally:
        partial.unlink(missing_ok=True)


def unpack(key: str, target: Path) -> None:
    options = ("-no-progress", "-no-xattrs", "-force", "-data-queue", "64", "-frag-queue", "64")
    done = attempt(_tool("unsquashfs"), *options, "-dest", target, file_of(key))
    if done.returncode:
        raise InfrastructureError(
            f"Cannot unpack {file_of(key)} in {target.parent}: {last_words(done.stderr)}. "
            "If there is room, that file is damaged: delete it, and the image is pulled again."
        )


def _tool(name: str) -> str:
    """Some of Apptainer's packages depend on squashfs-tools, and others hold a copy."""
    path = bare_environment().get("PATH", os.defpath)
    own = Path(shutil.which("apptainer", path=path) or "/usr/bin/apptainer").resolve().parent.parent
    if found := shutil.which(name, path=f"{path}:{own}/libexec/apptainer/bin:/usr/sbin:/sbin"):
        return found
    raise SetupError(f"There is no `{name}` on PATH. Install squashfs-tools.")
