"""Artifacts: the files that go from the agent's containers to a verifier's. The agent wrote them, so none is trusted.

They are only ever held in memory and in archives. No name or link of theirs meets this machine's file system.
"""

import io
import posixpath
import re
import shlex
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fnmatch import translate
from typing import Any, NamedTuple

from confucius.host.engines import Box
from confucius.host.store.task import Artifact

ARCHIVE = "artifacts.tar"  # beside the logs of the grade
MOST_BYTES = 512 << 20
MOST_FILES = 200_000
_MOST_READ = 8 << 30  # of one artifact, with what it excludes
_LONGEST_PATH = 3000
_MOST_HOPS = 40
# No artifact is put here: the verifier's tests, its reward, and our own files.
_PROTECTED = ("/tests", "/logs/verifier", "/.confucius")


class TooLarge(Exception):
    pass


class _Entry(NamedTuple):
    kind: bytes  # one of tarfile's types
    content: bytes = b""
    link: str = ""
    mode: int = 0o755
    modified: int = 0


@dataclass
class Collected:
    """By their destinations, as Harbor lays them out. Of two that overlap there, the first stays."""

    entries: dict[str, _Entry] = field(default_factory=dict)
    _claimed: list[str] = field(default_factory=list)
    _bytes: int = 0

    def take(self, box: Box, artifact: Artifact) -> None:
        """One that is missing is left out. Raises TooLarge."""
        place = artifact.destination
        if any(_is_within(place, other) or _is_within(other, place) for other in self._claimed):
            return
        self._claimed.append(place)
        found = self._read(box, artifact.source, artifact.exclude)
        if found.get("", _Entry(b"")).kind == tarfile.SYMTYPE:  # it counts if it leads to a folder
            found = self._read(box, f"{artifact.source}/.", artifact.exclude)
        entries = {_joined(place, name): entry for name, entry in found.items()}
        self.entries |= _safe(entries, dict.fromkeys(entries, place))

    def archive(self) -> bytes:
        return _packed(self.entries)

    def placed(self, artifacts: Sequence[Artifact]) -> tuple[str, bytes]:
        """What puts each at its source: a script for root that clears the way, and an archive to unpack at /."""
        script, entries, roots = ["set -e"], dict[str, _Entry](), dict[str, str]()
        for artifact in artifacts:
            source, place = artifact.source, artifact.destination
            own = {
                source + name[len(place) :]: entry
                for name, entry in self.entries.items()
                if _is_within(name, place)
            }
            if not own or _is_protected(source):
                continue
            is_file = own.get(source, _Entry(b"")).kind == tarfile.REGTYPE
            folder = shlex.quote(posixpath.dirname(source) if is_file else source)
            if not is_file:
                own.pop(source, None)
                script.append(f"[ -d {folder} ] || rm -f {folder}")
                script.append(f"rm -rf {folder}/* {folder}/.[!.]* {folder}/..?*")
            script.append(f"mkdir -p {folder}; [ -k {folder} ] || chmod 777 {folder}")
            entries = {name: entry for name, entry in entries.items() if not _is_within(name, source)} | own
            roots |= dict.fromkeys(own, source)
        kept = {name: entry for name, entry in _safe(entries, roots).items() if not _is_protected(name)}
        return "\n".join(script), _packed(kept)

    def _read(self, box: Box, path: str, exclude: Sequence[str]) -> dict[str, _Entry]:
        """By their names below `path`, which is itself "". A job that is still writing can cut the archive short."""
        before = self._bytes
        for _ in range(3):
            found, self._bytes = dict[str, _Entry](), before
            with closing(box.get_tree(path)) as chunks, suppress(tarfile.TarError):
                if not (stream := io.BufferedReader(_Chunks(chunks))).peek(1):
                    break
                with tarfile.open(fileobj=stream, mode="r|") as tar:
                    self._gather(tar, found, exclude, lambda name: box.get(f"{path}/{name}", MOST_BYTES))
                break
        return found

    def _gather(
        self, tar: tarfile.TarFile, found: dict[str, _Entry], exclude: Sequence[str], get: Any
    ) -> None:
        is_excluded, top = _exclusion(exclude), None
        for count, member in enumerate(tar):
            top = member.name if top is None else top
            name = _below(member.name, top)
            if member.offset_data + member.size > _MOST_READ or count > 10 * MOST_FILES:
                raise TooLarge
            if name is None or (name and is_excluded(f"./{name}")):
                continue
            self._bytes += member.size
            if self._bytes > MOST_BYTES or len(self.entries) + len(found) >= MOST_FILES:
                raise TooLarge
            modified = min(max(int(member.mtime), 0), 1 << 32)
            # As Harbor has them: nothing is setuid, and only the owner may write.
            mode = member.mode & (0o755 if member.mode & 0o100 else 0o644) | 0o600
            if member.isdir():
                found[name] = _Entry(tarfile.DIRTYPE, modified=modified)
            elif member.issym():
                found[name] = _Entry(tarfile.SYMTYPE, link=member.linkname, modified=modified)
            elif member.isreg() and (file := tar.extractfile(member)):
                found[name] = _Entry(tarfile.REGTYPE, file.read(), "", mode, modified)
            elif member.islnk():  # its first name may have been excluded
                first = found.get(_below(member.linkname, top) or "/")
                content = first.content if first else get(name) or b""
                found[name] = _Entry(tarfile.REGTYPE, content, "", mode, modified)
                self._bytes += len(content)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def _exclusion(patterns: Sequence[str]) -> Any:
    """As `tar --exclude`: a pattern matches any run of a path's parts, and `*` also matches a slash."""
    wanted = "|".join(translate(each.replace("[^", "[!"))[:-2] for each in patterns)
    return re.compile(rf"(?:^|/)(?:{wanted or '(?!)'})(?:/|\Z)").search


