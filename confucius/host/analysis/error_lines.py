"""The lines of a tool's output that say what went wrong, and what two such lines have in common."""

import re
from functools import lru_cache

from confucius.events.types import Result
from confucius.host.analysis.scripts import only_shows_files
from confucius.text import one_line, without_escapes

# Compilers put the cause first and test runners last, so both ends of an output are read.
_END = 3000
_MOST_LINES = 12
_WIDTH = 240
_WORDS = (
    *("error", "exception", "fail", "fatal", "panic", " fault", "abort", "killed", "timed out", "denied", "refused"),
    *("not found", "no such", "no module", "cannot", "can't", "could not", "unable", "undefined", "invalid", "err!"),
    *("unrecognized", "unexpected", "missing", "not exist"),
)  # fmt: skip
# How programs speak, and source code mostly does not: `name: message`, or a word in capitals.
_MESSAGE = re.compile(
    r"(E +)?[^\s(\"'#]+( [\w-]+){0,2}(\(\d+,\d+\))?:( |$)|(\S+ )?(FAIL|ERR|FATAL)|Exception in |E   "
)
# Errors that are known by their place, whatever their words. The key spares most outputs the search.
_PLACED = {
    ".go:": re.compile(r"^(\S+\.go:\d+:\d+: .+)", re.M),
    "panicked at ": re.compile(r"^thread .{1,200} panicked at \S+:\n(.+)", re.M),
    "... FAILED": re.compile(r"^(test \S+ \.\.\. FAILED)", re.M),
    "not ok ": re.compile(r"^ *(not ok \d+ .+)", re.M),
}
# npm starts every line of its details and advice so. Only the first that is no field must be an error.
_NPM = re.compile(r"^npm (?:error|ERR!) *", re.M)
_NPM_CAUSE = re.compile(rf"{_NPM.pattern} (?!code |syscall |path |dest |errno |A complete log)\S.*", re.M)
# A test that passed, a frame of Rust's backtrace, and what runners add to any failure.
_NO_CAUSE = re.compile(
    r"--- (PASS|SKIP)|ok \d+ |\S+ PASSED|\d+: \S+::|failureType: |FAIL\s+\S+\s+[\d.]+s$|error: .*, to rerun pass"
)
# Counts and exit statuses, which follow any error and name none.
_TALLY = re.compile(
    r"(^\s*|[,;.=:] +|due to )\d+ (previous |tests? )?(failed|failing|failures?|errors?|passed)($|[,;.]| in | gen)"
    r"|\b(failures|errors)[=:] ?\d|\] Error \d|^\W*(fail(ed|ures)?|errors?|(process )?exit\w* .{0,10}(code|status))\W*\d*\W*$",
    re.I,
)
_VARYING = (
    # Shells name themselves, and the line of the script, each in its own way.
    (re.compile(r"^(\S*/)?(\w|ba|da)?sh: (\d+: )?|\bline \d+: "), ""),
    (re.compile(r"[\w.~@+-]*(?:[/\\][\w.~@+-]+)+/?|\b[\w-]+\.\w{1,5}(?=:\d|\(\d)"), "/"),
    # Hashes, addresses and random names.
    (
        re.compile(
            r"\b(?:0x[\da-f]+|(?=[a-f-]*\d)[\da-f-]{7,}|tmp\w{6,}|[a-z]*\d+(?:[a-z]+\d+)+[a-z]*)\b", re.I
        ),
        "0",
    ),
    # But not an error's code, such as E0425 or TS2304.
    (re.compile(r"(?<![A-Z\d])-?\d[\d.,]*"), "0"),
    (re.compile(r"([-=_*!])\1{2,}"), ""),
)


def error_lines(command: str, result: Result) -> list[str]:
    """Those that name an error. A failed call's last line counts in any language, if no other line does.

    `command` is empty unless the tool is a shell.
    """
    failed = result.is_error or bool(result.exit_code)
    # A pipe or a later command hides a failure, and other agents' tools give no exit status.
    hidden = result.exit_code is None or any(each in command for each in "|;\n")
    if not failed and (not hidden or only_shows_files(command)):
        return []
    text = without_escapes(_both_ends(result.output)).replace("\r\n", "\n").replace("\r", "\n")
    placed = [line for key, pattern in _PLACED.items() if key in text for line in pattern.findall(text)]
    if "npm " in text:
        placed += _NPM_CAUSE.findall(text)[:1]
        text = _NPM.sub("", _NPM_CAUSE.sub("", text, count=1))
    lines = text.split("\n")
    found = [line for line in _with_error_words(lines) if _says_something(line)]
    messages = list(dict.fromkeys(placed + [line for line in found if _MESSAGE.match(line.lstrip())]))
    if failed and not messages:
        last = [line[: 2 * _WIDTH] for line in lines[-5:] if line.strip() and not _is_our_note(line)]
        messages = found or list(filter(_says_something, last))[-1:]
    half = _MOST_LINES // 2
    return [one_line(line, _WIDTH) for line in messages[:half] + messages[half:][-half:]]


@lru_cache(maxsize=1 << 14)
def pattern_of(line: str) -> str:
    """The line without its numbers, paths and ids."""
    for varying, stand_in in _VARYING:
        line = varying.sub(stand_in, line)
    return " ".join(line.split()).removeprefix("E ")


def _both_ends(text: str) -> str:
    """A line that is cut keeps its start if that is long enough to show, and never its end alone."""
    if len(text) <= 2 * _END:
        return text
    whole, _, cut = text[:_END].rpartition("\n")
    return "\n".join((whole, cut if len(cut) > _WIDTH else "", text[-_END:].partition("\n")[2]))


def _with_error_words(lines: list[str]) -> list[str]:
    # Searching the whole text once for each word is several times quicker than a regular expression.
    text, numbers = "\n".join(lines).lower(), set()
    for word in _WORDS:
        at = text.find(word)
        while at >= 0:
            numbers.add(text.count("\n", 0, at))
            end = text.find("\n", at)
            at = text.find(word, end) if end >= 0 else -1
    return [lines[number][: 2 * _WIDTH] for number in sorted(numbers)]


def _says_something(line: str) -> bool:
    bare = line.strip()
    return not (bare.endswith((":", "PASSED", " ok", ": |-")) or _NO_CAUSE.match(bare) or _TALLY.search(line))


def _is_our_note(line: str) -> bool:
    return line.startswith("[") and line.endswith("]")
