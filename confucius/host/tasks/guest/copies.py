"""Giving each installed or built copy of a source file the change that the task's start made to the file."""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from . import archives
from .change import Change
from .files import Folders, changed_at, each_file, read, replace, walk
from .kinship import Kinship
from .names import BUNDLES, LICENCE, base, folder_of, stem, suffix
from .products import Products
from .survey import Survey

_LARGEST = 32 << 20


def changes_since(survey: Survey, began: float) -> list[Change]:
    touched = (path for path in survey.sources if changed_at(path) >= began // 1 and not LICENCE.search(path))
    changes = (Change(path, survey.content(path), read(path)) for path in touched)
    return [change for change in changes if change.old != change.new]


class Copies:
    def __init__(self, survey: Survey, kinship: Kinship, changes: list[Change], made: set[str]) -> None:
        """`made` holds the files that the start has written."""
        self._survey, self._kinship, self._made = survey, kinship, made
        self._added = sorted((made & kinship.tracked) - survey.sources.keys())
        self._sources = {change.path for change in changes}
        self._changes = [change for change in changes if change.old.strip()]
        self._by_size: dict[int, list[Change]] = defaultdict(list)
        self._by_stem: dict[str, list[Change]] = defaultdict(list)
        self._by_suffix: dict[str, list[Change]] = defaultdict(list)
        for change in self._changes:
            self._by_suffix[suffix(change.path)].append(change)
            self._by_size[len(change.old)].append(change)
            self._by_stem[stem(base(change.path))].append(change)
        self._products = Products(survey, kinship)
        self._scripts = [change for change in self._changes if change.is_script]
        self._suffixes = tuple({suffix(change.path) or "/" for change in self._changes})

    def change_all(self) -> None:
        changed = self._change_files(self._survey.folders)
        self._change_archives(self._survey.archives)
        if any(path.endswith(BUNDLES) for path in changed):
            # Once the fix restores the source, tsc would take its old output for current.
            for folder, name, _ in each_file(self._survey.folders):
                if name.endswith(".tsbuildinfo") and self._kinship.is_output(folder + name):
                    os.unlink(folder + name)

    def _change_files(self, folders: Folders) -> set[str]:
        """Returns the paths that it wrote or deleted."""
        changed, installed = set(), {}
        for path, suspects in list(self._suspects(folders)):
            if (data := read(path)) is None:
                continue
            new: bytes | None = data
            for change in suspects:
                if new is None or not self._is_open_to(change, path, data):
                    continue
                changed_once_more = self._products.changed(change, path, new)
                if changed_once_more != new and not self._kinship.is_named_by_tests(path, change.path):
                    new = changed_once_more
                    if data == change.old and base(path) == base(change.path):
                        installed[folder_of(path)] = folder_of(change.path), path
                        break
            if new != data:
                replace(path, new)
                changed |= {path, *_drop_bytecode(path, folders)}
        return changed.union(self._add_files(installed))

    def _suspects(self, folders: Folders) -> Iterator[tuple[str, list[Change]]]:
        """Each file that has to be read, and the changes that may concern it."""
        for folder, names in folders.items():
            is_output = self._kinship.is_output(f"{folder}_")
            for name, size in names.items():
                groups = [self._by_size.get(size, []), self._by_stem.get(stem(name), [])]
                if self._scripts and name.endswith(BUNDLES) and self._kinship.is_worth_reading(folder):
                    groups.append(self._scripts)
                elif is_output and name.endswith(self._suffixes):  # sources that were joined into one
                    groups.append(self._by_suffix.get(suffix(name), []))
                if not (any(groups) and 0 < size <= _LARGEST) or (path := folder + name) in self._sources:
                    continue
                if not self._kinship.is_spared(path):
                    yield path, list(dict.fromkeys(chain(*groups)))

    def _is_open_to(self, change: Change, path: str, data: bytes) -> bool:
        kinship = self._kinship
        if not kinship.may_be_from(change, path) or kinship.is_a_tests(path, change.path):
            return False
        if kinship.is_source_after_all(change, path, data):
            return False
        if change.new is None and path in self._made:  # the setup has moved it there
            return False
        other = kinship.likelier_source(change, path) if data == change.old else ""
        return not other or self._survey.content(other) != data

    def _add_files(self, installed: dict[str, tuple[str, str]]) -> Iterator[str]:
        """An installed package also gets the modules that its changed ones may now import."""
        for folder, (source_folder, sibling) in installed.items():
            for source in self._added:
                path = folder + base(source)
                is_module = folder_of(source) == source_folder and suffix(source) == suffix(sibling)
                if is_module and not os.path.lexists(path) and not self._kinship.is_hidden(source):
                    replace(path, read(source), like=sibling if os.path.exists(sibling) else source)
                    yield path

    def _change_archives(self, found: dict[str, set[str]]) -> set[str]:
        return {path for path, held in found.items() if held & self._sources and self._change_archive(path)}

    def _change_archive(self, path: str) -> bool:
        """Unpacks it, and treats the members as any files."""
        kinship = self._kinship
        if kinship.is_spared(path) or kinship.is_a_tests(path) or not (data := read(path)):
            return False
        place = tempfile.mkdtemp(dir=self._survey.place)
        top = f"{place}/site-packages/" if path.endswith((".whl", ".egg")) else f"{place}/"
        names = {}
        for member in archives.members(path):
            if (target := os.path.normpath(top + member.name)).startswith(top) and member.size <= _LARGEST:
                names[target] = member.name
                with suppress(OSError):
                    os.makedirs(folder_of(target), exist_ok=True)
                    with open(target, "wb") as file:
                        file.write(member.read())
        folders = walk(top)
        kinship.folders = kinship.folders | folders
        changed = self._change_files(folders)
        changed |= self._change_archives(self._survey.archives_in(folders))
        if changed:
            members = {names.get(each, each.removeprefix(top)): read(each) for each in sorted(changed)}
            replace(path, archives.rewritten(data, members))
        shutil.rmtree(place)
        return bool(changed)


def _drop_bytecode(path: str, folders: Folders) -> Iterator[str]:
    for folder in (folder_of(path), f"{folder_of(path)}__pycache__/") if path.endswith(".py") else ():
        for name in folders.get(folder, ()):
            if name.endswith((".pyc", ".pyo")) and stem(name) == stem(base(path)):
                with suppress(FileNotFoundError):
                    os.unlink(folder + name)
                    yield folder + name
