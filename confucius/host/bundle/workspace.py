"""A workspace: the three files of the bundle, the same unpacked, and room for tasks and results."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from confucius import unpack
from confucius.errors import SetupError
from confucius.host.bundle import inputs
from confucius.host.bundle.application import PEX, dependencies, make_pex
from confucius.host.bundle.cache import cached, digest, discard, locked, staged
from confucius.host.bundle.environment import ARCHIVE, environment
from confucius.host.bundle.programs import BUILD_TOOLS

LAUNCHER = "run_sbp.sh"
# Containers that started before a rebuild still read the runtime they started with.
EARLIER_RUNTIMES_KEPT = 3


def build(workspace: Path | str) -> Path:
    """Put the current bundle into `workspace`. Its config, statements and results stay as they are."""
    _check_machine()
    workspace = Path(workspace).absolute()
    try:
        _make_folder(workspace / ".runtime")
        with (
            locked(workspace / ".runtime"),
            tempfile.TemporaryDirectory(dir=workspace, prefix=".") as scratch,
        ):
            _install_bundle(workspace, Path(scratch))
        for name in ("problem_statements", "solutions", "logs"):
            _make_folder(workspace / name)
        for name, path in inputs.template().items():
            if not os.path.lexists(workspace / name):
                _make_folder((workspace / name).parent)
                shutil.copyfile(path, workspace / name)
                (workspace / name).chmod(0o644)
    except OSError as error:
        raise SetupError(
            f"Could not build the workspace {workspace}: {error}. "
            "Name a folder that you can write, with 300 MB free."
        ) from None
    return workspace


def ensure_bundle() -> Path:
    """A cached workspace with the bundle of the current source. It is shared: mount it read-only."""
    files = {
        **inputs.sources(),
        **inputs.template(),
        **{name: inputs.root() / name for name in (LAUNCHER, "requirements.txt")},
        **{f"builder/{path.name}": path for path in sorted(inputs.HERE.glob("*.*")) if path.is_file()},
    }
    return cached("bundle", digest(*files, *files.values()), build)


def bundled_git() -> Path:
    """For a machine that has no git."""
    _check_machine()
    return environment() / "prefix/tools/git/git"


def _check_machine() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError(
            f"The bundle is built on x86-64 Linux, and this is {platform.machine()} {platform.system()}. "
            "Run build.sh in an x86-64 container, and name that workspace in the setting `bundle`."
        )
    if missing := [name for module, name in BUILD_TOOLS.items() if not find_spec(module)]:
        raise SetupError(
            f"Building the bundle needs {', '.join(missing)}. Run: pip install 'confucius-agent[build]'"
        )


def _install_bundle(workspace: Path, scratch: Path) -> None:
    # These three are copied, never linked: a user who overwrites one must not change the cache.
    make_pex(scratch / PEX, scratch / "source")
    for source, mode in ((environment() / ARCHIVE, 0o644), (inputs.root() / LAUNCHER, 0o755)):
        shutil.copyfile(source, scratch / source.name)
        (scratch / source.name).chmod(mode)
    content = hashlib.sha256((scratch / PEX).read_bytes())
    content.update((scratch / ARCHIVE).read_bytes())
    runtime = workspace / ".runtime" / content.hexdigest()[:16]  # As run_sbp.sh names it.
    if not (runtime / unpack.START).exists():
        discard(runtime)
        with staged(runtime) as partial:
            _link_tree(environment() / "prefix", partial)
            _link_tree(dependencies() / "site", partial / "site")
            _link_tree(scratch / "source", partial / "site")
            unpack.add_entry_points(partial)
    os.utime(runtime)
    stats = [(scratch / name).stat() for name in (PEX, ARCHIVE)]
    (scratch / "current").write_text(
        " ".join([runtime.name, *(f"{stat.st_size}-{int(stat.st_mtime)}" for stat in stats)]) + "\n"
    )
    (scratch / "current").chmod(0o644)
    for name in (PEX, ARCHIVE, LAUNCHER):
        (scratch / name).replace(workspace / name)
    (scratch / "current").replace(runtime.with_name("current"))
    _drop_old_runtimes(runtime.parent)


def _drop_old_runtimes(folder: Path) -> None:
    runtimes = [path for path in folder.iterdir() if re.fullmatch("[0-9a-f]{16}", path.name)]
    for old in sorted(runtimes, key=os.path.getmtime, reverse=True)[1 + EARLIER_RUNTIMES_KEPT :]:
        discard(old)
    for leftover in (*folder.glob(".partial*"), *folder.glob(".discarded-*")):
        with suppress(FileNotFoundError):
            if time.time() - leftover.stat().st_mtime > 3600:  # Its container was killed while unpacking.
                discard(leftover)


def _make_folder(folder: Path) -> None:
    """Make a folder that any container user can read, whatever the umask. One that exists is left alone."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(folder.stat().st_mode | 0o055)


def _link_tree(source: Path | str, target: Path | str) -> None:
    """Copy a tree by hard links, or by content where they cannot be made."""
    if not os.path.isdir(target):
        os.mkdir(target)
        os.chmod(target, 0o755)
    with os.scandir(source) as entries:
        for entry in entries:
            copy = f"{target}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                _link_tree(entry.path, copy)
                continue
            try:
                os.link(entry.path, copy, follow_symlinks=False)
            except OSError:
                shutil.copy(entry.path, copy, follow_symlinks=False)
