"""What an image holds before a task's start changes it. It is taken once for all of the image's tasks."""

import marshal
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import archives
from .files import Folders, changed_at, each_file, read, walk
from .names import INSTALLED, LICENCE, base, package_name, parts

LARGEST_SOURCE = 4 << 20


@dataclass
class Survey:
    place: Path
    folders: Folders
    sources: dict[str, tuple[int, int]]  # the task's own files, and where in `place` each one's content is
    packages: set[str]  # their names in npm
    archives: list[str]  # those that seem to hold some of the sources

    @classmethod
    def take(cls, place: Path, top: str, listed: Collection[str] | None, skipped: Collection[str]) -> Self:
        """`listed` holds the files under `top` that git does not ignore, if there is a repository."""
        survey = cls(place, walk("/", skipped), {}, set(), [])
        with (place / "sources").open("wb") as out:
            for folder, name, size in each_file(survey.folders):
                path = folder + name
                is_own = path.startswith(top) and (listed is None or path in listed)
                if not is_own or size > LARGEST_SOURCE or INSTALLED.match(path, len(top) - 1):
                    continue
                if (data := read(path)) is not None:
                    survey.sources[path] = out.tell(), out.write(zlib.compress(data, 1))
                    survey.packages |= {package_name(data)} - {""} if name == "package.json" else set()
        survey.archives = list(survey.archives_in(survey.folders))
        (place / "files").write_bytes(marshal.dumps(tuple(vars(survey).values())[1:]))
        return survey

    @classmethod
    def load(cls, place: Path) -> Self:
        return cls(place, *marshal.loads((place / "files").read_bytes()))

    def content(self, source: str) -> bytes:
        """As the image has it."""
        at, size = self.sources[source]
        with (self.place / "sources").open("rb") as file:
            file.seek(at)
            return zlib.decompress(file.read(size))

    def refresh(self, since: float, skipped: Collection[str]) -> Folders:
        """Takes in the files that a setup has made, and returns them."""
        again: Folders = {}
        for folder in self.folders:
            if changed_at(folder) >= since:
                again |= walk(folder, skipped, self.folders)
        made = {
            folder: {name: size for name, size in names.items() if changed_at(folder + name) >= since}
            for folder, names in again.items()
        }
        self.archives = sorted({*self.archives, *self.archives_in(made)})
        self.folders |= again
        return made

    def archives_in(self, folders: Folders) -> Iterator[str]:
        paths = [
            folder + name for folder, name, size in each_file(folders) if archives.may_be_one(name, size)
        ]
        by_size: dict[int, list[str]] = {}
        modules = set()  # such as ("calc", "sums"), which another release or a compiled one has too
        for source in self.sources if paths else ():
            folder, _, name = source.rpartition("/")
            if not (name.startswith(".") or LICENCE.search(name)):
                by_size.setdefault(self.folders[f"{folder}/"].get(name, 0), []).append(source)
            if name.endswith((".py", ".java", ".kt", ".scala")) and name != "__init__.py":
                modules.add(tuple(parts(source)[-3 if name[-3:] != ".py" else -2 :]))

        def holds_ours(members: Iterable[archives.Member]) -> bool:
            for member in members:
                tail = tuple(parts(member.name))
                if tail[-2:] in modules or tail[-3:] in modules:
                    return True
                is_manifest = base(member.name) == "package.json"
                if is_manifest or (member.size and member.size in by_size):
                    data = member.read()
                    if is_manifest and package_name(data) in self.packages:
                        return True
                    if data in map(self.content, by_size.get(member.size, ())):
                        return True
                elif holds_ours(archives.inner_members(member)):
                    return True
            return False

        return (path for path in paths if holds_ours(archives.members(path)))
