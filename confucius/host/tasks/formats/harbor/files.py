"""A task's own files: which links may be among them, and what environment/ amounts to."""

from pathlib import Path

from confucius.host.store.task import StartFiles
from confucius.host.testrun import folders

_RECIPES = ("Dockerfile", "docker-compose.yaml", "docker-compose.yml")
# What is read or copied through a link. One in environment/ stays a link, and means a path in the container.
_READ = ("task.toml", "instruction.md", "environment", "environment/Dockerfile", "steps", "steps/*")
_COPIED = ("tests", "solution", "steps/*/*")


def refuse_bad_links(task: Path) -> None:
    for path in (path for pattern in _READ for path in task.glob(pattern)):
        folders.inside(path, task)
    for path in (path for pattern in _COPIED for path in task.glob(pattern)):
        list(folders.contents(path))


def start_files(context: Path, workdir: str) -> StartFiles | None:
    """With no recipe among them, the files of environment/ go into the ready image's working directory."""
    if any(context.glob("*")) and not any((context / name).exists() for name in _RECIPES):
        return StartFiles(folders.digest_of(context), workdir, str(context))
    return None
