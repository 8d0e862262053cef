"""The bundle's git, which seals a grader's container, and applies patches where the image has none.

`patch` will not do: BusyBox's reports success and drops empty files, modes and binary changes.
"""

from functools import cache
from pathlib import Path

from confucius.host.bundle import ensure_bundle
from confucius.host.engines import Mount
from confucius.host.engines.mounts import unpacked_runtime

_TARGET = "/.confucius/runtime"
FOLDER = f"{_TARGET}/tools/git"
# The runtime that holds git has a Python too, which runs on its own libc.
PYTHON = (
    f"{_TARGET}/glibc/ld.so --inhibit-cache --library-path {_TARGET}/glibc:{_TARGET}/lib "
    f"{_TARGET}/bin/python -I -S -B -X utf8"
)


def workspace(given: Path | None) -> Path:
    """A built workspace whose runtime is unpacked."""
    return given if given and unpacked_runtime(given) else _own_bundle()


def mounts(workspace: Path) -> list[Mount]:
    runtime = unpacked_runtime(workspace)
    assert runtime
    return [Mount(runtime, _TARGET)]


_own_bundle = cache(ensure_bundle)
