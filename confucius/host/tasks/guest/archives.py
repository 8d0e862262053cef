"""Zip and tar files, known by their content: wheels, eggs, jars, and the nameless ones in package caches."""

import base64
import bz2
import gzip
import hashlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

LARGEST = 128 << 20
_NAME = re.compile(r"[^.]+|.*\.(zip|whl|egg|[jw]ar|aar|pyz|pex|nupkg|body|tar|t?gz|t?bz2|t?xz|crate|gem)")
_ZIP = (b"PK", b"#!", b"cc=")  # a zip file may follow a script, or the header of pip's cache
_PACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": partial(gzip.compress, compresslevel=1, mtime=0),
    b"BZh": bz2.compress,
    b"\xfd7zXZ": partial(lzma.compress, preset=0),
}
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError)
_DAMAGED = (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


class Member(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes]  # only until the next member is asked for
    crc: int | None = None  # a zip file lists it


def may_be_one(name: str, size: int) -> bool:
    """Opening every file of an image would take too long."""
    return 100 < size <= LARGEST and bool(_NAME.fullmatch(name))


def members(path: str) -> Iterator[Member]:
    """The regular files in it. Anything but an archive has none."""
    if "/testdata/" in path:  # Go's has tar files that are made to stall their reader
        return
    with suppress(*_DAMAGED), open(path, "rb") as file:
        yield from _members(file)


def _members(file: IO[bytes]) -> Iterator[Member]:
    head = file.read(262)
    file.seek(0)
    if head.startswith(_ZIP):
        with zipfile.ZipFile(file) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield Member(info.filename, info.file_size, partial(_read, zipped.read, info), info.CRC)
    elif head.startswith(tuple(_PACKERS)) or head.endswith(b"ustar"):
        with tarfile.open(fileobj=file) as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield Member(entry.name, entry.size, partial(_read, content.read, -1))


def inner_members(member: Member) -> Iterator[Member]:
    """Those of an archive in an archive, as in a gem."""
    if "." in member.name and may_be_one(member.name, member.size):
        with suppress(*_DAMAGED):
            yield from _members(io.BytesIO(member.read()))


def _read(reader: Callable[..., bytes], argument: object) -> bytes:
    with suppress(*_DAMAGED):
        return reader(argument)
    return b""


def rewritten(data: bytes, changed: Mapping[str, bytes | None]) -> bytes:
    """The archive with these members replaced, added or, for None, left out."""
    return (_zip if data.startswith(_ZIP) else _tar)(data, changed)


def _zip(data: bytes, changed: Mapping[str, bytes | None]) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        out.write(data[: min(info.header_offset for info in old.infolist())])
        added = [zipfile.ZipInfo(name) for name in sorted(changed.keys() - set(old.namelist()))]
        with zipfile.ZipFile(out, "w", compresslevel=1) as new:
            for info in (*old.infolist(), *added):
                content = changed[info.filename] if info.filename in changed else old.read(info)
                if content and info.filename.endswith(".dist-info/RECORD"):
                    content = _record(content, changed)
                if content is not None:
                    new.writestr(info, content)
    return out.getvalue()


def _record(record: bytes, changed: Mapping[str, bytes | None]) -> bytes:
    """A wheel lists its files' hashes, and some installers check them."""
    lines = [line for line in record.decode().splitlines() if line.rsplit(",", 2)[0] not in changed]
    for name, content in changed.items():
        if content is not None:
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            lines.append(f"{name},sha256={digest.decode()},{len(content)}")
    return "".join(f"{line}\n" for line in lines).encode()


def _tar(data: bytes, changed: Mapping[str, bytes | None]) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(fileobj=out, mode="w") as new:
        for entry in (*old, *map(tarfile.TarInfo, sorted(changed.keys() - set(old.getnames())))):
            if entry.name not in changed:
                new.addfile(entry, old.extractfile(entry) if entry.isfile() else None)
            elif (content := changed[entry.name]) is not None:
                entry.size = len(content)
                entry.pax_headers = {key: value for key, value in entry.pax_headers.items() if key != "size"}
                new.addfile(entry, io.BytesIO(content))
    pack = next((pack for magic, pack in _PACKERS.items() if data.startswith(magic)), bytes)
    return pack(out.getvalue())
