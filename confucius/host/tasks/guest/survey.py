"""What an image holds before a task's start changes it. It is taken once for all of the image's tasks."""

import pickle
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from .archives import Member, inner_members, may_be_one, members
from .blobs import Blobs
from .files import Folders, changed_at, each_file, read, walk
from .names import INSTALLED, SCRIPTS, base, folder_of, package_name, parts

LARGEST_SOURCE = 4 << 20


class Source(NamedTuple):
    size: int
    crc: int
    kept: str | tuple[int, int]  # the name of git's blob, or else its place and size in the survey's own file


@dataclass
class Survey:
    place: Path
    blobs: Blobs
    folders: Folders
    sources: dict[str, Source]  # the task's own files
    packages: set[str]  # their names in npm
    archives: dict[str, set[str]]  # each with the sources that it seems to hold

    @classmethod
    def take(
        cls,
        place: Path,
        blobs: Blobs,
        listed: Collection[str] | None,
        skipped: Collection[str],
        names: Mapping[str, str],
    ) -> Self:
        """`listed` holds the task's files that git does not ignore, if there is a repository.

        `names` has the blobs that those may be equal to, if git is sure to have them later.
        """
        survey, top = cls(place, blobs, walk("/", skipped), {}, set(), {}), blobs.top
        with (place / "sources").open("wb") as out:
            for folder, name, size in each_file(survey.folders):
                path = folder + name
                is_own = path.startswith(top) and (listed is None or path in listed)
                if not is_own or size > LARGEST_SOURCE or INSTALLED.match(path, len(top) - 1):
                    continue
                if (data := read(path)) is not None:
                    is_in_git = path in names and blobs.read(names[path]) == data
                    kept = names[path] if is_in_git else (out.tell(), out.write(zlib.compress(data, 1)))
                    survey.sources[path] = Source(len(data), zlib.crc32(data), kept)
                    survey.packages |= {package_name(data)} - {""} if name == "package.json" else set()
        survey.archives = survey.archives_in(survey.folders)
        (place / "files").write_bytes(
            pickle.dumps((survey.folders, survey.sources, survey.packages, survey.archives))
        )
        return survey

    @classmethod
    def load(cls, place: Path, blobs: Blobs) -> Self:
        return cls(place, blobs, *pickle.loads((place / "files").read_bytes()))

    def content(self, source: str) -> bytes:
        """As the image has it."""
        if isinstance(kept := self.sources[source].kept, str):
            data = self.blobs.read(kept)
            assert data is not None
            return data
        at, size = kept
        with (self.place / "sources").open("rb") as file:
            file.seek(at)
            return zlib.decompress(file.read(size))

    def refresh(self, since: float, skipped: Collection[str]) -> Folders:
        """Takes in the files that a setup has made, and returns them."""
        again: Folders = {}
        for folder in self.folders:
            if changed_at(folder) >= since // 1:  # some disks count in seconds
                again |= walk(folder, skipped, self.folders)
        made = {
            folder: {
                name: size
                for name, size in names.items()
                if size != self.folders.get(folder, {}).get(name) or changed_at(folder + name) >= since
            }
            for folder, names in again.items()
        }
        self.archives |= self.archives_in(made)
        self.folders |= again
        return made

    def archives_in(self, folders: Folders) -> dict[str, set[str]]:
        paths = (folder + name for folder, name, size in each_file(folders) if may_be_one(name, size))
        return {path: held for path in paths if (held := set(self._held(members(path))))}

    def _held(self, found: Iterable[Member]) -> Iterator[str]:
        """The sources that these members are equal to, or may be another release or a build of."""
        for member in found:
            tail = tuple(parts(member.name))
            yield from self._by_module.get(tail[-2:], self._by_module.get(tail[-3:], ()))
            if base(member.name) == "package.json" and package_name(member.read()) in self.packages:
                yield from (source for source in self.sources if source.endswith(SCRIPTS))
            elif sources := self._by_size.get(member.size):
                crc = member.crc or zlib.crc32(member.read())
                yield from (source for source in sources if self.sources[source].crc == crc)
            yield from self._held(inner_members(member))

    @cached_property
    def _by_size(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for path, source in self.sources.items():
            if source.size:
                found.setdefault(source.size, []).append(path)
        return found

    @cached_property
    def _by_module(self) -> dict[tuple[str, ...], list[str]]:
        """By the end of the name that it is imported under, such as ("shop", "prices")."""
        found: dict[tuple[str, ...], list[str]] = {}
        for path in self.sources:
            if path.endswith((".py", ".java", ".kt", ".scala")):
                in_package = f"{folder_of(path)}__init__.py" in self.sources
                depth = 2 if in_package else 1 if path.endswith(".py") else 3
                found.setdefault(tuple(parts(path)[-depth:]), []).append(path)
        return found
