"""A private git object store, which nothing that git does to the task's repository can reach."""

import hashlib
import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from confucius.errors import InfrastructureError

GIT_TIMEOUT = 120
FILE, EXECUTABLE, LINK, _FOLDER = "100644", "100755", "120000", "40000"
_NO_CONVERSIONS = b"* -text -filter -ident -working-tree-encoding\n"
_OWN_FOLDERS = r"refs|info|objects(/pack|/[0-9a-f]{2})?"


class Entry(NamedTuple):
    """One version of a file."""

    mode: str
    oid: str


class Store:
    """Holds file contents byte for byte: no filter or line-end setting applies."""

    def __init__(self, git: str, folder: Path, root: Path) -> None:
        self.folder = folder
        self.root = root
        # An attributes file under which git takes every file for binary.
        self.all_binary = folder / "all-binary"
        self._git = git
        self._algorithm = "sha1"
        self._packs: list[int] = []
        # Each file's checksum. A borrowed one has None, as it ends in its own.
        self._checksums: dict[str, int | None] = {}
        self._environ = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(folder),
            "LC_ALL": "C",
            "GIT_DIR": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
        }

    def create(self, algorithm: str, excludes: bytes, attributes: bytes = _NO_CONVERSIONS) -> None:
        self._algorithm = algorithm
        for name in ("objects/pack", "refs", "info"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        config = "[core]\nbare = true\n"
        if algorithm != "sha1":
            config += f"repositoryformatversion = 1\n[extensions]\nobjectformat = {algorithm}\n"
        self._write(f"{self.folder}/config", config.encode())
        self._write(f"{self.folder}/HEAD", b"ref: refs/heads/unused\n")
        self._write(f"{self.folder}/info/attributes", attributes)
        self._write(f"{self.folder}/info/exclude", excludes)
        self._write(str(self.all_binary), b"* -diff\n")

    def sibling(self, folder: Path, root: Path, attributes: bytes) -> "Store":
        """An empty store in which git does obey `.gitattributes`."""
        other = Store(self._git, folder, root)
        other.create(self._algorithm, b"", attributes)
        return other

    def git(self, *arguments: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        try:
            with self.start_git(*arguments, errors=subprocess.PIPE) as process:
                try:
                    output, errors = process.communicate(stdin, GIT_TIMEOUT)
                finally:
                    process.kill()
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InfrastructureError(f"git could not run: {error}") from error
        if process.returncode not in ok:
            complaint = " ".join(errors.decode(errors="replace").split())[:500]
            raise InfrastructureError(f"git failed with status {process.returncode}: {complaint}")
        return output

    def start_git(self, *arguments: str, errors: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [self._git, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
            cwd=self.root if self.root.is_dir() else self.folder,
            env=self._environ,
            pass_fds=self._packs,
        )

    def borrow(self, objects: Path, oids: Iterable[str]) -> dict[str, int]:
        """Take over a repository's objects, and return the size of each of `oids` that is there.

        Packs are held open rather than copied, so they cost nothing and outlive `git gc` or `rm -rf .git`.
        """
        indexes = {
            index.name: index for each in _with_alternates(objects) for index in each.glob("pack/*.idx")
        }
        for index in list(indexes.values())[:200]:  # each takes two descriptors
            for path in (index, index.with_suffix(".pack")):
                if os.access(path, os.R_OK):
                    self._packs.append(os.open(path, os.O_RDONLY))
                    link = f"{self.folder}/objects/pack/{path.name}"
                    os.symlink(f"/proc/self/fd/{self._packs[-1]}", link)
                    self._checksums[link] = None
        wanted = "".join(f"{oid}\n" for oid in oids).encode()
        listing = self.git("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", stdin=wanted)
        pairs = (line.split() for line in listing.decode().splitlines())
        return {oid: int(size) for oid, size in pairs if size.isdigit()}

    def name(self, data: bytes, kind: str = "blob") -> str:
        digest = hashlib.new(self._algorithm, f"{kind} {len(data)}\0".encode(), usedforsecurity=False)
        digest.update(data)
        return digest.hexdigest()

    def put(self, data: bytes, kind: str = "blob") -> str:
        oid = self.name(data, kind)
        path = f"{self.folder}/objects/{oid[:2]}/{oid[2:]}"
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self._write(path, zlib.compress(f"{kind} {len(data)}\0".encode() + data, 1))
        return oid

    def get(self, oid: str) -> bytes:
        return self.git("cat-file", "blob", oid)

    def put_tree(self, files: Mapping[str, Entry]) -> str:
        here: dict[bytes, tuple[str, Entry]] = {}
        below: dict[str, dict[str, Entry]] = {}
        for path, entry in files.items():
            name, _, rest = path.partition("/")
            if rest:
                below.setdefault(name, {})[rest] = entry
            else:
                here[os.fsencode(name)] = name, entry
        for name, inner in below.items():
            # git sorts a folder as if its name ended in a slash.
            here[os.fsencode(name + "/")] = name, Entry(_FOLDER, self.put_tree(inner))
        rows = (here[key] for key in sorted(here))
        return self.put(
            b"".join(os.fsencode(f"{mode} {name}\0") + bytes.fromhex(oid) for name, (mode, oid) in rows),
            "tree",
        )

    def is_intact(self) -> bool:
        """Whether it holds what was put in it and nothing else. This reads it all: ask only after a failure."""
        try:
            others = (path for path in self.folder.rglob("*") if str(path) not in self._checksums)
            return (
                (self.folder / "refs").is_dir()
                and all(map(self._is_harmless, others))
                and all(self._is_unchanged(Path(path), kept) for path, kept in self._checksums.items())
            )
        except (OSError, RecursionError):
            return False

    def close(self) -> None:
        while self._packs:
            os.close(self._packs.pop())
        shutil.rmtree(self.folder, ignore_errors=True)

    def _write(self, path: str, data: bytes) -> None:
        with open(f"{path}.new", "wb") as file:
            file.write(data)
        os.rename(f"{path}.new", path)
        self._checksums[path] = zlib.crc32(data)

    def _is_harmless(self, path: Path) -> bool:
        if re.fullmatch(_OWN_FOLDERS, str(path.relative_to(self.folder))):
            return path.is_dir() and os.access(path, os.R_OK | os.W_OK | os.X_OK)
        return path.suffix == ".new" and path.is_file()  # left by a full disk

    def _is_unchanged(self, path: Path, checksum: int | None) -> bool:
        if not path.is_file():
            return False
        if checksum is not None:
            return zlib.crc32(path.read_bytes()) == checksum
        digest = hashlib.new(self._algorithm, usedforsecurity=False)
        body = max(path.stat().st_size - digest.digest_size, 0)
        with path.open("rb") as file:
            while chunk := file.read(min(body - file.tell(), 1 << 20)):
                digest.update(chunk)
            return file.read() == digest.digest()


def _with_alternates(objects: Path) -> list[Path]:
    with suppress(OSError):
        lines = os.fsdecode((objects / "info/alternates").read_bytes()).splitlines()
        return [objects, *(objects / line for line in lines if os.access(objects / line, os.R_OK))]
    return [objects]
