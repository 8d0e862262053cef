"""The working tree's files, as a diff needs them. A folder's path ends in a slash."""

import os
import re
import stat
from pathlib import Path

from confucius.repo.store import EXECUTABLE, FILE, LINK

MB = 1 << 20
# git refuses a whole patch for one name that Windows would take for .git, or for one link named .gitmodules.
_NAME = r"(?i)(^|[/\\])({})[ .]*([:/\\]|$)"
_REFUSED = re.compile(_NAME.format(r"\.git|git~1"))
_REFUSED_LINK = re.compile(_NAME.format(r"\.gitmodules|gitmod~[1-4]|gi7eba~[1-9]"))


class Uncarriable(Exception):
    """Why a file cannot be in a patch."""


class TooLarge(Uncarriable):
    pass


def name_of(path: str) -> str:
    return path.removesuffix("/").rpartition("/")[2]


def folders_above(path: str) -> list[str]:
    """From the top down, without the root."""
    return [path[: at + 1] for at, letter in enumerate(path[:-1]) if letter == "/"]


def git_refuses(path: str, is_link: bool = False) -> bool:
    return bool(_REFUSED.search(path) or (is_link and _REFUSED_LINK.search(path)))


def git_mode(status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE


def read(root: Path, path: str, status: os.stat_result, limit: int) -> bytes:
    if status.st_size > limit:
        raise TooLarge(f"it is larger than {limit // MB} MB")
    return read_start(root, path, status, status.st_size)


def read_start(root: Path, path: str, status: os.stat_result, size: int) -> bytes:
    """A file's first bytes, or a link's target."""
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(root / path).encode()
        # Never wait: since the scan, the name may have become a pipe.
        fd = os.open(f"{root}/{path}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            return os.read(fd, size)
        finally:
            os.close(fd)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Uncarriable(f"it cannot be read ({error.strerror})") from error
    except UnicodeEncodeError as error:
        raise Uncarriable("it links to a name that is not UTF-8") from error
