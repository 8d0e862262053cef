"""What a suite's other files say about where a test keeps its expected values."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from confucius.host.testrun.syntax import File
from confucius.host.threads import cached_property

_WANTED = r"(?:want|expect)\w*|exp\b"
# The name of a function or a macro, and its parameters up to the expected value.
_HELPER = re.compile(
    rf"(\w+)(?: = (?:async )?)?\(((?:[^(),]*,)*)[^(),]*\b(?:{_WANTED})[^()]*\) *(?:\s\{{|\{{|=>|->|\\|do\b|:$)",
    re.I | re.M,
)
_SHELL_FUNCTION = re.compile(r"^(?:function )?(\w+) ?\(\)\s*[{(]\n(.*?)^[})]", re.M | re.S)
# An argument that is named, compared, or written out as what is expected.
_SHELL_ARGUMENT = re.compile(
    rf"\b(?:{_WANTED})=\"?\$\{{?([1-9])|\"\$[a-z(][^\n]*\" !?==? \"\$([1-9])\" \]"
    rf"|(?:echo|printf \S+) \"\$([1-9@])\" *(?:> *\"?(?:\S*/)?(?:{_WANTED})|\| *(?:diff|cmp) )",
    re.I,
)
_COMPARISON = re.compile(r"\b(?:diff|cmp) ([^|;&>\n]*)")
_EXPECTED_FILE = re.compile(r".*(expect|golden|want|answer)|.*\.(out|ok|exp|stdout|snap)$", re.I)


class Clues:
    def __init__(self, files: Sequence[File] = ()) -> None:
        self.files = files

    @cached_property
    def arguments(self) -> dict[str, int]:
        """By the name of a helper, which of its arguments is the expected value."""
        return {name: place for file in self.files for name, place in _helpers(file)}

    def is_expected(self, path: str) -> bool:
        """Whether a data file holds what the program should give: its name says so, or `diff` is given it."""
        file = PurePosixPath(path)
        is_compared = bool({file.name, file.suffix} & self._compared)
        return not re.search(r"\.in$|input", path, re.I) and (is_compared or bool(_EXPECTED_FILE.match(path)))

    def partner(self, path: str) -> str:
        """The text of the data file that has the same name and another ending, or is the only other in its folder."""
        file = PurePosixPath(path)
        others = {PurePosixPath(each.path): each for each in self.files if each.path and not each.language}
        others.pop(file, None)
        beside = [each for each in others if each.parent == file.parent and file.parent.name]
        found = [each for each in others if each.stem == file.stem] or (beside if len(beside) == 1 else [])
        return others[found[0]].view if found else ""

    @cached_property
    def _compared(self) -> set[str]:
        """The names of the files that the suite compares, or their endings where the name is a variable."""
        scripts = (file.view for file in self.files if file.language == "bash" or "akefile" in file.path)
        operands = (word for text in scripts for each in _COMPARISON.findall(text) for word in each.split())
        names = (word.replace('"', "").rpartition("/")[2] for word in operands)
        return {PurePosixPath(name).suffix if "$" in name else name for name in names} - {"", ".txt", ".json"}


def _helpers(file: File) -> Iterator[tuple[str, int]]:
    if file.language == "bash":
        for name, body in _SHELL_FUNCTION.findall(file.view):
            if argument := _SHELL_ARGUMENT.search(body.partition("shift")[0]):
                yield name, int("".join(argument.groups("")).replace("@", "1")) - 1
    elif file.language or file.path.endswith(".h"):
        for name, earlier in _HELPER.findall(file.view):
            if name not in ("if", "for", "while", "switch", "match") and not re.match(r"\W*self\b", earlier):
                yield name, earlier.count(",")
