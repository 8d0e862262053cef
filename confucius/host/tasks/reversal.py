"""Turning a patch around, as `git apply --reverse` reads it."""

import re

from confucius.host import diffs

_OPPOSITES = {"new file": "deleted file", "old mode": "new mode", "rename from": "rename to"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_WORDS = re.compile(f"^({'|'.join(_OPPOSITES)})", re.M)
_NAMES = re.compile(r'^diff --git ("?)a/(.*) ("?)b/(.*)$', re.M)
_SIDES = re.compile(r"^--- (.*)\n\+\+\+ (.*)$", re.M)
_RANGES = re.compile(r"^@@ -(\S+) \+(\S+) @@", re.M)
_RUN = re.compile(r"^((?:-.*\n)*(?:\\.*\n)?)((?:\+.*\n)+(?:\\.*\n)?)|^((?:-.*\n)+)", re.M)


def reversed_patch(patch: str) -> str:
    """The patch that undoes a patch of text files."""
    return "".join(_reversed(change.text) for change in diffs.split(patch))


def _reversed(change: str) -> str:
    header, mark, hunks = change.partition("\n@@ ")
    header = _NAMES.sub(r"diff --git \3a/\4 \1b/\2", header)
    header = _SIDES.sub(lambda sides: f"--- {_on(sides[2], 'a')}\n+++ {_on(sides[1], 'b')}", header)
    header = re.sub(r"^index (\w+)\.\.(\w+)", r"index \2..\1", header, flags=re.M)
    header = _WORDS.sub(lambda words: _OPPOSITES[words[1]], header)
    return header + _RUN.sub(_swapped, _RANGES.sub(r"@@ -\2 +\1 @@", mark + hunks))


def _on(name: str, side: str) -> str:
    return re.sub(r'^("?)[ab]/', rf"\1{side}/", name)


def _swapped(lines: re.Match[str]) -> str:
    removed, added = lines[1] or lines[3] or "", lines[2] or ""
    return re.sub(r"^\+", "-", added, flags=re.M) + re.sub(r"^-", "+", removed, flags=re.M)
