"""A tool's output as the model gets it: valid text, of bounded length, with no secret in it."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from confucius.models.credentials import redacted
from confucius.text import well_formed
from confucius.tools.base import Output

MAX_SPILLED_FILES = 16


class Presenter:
    def __init__(self, limit: int, secrets: Sequence[str], folder: Path) -> None:
        self._limit = limit
        self._secrets = secrets
        self._folder = folder
        self._spilled: deque[Path] = deque()
        self._count = 0

    def redact(self, text: str) -> str:
        return redacted(text, self._secrets)

    def present(self, output: Output) -> str:
        text = self.redact(well_formed(output.text).replace("\0", "\u2400"))
        limit = self._limit or len(text)
        if len(text) > limit or output.dropped:
            half = min(limit, len(text)) // 2
            cut = f"{len(text) - 2 * half + output.dropped:,} characters cut"
            text = f"{text[:half]}\n[... {cut}{self._spill(text, output)} ...]\n{text[len(text) - half :]}"
        if output.remark:
            return (
                f"{text.removesuffix(chr(10))}\n[{output.remark}]" if text.strip() else f"[{output.remark}]"
            )
        return text if text.strip() else "[No output.]"

    def _spill(self, text: str, output: Output) -> str:
        self._count += 1
        path = self._folder / f"output-{self._count}.txt"
        with suppress(OSError):
            if len(self._spilled) == MAX_SPILLED_FILES:
                self._spilled.popleft().unlink(missing_ok=True)
            self._folder.mkdir(parents=True, exist_ok=True)
            self._spilled.append(path)
            path.write_text(text, encoding="utf-8")
            return f"; {'more' if output.dropped else 'all'} is in {path}"
        return ""
