"""The difference between the tree as it was found and the tree now."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.repo import products
from confucius.repo.attributes import Conversions
from confucius.repo.diff import Differ, Versions
from confucius.repo.extras import BESIDE, Extras, put_back
from confucius.repo.files import MB, TooLarge, Uncarriable, git_mode, git_refuses, read, read_start
from confucius.repo.index import Index, Tracked, ignored_among, is_litter
from confucius.repo.scanner import Scanner, Sightings
from confucius.repo.store import EXECUTABLE, LINK, Entry, Store

MAX_FILE = 32 * MB
MAX_NEW_FILE = 4 * MB
MAX_NEW_TOTAL = 16 * MB
_COST_OF_A_NAME = 1024
_CLOCK_TICK = 0.01
_APPLY = ("--work-tree=.", "apply", "--whitespace=nowarn")


class Tracker:
    """Follows the working tree, so commits, stashes and resets make no difference.

    git's index counts for one thing: a file that has entered it is followed, although git would ignore it.
    """

    def __init__(self, root: Path, git: str, scratch: Path, *, with_extras: bool = False) -> None:
        self.root = root
        self.changed: dict[str, Entry | None] = {}
        self.left_out: dict[str, str] = {}
        self._store = Store(git, scratch / "store", root)
        self._differ = Differ(self._store)
        self._found: dict[str, Entry] = {}
        self._unkept: dict[str, tuple[int, int]] = {}
        # The new files that are in the patch, what they come to, and those that there was no room for.
        self._new: Sightings = {}
        self._new_total = 0
        self._crowded_out: Sightings = {}
        self._too_large: dict[str, os.stat_result] = {}
        self._added: set[str] = set()
        self._mode_is_noise: set[str] = set()
        self._index, self._began = Index(self._store), time.time()
        tracked = self._index.tracked
        self._scanner = Scanner(str(root), tracked, lambda paths: ignored_among(self._store, paths))
        for path, status in (seen := self._scanner.first_look()).items():
            if status:
                self._keep(path, status, tracked.get(path))
        self._conversions = Conversions(
            self._store, self._found, self._index.attributes, scratch / "attributes"
        )
        self._extras = None
        if with_extras:  # imported here, where the model's first call hides the time
            from confucius.repo.extras_tracker import ExtrasTracker

            self._extras = ExtrasTracker(self._store, self._scanner, self._found, seen)

    def is_intact(self) -> bool:
        return self._store.is_intact()

    def refresh(self, *, everywhere: bool = False) -> None:
        """Bring `changed` up to date. Only `everywhere` sees writes that the kernel does not report."""
        try:
            self._added.update(added := self._index.added())
            self._follow(added)
            self._scanner.doubt_files([path for path in added if path in self.left_out])
            seen = self._scanner.look(everywhere=everywhere)
            if everywhere:
                gone = (path for path in (*self._found, *self.changed) if not self._scanner.follows(path))
                seen |= dict.fromkeys(gone)
            if self._crowded_out and everywhere:  # the room is shared out anew
                seen, self._new, self._new_total = self._new | self._crowded_out | seen, {}, 0
            elif self._crowded_out and None in seen.values():
                seen = self._crowded_out | seen
            # Small files first: a source file matters more than a build product.
            for path, status in sorted(seen.items(), key=lambda item: item[1].st_size if item[1] else -1):
                self._update(path, status)
            if self._extras:
                self._extras.note(seen)
        except BaseException:
            self._scanner.doubt()
            raise

    def patch(self, exact: str | None = None) -> str:
        """What `git apply` takes in a fresh container. `exact` is `diff_since({})`, if that is at hand."""
        return self._diff(self._found, self.changed, exact)

    def extras(self) -> Extras:
        """The work that `patch` does not hold."""
        assert self._extras
        extras = self._extras.now(self.changed, self._too_large, self._diff)
        self.left_out = {path: why for path, why in self.left_out.items() if why != BESIDE}
        self.left_out |= self._extras.left_out | dict.fromkeys(extras, BESIDE)
        return extras

    def restore(self, extras: Extras) -> None:
        """Redoes them, after the patch. A file that a task's setup makes anew each time may not take its diff."""
        for path, extra in sorted(
            extras.items(), key=lambda item: "\ndeleted file " not in item[1].diff[:2000]
        ):
            try:
                self._apply(extra.diff.encode(), exact=False)
            except InfrastructureError:
                self.left_out[path] = "its earlier change does not apply here"
        put_back(self.root, extras)

    def diff_since(self, earlier: Versions) -> str:
        """The patch from an earlier copy of `changed` to now, of the bytes on disk."""
        paths = earlier.keys() | self.changed.keys()
        return self._differ.diff(self._versions(earlier, paths), self._versions(self.changed, paths))

    def apply(self, patch: str, *, exact: bool = True) -> None:
        """Applies what `diff_since` gave or, if not `exact`, what `patch` did."""
        self._apply(data := patch.encode(errors="surrogateescape"), exact)
        if "\nnew file mode " in patch:  # some may be ignored ones
            counts = os.fsdecode(self._store.git(*_APPLY, "--numstat", "-z", stdin=data)).split("\0")
            paths = [line.split("\t", 2)[-1] for line in counts if line]
            self._added.update(paths)
            self._follow([path for path in ignored_among(self._store, paths) if not is_litter(path)])

    def roll_back(self, earlier: Versions) -> list[str]:
        """Put the files back as they were at an earlier copy of `changed`, and name those that differed."""
        self.refresh(everywhere=True)
        paths = earlier.keys() | self.changed.keys()
        now = self._versions(self.changed, paths)
        wanted = {path: entry for path, entry in self._versions(earlier, paths).items() if entry != now[path]}
        for path, entry in wanted.items():
            if now[path] and not (entry and entry.mode == git_mode(os.lstat(self.root / path)) != LINK):
                (self.root / path).unlink()
                with suppress(OSError):
                    for parent in Path(path).parents[:-1]:
                        (self.root / parent).rmdir()
        for path, entry in wanted.items():
            if entry:
                self._write(self.root / path, entry)
        self.refresh()
        return sorted(wanted)

    def close(self) -> None:
        self._differ.close()
        self._scanner.close()
        self._store.close()

    def _diff(self, old: Versions, new: Versions, exact: str | None = None) -> str:
        exact = self._differ.diff(old, new) if exact is None else exact
        if self._conversions.may_touch(exact):
            with suppress(OSError, InfrastructureError):  # a command may have damaged the scratch files
                return self._differ.diff(*self._conversions.stored_forms(old, new))
        return exact

    def _apply(self, patch: bytes, exact: bool) -> None:
        if patch and (exact or not self._conversions.apply(patch)):
            self._store.git(*_APPLY, stdin=patch)

    def _follow(self, paths: list[str]) -> None:
        for path in paths:
            if not self._scanner.follow(path):
                with suppress(OSError):
                    if os.lstat(self.root / path).st_ctime > self._began - _CLOCK_TICK:
                        self.left_out[path] = (
                            "git ignored it, or its folder, at the start, so no copy was kept"
                        )

    def _versions(self, changed: Versions, paths: set[str]) -> dict[str, Entry | None]:
        return {path: changed.get(path, self._found.get(path)) for path in paths}

    def _keep(self, path: str, status: os.stat_result, tracked: Tracked | None) -> None:
        """Remember a file as it was found, copying it only if git does not hold those very bytes."""
        mode = git_mode(status)
        if tracked and tracked.mode != mode:
            self._mode_is_noise.add(path)  # after `chmod -R 777`, any checkout flips it back
        if tracked and tracked.matches(status):
            self._found[path] = Entry(mode, tracked.oid)
            return
        try:
            data = read(self.root, path, status, MAX_FILE)
        except (Uncarriable, FileNotFoundError):
            self._unkept[path] = status.st_size, status.st_mtime_ns
            return
        held = tracked and tracked.size is not None and tracked.oid == self._store.name(data)
        self._found[path] = Entry(mode, tracked.oid if tracked and held else self._store.put(data))

    def _update(self, path: str, status: os.stat_result | None) -> None:
        found = self._found.get(path)
        self._crowded_out.pop(path, None)
        self._too_large.pop(path, None)
        if earlier := self._new.pop(path, None):
            self._new_total -= earlier.st_size + _COST_OF_A_NAME
        try:
            entry = self._capture(path, status, found)
            self.left_out.pop(path, None)
        except Uncarriable as reason:
            entry = found
            self.left_out[path] = str(reason)
            if status and isinstance(reason, TooLarge):
                self._too_large[path] = status
        if entry == found:
            self.changed.pop(path, None)
        else:
            self.changed[path] = entry

    def _capture(self, path: str, status: os.stat_result | None, found: Entry | None) -> Entry | None:
        if path in self._unkept:
            if status and self._unkept[path] == (status.st_size, status.st_mtime_ns):
                return None
            raise Uncarriable("it was too large or unreadable at the start")
        if not status:
            return None
        if git_refuses(path, stat.S_ISLNK(status.st_mode)):
            raise Uncarriable("git refuses a patch with such a name")
        if self._is_product(path, status):
            raise Uncarriable("it is a build product")
        if not found and self._new_total + min(status.st_size, MAX_NEW_FILE) > MAX_NEW_TOTAL:
            self._crowded_out[path] = status
            raise TooLarge(f"the new files come to more than {MAX_NEW_TOTAL // MB} MB")
        try:
            data = read(self.root, path, status, MAX_FILE if found else MAX_NEW_FILE)
        except FileNotFoundError:
            return None
        mode = git_mode(status)
        if not found:
            self._new[path] = status
            self._new_total += status.st_size + _COST_OF_A_NAME
        elif path in self._mode_is_noise and LINK not in (mode, found.mode):
            mode = found.mode
        unchanged = found and found.oid == self._store.name(data)
        return Entry(mode, found.oid if found and unchanged else self._store.put(data))

    def _is_product(self, path: str, status: os.stat_result) -> bool:
        """One that git tracks, or is told to, is the project's own choice."""
        if path in self._index.tracked or path in self._added:
            return False
        try:
            return products.is_product(path, read_start(self.root, path, status, products.HEAD))
        except FileNotFoundError:
            return False

    def _write(self, target: Path, entry: Entry) -> None:
        data = self._store.get(entry.oid)
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        if entry.mode == LINK:
            target.symlink_to(os.fsdecode(data))
            return
        target.write_bytes(data)
        if entry.mode != git_mode(target.stat()):
            target.chmod(0o755 if entry.mode == EXECUTABLE else 0o644)
