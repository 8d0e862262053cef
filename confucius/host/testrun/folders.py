"""What a container gets of a folder of tests, or of a solution."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from confucius.errors import SetupError
from confucius.text import printable, read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE = ".harborignore"

Rules = list[tuple[Path, "GitIgnoreSpec"]]  # each with the folder that it is in, the outermost first


def contents(folder: Path) -> Iterator[Path]:
    """Its files and empty folders, without those that an IGNORE file names. A link stands for its target.

    Raises SetupError for a link that leads out of the Harbor task, or round in a circle.
    """
    task = next((each for each in folder.parents if (each / "task.toml").is_file()), None)

    def visit(path: Path, above: tuple[Path, ...], rules: Rules) -> Iterator[Path]:
        if path.name == IGNORE or _is_ignored(path, rules):
            return
        if (real := inside(path, task)) in above or (real.is_symlink() and not real.exists()):
            raise SetupError(f"The link {printable(str(path))} leads round in a circle. Remove it.")
        if path.is_dir():
            if (path / IGNORE).is_file():
                from pathspec import GitIgnoreSpec

                lines = read_text(inside(path / IGNORE, task)).splitlines()
                rules = [*rules, (path, GitIgnoreSpec.from_lines(lines))]
            found = [each for child in sorted(path.iterdir()) for each in visit(child, (*above, real), rules)]
            yield from found or [path] * bool(above)
        elif path.is_file() and not _is_ignored(real, rules):
            yield path

    return visit(folder, (), [])


def inside(path: Path, task: Path | None) -> Path:
    """Where `path` leads, which must be in the task's folder. Any other file is the host's own."""
    real = Path(os.path.realpath(path))
    if task and not real.is_relative_to(os.path.realpath(task)):
        link = printable(f"{path} leads out of the task, to {real}")
        raise SetupError(f"The link {link}. Put a copy in its place.")
    return real


def _is_ignored(path: Path, rules: Rules) -> bool:
    verdicts = (
        spec.check_file(path.relative_to(top).as_posix() + "/" * path.is_dir()).include
        for top, spec in reversed(rules)
        if path.is_relative_to(top)
    )
    return next((each for each in verdicts if each is not None), False)


def digest_of(folder: Path) -> str:
    """It may also be one file."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")) or [folder]:
        name = str(path.relative_to(folder))
        if path.is_symlink():
            digest.update(repr((name, os.readlink(path))).encode())
        elif path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(repr((name, path.stat().st_mode & 0o100, content)).encode())
    return digest.hexdigest()[:24]
