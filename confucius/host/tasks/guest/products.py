"""What becomes of one file that may be a copy of a changed source, or have been built from it."""

import base64
import json
import os
import re
from contextlib import suppress
from functools import lru_cache

from .change import Change, Text
from .files import bytes_of, changed_at, read, text_of
from .kinship import Kinship
from .names import SCRIPTS, base, folder_of, shared_tail, stem, suffix
from .survey import Survey

_C = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_COMPILED = {".pyc": (".py",), ".pyo": (".py",), ".class": (".java", ".kt", ".scala"), ".o": _C}
_INLINE_MAP = re.compile(r"(sourceMappingURL=data:application/json;(?:charset=[\w-]+;)?base64,)([\w+/=]+)")
_CACHE = re.compile(r"cache[^/]*/(?!.*node_modules/)", re.I)
_DECLARATIONS = (".d.ts", ".d.mts", ".d.cts")  # they have no place for most edits


class Products:
    def __init__(self, survey: Survey, kinship: Kinship) -> None:
        self._survey, self._kinship = survey, kinship
        self._last = Text("", False)

    def changed(self, change: Change, path: str, data: bytes) -> bytes | None:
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
                source_map = self._changed_map(change, path, base64.b64decode(found[2]))
                return found[1] + base64.b64encode(source_map).decode()
            return found[0]

        text = self._changed_text(change, path, text_of(data))
        return text if text is None else bytes_of(_INLINE_MAP.sub(inline, text))

    def _changed_text(self, change: Change, path: str, text: str) -> str | None:
        product = self._product(text, change.is_script)
        if not self._holds(change, path, product):
            return text
        if change.is_script and not path.endswith(_DECLARATIONS):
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
        # A cache would serve the changed entry once the fix has restored the source.
        if is_whole and (new == product.text or not _CACHE.search(path)):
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
            now = list(was)
            for at, (name, text) in enumerate(zip(found["sources"], was, strict=False)):
                if text == change.before.text:
                    now[at] = change.after.text
                elif text and (len(was) == 1 or stem(base(name)) == stem(base(change.path))):
                    now[at] = self._changed_text(change, path, text)
            return data if now == was else json.dumps(found | {"sourcesContent": now}).encode()
        return data

    def _is_compiled(self, change: Change, path: str, data: bytes) -> bool:
        tail = shared_tail(change.path, path)
        if not tail or self._kinship.likelier_source(change, path):
            return False
        if change.new is not None and self._built_at(path) > changed_at(change.path):
            return False
        size = len(change.old).to_bytes(4, "little")  # bytecode's header has that of its source
        has_its_size = path.endswith(".pyc") and size in (data[8:12], data[12:16])
        return has_its_size or tail > 1 or self._kinship.is_output(path)

    def _built_at(self, path: str) -> float:
        """A member of an archive was only just unpacked."""
        return 0 if path.startswith(str(self._survey.place)) else changed_at(path)

    def _product(self, text: str, is_script: bool) -> Text:
        """One file is held against many changes, and taking it apart is slow."""
        if (self._last.text, self._last.is_script) != (text, is_script):
            self._last = Text(text, is_script)
        return self._last


@lru_cache(maxsize=1)
def _sources_in_map(path: str) -> set[str]:
    """Those that the source map beside a script names."""
    with suppress(ValueError, LookupError, TypeError):
        names = json.loads(read(f"{path}.map") or b"")["sources"]
        return {os.path.normpath(folder_of(path) + name) for name in names}
    return set()
