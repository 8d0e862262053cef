"""An image that needs no registry: the bundle's Python, and this machine's basic programs."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from confucius.host.bundle.cache import cached, digest
from confucius.host.bundle.environment import environment

# It has no bash or git, so the bundle's own serve.
PROGRAMS = """
    awk basename cat chmod chown cp cut date diff dirname echo env find grep head id ln ls mkdir mktemp mv readlink
    rm rmdir sed sh sleep sort stat tail tar tee timeout touch tr uname wc which xargs
"""
PYTHON = """#!/bin/sh
exec /opt/glibc/ld.so --library-path /opt/glibc:/opt/lib /opt/bin/python "$@"
"""


def demo_image() -> str:
    """Its name, for --image."""
    folder = cached("demo", digest(Path(__file__), environment().name), _make)
    return f"docker-archive:{folder / 'image.tar'}"


def _make(folder: Path) -> None:
    """In the form that `docker save` writes."""
    layer = _layer()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    with tarfile.open(folder / "image.tar", "w") as archive:
        _add(archive, "manifest.json", json.dumps(manifest).encode())
        _add(archive, "config.json", json.dumps(config).encode())
        _add(archive, "layer.tar", layer)


def _layer() -> bytes:
    programs = {
        f"bin/{name}": path for name in PROGRAMS.split() if (path := shutil.which(name, path=os.defpath))
    }
    listing = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listing)}
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        for name in ("bin", "glibc", "lib"):
            archive.add(environment() / "prefix" / name, f"opt/{name}", filter=_owned_by_root)
        for name, path in (libraries | programs).items():
            _add(archive, name, Path(path).read_bytes(), 0o755)
        for name in ("python", "python3"):
            _add(archive, f"bin/{name}", PYTHON.encode(), 0o755)
        _add(archive, "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
        _add(archive, "root", mode=0o700, kind=tarfile.DIRTYPE)
        _add(archive, "tmp", mode=0o1777, kind=tarfile.DIRTYPE)
    return layer.getvalue()


def _add(
    archive: tarfile.TarFile,
    name: str,
    content: bytes = b"",
    mode: int = 0o644,
    kind: bytes = tarfile.REGTYPE,
) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.type = len(content), mode, kind
    archive.addfile(entry, io.BytesIO(content))


def _owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry
