"""Renews the pins of the conda-forge packages. `pin.sh --upgrade` runs it."""

import asyncio
from pathlib import Path

import rattler

from confucius.host.bundle import conda
from confucius.host.engines.apptainer import pinned

# For each lock: what is wanted, and those of its dependencies that are really loaded or run.
LOCKS = {
    conda.LOCK: (
        "python=3.12 bash git ripgrep sysroot_linux-64=2.28 ca-certificates",
        "bzip2 libexpat libffi libgcc libiconv liblzma libstdcxx libuuid libzlib ncurses openssl pcre2 readline",
    ),
    pinned.LOCK: (
        "apptainer=1.4.5",
        "libfuse3 libgcc liblzma libseccomp libzlib lz4-c lzo squashfs-tools squashfuse zstd",
    ),
    pinned.SLIRP_LOCK: ("slirp4netns", "libgcc libglib libiconv libseccomp libslirp pcre2"),
}


def pin(lock: Path) -> None:
    """Solve for the newest packages that run on glibc 2.28, and rewrite the lock."""
    wanted, needed = (names.split() for names in LOCKS[lock])
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}.items()
    ]
    solved = asyncio.run(
        rattler.solve(["conda-forge"], wanted, platforms=["linux-64", "noarch"], virtual_packages=system)
    )
    by_name = {record.name.normalized: record for record in solved}
    lines = ["# Version 1, written by scripts/pin.sh: name, version, build, subdir, extension, sha256"]
    for name in sorted([spec.split("=")[0] for spec in wanted] + needed):
        record = by_name[name]
        extension = ".conda" if record.file_name.endswith(".conda") else ".tar.bz2"
        assert record.sha256
        lines.append(
            f"{name} {record.version} {record.build} {record.subdir} {extension} {record.sha256.hex()}"
        )
    lock.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    for each in LOCKS:
        pin(each)
