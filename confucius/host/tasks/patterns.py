"""The patterns in a task's `hide`. `*` stands for part of a name, and `**` for any folders too."""

import posixpath
import re
import shlex

_WILD = re.compile(r"(\*\*+/|\*+)")
_NOT_FILES = r"\( -path /./proc -o -path /./sys -o -path /./dev -o -name .git \) -prune"
# The shell splits and expands what a command prints, so each name is printed as a glob that matches itself.
_AS_GLOBS = r"sed 's/[[*?]/[&]/g; s/\\/?/g; s/[[:space:]]/[[:space:]]/g'"


def matches(pattern: str, path: str) -> bool:
    """Whether the path, or a folder above it, fits. Both are absolute."""
    return bool(re.match(f"{_regex(_tidy(pattern))}(/|$)", path, re.S))


def shell_words(pattern: str) -> str:
    """Words that any shell expands to the paths that fit. Its own globs know no `**`, and skip dotted names."""
    if "*" not in pattern:
        return shlex.quote(pattern)
    pattern = _tidy(pattern)
    top = pattern[: pattern.rfind("/", 0, pattern.index("*")) + 1]
    rest = pattern.removeprefix(top)
    top = f"{top}./" if top.startswith("/") else f"./{top}"
    find = f"find {shlex.quote(top)}"
    if "**" not in rest:  # with a limit, it can follow links
        find = f"find -L {shlex.quote(top)} -maxdepth {rest.count('/') + 1}"
    fits = shlex.quote(f"^{_regex(top, wild=False)}{_regex(rest)}$")
    listing = f"{find} -mindepth 1 {_NOT_FILES} -o -name '*\n*' -prune -o -print 2>/dev/null"
    return f"$({listing} | LC_ALL=C grep -E {fits} | LC_ALL=C {_AS_GLOBS})"


def _tidy(pattern: str) -> str:
    return re.sub(r"(^|/)\*\*+$", r"\1*", posixpath.normpath(pattern))


def _regex(pattern: str, wild: bool = True) -> str:
    """In the syntax that Python and grep -E share."""
    pieces = _WILD.split(pattern) if wild else [pattern]
    return "".join(
        re.sub(r"[.^$*+?(){|\[\\]", r"\\\g<0>", piece)
        if at % 2 == 0
        else "[^/]*"
        if piece == "*"
        else "(.*/)?"
        if piece.endswith("/")
        else ".*"
        for at, piece in enumerate(pieces)
    )
