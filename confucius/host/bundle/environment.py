"""`cf_env.tar.gz`: Python, glibc, bash, git and ripgrep, trimmed, and able to run from any folder."""

import logging
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from confucius.host.bundle import conda, elf
from confucius.host.bundle.cache import cached, digest
from confucius.host.bundle.inputs import HERE
from confucius.host.bundle.programs import compile_bytecode
from confucius.unpack import open_to_all

ARCHIVE = "cf_env.tar.gz"
STDLIB = "lib/python3.12"
SYSROOT = "x86_64-conda-linux-gnu/sysroot/lib64"

# Libraries are copied under the names that programs ask for, so no links are needed.
GLIBC = "c.so.6 dl.so.2 m.so.6 nss_dns.so.2 nss_files.so.2 pthread.so.0 resolv.so.2 rt.so.1 util.so.1"
LIBRARIES = """
    bz2.so.1.0 crypto.so.3 expat.so.1 ffi.so.8 gcc_s.so.1 iconv.so.2 lzma.so.5 pcre2-8.so.0 readline.so.8
    ssl.so.3 stdc++.so.6 tinfo.so.6 tinfow.so.6 uuid.so.1 z.so.1
"""
GIT_SCRIPTS = "merge-octopus merge-one-file merge-resolve sh-i18n sh-setup submodule"
ENVSUBST = "git-sh-i18n--envsubst"  # The one helper of those scripts that is a program of its own.
UNUSED_STDLIB = """
    *__pycache__/* config-3.12-* curses/* dbm/* ensurepip/* idlelib/* lib2to3/* pydoc_data/* site-packages/*
    sqlite3/* test/* tkinter/* turtle* venv/* _sysconfigdata_x86_64_conda* *.orig
    lib-dynload/_crypt* lib-dynload/_curses* lib-dynload/_sqlite* lib-dynload/*test* lib-dynload/_tkinter*
    lib-dynload/*xx* lib-dynload/nis* lib-dynload/*audio*
"""

# No variable is set, so none leaks.
LAUNCHER = """#!/bin/sh
[ -L "$0" ] && exec "$(readlink -f "$0")" "$@"
{before}exec "{top}/glibc/ld.so" --inhibit-cache \\
    --library-path "{top}/glibc:{top}/lib" "{top}/bin/"{program} "$@"
"""
TOP = "${0%/*}/../.."
GIT = f'git --exec-path="{TOP}/libexec/git-core"'
GIT_TEMPLATES = f'export GIT_TEMPLATE_DIR="${{GIT_TEMPLATE_DIR-{TOP}/share/git-core/templates}}"\n'
LAUNCHERS = {
    "tools/bash/bash": ("", "bash"),
    "tools/rg/rg": ("", "rg"),
    "tools/git/git": (GIT_TEMPLATES, GIT),  # Only git and what git starts see this one.
    # git puts its own folder first on the path of its children, and starts these by name.
    "libexec/git-core/git": ("", "git"),
    f"libexec/git-core/{ENVSUBST}": ("", ENVSUBST),
    **{
        f"libexec/git-core/git-{server}": ("", f"git {server}")
        for server in ("receive-pack", "upload-archive", "upload-pack")
    },
}


def environment() -> Path:
    """A cached folder with the archive, and its contents in `prefix/`."""
    recipe = ("conda.lock", "conda.py", "elf.py", "environment.py", "programs.py")
    return cached("env", digest(*(HERE / name for name in recipe)), _make)


def _make(folder: Path) -> None:
    from conda_pack import CondaEnv, File

    logging.getLogger(__name__).info("Building %s (once for these pins)", ARCHIVE)
    full, prefix = folder / "full", folder / "prefix"
    conda.install("the bundle's packages", conda.LOCK, full, conda.NOMINAL_PREFIX)
    for name, source in _kept(full):
        _write(prefix / name, elf.stripped(source.read_bytes()), executable=source.stat().st_mode & 0o100 > 0)
    for path, edit in {"glibc/ld.so": elf.isolated_loader, "glibc/libc.so.6": elf.hosts_file_first}.items():
        (prefix / path).write_bytes(edit((prefix / path).read_bytes()))
    for name, (before, program) in LAUNCHERS.items():
        _write(
            prefix / name, LAUNCHER.format(top=TOP, before=before, program=program).encode(), executable=True
        )
    (prefix / "bin/python").symlink_to("python3.12")
    shutil.rmtree(full)
    compile_bytecode(prefix, prefix / STDLIB)
    open_to_all(prefix)
    files = [
        File(str(path), str(path.relative_to(prefix)), is_conda=False)
        for path in prefix.rglob("*")
        if not path.is_dir()
    ]
    CondaEnv(str(prefix), files).pack(str(folder / ARCHIVE), dest_prefix=conda.NOMINAL_PREFIX, n_threads=-1)


def _kept(full: Path) -> Iterator[tuple[str, Path]]:
    """Each file that the bundle needs: its name there, and where it is in the full env."""
    yield "glibc/ld.so", full / SYSROOT / "ld-linux-x86-64.so.2"
    for library in GLIBC.split():
        yield f"glibc/lib{library}", full / SYSROOT / f"lib{library}"
    for name in (
        *(f"bin/{program}" for program in ("bash", "git", "python3.12", "rg")),
        *(f"lib/lib{library}" for library in LIBRARIES.split()),
        *(f"libexec/git-core/git-{script}" for script in GIT_SCRIPTS.split()),
        "share/git-core/templates/description",
        "share/git-core/templates/info/exclude",
        "ssl/cacert.pem",
    ):
        yield name, full / name
    yield f"bin/{ENVSUBST}", full / "libexec/git-core" / ENVSUBST
    unused = UNUSED_STDLIB.split()
    for path in (full / STDLIB).rglob("*"):
        name = str(path.relative_to(full / STDLIB))
        if path.is_file() and not any(fnmatch(name, pattern) for pattern in unused):
            yield f"{STDLIB}/{name}", path


def _write(path: Path, data: bytes, *, executable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    path.chmod(0o755 if executable else 0o644)
