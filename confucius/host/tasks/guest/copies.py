"""Giving each installed or built copy of a source file the change that the task's start made to the file."""

import base64
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from . import archives
from .change import Change, Text
from .files import Folders, bytes_of, changed_at, each_file, read, replace, text_of, walk
from .kinship import Kinship
from .names import BUNDLES, LICENCE, SCRIPTS, base, folder_of, shared_tail, stem, suffix
from .survey import Survey

_LARGEST = 32 << 20
_C = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_COMPILED = {".pyc": (".py",), ".pyo": (".py",), ".class": (".java", ".kt", ".scala"), ".o": _C}
_INLINE_MAP = re.compile(r"(sourceMappingURL=data:application/json;(?:charset=[\w-]+;)?base64,)([\w+/=]+)")
_CACHE = re.compile(r"cache[^/]*/(?!.*node_modules/)", re.I)


def changes_since(survey: Survey, began: float) -> list[Change]:
    touched = (path for path in survey.sources if changed_at(path) >= began and not LICENCE.search(path))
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
        for change in self._changes:
            self._by_size[len(change.old)].append(change)
            self._by_stem[stem(base(change.path))].append(change)
        self._last = Text("", False)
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
            if self._kinship.is_spared(path) or (data := read(path)) is None:
                continue
            new: bytes | None = data
            for change in suspects:
                if new is not None and self._is_open_to(change, path, data):
                    new = self._changed(change, path, new)
                    if data == change.old != new and base(path) == base(change.path):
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
                suspects = [*self._by_size.get(size, ()), *self._by_stem.get(stem(name), ())]
                if self._scripts and name.endswith(BUNDLES) and self._kinship.is_worth_reading(folder):
                    suspects += self._scripts
                elif is_output and name.endswith(self._suffixes):  # sources that were joined into one
                    suspects += (change for change in self._changes if suffix(change.path) == suffix(name))
                if suspects and 0 < size <= _LARGEST and (path := folder + name) not in self._sources:
                    yield path, list(dict.fromkeys(suspects))

    def _is_open_to(self, change: Change, path: str, data: bytes) -> bool:
        kinship = self._kinship
        if not kinship.may_be_from(change, path) or kinship.is_a_tests(path, change.path):
            return False
        if kinship.is_source_after_all(change, path, data):
            return False
        if change.new is None and path in self._made:  # the setup has moved it there
            return False
        if data != change.old:
            return True
        other = kinship.likelier_source(change, path)
        is_the_others = other and self._survey.content(other) == data
        return not is_the_others and not kinship.is_named_by_tests(path, change.path)

    def _changed(self, change: Change, path: str, data: bytes) -> bytes | None:
        """The file's new content, or None if it has to go."""
        if data == change.old:
            return change.new
        if sources := _COMPILED.get(suffix(path)):
            return None if change.path.endswith(sources) and self._is_compiled(change, path, data) else data
        if b"\0" in data[:8000] or b"\0" in change.old[:8000]:
            return data
        if path.endswith(".map"):
            return self._changed_map(change, path, data)

        def inline(found: re.Match[str]) -> str:
            with suppress(ValueError):
                return (
                    found[1]
                    + base64.b64encode(self._changed_map(change, path, base64.b64decode(found[2]))).decode()
                )
            return found[0]

        text = self._changed_text(change, path, text_of(data))
        return text if text is None else bytes_of(_INLINE_MAP.sub(inline, text))

    def _changed_text(self, change: Change, path: str, text: str) -> str | None:
        product = self._product(text, change.is_script)
        if not self._holds(change, path, product):
            return text
        if change.is_script and not path.endswith(
            (".d.ts", ".d.mts", ".d.cts")
        ):  # those lack most edits rightly
            return self._changed_script(change, path, product)
        if change.new is None:
            return None if shared_tail(change.path, path) else text
        return change.made_in(product)[0]

    def _holds(self, change: Change, path: str, product: Text) -> bool:
        """Whether the product was made of the old source, among others perhaps."""
        kinship = self._kinship
        mapped = _sources_in_map(path) if change.is_script else set()
        if mapped and mapped & kinship.tracked:
            return change.path in mapped
        other = kinship.likelier_source(change, path)
        other_text = Text(text_of(self._survey.content(other)), change.is_script) if other else None
        if not change.is_script or (path in kinship.tracked and not product.is_minified):
            least = 0.6
        elif other_text and len(product.text) < 4 * len(other_text.text):
            least = 0.9  # it has little room for more than that other source
        elif kinship.is_output(path):
            is_namesake = not other and shared_tail(change.path, path) > 0
            least = 0.2 if is_namesake or product.is_minified else 0.3
        else:
            least = 0.45 if len(change.before.own_traits) >= 24 else 0.9
        return change.is_held(product, least, other_text)

    def _changed_script(self, change: Change, path: str, product: Text) -> str | None:
        """What cannot be given the whole change is deleted, unless it is another release that is depended on."""
        new, is_whole = change.made_in(product)
        if is_whole and (
            new == product.text or not _CACHE.search(path)
        ):  # a cache would serve it for the fix
            return new
        if change.new is not None and self._built_at(path) >= changed_at(change.path):
            return product.text
        is_small = len(change.before.own_traits) < 24 and not shared_tail(change.path, path)
        is_built = product.is_minified or not path.endswith(SCRIPTS)
        return None if self._kinship.is_output(path) or (is_built and not is_small) else new

    def _changed_map(self, change: Change, path: str, data: bytes) -> bytes:
        """A source map can hold whole sources, or the bundle that it was minified from."""
        with suppress(ValueError, LookupError, TypeError):
            found = json.loads(data)
            was = found["sourcesContent"]
            now = [
                change.after.text
                if text == change.before.text
                else self._changed_text(change, path, text)
                if text and (len(was) == 1 or stem(base(name)) == stem(base(change.path)))
                else text
                for name, text in zip(found["sources"], was, strict=False)
            ]
            return data if now == was else json.dumps(found | {"sourcesContent": now}).encode()
        return data

    def _is_compiled(self, change: Change, path: str, data: bytes) -> bool:
        tail = shared_tail(change.path, path)
        if not tail or self._kinship.likelier_source(change, path):
            return False
        if change.new is not None and self._built_at(path) > changed_at(change.path):
            return False
        has_its_size = suffix(path) != ".o" and len(change.old).to_bytes(4, "little") in (
            data[8:12],
            data[12:16],
        )
        return has_its_size or tail > 1 or self._kinship.is_output(path)

    def _built_at(self, path: str) -> float:
        """A member of an archive was only just unpacked."""
        return 0 if path.startswith(str(self._survey.place)) else changed_at(path)

    def _product(self, text: str, is_script: bool) -> Text:
        """One file is held against many changes, and taking it apart is slow."""
        if (self._last.text, self._last.is_script) != (text, is_script):
            self._last = Text(text, is_script)
        return self._last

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


@lru_cache(maxsize=1)
def _sources_in_map(path: str) -> set[str]:
    """Those that the source map beside a script names."""
    with suppress(ValueError, LookupError, TypeError):
        names = json.loads(read(f"{path}.map") or b"")["sources"]
        return {os.path.normpath(folder_of(path) + name) for name in names}
    return set()
