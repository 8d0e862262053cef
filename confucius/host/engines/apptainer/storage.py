"""Where images and boxes are kept.

Converted images are plain folders, so their cache can be on a network disk that many machines share. Boxes
and snapshots are layers of an overlay, which need a local disk.
"""

import fcntl
import hashlib
import json
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import cache_root, digest
from confucius.host.engines.apptainer.programs import remove_tree
from confucius.host.engines.names import Reference, fingerprint, path_of

_ABANDONED = 24 * 3600
_folders: dict[str, Path] = {}  # where each id was last seen


def images_folder() -> Path:
    return Path(os.environ.get("CONFUCIUS_IMAGE_CACHE") or cache_root() / "apptainer").absolute()


def local_folder() -> Path:
    """Only its owner may enter it."""
    top = Path(os.environ.get("CONFUCIUS_LOCAL_DISK") or tempfile.gettempdir()).absolute()
    folder = top / f"confucius-{os.geteuid()}-{socket.gethostname()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user")
    except OSError as error:
        fix = "Set CONFUCIUS_LOCAL_DISK to a folder of yours on a local disk."
        raise SetupError(f"Cannot use {folder}: {error.strerror}. {fix}") from None
    return folder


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

    @property
    def folder(self) -> Path:
        return Path(self.layers[0])

    def save(self, folder: Path) -> None:
        (folder / "image.json").write_text(json.dumps({**asdict(self), "layers": self.layers[1:]}))


def key_of(name: str) -> str:
    """The name of the folder that holds an image."""
    return fingerprint(path) if (path := path_of(name)) else digest(str(Reference.parse(name)))


def id_of(description: bytes) -> str:
    """As Docker's, so that a run's pinned images mean the same on every machine and every engine."""
    return f"sha256:{hashlib.sha256(description).hexdigest()}"


def look_up(name: str) -> StoredImage | None:
    if not name.startswith("sha256:"):
        key = key_of(name)
        return _read(snapshots_folder() / key) or _read(images_folder() / key)
    if name in _folders and (image := _read(_folders[name])) and image.id == name:
        return image
    return next((image for image in every_image() if image.id == name), None)


def every_image() -> list[StoredImage]:
    folders = (folder for parent in (snapshots_folder(), images_folder()) for folder in parent.glob("[!.]*"))
    return list(filter(None, map(_read, folders)))


def _read(folder: Path) -> StoredImage | None:
    try:
        facts = json.loads((folder / "image.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    image = StoredImage(**{**facts, "layers": [str(folder), *facts["layers"]]})
    if not os.path.exists(image.layers[-1]):  # a snapshot, whose base another machine or the user has removed
        discard(image)
        return None
    _folders[image.id] = folder
    return image


@contextmanager
def making(folder: Path) -> Iterator[Path | None]:
    """An empty folder that becomes `folder` whole or not at all, or None if someone else has made it.

    The lock only saves work. Where a network disk has no locks, the first to finish wins.
    """
    (parent := folder.parent).mkdir(parents=True, exist_ok=True)
    with (parent / f".{folder.name}.lock").open("a") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            yield None
            return
        for left in parent.glob(".partial-*"):
            with suppress(FileNotFoundError):
                if time.time() - left.stat().st_mtime > _ABANDONED:
                    remove_tree(left)
        (partial := parent / f".partial-{secrets.token_hex(8)}").mkdir()
        try:
            yield partial
            try:
                partial.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
        finally:
            if partial.exists():
                remove_tree(partial)


def hold(image: StoredImage) -> int:
    """A descriptor. While any process has it open, no job on any machine discards the image's files."""
    descriptor = os.open(Path(image.layers[-1], "image.json"), os.O_RDONLY)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def discard(image: StoredImage) -> None:
    """Removes an image unless it is held, or the disk has no locks to tell by."""
    gone = image.folder.with_name(f".partial-{secrets.token_hex(8)}")
    with suppress(OSError):
        with (image.folder / "image.json").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            image.folder.rename(gone)
        image.folder.with_name(f".{image.folder.name}.lock").unlink(missing_ok=True)
        remove_tree(gone)
