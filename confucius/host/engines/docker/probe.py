"""Finds out from inside a container which limits hold. A rootless engine can accept a limit and ignore it."""

import json
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.bundle.cache import cache_root, digest
from confucius.host.engines.box import Box
from confucius.host.engines.docker.client import Connection
from confucius.host.engines.limits import LIMITS, PROBED, SHOWN, without

_READ = """
read -r _; cd /sys/fs/cgroup || exit 0
for file in memory.max memory/memory.limit_in_bytes pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us; do
    { read -r value _ <$file && echo "$value"; } 2>/dev/null
done; exit 0
"""
_FACTS = (
    "ServerVersion",
    "KernelVersion",
    "CgroupDriver",
    "SecurityOptions",
    "DefaultRuntime",
    "DockerRootDir",
)

_found: dict[str, tuple[str, ...]] = {}
_probing = threading.Lock()


def unenforced(api: Connection, box: Callable[..., Box], image: str) -> tuple[str, ...]:
    """`box` makes one that takes the engine's word for its limits.

    The answer is kept on disk until the engine, the machine or the login session changes.
    """
    with _probing:
        if api.title not in _found:
            note = cache_root() / "limits" / _circumstances(api)
            try:
                names = tuple(json.loads(note.read_bytes()))
            except (OSError, ValueError):
                names = _probe(api, box, image, note)
            _found[api.title] = names
        return _found[api.title]


def _probe(api: Connection, box: Callable[..., Box], image: str, note: Path) -> tuple[str, ...]:
    try:
        names = _ignored(api, box, image, LIMITS)
    except (SetupError, InfrastructureError):
        # Some engines refuse a limit that they cannot enforce. Or the fault has passed, so no note is kept.
        _ignored(api, box, image, ())
        return tuple(name for name in LIMITS if not _holds(api, box, image, name))
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(names))
    return names


def _holds(api: Connection, box: Callable[..., Box], image: str, name: str) -> bool:
    with suppress(SetupError, InfrastructureError):
        return not _ignored(api, box, image, (name,))
    return False


def _ignored(api: Connection, box: Callable[..., Box], image: str, names: tuple[str, ...]) -> tuple[str, ...]:
    probe = box(image, ["/bin/sh", "-c", _READ], limits=without(PROBED, set(LIMITS) - set(names)))
    with probe, api.errors("look at a container's limits"):
        probe.stream.write(b"\n")
        shown = probe.stream.readall().decode(errors="replace").split()
        if status := probe.wait():
            raise InfrastructureError(f"{api.title} could not run a shell in {image} (status {status}).")
    return tuple(name for name in names if SHOWN[name] not in shown)


def _circumstances(api: Connection) -> str:
    info = api.info()
    files = (Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/cgroup"))
    return digest(repr([os.geteuid(), *map(info.get, _FACTS)]), *filter(Path.exists, files))
