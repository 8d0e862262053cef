"""The bundle's git, which seals a grader's container, and applies patches where the image has none.

`patch` will not do: BusyBox's reports success and drops empty files, modes and binary changes.
"""

from functools import cache
from pathlib import Path

from confucius.errors import SetupError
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


def workspace(given: Path | None, is_needed: bool) -> Path | None:
    """A built workspace whose runtime is unpacked, or None if there is none and this machine cannot make one."""
    if given and (runtime := unpacked_runtime(given)) and (runtime / "tools/git/git").exists():
        return given
    built = _own_bundle()
    if isinstance(built, Path):
        return built
    if is_needed:
        raise built
    return None


def mounts(workspace: Path) -> list[Mount]:
    runtime = unpacked_runtime(workspace)
    assert runtime
    return [Mount(runtime, _TARGET)]


def needed(given: Path) -> list[Mount]:
    """For a container that is to be graded in place."""
    return mounts(workspace(given, is_needed=True) or given)


@cache
def _own_bundle() -> Path | SetupError:
    try:
        return ensure_bundle()
    except SetupError as error:
        return error
