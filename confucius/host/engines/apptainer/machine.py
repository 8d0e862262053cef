"""Whether this machine lets us make a box's namespaces, and if not, what to change."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines.apptainer import pinned, programs

SYSCTLS = Path("/proc/sys")
_NAMESPACES = ("--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--net", "--uts", "--ipc")
# Each with the value that forbids them, and one that allows them.
_LIMITS = {f"user.max_{kind}_namespaces": (0, 15000) for kind in ("user", "mnt", "pid", "net", "uts", "ipc")}
_FOR_ORDINARY_USERS = {
    "kernel.unprivileged_userns_clone": (0, 1),
    "kernel.apparmor_restrict_unprivileged_userns": (1, 0),
}


def refuse_unfit() -> None:
    """It needs no Apptainer, so nothing is downloaded for a machine that could not run it."""
    if pinned.is_needed():
        pinned.refuse_other_platforms()
    for program in ("unshare", "setpriv"):
        if not shutil.which(program):
            raise SetupError(f"Apptainer needs `{program}`, which is not on PATH. Install util-linux.")
    done = subprocess.run(
        ["unshare", *_NAMESPACES, "true"], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise SetupError(
            f"Apptainer needs user namespaces, which this machine forbids ({programs.last_words(done.stderr)}). "
            + _remedy()
        )


def _remedy() -> str:
    changes = []
    for name, (forbids, allows) in (_LIMITS | (_FOR_ORDINARY_USERS if os.geteuid() else {})).items():
        with suppress(OSError):
            if int((SYSCTLS / name.replace(".", "/")).read_text()) == forbids:
                changes.append(f"{name}={allows}")
    if changes:
        return f"To allow them until the next boot, run: sudo sysctl -w {' '.join(changes)}"
    return (
        "No sysctl is the cause, so a container or a security policy around this process is. "
        "Run Confucius outside it, or start the container with --privileged."
    )
