"""The bundle's git, for grading an image that has none.

`patch` will not do: BusyBox's reports success and drops empty files, modes and binary changes.
"""

from functools import cache
from pathlib import Path

from confucius.host.bundle import ensure_bundle
from confucius.host.engines import Box, Mount
from confucius.host.engines.mounts import unpacked_runtime

_TARGET = "/.confucius/runtime"
FOLDER = f"{_TARGET}/tools/git"
# The runtime that holds git has a Python too, which runs on its own libc.
PYTHON = (
    f"{_TARGET}/glibc/ld.so --inhibit-cache --library-path {_TARGET}/glibc:{_TARGET}/lib "
    f"{_TARGET}/bin/python -I -S -B -X utf8"
)

# Each is found out by its first container.
needy_images: set[str] = set()


class LacksGit(Exception):
    """The container has to be started again, with `mounts`."""


def mounts(image: str, workspace: Path | None) -> list[Mount]:
    if image not in needy_images:
        return []
    runtime = (workspace and unpacked_runtime(workspace)) or unpacked_runtime(_own_bundle())
    assert runtime
    return [Mount(runtime, _TARGET)]


def lent_to(box: Box) -> list[Mount]:
    """The box's mount of the runtime, for a format that needs more of it than git."""
    if not (lent := [mount for mount in box.mounts if mount.target == _TARGET]):
        raise LacksGit
    return lent


_own_bundle = cache(ensure_bundle)
