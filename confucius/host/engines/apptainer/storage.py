"""What a machine keeps on its own disk: unpacked images, snapshots and boxes, which are layers of overlays."""

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from confucius.host.bundle.cache import digest
from confucius.host.engines.apptainer.programs import remove_tree
from confucius.host.engines.disk import local_folder
from confucius.host.engines.names import Reference, fingerprint, path_of

# An empty file that nothing reads, so a cleaner of old temporary files takes it no later than any other.
_CANARY = "whole"
_folders: dict[str, Path] = {}  # where each id was last seen


def copies_folder() -> Path:
    return local_folder() / "images"


def snapshots_folder() -> Path:
    return local_folder() / "snapshots"


@dataclass(frozen=True)
class StoredImage:
    """`image.json`, beside the folder `root` that is the image's own layer."""

    name: str
    id: str
    layers: list[str]  # the folders of the images that it is made of, its own first
    size: int
    environment: dict[str, str]
    workdir: str = ""
    entrypoint: list[str] = field(default_factory=list)
    health: list[str] = field(default_factory=list)
    digest: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    version: int = 1
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return Path(self.layers[0])

    def save(self, folder: Path) -> None:
        (folder / "image.json").write_text(json.dumps({**asdict(self), "layers": self.layers[1:]}))


def key_of(name: str) -> str:
    """The name of the folder that holds an image, and of its file in the cache."""
    return fingerprint(path) if (path := path_of(name)) else digest(str(Reference.parse(name)))


def id_of(description: bytes) -> str:
    """As Docker's, so that a run's pinned images mean the same on every machine and every engine."""
    return f"sha256:{hashlib.sha256(description).hexdigest()}"


def look_up(name: str) -> StoredImage | None:
    if not name.startswith("sha256:"):
        key = key_of(name)
        return _read(snapshots_folder() / key) or _read(copies_folder() / key)
    if name in _folders and (image := _read(_folders[name])) and image.id == name:
        return image
    return next((image for image in every_image() if image.id == name), None)


def every_image() -> list[StoredImage]:
    folders = (folder for parent in (snapshots_folder(), copies_folder()) for folder in parent.glob("[!.]*"))
    return list(filter(None, map(_read, folders)))


def _read(folder: Path) -> StoredImage | None:
    try:
        facts = json.loads((folder / "image.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    image = StoredImage(**{"version": 0, **facts, "layers": [str(folder), *facts["layers"]]})
    if not all(Path(layer, _CANARY if image.version else "").exists() for layer in image.layers):
        _remove(folder)
        return None
    _folders[image.id] = folder
    return image


@contextmanager
def making(folder: Path) -> Iterator[Path | None]:
    """A new folder that becomes `folder` whole or not at all, or None if someone else has made it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _lock_file("making", folder.name).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _read(folder):
            yield None
            return
        _remove(folder)
        _remove(partial := folder.with_name(f".partial-{folder.name}"))
        partial.mkdir()
        try:
            (partial / _CANARY).touch()
            yield partial
            partial.rename(folder)
        finally:
            _remove(partial)


def sweep() -> None:
    """Removes what a killed process had half made."""
    for partial in local_folder().glob("*/.partial-*"):
        with suppress(OSError), _lock_file("making", partial.name.rpartition("-")[2]).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(partial)
    for folder in local_folder().glob(".removed-*"):
        remove_tree(folder)


def hold(key: str) -> int:
    """A descriptor. While any process has it open, the image is not discarded. It need not be here yet."""
    descriptor = os.open(_lock_file("using", key), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    os.utime(descriptor)
    return descriptor


def last_used(image: StoredImage) -> float:
    with suppress(FileNotFoundError):
        return _lock_file("using", image.folder.name).stat().st_mtime
    return 0


def discard(images: Sequence[StoredImage]) -> bool:
    """Removes them in order, unless the last is held."""
    with suppress(OSError), _lock_file("using", images[-1].folder.name).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for image in images:
            _remove(image.folder)
            if len(image.layers) > 1:  # a run makes snapshots without end
                for purpose in ("making", "using"):
                    _lock_file(purpose, image.folder.name).unlink(missing_ok=True)
        return not images[-1].folder.exists()
    return False


def _remove(folder: Path) -> None:
    with suppress(OSError):
        remove_tree(folder.rename(local_folder() / f".removed-{secrets.token_hex(8)}"))


def _lock_file(purpose: str, key: str) -> Path:
    (folder := local_folder() / "locks").mkdir(exist_ok=True)
    return folder / f"{key}.{purpose}"
