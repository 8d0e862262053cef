"""Which files may have changed since the last look."""

import os
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from confucius.repo import products
from confucius.repo.files import folders_above, name_of
from confucius.repo.index import is_litter
from confucius.repo.inotify import FolderWatch

Sightings = dict[str, os.stat_result | None]  # None: the file is gone

_NEVER = {".git", "git~1"}  # git refuses a patch with these in a path
MAX_DEPTH = 200  # folders; far deeper, and both git and Python give up
MAX_IGNORED = 20_000  # names that are noted, at the start, inside ignored folders
_FOLDER, _UNSURE = -1, -2  # marks that no file's facts give


class Folder(NamedTuple):
    mode: int
    is_bare: bool  # whether it holds nothing that git would make it for
    # The files and folders directly in it.
    followed: Collection[str] = ()
    ignored: Collection[str] = ()


class Scanner:
    """Follows every file of a folder that git tracks or would add. Folder paths end in a slash."""

    def __init__(self, root: str, tracked: Iterable[str], ignored_among: Callable[[list[str]], set[str]]):
        self._root = root + "/"
        self._ignored_among = ignored_among
        self._watch = FolderWatch()
        self._listings: dict[str, dict[str, int]] = {"": {}}
        self._folder_marks: dict[str, int] = {}
        # Whether each path is followed. What was there at the start keeps its answer for good:
        # a patch cannot create a file that a fresh image already has.
        self._settled: dict[str, bool] = {}
        self._recent: dict[str, bool] = {}
        # Folders whose .gitignore is a pipe or the like, on which git would wait for ever.
        self._without_rules: set[str] = set()
        # Ignored folders that were there at the start, and whose contents then are unknown.
        self._unlisted: list[str] = []
        # Virtualenvs and caches that were there at the start, and that git does not ignore.
        self._marked: set[str] = set()
        self._started = False
        self._due: set[str] = set()
        self._modes: dict[str, int] = {}
        self._folders: dict[str, Folder | None] = {}
        self._everything = True
        for path in tracked:
            while path and path not in self._settled:
                self._settled[path] = True
                path = path[: path.rfind("/", 0, -1) + 1]

    def first_look(self) -> Sightings:
        seen = self._scan([""])
        self._settled.update(self._recent)
        self._note_ignored(
            [path for path, followed in self._recent.items() if not followed and path[-1] == "/"]
        )
        self._recent.clear()
        self._everything, self._started = False, True
        return seen

    def follow(self, path: str) -> bool:
        """Follows a file whatever the ignore rules say, unless it may have been there, ignored, at the start."""
        folders = folders_above(path)
        in_the_way = (path, path + "/", *(folder[:-1] for folder in folders))
        if path.startswith(tuple(self._unlisted)) or False in map(self._settled.get, in_the_way):
            return False
        self._settled.update(dict.fromkeys([*folders, path], True))
        self._due.update(["", *folders])
        return True

    def look(self, *, everywhere: bool = False) -> Sightings:
        changed = self._watch.changed()
        if everywhere or changed is None:
            changed = {*(changed or ()), *filter(self._is_stale, self._listings)}
        seen = self._scan(self._listings if self._everything else {*changed, *self._due})
        self._everything, self._due = False, set()
        if self._recent and any(os.path.basename(path) == ".gitignore" for path in seen):
            self._recent.clear()
            seen |= self._scan(self._listings)
        return seen

    def follows(self, path: str) -> bool:
        """Whether the file was there at the last look."""
        return path in self._listings.get(path[: path.rfind("/") + 1], ())

    def take_folders(self) -> dict[str, Folder | None]:
        """Those that were looked into since the last call. One that is gone, or is a tool's, has None."""
        folders, self._folders = self._folders, {}
        return folders

    def doubt(self) -> None:
        """The last look was lost: make the next one report every file."""
        self._everything = True
        for listing in self._listings.values():
            listing.update((name, _UNSURE) for name, mark in listing.items() if mark != _FOLDER)

    def doubt_files(self, paths: list[str]) -> None:
        """Makes the next look report these."""
        for path in filter(self.follows, paths):
            self._listings[path[: path.rfind("/") + 1]][path] = _UNSURE

    def close(self) -> None:
        self._watch.close()

    def _note_ignored(self, folders: list[str]) -> None:
        """A patch can create a file that is later added to such a folder, but not one that was there."""
        room = MAX_IGNORED
        for folder in folders:  # which grows
            self._unlisted.append(folder)
            if room > 0 and not is_litter(folder):
                with suppress(OSError), os.scandir(self._root + folder) as entries:
                    names = [
                        folder + each.name + "/" * each.is_dir(follow_symlinks=False) for each in entries
                    ]
                    self._settled.update(dict.fromkeys(names, False))
                    folders += [name for name in names if name[-1] == "/"]
                    room -= len(names)
                    self._unlisted.pop()

    def _is_stale(self, folder: str) -> bool:
        """Whether the folder or a file in it has other facts now, which is cheaper to ask than its names."""
        clock = time.time_ns()
        marks = {folder: self._folder_marks.get(folder, _UNSURE), **self._listings[folder]}
        try:
            for path, mark in marks.items():
                if mark == _UNSURE or (mark != _FOLDER and mark != _mark(os.lstat(self._root + path), clock)):
                    return True
        except OSError:
            return True
        return False

    def _scan(self, folders: Iterable[str]) -> Sightings:
        seen: Sightings = {}
        pending = sorted(folders, reverse=True)  # parents come off first
        while pending:
            # Folders with new names wait, so that git is asked about many at once.
            waiting: dict[str, Sightings] = {}
            unknown: list[str] = []
            while pending:
                folder = pending.pop()
                if folder not in self._listings or (found := self._list(folder)) is None:
                    continue
                new = [path for path in found if path not in self._settled and path not in self._recent]
                if new:
                    unknown += new
                    waiting[folder] = found
                pending += self._compare(folder, found, seen)
            if unknown:
                avoided = tuple(self._without_rules)
                ignored = self._ignored_among(
                    [path.rstrip("/") for path in unknown if not path.startswith(avoided)]
                )
                self._recent.update((path, path.rstrip("/") not in ignored) for path in unknown)
                for folder, found in waiting.items():
                    if folder in self._listings:
                        pending += self._compare(folder, found, seen)
        return seen

    def _list(self, folder: str) -> Sightings | None:
        if folder.count("/") > MAX_DEPTH:
            return None
        self._watch.add(self._root + folder, folder)
        found: Sightings = {}
        self._without_rules.discard(folder)
        self._folder_marks.pop(folder, None)
        self._modes.pop(folder, None)
        try:
            mark = _mark(status := os.lstat(self._root + folder), time.time_ns())
            with os.scandir(self._root + folder) as entries:
                for entry in entries:
                    if entry.name.lower() in _NEVER:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        found[f"{folder}{entry.name}/"] = None
                    elif entry.is_symlink() or entry.is_file():
                        try:
                            found[folder + entry.name] = entry.stat(follow_symlinks=False)
                        except FileNotFoundError:
                            continue
                    elif entry.name == ".gitignore":
                        self._without_rules.add(folder)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError:
            return None  # unreadable is not deleted
        self._folder_marks[folder] = mark
        if self._is_a_tools(folder, found):
            return {}
        self._modes[folder] = status.st_mode
        return found

    def _is_a_tools(self, folder: str, found: Sightings) -> bool:
        if not folder or folder in self._settled or products.is_fixture(folder):
            return folder in self._marked
        names = set(map(name_of, found))
        if self._started:
            return products.is_made_by_a_tool(name_of(folder), names)
        # At the start only a marker will do, since a submodule's source is not tracked either.
        if products.is_marked(names):
            self._marked.add(folder)
            self._unlisted.append(folder)
        return folder in self._marked

    def _compare(self, folder: str, found: Sightings, seen: Sightings) -> list[str]:
        """Update a folder's listing, note its changed files, and return its new subfolders."""
        before, now = self._listings[folder], {}
        subfolders, ignored = [], []
        clock = time.time_ns()
        for path, status in found.items():
            if not (followed := self._settled.get(path, self._recent.get(path))):
                if followed is False:
                    ignored.append(path)
                continue
            now[path] = _mark(status, clock) if status else _FOLDER
            if not status and path not in self._listings:
                self._listings[path] = {}
                subfolders.append(path)
            elif status and (now[path] == _UNSURE or now[path] != before.get(path)):
                seen[path] = status
        self._listings[folder] = now
        is_bare = not now and not (found and products.is_output_folder(name_of(folder)))
        self._folders[folder] = (
            Folder(self._modes[folder], is_bare, now, ignored) if folder in self._modes else None
        )
        self._drop(before.keys() - now.keys(), seen)
        return subfolders

    def _drop(self, paths: Iterable[str], seen: Sightings) -> None:
        for path in paths:
            if path.endswith("/"):
                self._folder_marks.pop(path, None)
                self._folders[path] = None
                self._drop(self._listings.pop(path, {}), seen)
            else:
                seen[path] = None


def mark_of(status: os.stat_result) -> int | None:
    """A number that changes when the file does, or None if the file is too new to have one."""
    return None if (mark := _mark(status, time.time_ns())) == _UNSURE else mark


def _mark(status: os.stat_result, clock: int) -> int:
    # A file written within the clock's last tick could be written again and keep its times.
    tick = 50_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    if abs(clock - status.st_ctime_ns) < tick:
        return _UNSURE
    facts = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode)
    return hash(facts) & ~(1 << 63)
