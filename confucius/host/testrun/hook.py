"""What the grader does in a container between putting the hidden tests in place and running them."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from confucius.host.testrun.witness import RECORD

FOLDER = "/.confucius/hook"
TEXTS = f"{FOLDER}/texts"
# Files as old as the container's first trial, and as its latest.
FIRST_BEGUN, BEGUN = "/.confucius/begun", f"{FOLDER}/begun"

_MARK = "\x01confucius\x01"
_LARGEST_FILE = 1_000_000
_MOST_FILES = 1000
_MOST_BYTES = 12_000_000
_SUMS = f"{FOLDER}/sums"
# Reads paths, one on each line, and prints the files for `texts`.
SHOW = f"""awk '!seen[$0]++' | head -n {_MOST_FILES} | while IFS= read -r path; do
    [ -f "$path" ] && [ ! -L "$path" ] || continue
    printf '{_MARK}%s{_MARK}' "$path"; head -c {_LARGEST_FILE} -- "$path"; printf '{_MARK}'
done | head -c {_MOST_BYTES}"""
_SUM = f"tr '\\n' '\\0' <{FOLDER}/paths | xargs -0 md5sum --"
# Run after the tests, in the repository.
AFTERWARDS = f"""
[ ! -s {_SUMS} ] || {_SUM} | grep -vxFf {_SUMS} | sed 's/^[^ ]*  /changed\t/' >>{RECORD}
"""


@dataclass(frozen=True)
class Hook:
    files: Mapping[str, str] = field(default_factory=dict)  # by path, the texts to write
    read: str = ""  # a script that prints the paths of the files to read
    watch: str = ""  # the same, for those that the tests should leave as they are
    then: str = ""
    before: Callable[[Any], None] | None = None  # called with the trial, as the hook is about to run
    after: Callable[[Any, Any], Any] | None = (
        None  # with the trial of an answer and its result, to give the result
    )

    def script(self) -> str:
        lines = [f"rm {FOLDER}/run"]
        for number, path in enumerate(map(shlex.quote, self.files)):
            lines.append(f"[ -L {path} ] || cat {FOLDER}/{number} >{path}; rm {FOLDER}/{number}")
        if self.read:
            lines.append(f"{{ {self.read}\n}} | {SHOW} >{TEXTS}")
        if self.watch:
            lines.append(f"{{ {self.watch}\n}} | head -n {_MOST_FILES} >{FOLDER}/paths; {_SUM} >{_SUMS}")
        return "\n".join(["umask 022", *lines, self.then])


NO_HOOK = Hook()


def texts(shown: str) -> dict[str, str]:
    """By path, each file that SHOW printed whole, unless it is binary."""
    cells = shown.split(_MARK)
    found = zip(cells[1::3], cells[2::3], cells[3::3], strict=False)
    return {
        path.removeprefix("./"): text
        for path, text, _ in found
        if "\0" not in text and len(text.encode(errors="replace")) < _LARGEST_FILE
    }
