"""The Apptainer that Confucius installs in its cache, for a machine that has none."""

import logging
import os
import platform
import shutil
from functools import cache
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle import conda
from confucius.host.bundle.cache import cache_root, cached, digest

log = logging.getLogger(__name__)

LOCK = Path(__file__).with_name("conda.lock")
SLIRP_LOCK = LOCK.with_name("slirp4netns.lock")
_KIND = "apptainer-program"


def prefix() -> Path:
    return cache_root() / _KIND / _key()


def is_needed() -> bool:
    return not shutil.which("apptainer")


def search_path() -> str:
    """A PATH that leads to Apptainer, and with the pinned one also to mksquashfs and unsquashfs."""
    path = os.environ.get("PATH", os.defpath)
    return f"{prefix() / 'bin'}{os.pathsep}{path}" if is_needed() else path


def refuse_other_platforms() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError(
            f"Confucius installs Apptainer only on x86-64 Linux, and this is {platform.machine()} "
            f"{platform.system()}. Install Docker or Podman."
        )


def install() -> Path:
    """Returns its prefix. Of several launchers that call this at once, one installs and the rest wait."""
    return cached(_KIND, _key(), _fill)


def slirp4netns() -> str:
    """Only a box that has a network of its own, and is online, needs it."""
    if found := shutil.which("slirp4netns"):
        return found
    top = cache_root() / "slirp4netns" / digest(SLIRP_LOCK)
    cached(top.parent.name, top.name, lambda partial: conda.install("slirp4netns", SLIRP_LOCK, partial, top))
    return str(top / "bin/slirp4netns")


def _fill(partial: Path) -> None:
    log.warning(
        "Installing the container engine Apptainer, once, in %s. It isolates less than Docker: see docs/engines.md.",
        prefix(),
    )
    conda.install("Apptainer", LOCK, partial, prefix())


@cache
def _key() -> str:
    return digest(LOCK)
