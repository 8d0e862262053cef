"""Noticing that a file of a task has changed."""

from functools import lru_cache
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import digest
from confucius.host.store.files import file_digest
from confucius.host.store.task import Task
from confucius.host.tasks.formats import format_of


def digest_of_files(task: Task) -> str:
    """Of those that grading reads on this machine. If they are gone, it is the one that the task has."""
    parts = []
    try:
        for top in format_of(task).host_files(task):
            for file in (top, *sorted(top.rglob("*"))):
                name = file.relative_to(top)
                if file != top and file.is_symlink() and file.is_dir():
                    parts.append(ascii((str(name), str(file.readlink()))))
                elif file.is_file() and "__pycache__" not in name.parts:
                    stat = file.stat()
                    parts.append(ascii((str(name), _contents(file, stat.st_size, stat.st_ctime_ns))))
    except OSError as error:
        raise SetupError(f"Task {task.id}: cannot read {error.filename}: {error.strerror}.") from None
    return digest(*parts) if parts else task.files


@lru_cache(maxsize=4096)  # a dataset's tasks share its code
def _contents(file: Path, *stamp: int) -> str:
    return file_digest(file)
