"""Test images as `docker save` archives, made without Docker, for the tests of the other engines.

python -m tests.support.archives    exports from Docker the images that only root or a network can build
"""

import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

from confucius.host.engines.names import archived_config

FOLDER = Path(os.environ.get("CONFUCIUS_TEST_ARCHIVES") or Path.home() / ".cache/confucius/test-archives")


def checksum(data):
    return hashlib.sha256(data).hexdigest()


def add(tar, entries):
    """Each is a path, a mode, a user, a group and, unless it is a folder, a text. `=PATH` is a hard link."""
    for name, mode, user, group, *text in entries:
        entry, data = tarfile.TarInfo(name), "".join(text).encode()
        entry.mode, entry.uid, entry.gid = mode, user, group
        if not text:
            entry.type = tarfile.DIRTYPE
        elif data.startswith(b"="):
            entry.type, entry.linkname = tarfile.LNKTYPE, data[1:].decode()
        else:
            entry.size = len(data)
        tar.addfile(entry, io.BytesIO(data))


def layer_of(*entries):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        add(tar, entries)
    return data.getvalue()


def write(path, layer, settings, base=None, later=(), claims="one/name:for-all"):
    """An archive of `base`'s layers, `layer` and the `later` ones. A layer is a tar file's bytes."""
    layers = [*(read_layers(base) if base else ()), layer, *later]
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{checksum(each)}" for each in layers]}
    config = json.dumps(
        {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    ).encode()
    names = [f"{checksum(each)}.tar" for each in layers]
    manifest = [{"Config": f"{checksum(config)}.json", "RepoTags": [claims], "Layers": names}]
    files = {manifest[0]["Config"]: config, "manifest.json": json.dumps(manifest).encode()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(partial := path.with_suffix(".partial"), "w") as archive:
        for name, data in (dict(zip(names, layers, strict=True)) | files).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    partial.rename(path)
    return f"docker-archive:{path}"


def read_layers(path):
    with tarfile.open(path) as archive:
        [entry] = json.load(archive.extractfile("manifest.json"))
        return [archive.extractfile(name).read() for name in entry["Layers"]]


def settings_of(path):
    return json.loads(archived_config(path))["config"]


def export(name, tag):
    from tests.support import images

    note = FOLDER / f"{name}.tag"
    if not note.exists() or note.read_text() != tag:
        FOLDER.mkdir(parents=True, exist_ok=True)
        with (FOLDER / f"{name}.tar").open("wb") as file:
            file.writelines(images.engine().api.get_image(tag))
        note.write_text(tag)


def main():
    from tests.support import images, tasks

    export("debian", images.debian())
    chosen = tasks.TEN if os.environ.get("CONFUCIUS_ALL_TASKS") else tasks.QUICK
    for instance in chosen if images.SHARED.exists() else ():
        export(instance, images.task_image(instance))


if __name__ == "__main__":
    main()
