"""Patches, taken apart by file, and applied to texts."""

import codecs
import difflib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from confucius.text import well_formed

_LINE = re.compile(r"[^\n]*\n")
_HUNK = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_HUNK_LINE = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,\d+)? @@.*\n", re.M)
_NO_NEWLINE = "\n\\ No newline at end of file\n"
_HEADER = re.compile(
    r"--- |\+\+\+ |index |(old|new|new file|deleted file) mode |(dis)?similarity index |Binary files "
    r"|(rename|copy) (from|to|old|new) "
)
_BINARY_DATA = re.compile(r"((literal|delta) \d+|[A-Za-z][!-~]+)?\n")
_COMMENT = re.compile(r"\s*(#(?!\[)|//|>>> |\* )")
_QUOTED = r'"(?:[^"\\]|\\.)*"'


@dataclass(frozen=True)
class Change:
    """What a patch does to one file."""

    text: str
    paths: tuple[str, ...]  # two for a rename
    added: tuple[str, ...]  # lines
    new: bool
    binary: bool

    @property
    def deleted(self) -> bool:
        return bool(re.search(r"^(deleted file|\+\+\+ /dev/null)", self.text.partition("\n@@ ")[0], re.M))

    @property
    def removed(self) -> list[str]:
        return [line[1:] for line in self.text.partition("\n@@ ")[2].split("\n")[1:] if line[:1] == "-"]

    @property
    def code(self) -> list[str]:
        """The added lines, without comments and the examples in docstrings."""
        return [line for line in self.added if not _COMMENT.match(line)]

    @property
    def numbered_code(self) -> list[tuple[int, str]]:
        """The same, each with its number in the changed file."""
        found, number = [], 0
        for line in self.text[self.text.find("\n@@ ") :].split("\n")[:-1]:
            if start := re.match(r"@@ -\S+ \+(\d{1,9})", line):
                number = int(start[1])
            elif line[:1] not in ("-", "\\"):
                if line[:1] == "+" and not _COMMENT.match(line[1:]):
                    found.append((number, line[1:]))
                number += 1
        return found


def tidy(patch: str) -> str:
    """Undoes what editors and JSON do to a patch as a whole. A CR that belongs to a file's line stays."""
    if not patch.strip():
        return ""
    try:
        patch.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        patch = well_formed(patch)
    if patch.count("\n") == patch.count("\r\n"):  # git ends its own lines with LF
        patch = patch.replace("\r\n", "\n")
    return patch.removeprefix("\ufeff") + ("" if patch.endswith("\n") else "\n")


def split(patch: str) -> list[Change]:
    """Text outside headers and counted hunks is left out, so nothing can hide in a change."""
    lines, changes, at = _LINE.findall(patch), [], 0
    while at < len(lines):
        plain = lines[at].startswith("--- ") and "".join(lines[at + 1 : at + 2]).startswith("+++ ")
        if not plain and not lines[at].startswith("diff --git "):
            at += 1
            continue
        start, at = at, at + 1
        while at < len(lines) and _HEADER.match(lines[at]):
            at += 1
        header = [line.rstrip("\r\n") for line in lines[start:at]]
        binary = lines[at : at + 1] == ["GIT binary patch\n"]
        at += binary
        while binary and at < len(lines) and _BINARY_DATA.fullmatch(lines[at]):
            at += 1
        body, at = at, _after_hunks(lines, at)
        changes.append(
            Change(
                text="".join(lines[start:at]),
                paths=tuple(dict.fromkeys(path for line in header for path in _paths(line))),
                added=tuple([line[1:-1] for line in lines[body:at] if line[0] == "+"]),
                new=any(line.startswith(("new file", "--- /dev/null")) for line in header),
                binary=binary or any(line.startswith("Binary files ") for line in header),
            )
        )
    return changes


def is_diff(patch: str) -> bool:
    """Whether `split` finds a change, without its cost."""
    return bool(re.search(r"^(diff --git .*|--- .*\n\+\+\+ .*)\n", patch, re.M))


def join(changes: Iterable[Change]) -> str:
    return "".join(change.text for change in changes)


def touched(patch: str) -> set[str]:
    return {path for change in split(patch) for path in change.paths}


