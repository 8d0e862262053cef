"""Finding the files that git ignores and that may be source or settings."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from confucius.repo import products
from confucius.repo.files import folders_above, name_of
from confucius.repo.provenance import Provenance
from confucius.repo.scanner import Folder

# Each is looked at after every step.
MOST_FILES = 2_000
# An ignored folder that holds more names was not written by hand.
MOST_IN_A_FOLDER = 500

Files = dict[str, os.stat_result]


class IgnoredFiles:
    """What is refused stays so, and is never entered again. So a dependency folder's size costs nothing.

    All that was there at the first look is either followed or refused: a diff cannot create what the image has.
    """

    def __init__(self, root: str, is_followed: Callable[[str], bool]) -> None:
        self._root = os.path.realpath(root) + "/"
        self._provenance = Provenance(self._root, is_followed)
        # By followed folder, the ignored files and folders directly in it.
        self._entries: dict[str, list[str]] = {}
        self._admitted: set[str] = set()
        self._refused: set[str] = set()
        self._folders: dict[str, Folder] = {}
        # These were made on purpose, and not by a program that wrote into them.
        self._once_empty: set[str] = set()
        self._had: set[str] = set()
        self._started = False

    def note(self, path: str, folder: Folder | None) -> None:
        """Takes what the scanner saw of a followed folder."""
        self._entries.pop(path, None)
        if not (folder and folder.ignored):
            return
        # git follows a dist/ for its .gitkeep, and a virtualenv that ignores itself.
        is_hollow = path and all(
            name_of(each).startswith((".git", ".keep", "README")) for each in folder.followed
        )
        if is_hollow and self._provenance.is_made_folder(path, folder.ignored):
            self._refused.add(path)
        elif entries := list(filter(self._admits, folder.ignored)):
            self._entries[path] = entries

    def refuse(self, path: str) -> None:
        self._refused.add(path)
        self._had.discard(path)

    def look(self) -> tuple[Files, dict[str, Folder | None]]:
        """All the files that may be work, and the ignored folders. One that has gone has None."""
        files: Files = {}
        folders: dict[str, Folder] = {}
        entries = (path for each in self._entries.values() for path in each if self._admits(path))
        for path in sorted(entries, key=lambda path: (path.count("/"), path[-1] == "/", path)):
            if len(files) + len(folders) >= MOST_FILES:
                self._pass_over(path)
            elif path[-1] == "/":
                self._survey(path, files, folders)
            else:
                self._add(path, files)
        if not self._started:
            self._had, self._started = {*files, *folders}, True
        for path in (self._had | self._once_empty).difference(files, folders):
            self._look_again(path, files, folders)
        gone, self._folders = self._folders.keys() - folders.keys(), folders
        return files, {**dict.fromkeys(gone), **folders}

    def _survey(self, top: str, files: Files, folders: dict[str, Folder]) -> None:
        inner_files: list[str] = []
        inner_folders: dict[str, Folder] = {}
        pending, room = [top], MOST_IN_A_FOLDER
        for folder in pending:  # which grows
            try:
                mode, paths = os.lstat(self._root + folder).st_mode, self._list(folder, room + 1)
            except OSError:
                self._pass_over(folder)
                continue
            if (paths or not self._started) and self._provenance.is_made_folder(folder, paths):
                self._refused.add(folder)
                continue
            if (room := room - len(paths)) < 0:
                self._refused.add(top)
                return
            if not paths:
                self._once_empty.add(folder)
            inner_folders[folder] = Folder(mode, folder in self._once_empty)
            for path in filter(self._admits, paths):
                (pending if path[-1] == "/" else inner_files).append(path)
        folders |= inner_folders
        for path in inner_files:
            self._add(path, files)

    def _list(self, folder: str, most: int) -> list[str]:
        with os.scandir(self._root + folder) as entries:
            first = zip(range(most), entries, strict=False)
            return [folder + each.name + "/" * each.is_dir(follow_symlinks=False) for _, each in first]

    def _add(self, path: str, files: Files) -> None:
        with suppress(OSError):
            status = os.lstat(self._root + path)
            # Build tools link to their folders, and a link to a file is a choice of settings.
            is_link = stat.S_ISLNK(status.st_mode) and (
                path in self._had or os.path.isfile(self._root + path)
            )
            if is_link or stat.S_ISREG(status.st_mode):
                files[path] = status
                return
        self._pass_over(path)

    def _pass_over(self, path: str) -> None:
        if not self._started:
            self._refused.add(path)

    def _look_again(self, path: str, files: Files, folders: dict[str, Folder]) -> None:
        """A flood or a build in a folder must not make what it held look deleted."""
        folder = os.path.dirname(self._root + path)  # a folder's own path, without its slash
        if os.path.realpath(folder) != folder:
            return
        if path[-1] != "/":
            self._add(path, files)
        elif os.path.isdir(folder) and (path in self._had or not products.is_output_folder(name_of(path))):
            folders[path] = Folder(os.lstat(folder).st_mode, path in self._once_empty)

    def _admits(self, path: str) -> bool:
        if path not in self._refused and path not in self._admitted:
            refused = self._provenance.is_made(path) or self._is_blocked(path)
            (self._refused if refused else self._admitted).add(path)
        return path not in self._refused

    def _is_blocked(self, path: str) -> bool:
        """Whether a fresh container may have something that was refused at this path, or on the way to it."""
        bare = [each.removesuffix("/") for each in (*folders_above(path), path)]
        return any(each in self._refused or each + "/" in self._refused for each in bare)
