"""What the tools that wait have in common."""

import re
import threading
import time

from confucius.text import without_escapes
from confucius.tools.base import ToolError
from confucius.tools.bash import MAX_TIMEOUT
from confucius.tools.machine import Machine

_OVERLAP = 2048  # bytes looked at twice, for text that arrives in pieces
# What is hardly ever meant as it stands.
_PATTERN = re.compile(r"\.[*+]|\\[dswb.()\[\]]|\[0-9\]|\A\^[A-Za-z]{2}|\(\?i\)")
HOW_IT_MATCHES = "`until` is plain text in which case counts, not a regular expression."


def run_ended(machine: Machine) -> threading.Event:
    ended = threading.Event()
    machine.cleanup.callback(ended.set)
    return ended


class Deadline:
    """Passes after a timeout, or as soon as the run ends."""

    def __init__(self, machine: Machine, asked: float | None, default: float) -> None:
        self.seconds = min(asked, MAX_TIMEOUT) if asked is not None and asked >= 0 else default
        self._at = time.monotonic() + self.seconds
        self._ended = machine.kept(run_ended)

    @property
    def passed(self) -> bool:
        return self._ended.is_set() or time.monotonic() >= self._at


class Sought:
    """Plain texts to look for in a stream. A regular expression could hang the whole interpreter."""

    def __init__(self, texts: str) -> None:
        self._texts = [text for text in texts.split("|") if text]
        if not self._texts or len(texts) > 200:
            raise ToolError("`until` takes 1 to 200 characters of plain text.")
        if found := _PATTERN.search(texts):
            raise ToolError(f"{HOW_IT_MATCHES} Give some words that will appear, without `{found[0]}`.")
        self._recent = b""
        self.line: str | None = None

    def feed(self, chunk: bytes) -> None:
        if self.line is not None:
            return
        data = self._recent + chunk
        self._recent = data[-_OVERLAP:]
        text = without_escapes(data.decode(errors="replace")).replace("\r\n", "\n")
        if places := [place for sought in self._texts if (place := text.find(sought)) >= 0]:
            place = min(places)
            before, after = text[max(place - 500, 0) : place], text[place : place + 500]
            self.line = before.rpartition("\n")[2] + after[:1] + after[1:].partition("\n")[0]
