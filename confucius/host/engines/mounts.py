"""What a container sees of a workspace: the bundle and the extensions, never the results."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines.box import Box, Mount

DATA = "/data"
LAUNCHER = f"{DATA}/run_sbp.sh"
# Where the bundle is instead, in a box that has this label because its task mounts something at DATA.
_ASIDE, _ASIDE_LABEL = "/.confucius/bundle", "confucius.bundle"
# For a container whose output nobody collects. Any user can write there, in any image.
SCRATCH_OUT = "/dev/shm/.confucius-out"

BUNDLE_FILES = ("run_sbp.sh", "app.pex", "cf_env.tar.gz")


def bundle_mounts(workspace: Path) -> list[Mount]:
    if missing := [name for name in BUNDLE_FILES if not (workspace / name).is_file()]:
        raise SetupError(f"{workspace} has no {missing[0]}. Build the bundle: confucius build {workspace}")
    names = [*BUNDLE_FILES, ".runtime"] if (workspace / ".runtime").is_dir() else BUNDLE_FILES
    return [Mount(workspace / name, f"{DATA}/{name}") for name in names]


def extension_mounts(workspace: Path, extensions: Sequence[str]) -> list[Mount]:
    """Each file at its place in the workspace. One from elsewhere gets a place of its own."""
    mounts = []
    for number, name in enumerate(extensions):
        if not (source := workspace / name).is_file():
            raise SetupError(f"There is no extension {source}. Correct the setting `extensions`.")
        mounts.append(
            Mount(source, f"{DATA}/{name}" if is_inside(name) else f"{DATA}/.{number}/{source.name}")
        )
    return mounts


def move_bundle_aside(box: Box) -> None:
    """Before the box starts."""
    box.labels = {**(box.labels or {}), _ASIDE_LABEL: _ASIDE}
    box.mounts = [replace(each, target=found_in(box, each.target)) for each in box.mounts]
    box.command = [found_in(box, word) for word in box.command]
    if named := (box.environment or {}).get(name := "CONFUCIUS_EXTENSIONS"):
        box.environment = {
            **(box.environment or {}),
            name: re.sub(rf"(?<![\w./-]){DATA}/", f"{_ASIDE}/", named),
        }


def found_in(box: Box, path: str) -> str:
    """Where a path of the bundle is in this box."""
    return aside(path) if (box.labels or {}).get(_ASIDE_LABEL) else path


def aside(path: str) -> str:
    return _ASIDE + path.removeprefix(DATA) if path.startswith(f"{DATA}/") else path


def is_inside(extension: str) -> bool:
    """Whether it is named by its place in the workspace."""
    return not Path(extension).is_absolute() and ".." not in Path(extension).parts


def unpacked_runtime(workspace: Path) -> Path | None:
    try:
        return workspace / ".runtime" / (workspace / ".runtime/current").read_text().split()[0]
    except (OSError, IndexError):
        return None


def bundled_git(workspace: Path) -> str:
    """Where the container finds the bundle's git, or "" if the bundle is not unpacked."""
    runtime = unpacked_runtime(workspace)
    return f"{DATA}/.runtime/{runtime.name}/tools/git/git" if runtime else ""