def is_same(one: str, other: str) -> bool:
    """Whether two patches differ only in what `git apply` passes over."""
    remarks = r"^index .*\n|(?<= @@) .*"
    return re.sub(remarks, "", one, flags=re.M) == re.sub(remarks, "", other, flags=re.M)


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `splitlines`, and like git, it breaks at LF alone."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def applied(change: Change, text: str) -> str | None:
    """The text after the change, or None if the change does not fit it."""
    lines, result, done = lines_of(text), list[str](), 0
    _, *cells = _HUNK_LINE.split(change.text)
    for start, count, body in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        marked = [re.sub(r"\n\\.*\n", "", line) for line in re.findall(r"[^\n]*\n(?:\\.*\n)?", body)]
        marked = [line if line[0] in " +-" else f" {line}" for line in marked]  # an editor trimmed it
        old, new = ([line[1:] for line in marked if line[0] != other] for other in "+-")
        stated = int(start) - (count != "0")
        nearest = sorted(range(done, len(lines) + 1), key=lambda at: abs(at - stated))
        if (at := next((at for at in nearest if lines[at : at + len(old)] == old), None)) is None:
            return None
        result += lines[done:at] + new
        done = at + len(old)
    return None if change.binary else "".join(result + lines[done:])


def rewritten(change: Change, before: str, after: str) -> str:
    """A change to the same file that gives it another text."""
    header = re.sub(r"^index .*\n", "", _HUNK_LINE.split(change.text, 1)[0], flags=re.M)
    lines = list(difflib.unified_diff(lines_of(before), lines_of(after)))[2:]
    if not lines:  # a new name or mode may be left
        header = re.sub(r"^(---|\+\+\+) .*\n", "", header, flags=re.M)
        return header if header.count("\n") > 1 else ""
    return header + "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def merged(before: str, ours: str, theirs: str) -> str:
    """Both sets of edits to a text. Where they overlap, `theirs` wins."""
    lines = lines_of(before)

    def edits(text: str) -> list[tuple[int, int, list[str]]]:
        new = lines_of(text)
        steps = difflib.SequenceMatcher(None, lines, new).get_opcodes()
        return [(start, end, new[first:last]) for kind, start, end, first, last in steps if kind != "equal"]

    winning = edits(theirs)
    others = [
        edit
        for edit in edits(ours)
        if edit not in winning and not any(edit[0] < end and start < edit[1] for start, end, _ in winning)
    ]
    for start, end, new in sorted(others + winning, key=lambda edit: edit[:2])[::-1]:
        lines[start:end] = new
    return "".join(lines)


def _after_hunks(lines: list[str], at: int) -> int:
    while at < len(lines) and (hunk := _HUNK.match(lines[at])):
        old, new = (int(count or 1) for count in hunk.groups())
        at += 1
        while at < len(lines) and (mark := lines[at][0]) in " +-\\\r\n":
            if mark != "\\":
                if old <= 0 and new <= 0:
                    break
                old, new = old - (mark != "+"), new - (mark != "-")
            at += 1
    return at


def _paths(line: str) -> list[str]:
    if line.startswith(("rename ", "copy ")):
        return [posixpath.normpath(_unquote(line.split(" ", 2)[2]))]
    if line.startswith(("--- ", "+++ ")):
        names = [re.sub(r"\t.*| \d{4}-\d\d-\d\d .*", "", line[4:]).strip()]
    elif line.startswith("diff --git "):
        both = line.removeprefix("diff --git ")
        first, second = both[: len(both) // 2], both[len(both) // 2 + 1 :]
        # Names can hold spaces. Where the two differ, other lines give them.
        same = first.partition("/")[2] == second.partition("/")[2]
        names = [first] if same else re.findall(rf"{_QUOTED}|\S+", both) if both.count(" ") == 1 else []
    else:
        return []
    names = [_unquote(name) for name in names if name != "/dev/null"]
    return [posixpath.normpath(name.split("/", 1)[-1].lstrip("/")) for name in names]


def _unquote(name: str) -> str:
    if not re.fullmatch(_QUOTED, name):
        return name
    data = codecs.escape_decode(name[1:-1].encode(errors="surrogateescape"), "ignore")[0]
    return bytes(data).decode(errors="replace")  # type: ignore[call-overload,no-any-return,unused-ignore]
