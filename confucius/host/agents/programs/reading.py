"""Reading an agent's TOML file."""

import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host.agents.programs.agent import Program
from confucius.host.agents.programs.packages import Package
from confucius.host.bundle.cache import cache_root, cached, digest
from confucius.host.store.files import file_digest
from confucius.text import read_text
from confucius.unpack import open_to_all
from confucius.versions import check_version

FILE_VERSION = 1
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_EXACT = re.compile(r"\d+\.\d+\.\d+[\w.+-]*", re.ASCII)
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_EXAMPLE = "as in: command = 'python3 \"$AGENT_FILES/main.py\"'"


def built_in(name: str, version: str | None = None) -> Program:
    command, _, package = _read(BUILT_IN[name])
    assert package
    if version is not None and version != package.version:
        if not _EXACT.fullmatch(version):
            raise SetupError(
                f"--agent: {version!r} is no exact version. Give one, as in {name}@{package.version}."
            )
        package = replace(package, version=version, integrity="", lock="")
    return Program(f"{name}@{package.version}", command, None, package)


def from_file(path: Path) -> Program:
    """Its files are copied, so that an edit changes no run that is under way."""
    command, folder, package = _read(path)
    copy = _copy_of(folder, path) if folder else None
    contents = digest(command, copy.name if copy else "", *(astuple(package) if package else ()))
    return Program(f"{path.name}@{contents}", command, copy, package)


def _read(path: Path) -> tuple[str, Path | None, Package | None]:
    if not path.is_file():
        raise SetupError(f"There is no agent file {path}. Check the path.")
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    check_version(table.pop("version", FILE_VERSION), FILE_VERSION, path)
    package = table.pop("package", None)
    _check_texts(table, ("command", "files"), str(path))
    if not (command := table.get("command", "").strip()):
        raise SetupError(f"{path} has no command. Give one, {_EXAMPLE}")
    folder = path.parent / os.path.expanduser(table["files"]) if table.get("files") else None
    if folder and not folder.is_dir():
        raise SetupError(
            f"{path}: files names {folder}, which is no folder. Give one, relative to this file."
        )
    if "$AGENT_FILES" in command.replace("{", "") and not folder:
        raise SetupError(
            f'{path}: the command uses $AGENT_FILES. Name that folder, as in: files = "my-agent"'
        )
    return command, folder, None if package is None else _package(package, path)


def _package(table: Any, path: Path) -> Package:
    if not isinstance(table, dict):
        raise SetupError(f"{path}: package is a table. Write [package], then npm or pypi, and version.")
    _check_texts(table, [each.name for each in fields(Package)], f"{path}, [package]")
    names = [table[key] for key in ("npm", "pypi") if key in table]
    exact = _EXACT.fullmatch(table.get("version", "") + table.get("suffix", ""))
    if len(names) != 1 or not _PACKAGE_NAME.fullmatch(names[0]) or "version" not in table or not exact:
        raise SetupError(f"{path}: [package] needs a name as either npm or pypi, and an exact version.")
    own, other = ("integrity", "lock") if "npm" in table else ("lock", "integrity")
    if other in table:
        raise SetupError(f"{path}: this kind of package is pinned by {own}, and not by {other}.")
    if "lock" in table:
        table["lock"] = read_text(path.parent / table["lock"])
        if f"=={table['version']}" not in table["lock"]:
            raise SetupError(f"{path}: the lock lacks version {table['version']}. Renew it, or leave it out.")
    return Package(**table)


def _check_texts(table: dict[str, Any], known: Collection[str], where: str) -> None:
    for key, value in table.items():
        if key not in known:
            raise SetupError(f"{where}: unknown key {key!r}. The keys are: {', '.join(known)}.")
        if not isinstance(value, str) or "\0" in value:
            raise SetupError(f"{where}: {key} cannot be {value!r}. Give one text, in quotes.")


def _copy_of(folder: Path, file: Path) -> Path:
    def describe(path: Path) -> str:
        if path.is_symlink():
            return f"link {os.readlink(path)}"
        return "folder" if path.is_dir() else f"{path.stat().st_mode & 0o100} {file_digest(path)}"

    def fill(copy: Path) -> None:
        for path, target in ((path, copy / path.relative_to(folder)) for path in paths):
            if path.is_dir() and not path.is_symlink():
                target.mkdir()
            else:
                shutil.copy(path, target, follow_symlinks=False)
        open_to_all(copy)

    try:
        paths = list(_contents(folder))
        key = digest(*(ascii((str(path.relative_to(folder)), describe(path))) for path in paths))
    except OSError as error:
        raise SetupError(f"{file}: cannot read its files: {error}.") from None
    return cached("agent-files", key, fill)


def _contents(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not _is_left_out(path):
            yield path
            yield from _contents(path)


def _is_left_out(folder: Path) -> bool:
    """What changes by itself, and any run, which holds its tasks' answers."""
    is_run = (folder / "run.json").exists() and (folder / ".lock").exists()
    return is_run or folder.name in (".git", "__pycache__") or folder.resolve() == cache_root().resolve()
