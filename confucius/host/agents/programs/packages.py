"""Fetching a program's package into the cache, once. None of its code runs on this machine."""

import base64
import hashlib
import logging
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path, PurePosixPath

from confucius.errors import SetupError
from confucius.host.bundle.application import PLATFORMS
from confucius.host.bundle.cache import cached, digest
from confucius.host.bundle.environment import environment
from confucius.host.bundle.programs import compile_bytecode, run
from confucius.unpack import open_to_all

# For the bundle's Python.
WHEELS = ["--only-binary=:all:", "--python-version=3.12", *(f"--platform={name}" for name in PLATFORMS)]


@dataclass(frozen=True)
class Package:
    """Without its `integrity` or its `lock`, it is checked against the registry's own hashes."""

    version: str
    npm: str = ""
    # What npm's version ends in, for Linux on x86-64.
    suffix: str = ""
    integrity: str = ""
    pypi: str = ""
    # The text of a requirements file, with a hash for each wheel.
    lock: str = ""

    def fetched(self) -> Path:
        return cached("agents", digest(*astuple(self)), self._fetch)

    def _fetch(self, folder: Path) -> None:
        logging.getLogger(__name__).info("Fetching %s %s (once)", self.npm or self.pypi, self.version)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            (self._from_npm if self.npm else self._from_pypi)(folder, Path(scratch))
        open_to_all(folder)

    def _from_npm(self, folder: Path, scratch: Path) -> None:
        wanted, integrity = f"{self.npm}@{self.version}{self.suffix}", self.integrity
        # It knows the user's mirror and login, and checks the registry's hash.
        if not (npm := shutil.which("npm")):
            raise SetupError(f"Fetching {wanted} needs `npm` on this machine. Install it, or Node.js.")
        quiet = ("--ignore-scripts", "--no-update-notifier", "--loglevel=error")
        run(f"fetch {wanted}", npm, "pack", wanted, *quiet, "--pack-destination", scratch)
        (archive,) = scratch.iterdir()
        with archive.open("rb") as file:
            found = "sha512-" + base64.b64encode(hashlib.file_digest(file, "sha512").digest()).decode()
        if integrity and found != integrity:
            raise SetupError(
                f"{wanted} has the hash {found}, and should have {integrity}. Check your npm mirror."
            )
        _unpack(archive, folder)

    def _from_pypi(self, folder: Path, scratch: Path) -> None:
        wanted = f"{self.pypi}=={self.version}"
        (listed := scratch / "requirements.txt").write_text(self.lock or wanted)
        run(
            f"fetch {wanted}",
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"),
            *WHEELS,
            *(("--no-deps", "--require-hashes") if self.lock else ()),
            *("--requirement", listed, "--target", folder),
            environment={"PIP_USER": "false", "PIP_CONSTRAINT": os.devnull},
        )
        # No container can write there, so each would compile it all again. Packages may ship files that do not compile.
        prefix = environment() / "prefix"
        with suppress(SetupError):
            compile_bytecode(prefix, folder)


def _unpack(archive: Path, folder: Path) -> None:
    """As npm does: plain files only, without their top folder."""
    with tarfile.open(archive, "r|gz") as tar:
        for entry in tar:
            parts = PurePosixPath(entry.name).parts[1:]
            if entry.isfile() and parts and ".." not in parts and (source := tar.extractfile(entry)):
                (path := folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                path.chmod(0o755 if entry.mode & 0o100 else 0o644)
