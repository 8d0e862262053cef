"""What the gateway saw of one rollout: the source of its cost and its training data.

One JSON object a line: a header, then one line for each answered call, holding what changed in the request
and the reply. So the file grows linearly with the run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.codec import decode, dumps
from confucius.events.mistakes import slip_of
from confucius.events.tokens import TokenChain
from confucius.events.types import Json, Reply, Tokens, Usage
from confucius.host.gateway.decoder import RequestDecoder, without_tokens
from confucius.host.gateway.sampling import stated
from confucius.models.base import Request
from confucius.models.gateway import RequestEncoder
from confucius.versions import check_version

RECORD_VERSION = 1


@dataclass(frozen=True)
class Call:
    """A whole request and its reply, whose `tokens`, if any, hold the whole prompt."""

    request: Request
    reply: Reply

    @property
    def slipped(self) -> bool:
        return self.request.purpose == "step" and bool(slip_of(self.reply))


@dataclass(frozen=True)
class Totals:
    steps: int = 0
    summaries: int = 0
    usage: Usage = field(default_factory=Usage)
    known_cost: float = 0.0
    unpriced: int = 0  # calls whose price is unknown
    seconds: float = 0.0
    slips: int = 0
    servers: tuple[str, ...] = ()  # those that answered

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost

    def plus(self, purpose: str, reply: Reply, *, slip: bool = False) -> "Totals":
        return Totals(
            self.steps + (purpose == "step"),
            self.summaries + (purpose != "step"),
            self.usage + reply.usage,
            self.known_cost + (reply.cost or 0.0),
            self.unpriced + (reply.cost is None),
            self.seconds + reply.seconds,
            self.slips + slip,
            tuple(sorted({*self.servers, reply.server} - {""})),
        )


class RecordWriter:
    def __init__(self, path: Path, model: str) -> None:
        self._file = path.open("wb")
        self._encoder = RequestEncoder()
        self._chain = TokenChain()
        self._write({"format": "confucius.gateway", "version": RECORD_VERSION, "model": model})

    def append(self, request: Request, reply: Reply) -> Reply:
        """Stores the call, and returns the reply as later requests will hold it."""
        line = {**self._encoder.changes(request), "reply": reply}
        if reply.tokens:
            packed: Json = vars(self._chain.pack(reply.tokens)) | {
                "routed_experts": reply.tokens.routed_experts
            }
            # Beside the reply, since release 0.2.0 takes a reply with a new field for damage.
            if (sampling := packed.pop("sampling", None)) is not None:
                line["sampling"] = sampling
            line["reply"] = replace(reply, tokens=Tokens(**packed))
        self._write(line)
        self._encoder.advance(request, turn := without_tokens(reply))
        return turn

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _write(self, line: Json) -> None:
        try:
            self._file.write(f"{dumps(line)}\n".encode())
            self._file.flush()
        except OSError:
            self.close()  # each line builds on the one before, so none may follow a lost one
            raise


def read_calls(path: Path) -> Iterator[Call]:
    """Each call in turn, holding one conversation in memory. A torn last line is left out."""
    decoder, chain = RequestDecoder(), TokenChain()
    for number, line in _lines(path):
        with _reading(path, number):
            request, reply = decoder.apply(line), _reply(line)
            decoder.add(without_tokens(reply))
            if reply.tokens:
                tokens = chain.unpack(reply.tokens)
                reply = replace(
                    reply, tokens=stated(tokens, dict(line["sampling"])) if "sampling" in line else tokens
                )
        yield Call(request, reply)


def paid(path: Path) -> float:
    """The known cost of the calls before any damage. A missing record has none."""
    cost = 0.0
    with suppress(SetupError):
        for number, line in _lines(path):
            with _reading(path, number):
                cost += _reply(line).cost or 0.0
    return cost


def _lines(path: Path) -> Iterator[tuple[int, Json]]:
    """Each call's line with its number, once the header has been checked."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check the rollout's folder.") from None
    with file:
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n"):
                return
            with _reading(path, number):
                line = json.loads(text)
                if number == 1:
                    check_version(line["version"], RECORD_VERSION, path)
                    continue
            yield number, line


@contextmanager
def _reading(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise SetupError(
            f"{path}, line {number}: the record is damaged ({error}). Cut it before that line."
        ) from error


def _reply(line: Json) -> Reply:
    if not isinstance(reply := decode(line["reply"]), Reply):
        raise ValueError("not a reply")
    return reply
