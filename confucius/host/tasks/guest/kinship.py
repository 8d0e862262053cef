"""Whether a file that looks like a source came from it, or is another package's, or a test's."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property

from .change import Change
from .files import Folders, each_file, read, text_of, walk
from .names import BUNDLES, INSTALLED, SCRIPTS, base, folder_of, package_name, parts, shared_tail, stem
from .survey import Survey

_CODE = (*SCRIPTS, ".py", ".rb", ".sh", ".pl", ".php", ".lua", ".go", ".rs", ".c", ".h", ".java")
_VENDORED = re.compile(r"/(_?vendor(ed)?|third_?party|extern(al)?)/.*")
_OF_TESTS = re.compile(
    r"(^|[._-])(tests?|testing|testdata|specs?|fixtures?|expect(ed)?|goldens?|baselines?|(?-i:snap(shots?)?))"
    r"([._-]|$)",
    re.I,
)
_PRODUCT = re.compile(r"(^|/)(dist|build|umd)/|[.-](min|bundle)\.\w+$|\.(map|bak|orig)$|~$")
_INSTALLS = re.compile(r"/(s?bin|lib|out)/")
_MOST_TEXT = 1 << 20


class Kinship:
    def __init__(
        self,
        survey: Survey,
        top: str,
        tracked: set[str],
        hidden: Sequence[str],
        tests: Sequence[str],
        stale: bool,
    ) -> None:
        """`tests` has the task's names and globs for its tests' files. `stale`: whether tracked products are."""
        self._stale = stale
        self._survey, self._top, self.tracked = survey, top, tracked
        self._hidden, self._tests = tuple(f"{path}/" for path in hidden), tests
        self._packages: dict[str, str] = {}
        self._depth = cache(self._depth_of)
        self.folders: Folders = survey.folders

    def is_hidden(self, path: str) -> bool:
        return f"{path}/".startswith(self._hidden)

    def is_spared(self, path: str) -> bool:
        """Whether the task has it where it is on purpose. So has all that git tracks, except built files."""
        inside = path.removeprefix(self._top)
        if self.is_hidden(path) or (path in self.tracked and not (self._stale and _PRODUCT.search(inside))):
            return True
        globs = (glob for glob in self._tests if "*" in glob)
        return any(fnmatchcase(f"{inside}/", glob) or fnmatchcase(f"{path}/", glob) for glob in globs)

    def is_source_after_all(self, change: Change, path: str, data: bytes) -> bool:
        """Projects also keep hand-written files in a tracked folder named `build`."""
        could_be_built = data == change.old or path.endswith((*BUNDLES, ".bak", ".orig", "~"))
        is_beside_it = bool(_PRODUCT.search(change.path.removeprefix(self._top)))
        return path in self.tracked and (is_beside_it or not could_be_built)

    def is_a_tests(self, path: str, source: str = "") -> bool:
        """By the part of its path that it does not have from the source."""
        if INSTALLED.match(path):
            return False
        unpacked = rf"^{re.escape(str(self._survey.place))}/\w+"  # an archive's folder has a random name
        names = re.sub(unpacked, "", path.removeprefix(self._top)).split("/")
        own = set(re.split(r"[/.]", source.removeprefix(self._top)))
        return any(_OF_TESTS.search(".".join(set(name.split(".")) - own)) for name in names)

    def is_named_by_tests(self, path: str, source: str) -> bool:
        """Tests also name the programs that they build and run, which are not theirs."""
        inside = path.removeprefix(self._top)
        if _PRODUCT.search(inside) or _INSTALLS.search(f"/{inside}") or INSTALLED.match(path):
            return False
        names = path.split("/")
        tails = ("/".join(names[at:]) for at in reversed(range(len(names))))
        telling = next(tail for tail in tails if not source.endswith(f"/{tail}"))
        return bool(re.search(rf"(?<![\w.-]){re.escape(telling)}(?![\w.-])", self._words_of_tests))

    def may_be_from(self, change: Change, path: str) -> bool:
        """False for a file of another package, and for one so short that anyone could have written it."""
        source, installed = change.path, INSTALLED.match(path)
        tail, inside = shared_tail(source, path), source.removeprefix(self._top)
        is_trivial = change.is_trivial
        if (vendored := _VENDORED.search(f"/{inside}")) and tail < vendored[0].count("/"):
            return False
        if installed and installed[1] != "node_modules":
            depth, theirs = self._depth(source), len(parts(f"/{installed[2]}")) - 1
            if tail >= max(depth, theirs) or (tail >= max(depth, 2) and not is_trivial):
                return True
            return depth == theirs == tail + 1 > 1 and self._has_its_neighbours(source, path)
        if (installed or change.is_script) and not self.is_in_our_package(path):
            return False
        if not is_trivial or self.is_output(path):
            return bool(tail) or not is_trivial or change.is_script
        return tail > 1 or (tail == 1 and source.endswith(_CODE) and stem(base(source)) != "__init__")

    def is_in_our_package(self, path: str) -> bool:
        """For npm. A file in no package at all may be ours."""
        package = self._package(folder_of(path))
        return not package or package in self._survey.packages or not self._survey.packages

    def is_output(self, path: str) -> bool:
        """Whether it lies where the repository's own build puts things."""
        return path.startswith(self._top) and not INSTALLED.match(path, len(self._top) - 1)

    def is_worth_reading(self, folder: str) -> bool:
        """Whether a bundle of our scripts can lie there, under any name."""
        if installed := INSTALLED.match(f"{folder}_"):
            return installed[1] == "node_modules" and self._package(folder) in {"", *self._survey.packages}
        return self.is_in_our_package(folder)

    def likelier_source(self, change: Change, path: str) -> str:
        """Another source whose path is more like this file's."""
        nearest = max(self._by_stem.get(stem(base(path)), [""]), key=lambda each: shared_tail(each, path))
        return nearest if shared_tail(nearest, path) > shared_tail(change.path, path) else ""

    def _depth_of(self, source: str) -> int:
        """How many parts its name has as a Python module."""
        folders = [source[: at + 1] for at in range(len(self._top) - 1, len(source)) if source[at] == "/"]
        is_package = [f"{folder}__init__.py" in self._survey.sources for folder in folders]
        is_package[0] &= len(folders) == 1
        return len(folders) - is_package.index(True) + 1 if any(is_package) else 1

    def _has_its_neighbours(self, source: str, path: str) -> bool:
        """As when a package is installed under another name than its folder's."""
        ours, theirs = (self.folders.get(folder_of(each), {}) for each in (source, path))
        return len(ours.keys() & theirs.keys()) > 0.75 * max(len(ours), len(theirs))

    def _package(self, folder: str) -> str:
        if folder not in self._packages:
            above, _, name = folder[:-1].rpartition("/")
            if above.endswith("/node_modules") and name[0] not in ".@":
                found = name
            elif base(above).startswith("@") and folder_of(above).endswith("/node_modules/"):
                found = f"{base(above)}/{name}"
            elif name == "node_modules" or not name:
                found = ""
            elif "/node_modules/" not in folder and "package.json" in self.folders.get(folder, ()):
                found = package_name(read(f"{folder}package.json")) or self._package(f"{above}/")
            else:
                found = self._package(f"{above}/")
            self._packages[folder] = found
        return self._packages[folder]

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for source in sorted(self.tracked & self._survey.sources.keys()):
            if not _PRODUCT.search(source.removeprefix(self._top)):
                found.setdefault(stem(base(source)), []).append(source)
        return found

    @cached_property
    def _words_of_tests(self) -> str:
        """The task's own, with the text of the files that it names or hides."""
        named = [
            name if name.startswith("/") else self._top + name for name in self._tests if "*" not in name
        ]
        hidden = [folder + name for top in self._hidden for folder, name, _ in each_file(walk(top))]
        texts = (
            read(path, _MOST_TEXT) or b"" for path in (*named, *hidden, *(path[:-1] for path in self._hidden))
        )
        return "\n".join([*self._tests, *map(text_of, texts)])
