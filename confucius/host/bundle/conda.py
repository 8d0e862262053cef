"""Pinned conda-forge packages. `scripts/pin.sh` renews the pins."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.inputs import HERE

LOCK = HERE / "conda.lock"
# The path that is compiled into the programs. Nothing is there: they are told their place when they start.
NOMINAL_PREFIX = "/opt/confucius"


def install(what: str, lock: Path, prefix: Path, final_prefix: str | Path) -> None:
    """Install the packages of `lock`, each checked against its hash, with no conda on the machine."""
    import rattler

    channel = rattler.Channel(os.environ.get("CONFUCIUS_CONDA_MIRROR") or "conda-forge").base_url
    records = []
    for line in lock.read_text().splitlines()[1:]:
        name, version, build, subdir, extension, sha256 = line.split()
        file = f"{name}-{version}-{build}{extension}"
        package = rattler.PackageRecord(
            name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256)
        )
        records.append(rattler.RepoDataRecord(package, file, f"{channel}{subdir}/{file}", channel))
    work = rattler.install(records, prefix, show_progress=False, alternative_target_prefix=str(final_prefix))
    try:
        with ThreadPoolExecutor(1) as thread:  # A trainer's or a notebook's own thread has a loop already.
            thread.submit(asyncio.run, work).result()
    except Exception as error:  # rattler's errors share no base class.
        raise SetupError(
            f"Could not install {what} from conda-forge: {' '.join(str(error).split())}. "
            "Check the network, or set CONFUCIUS_CONDA_MIRROR to the URL of a conda-forge mirror."
        ) from None
