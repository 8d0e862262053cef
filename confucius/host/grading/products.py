"""A patch without what tools made, so that a stale or a doctored product decides nothing."""

import base64
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from confucius.host import diffs
from confucius.host.diffs import Change
from confucius.host.store.task import Task
from confucius.repo import products
from confucius.repo.files import folders_above, name_of

# Enough lines of a binary hunk to hold a file's start, however badly it compresses.
_LITERAL = re.compile(r"\nGIT binary patch\nliteral \d+\n((?:[A-Za-z][!-~]+\n){1,40})")
_EXECUTABLE = re.compile(r"^(new (file )?mode|index \S+) 100755$", re.M)


def without_products(patch: str, task: Task) -> str:
    """The same string if nothing goes. A file that the task's own answer changes always stays."""
    changes = diffs.split(patch)
    made = _Products(changes, diffs.split(task.grading.gold_patch))
    kept = [change for change in changes if not made.include(change)]
    return patch if len(kept) == len(changes) else diffs.join(kept)


class _Products:
    def __init__(self, changes: Sequence[Change], gold: Sequence[Change]) -> None:
        self._gold, own = _paths(gold), _paths(changes)
        self._golds_folders = {folder for path in self._gold for folder in folders_above(path)}
        removed = _paths([each for each in changes if each.deleted or each.paths[1:]])
        edited = _paths([each for each in (*changes, *gold) if not each.new]) - removed
        # A project that tracks its products has them for old source. For new source only the answer can tell.
        self._sources = edited | (own & self._gold) - removed
        self._stems = {_stem(path) for path in self._sources if not _output_folders(path)}
        in_use = {folder for path in edited if not products.is_object(path) for folder in folders_above(path)}
        self._folders = _made_by_tools(_paths([each for each in changes if each.new])) - in_use

    def include(self, change: Change) -> bool:
        if not change.paths or (path := change.paths[-1]) in self._gold:
            return False
        folders = [folder for folder in folders_above(path) if folder not in self._golds_folders]
        if any(self._is_a_tools(folder) for folder in folders):
            return True
        if products.is_fixture(path) or change.deleted:  # what is gone is neither stale nor doctored
            return False
        return _is_object_code(change) or self._is_built_from_source(change, folders)

    def _is_a_tools(self, folder: str) -> bool:
        made = folder in self._folders or products.is_tools_folder(name_of(folder))
        return made and not products.is_fixture(folder)

    def _is_built_from_source(self, change: Change, folders: Collection[str]) -> bool:
        """As calc.js is from calc.ts, or dist/calc.js from src/calc.js."""
        path = change.paths[-1]
        if not change.new and not self._gold:  # the project may commit it with each change
            return False
        if not self._sources.isdisjoint(products.sources_of(path)):
            return True
        # Deeper down, `build` and `target` are packages more often than not.
        outputs = [each for each in _output_folders(path) if each.count("/") == 1 or name_of(each) == "dist"]
        return _stem(path) in self._stems and any(folder in folders for folder in outputs)


def _made_by_tools(paths: Collection[str]) -> set[str]:
    inside = defaultdict(set)
    for path in paths:
        folders = folders_above(path)
        for folder, child in zip(folders, [*folders[1:], path], strict=False):
            inside[folder].add(name_of(child))
    return {folder for folder, names in inside.items() if products.is_made_by_a_tool(name_of(folder), names)}


def _is_object_code(change: Change) -> bool:
    path = change.paths[-1]
    if literal := _LITERAL.search(change.text) if change.binary else None:
        return products.is_product(path, _start(literal[1]))
    if not change.binary:
        return products.is_product(path, b"")
    # A delta does not show the file's start. Pictures are executable too in a tree that was opened up.
    is_program = bool(_EXECUTABLE.search(change.text)) and "." not in name_of(path)
    return is_program or products.is_product(path, b"\0")


def _start(lines: str) -> bytes:
    """Each line is a letter for its length, and then base 85."""
    with suppress(ValueError, zlib.error):
        packed = b"".join(base64.b85decode(line[1:]) for line in lines.split())
        return zlib.decompressobj().decompress(packed, products.HEAD)
    return b"\0"


def _paths(changes: Sequence[Change]) -> set[str]:
    return {path for change in changes for path in change.paths}


def _output_folders(path: str) -> list[str]:
    return [folder for folder in folders_above(path) if products.is_output_folder(name_of(folder))]


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0] or path
