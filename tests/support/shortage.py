"""A machine that is short of memory, played by a small cgroup around the boxes."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress

from confucius.host.engines.apptainer import slices
from confucius.host.engines.docker.box import DockerBox
from confucius.host.engines.memory_kills import CGROUPS
from tests.support import images

HOG = "(echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero)"
VERSION_1 = (CGROUPS / "memory").is_dir()
_AS_USER = ["--user"] * bool(os.geteuid())


@contextmanager
def small_machine(monkeypatch, size):
    """Boxes that have cgroups of their own get `size` bytes between them."""
    name, config = f"test{secrets.token_hex(4)}", DockerBox._config

    def within(box, limits):
        whole = config(box, limits)
        whole["HostConfig"]["CgroupParent"] = f"/{name}" if VERSION_1 else f"{name}.slice"
        return whole

    monkeypatch.setattr(DockerBox, "_config", within)
    monkeypatch.setattr(slices, "PARENT", name)
    with (_folder if VERSION_1 else _slice)(name, size):
        yield


@contextmanager
def small_job(size):
    """Yields what to put before a command, which then has `size` bytes with all that it starts, as under Slurm."""
    if VERSION_1:
        with _folder(f"test{secrets.token_hex(4)}", size) as folder:
            yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', folder / "cgroup.procs"]
    else:
        limits = [f"--property={each}" for each in (f"MemoryMax={size}", "MemorySwapMax=0", "Delegate=yes")]
        yield ["systemd-run", *_AS_USER, "--scope", "--quiet", *limits]


@contextmanager
def _slice(name, size):
    systemctl, unit = ["systemctl", *_AS_USER], f"{name}.slice"
    limits = (f"MemoryMax={size}", "MemorySwapMax=0")
    if subprocess.run([*systemctl, "set-property", "--runtime", unit, *limits]).returncode:
        images.unavailable("systemd does not limit a slice's memory")
    try:
        yield
    finally:
        subprocess.run([*systemctl, "stop", unit])


@contextmanager
def _folder(name, size):
    if os.geteuid():
        images.unavailable("Only root can make a cgroup of version 1")
    (folder := CGROUPS / "memory" / name).mkdir()
    try:
        for file in ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
            if (folder / file).exists():
                (folder / file).write_text(str(size))
        yield folder
    finally:
        for _ in range(50):  # the engine makes one for each controller, and empties them in its own time
            for each in CGROUPS.glob(f"*/{name}"):
                with suppress(OSError):
                    each.rmdir()
            if not folder.exists():
                break
            time.sleep(0.1)
