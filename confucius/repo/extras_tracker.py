"""Following the work that a patch does not hold: ignored source, large files, empty folders and modes."""

import os
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from confucius.repo.diff import Versions
from confucius.repo.extras import MOST_PATHS, Extra, Extras, can_name
from confucius.repo.files import MB, TooLarge, Uncarriable, git_mode, git_refuses, read, read_start
from confucius.repo.ignored import Files, IgnoredFiles
from confucius.repo.modes import Modes
from confucius.repo.products import HEAD
from confucius.repo.provenance import is_written_by_hand
from confucius.repo.scanner import Scanner, Sightings, mark_of
from confucius.repo.store import LINK, Entry, Store

MAX_TOTAL = 64 * MB
# Of the ignored files that are copied at the start, so that an edit can be told as a diff.
MAX_COPIES = 8 * MB

Diff = Callable[[Versions, Versions], str]


class _Version(NamedTuple):
    mark: int | None  # None if the file may change and keep it
    entry: Entry | None  # None if it is gone, or is not work
    diff: str = ""


class ExtrasTracker:
    """`found` and `seen` are the patch's files at the start."""

    def __init__(self, store: Store, scanner: Scanner, found: dict[str, Entry], seen: Sightings) -> None:
        self.left_out: dict[str, str] = {}
        self._store, self._scanner = store, scanner
        self._ignored = IgnoredFiles(str(store.root), scanner.follows)
        self._copies: dict[str, Entry] = {}
        self._found = ChainMap(self._copies, found)
        self._versions: dict[str, _Version] = {}
        followed = scanner.take_folders()
        for path, folder in followed.items():
            self._ignored.note(path, folder)
        files, folders = self._ignored.look()
        self._copy(files)
        self._present = set(files)
        self._modes = Modes({**seen, **files}, folders | followed)

    def note(self, seen: Sightings) -> None:
        """Takes what a look of the scanner's saw."""
        folders = self._scanner.take_folders()
        for path, folder in folders.items():
            self._ignored.note(path, folder)
        self._modes.note(seen, folders)

    def now(self, changed: Versions, too_large: Files, diff: Diff) -> Extras:
        """`changed` is what the patch holds."""
        files, folders = self._ignored.look()
        gone = [path for path in self._present.difference(files) if not self._scanner.follows(path)]
        self._present = set(files)
        self._modes.note({**dict.fromkeys(gone), **files}, folders)
        self._versions = self._versions_now(files, too_large, diff)
        carried = {path: each for path, each in self._versions.items() if each.diff}
        written = {**changed, **{path: each.entry for path, each in carried.items()}}
        extras = {path: Extra(each.diff) for path, each in carried.items()}
        for path, mode in self._modes.now(self._found, written).items():
            extras[path] = Extra(extras.get(path, Extra()).diff, mode, os.geteuid())
        return {path: extras[path] for path in list(filter(can_name, extras))[:MOST_PATHS]}

    def _versions_now(self, ignored: Files, too_large: Files, diff: Diff) -> dict[str, _Version]:
        def version(path: str, mark: int | None, entry: Entry | None) -> _Version:
            if (known := self._versions.get(path)) and known.entry == entry:
                return known._replace(mark=mark)
            return _Version(mark, entry, diff({path: self._found.get(path)}, {path: entry}))

        versions = {path: version(path, None, None) for path in self._copies if path not in ignored}
        self.left_out, room = {}, MAX_TOTAL
        named = (item for item in (too_large | ignored).items() if can_name(item[0]))
        # Small files first, as in the patch.
        for path, status in sorted(named, key=lambda item: item[1].st_size)[:MOST_PATHS]:
            known, mark = self._versions.get(path), mark_of(status)
            if not (known and mark is not None and known.mark == mark and status.st_size <= room):
                try:
                    known = version(path, mark, self._capture(path, status, path in ignored, room))
                except (Uncarriable, FileNotFoundError) as reason:
                    self.left_out[path] = str(reason)
                    continue
            versions[path] = known
            room -= status.st_size if known.diff else 0
        return versions

    def _copy(self, files: Files) -> None:
        room = MAX_COPIES
        for path, status in sorted(files.items(), key=lambda item: item[1].st_size):
            with suppress(Uncarriable, FileNotFoundError):
                if status.st_size <= room and (entry := self._capture(path, status, True, room)):
                    self._copies[path], room = entry, room - status.st_size
                    self._versions[path] = _Version(mark_of(status), entry)
                    continue
            self._ignored.refuse(path)

    def _capture(self, path: str, status: os.stat_result, is_ignored: bool, room: int) -> Entry | None:
        root, mode = self._store.root, git_mode(status)
        doubtful = is_ignored and path not in self._copies
        if git_refuses(path, mode == LINK):
            raise Uncarriable("git refuses a patch with such a name")
        if doubtful and not is_written_by_hand(read_start(root, path, status, HEAD)):
            return None
        if status.st_size > room:
            raise TooLarge(f"the files beside the patch would come to more than {MAX_TOTAL // MB} MB")
        data = read(root, path, status, room)
        return None if doubtful and not is_written_by_hand(data) else Entry(mode, self._store.put(data))
