"""Notes in the witness's record whatever touches the tests' folder, even if it leaves no trace there."""

import ctypes
import hashlib
import os
import re
import select
import struct
from contextlib import suppress

_MODIFY, _MOVED, _CREATE, _DELETE, _MOVED_SELF = 0x2, 0xC0, 0x100, 0x200, 0x800
_EVENT = struct.Struct("iIII")
_CODE = re.compile(r"(?<!/__pycache__)/[^/]*\.(py|pyc|so|pth|sh|[cm]?js|ts|rb|pm|go|ini|cfg|toml)$")


def start(folder: str, digests: dict[str, str], record: str, begun: str, probe: str) -> None:
    """Returns once it watches, and goes on until the record is replaced.

    `digests` is what was uploaded. The file `probe` is made when the tests have ended.
    """
    libc, out = ctypes.CDLL(None), os.open(record, os.O_WRONLY | os.O_APPEND)
    events, folders, said = libc.inotify_init(), {}, set[str]()

    def say(path: str) -> None:
        if path == probe:
            os.write(out, b"settled\n")
        kind = "touched" if path in digests or path in (folder, f"{folder}/") else "joined"
        if path not in said and (kind == "touched" or _CODE.search(path)):
            said.add(path)
            os.write(out, os.fsencode(f"{kind}\t{path}\n"))

    for parent, _, names in os.walk(folder):
        mask = _MODIFY | _MOVED | _CREATE | _DELETE | _MOVED_SELF
        folders[libc.inotify_add_watch(events, os.fsencode(parent), mask)] = parent
        for path in (f"{parent}/{name}" for name in names):
            with suppress(OSError):
                if path not in digests and os.lstat(path).st_ctime >= os.stat(begun).st_ctime:
                    say(path)
    for path, digest in digests.items():
        if _digest(path) != digest:
            say(path)
    last = libc.inotify_add_watch(events, os.fsencode(os.path.dirname(probe)), _CREATE)
    if min(events, last, *folders) < 0:  # the machine has no more watches
        return
    folders[last] = os.path.dirname(probe)
    os.write(out, b"watching\n")
    if os.fork():
        return
    os.setsid()
    os.chdir("/")
    os.closerange(0, 3)
    while os.fstat(out).st_nlink:
        data = os.read(events, 1 << 16) if select.select([events], [], [], 2)[0] else b""
        while data:
            watch, _, _, length = _EVENT.unpack_from(data)
            name, data = data[_EVENT.size : _EVENT.size + length], data[_EVENT.size + length :]
            say(os.path.join(folders.get(watch, ""), os.fsdecode(name.rstrip(b"\0"))))
    os._exit(0)


def _digest(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
