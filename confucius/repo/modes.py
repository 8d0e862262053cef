"""The permissions and the empty folders that `git apply` would not give."""

import os
import stat
import time
from collections.abc import Mapping

from confucius.repo.diff import Versions
from confucius.repo.extras import PERMISSIONS
from confucius.repo.files import folders_above
from confucius.repo.scanner import Folder, Sightings
from confucius.repo.store import EXECUTABLE, FILE

_APPLIED = {FILE: 0o644, EXECUTABLE: 0o755}


class Modes:
    def __init__(
        self, files: Mapping[str, os.stat_result | None], folders: Mapping[str, Folder | None]
    ) -> None:
        self._began = time.time_ns()
        # What any file gets that is written afresh, as by `git checkout`.
        self._fresh = {0o644, 0o755, *(mode & ~_umask() for mode in (0o666, 0o777))}
        # Of the files at the start, only the unusual ones.
        self._had = {
            path: mode
            for path, status in files.items()
            if status and (mode := status.st_mode & PERMISSIONS) not in (0o644, 0o755)
        }
        self._had_folders = {path: folder for path, folder in folders.items() if folder}
        bare = [path for path, folder in self._had_folders.items() if folder.is_bare]
        # git does not remove these with their last file.
        self._hollow = {each for path in bare for each in (*folders_above(path), path)}
        self._files: dict[str, os.stat_result] = {}
        self._folders: dict[str, int | None] = {}

    def note(self, files: Sightings, folders: Mapping[str, Folder | None]) -> None:
        for path, status in files.items():
            self._files.pop(path, None)
            if status and stat.S_ISREG(status.st_mode):
                self._files[path] = status
        for path, folder in folders.items():
            self._folders.pop(path, None)
            if path and (self._differs(path, folder) if folder else path in self._hollow):
                self._folders[path] = folder.mode & PERMISSIONS if folder else None

    def now(self, found: Versions, written: Versions) -> dict[str, int | None]:
        """The modes to set once the `written` files are applied. A folder with None is to be removed."""
        modes = dict(self._folders)
        for path, status in self._files.items():
            mode, before, entry = status.st_mode & PERMISSIONS, found.get(path), written.get(path)
            had = self._had.get(path, _APPLIED.get(before.mode)) if before else None
            arrives = _APPLIED.get(entry.mode) if entry else had
            if arrives is None or mode == arrives:
                continue
            # Images are often opened up with `chmod -R 777`, which no work depends on.
            as_loose_as_it_was = mode == had and mode & arrives == arrives
            rewritten = status.st_mtime_ns > self._began and mode in self._fresh
            if not as_loose_as_it_was and not (rewritten and (entry or mode & arrives == mode)):
                modes[path] = mode
        return modes

    def _differs(self, path: str, folder: Folder) -> bool:
        had, mode = self._had_folders.get(path), folder.mode & PERMISSIONS
        if folder.is_bare and not (had and had.is_bare):
            return True
        return mode != had.mode & PERMISSIONS if had else mode not in self._fresh


def _umask() -> int:
    """os.umask would change it for a moment, under another thread that is starting the shell."""
    try:
        with open("/proc/self/status") as status:
            return next((int(line.split()[1], 8) for line in status if line.startswith("Umask:")), 0o022)
    except OSError:
        return 0o022
