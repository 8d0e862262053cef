"""Code that a tuner wrote is marked, and stays in containers until a person has read it."""

from collections.abc import Iterable
from pathlib import Path

from confucius.errors import SetupError

MARK = "# A model wrote code in this file. `confucius code` refuses it until you have read it and deleted this line."


def is_unread(file: Path) -> bool:
    return file.is_file() and MARK.encode() in file.read_bytes()


def refuse_unread(files: Iterable[Path]) -> None:
    for file in filter(is_unread, files):
        raise SetupError(
            f"{file} holds code that `confucius tune` had a model write, and this command would run it outside "
            "a container. Read the file. If you trust it, delete the comment in it that says so."
        )
