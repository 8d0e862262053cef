"""Which experts each token was routed to, in vLLM's form: a NumPy file as base64, with a row a token.

The rows end before a sequence's last token, which no forward pass has seen.
"""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confucius.models.sampled import untrue

_NUMPY_FILE = b"\x93NUMPY"


def encode(rows: Any) -> str:
    import numpy

    rows = numpy.asarray(rows)
    small = rows.min(initial=0) >= 0 and rows.max(initial=0) <= 255  # a dense layer may be marked -1
    numpy.save(file := io.BytesIO(), rows.astype("uint8" if small else "int16"))
    return base64.b64encode(file.getvalue()).decode()


def decode(text: str) -> Any:
    """SGLang sends bare numbers, which stay flat."""
    import numpy

    data = base64.b64decode(text)
    return numpy.load(io.BytesIO(data)) if data.startswith(_NUMPY_FILE) else numpy.frombuffer(data, "int32")


class Routing:
    """One conversation's. Each call keeps only the rows that the last lacks, so a record grows linearly."""

    def __init__(self) -> None:
        # The last call's ids, if it came with routing, and the shape of one token's.
        self._ids: list[int] = []
        self._shape: tuple[int, ...] = ()

    def start(self, prompt: list[int] | None = None) -> int:
        """The first row that a call needs. Without its prompt: if that extends the last call."""
        extends = self._ids and (prompt is None or prompt[: len(self._ids)] == self._ids)
        return len(self._ids) - 1 if extends else 0

    def newest(self, model: str, given: Any, prompt: list[int], sampled: list[int]) -> str | None:
        """`given` is an array or a server's text. It has all the rows, or those from `start` on."""
        if given is None:
            self._ids = []
            return None
        whole = len(prompt) + len(sampled) - 1
        rows, wanted = self._rows(model, given, whole), whole - self.start(prompt)
        if len(rows) not in (whole, wanted) or self._shape not in ((), rows.shape[1:]):
            raise untrue(
                model,
                f"its routed experts have the shape {rows.shape}, for {whole + 1:,} tokens. "
                "Give one entry for each token of the prompt and the reply but the last.",
            )
        self._ids, self._shape = prompt + sampled, rows.shape[1:]
        return encode(rows[-wanted:])

    def _rows(self, model: str, given: Any, whole: int) -> Any:
        import numpy

        with suppress(EOFError, TypeError, ValueError):
            if not isinstance(given, str):
                rows = numpy.asarray(given.cpu() if hasattr(given, "cpu") else given)
            elif (rows := decode(given)).ndim == 1:
                rows = rows.reshape((-1, *self._shape) if self._shape else (whole, -1))
            if rows.ndim > 1 and rows.size and rows.dtype.kind in "iu":
                return rows
        raise untrue(
            model, "its routed experts are not integers, as many for each token. Give such an array."
        )


def joined(parts: Iterable[tuple[str | None, int]]) -> str | None:
    """A sequence's rows, from each call's and the sequence's length after it. None if any are missing."""
    pieces, have = [], 0
    for text, length in parts:
        if not text or len(rows := decode(text)) < (wanted := length - 1 - have):
            return None
        pieces.append(rows[len(rows) - wanted :])
        have = length - 1
    import numpy

    return encode(numpy.concatenate(pieces))
