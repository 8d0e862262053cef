"""The node's cache of git packs, which all images and tasks of a repository share.

A pack is named by the hash of the list of its objects, and enters only once this machine has checked that.
So whoever asks for a list gets exactly those objects, whichever image they came from.
An image's folder holds hard links to the packs that its tasks use. A pack with no such link is removed.
"""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from confucius.errors import InfrastructureError, SetupError
from confucius.host.bundle.cache import UNUSED_SECONDS, digest, discard, locked, staged
from confucius.host.engines import Engine
from confucius.host.engines.disk import node_cache
from confucius.host.engines.mounts import unpacked_runtime
from confucius.text import one_line

_KINDS = ("pack", "idx")  # git ignores a pack until its index is there
_IDS_AT = 8 + 256 * 4  # in an index. The count is just before


def root() -> Path:
    return node_cache() / "history"


def folder_of(engine: Engine, image_id: str) -> Path:
    """It lasts as long as the image does."""
    return _images(engine) / image_id.removeprefix("sha256:")


def _images(engine: Engine) -> Path:
    """Machines and engines can share a cache, and one cannot tell which images another has."""
    return root() / "images" / digest(socket.gethostname(), engine.name, str(engine.image_folder()))


def checker(workspace: Path) -> Path | None:
    """The bundle's git, if this machine can run it."""
    runtime = unpacked_runtime(workspace)
    return runtime / "tools/git/git" if runtime and _runs(runtime / "tools/git/git") else None


@cache
def _runs(git: Path) -> bool:
    with suppress(OSError):
        return subprocess.run([git, "--version"], capture_output=True).returncode == 0
    return False


def has(folder: Path, name: str) -> bool:
    return all((folder / file).is_file() for file in _files(name))


def place(name: str, folder: Path, git: Path, write: Callable[[IO[bytes]], None]) -> None:
    """Puts a pack in `folder`. If the cache lacks it, `write` has to give its bytes."""
    entry = root() / "packs" / name[:2] / name
    entry.parent.mkdir(parents=True, exist_ok=True)
    with locked(entry.parent):
        if has(folder, name):
            return
        if not has(entry, name):
            discard(entry)
            with staged(entry) as partial:
                with (partial / _files(name)[0]).open("wb") as file:
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
                _check(partial, name, git)
        for file_name in reversed(_files(name)):
            (folder / file_name).unlink(missing_ok=True)
        for file_name in _files(name):
            try:
                os.link(entry / file_name, folder / file_name)
            except OSError:  # some file systems have no hard links
                os.rename(shutil.copy(entry / file_name, folder / f"{name}.part"), folder / file_name)


def _check(folder: Path, name: str, git: Path) -> None:
    """Indexes the pack, which hashes each object in it."""
    pack, index = (folder / file for file in _files(name))
    algorithm, size = "sha1" if len(name) == 40 else "sha256", len(name) // 2
    done = subprocess.run(
        [git, "index-pack", f"--object-format={algorithm}", "--no-rev-index", pack],
        env={"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"},
        capture_output=True,
        errors="replace",
    )
    said = one_line(done.stderr, 300)
    if done.returncode < 0 or "No space left" in said or "quota" in said:
        raise InfrastructureError(f"Cannot index {pack}: {said or 'git was killed'}")
    if done.returncode == 0:
        data = index.read_bytes()
        count = int.from_bytes(data[_IDS_AT - 4 : _IDS_AT])
        listed = f"{data[_IDS_AT : _IDS_AT + count * size].hex(chr(10), size)}\n".encode()
        if hashlib.new(algorithm, b"blob %d\0" % len(listed) + listed).hexdigest() == name:
            pack.chmod(0o444)
            index.chmod(0o444)
            return
    raise SetupError(f"Its git objects are damaged: {said or 'some have wrong names'}. Correct the image.")


def _files(name: str) -> list[str]:
    return [f"pack-{name}.{kind}" for kind in _KINDS]


def sweep(engine: Engine) -> None:
    """Removes the folders of images that are gone or long unused, and then the packs that no folder has."""
    if not root().is_dir():
        return
    with suppress(OSError, InfrastructureError):  # the next sweep gets what is left
        own = _images(engine)
        for folder in list(root().glob("images/*/*")):
            is_old = time.time() - folder.stat().st_mtime > UNUSED_SECONDS
            if is_old or (folder.parent == own and not engine.present(f"sha256:{folder.name}")):
                discard(folder)
        for entry in filter(_is_unused, list(root().glob("packs/*/*"))):
            with locked(entry.parent):
                if _is_unused(entry):
                    discard(entry)


def _is_unused(entry: Path) -> bool:
    try:
        return all(file.stat().st_nlink == 1 for file in entry.iterdir())
    except FileNotFoundError:
        return False