def _below(name: str, top: str) -> str | None:
    """None for a name that does not lie plainly under `top`."""
    parts, above = ([part for part in each.split("/") if part not in ("", ".")] for each in (name, top))
    rest = parts[len(above) :]
    is_plain = parts[: len(above)] == above and ".." not in rest
    return "/".join(rest) if is_plain and len(name.encode(errors="replace")) < _LONGEST_PATH else None


def _safe(entries: Mapping[str, _Entry], roots: Mapping[str, str]) -> dict[str, _Entry]:
    """Without links that lead out of their artifact, and without anything that lies under a link or a file."""
    leaves = {name for name, entry in entries.items() if entry.kind != tarfile.DIRTYPE}

    def stays_inside(name: str) -> bool:
        at, waiting, hops = posixpath.dirname(name), [posixpath.basename(name)], 0
        while waiting and _is_within(at, roots[name]):
            if (part := waiting.pop()) in ("", "."):
                continue
            step = posixpath.dirname(at) if part == ".." else f"{at}/{part}"
            if step in entries and (link := entries[step].link):
                if link.startswith("/") or (hops := hops + 1) > _MOST_HOPS:
                    return False
                waiting += reversed(link.split("/"))
            else:
                at = step
        return _is_within(at, roots[name])

    return {
        name: entry
        for name, entry in entries.items()
        if leaves.isdisjoint(_above(name)) and (entry.kind != tarfile.SYMTYPE or stays_inside(name))
    }


def _packed(entries: Mapping[str, _Entry]) -> bytes:
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, entry in entries.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            member.type, member.linkname, member.size = entry.kind, entry.link, len(entry.content)
            member.mode, member.mtime = entry.mode, entry.modified
            tar.addfile(member, io.BytesIO(entry.content))
    return archive.getvalue() if entries else b""


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if name else folder


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _is_protected(path: str) -> bool:
    return any(_is_within(path, each) for each in _PROTECTED)
