"""A symbol, and the patterns that find its likely places without parsing."""

import re
from collections.abc import Iterator

from confucius.tools.base import ToolError

_KEYWORDS = (
    rb"def|class|type|func|function|interface|enum|const|let|var|namespace|struct|fn|trait|module|fun|define"
)
_MODIFIERS = rb"get|set|static|async|public|private|protected|readonly|abstract|override"
_DECLARING = rb"(?:\b(?:%b)[ \t*]+|^func[ \t]*\([^)]*\)[ \t]*)" % _KEYWORDS
_LEADING = rb"(?:^[ \t]*(?:\w+,[ \t]*)*|\b(?:%b)[ \t*]+|\b(?:prototype|exports)\.)" % _MODIFIERS
# A line that declares something, in most languages.
DECLARATION = re.compile(
    rb"[ \t]*(?:(?:pub|export|final|impl|#)\S*[ \t]*)*(?:%b|impl|public|private|protected|static)\b"
    % _KEYWORDS
)
_WORD_BYTE = re.compile(rb"[\w\x80-\xff]")


class Symbol:
    def __init__(self, text: str) -> None:
        parts = [part for part in re.split(r"\.|::", text.strip().removesuffix("()")) if part]
        if not parts or len(text) > 200 or any(re.search(r"[\s\0]", part) for part in parts):
            raise ToolError(
                "`symbol` takes one name, such as save or Model.save. For other text, run grep in bash."
            )
        self.name, self.owner = parts[-1], parts[-2] if len(parts) > 1 else ""
        self.bytes = self.name.encode()
        name = _escaped(self.bytes)
        start, end = (rb"\b" * bool(re.match(rb"\w", edge)) for edge in (self.bytes[:1], self.bytes[-1:]))
        self.anywhere = start + name + end
        self.maybe_defined = rb"(?:%b|%b)%b(?:[^.\w]|$)" % (_DECLARING, _LEADING, name)
        self.declared = re.compile(_DECLARING + name + end)
        self.assigned = re.compile(name + rb"(?: = |\(.*\{$)")

    def places(self, data: bytes) -> Iterator[int]:
        """The offsets at which the name stands as a whole word."""
        place = -1
        while (place := data.find(self.bytes, place + 1)) >= 0:
            if not (place and _WORD_BYTE.match(data, place - 1)) and not _WORD_BYTE.match(
                data, place + len(self.bytes)
            ):
                yield place

    def may_be_owned_in(self, data: bytes) -> bool:
        """Whether a file declares the owner, or a Go method of it."""
        owner = self.owner.encode()
        return any(
            re.search(rb"%b%b\b" % (before, _escaped(owner)), data)
            for before in (rb"class ", rb"interface ", rb"type ", rb"enum ", rb"func \(\w* ?\*?")
            if owner in data
        )


def _escaped(name: bytes) -> bytes:
    return re.sub(rb"\W", lambda match: rb"\x%02x" % match[0][0], name)
