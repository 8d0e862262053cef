"""Running this machine's programs with the rights of a box's root, which are only rights over our own files."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.host.engines.apptainer.pinned import search_path

# No home, no working folder, no /tmp, and none of the site's own mounts, such as its scratch disks.
ISOLATED = ("--containall", "--no-mount", "home,cwd,tmp,bind-paths,hostfs", "--no-eval", "--no-umask")


def bare_environment() -> dict[str, str]:
    """Without the user's APPTAINER_* variables, which can add mounts and pass on keys."""
    kept = {name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ}
    return {**kept, "PATH": search_path()}


def attempt(
    *command: str | Path, environment: Mapping[str, str] | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command in a user namespace. It is killed if this process is."""
    try:
        return subprocess.run(
            ["unshare", "--map-root-user", "--mount", "setpriv", "--pdeathsig", "KILL", *command],
            env={**environment, "PATH": search_path()} if environment else bare_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InfrastructureError(f"Cannot run {command[0]}: {error}") from error


def run(purpose: str, *command: str | Path) -> str:
    """Its output."""
    if (done := attempt(*command)).returncode:
        raise InfrastructureError(f"Apptainer could not {purpose}: {last_words(done.stderr)}")
    return done.stdout


def remove_tree(folder: Path) -> None:
    """Whatever modes the image or the model gave its folders."""
    attempt("rm", "-rf", "--", folder)


def last_words(said: str) -> str:
    """Why a program failed. Apptainer starts that with FATAL, after many warnings."""
    cause = said.rpartition("FATAL:")[2] if "FATAL:" in said else said.strip().rpartition("\n")[2]
    return " ".join(cause.split())[:1000] or "no reason given"
