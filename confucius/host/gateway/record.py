"""What the gateway saw of one rollout: the source of its cost and its training data.

One JSON object a line: a header, then one line for each answered call, holding what changed in the request
and the reply. So the file grows linearly with the run.

Since version 2, calls belong to conversations, and the changes are from the last call of the same `conversation`.
The first call of one starts `from` another's, and may let the reader `forget` a third.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.codec import decode, dumps
from confucius.events.mistakes import slip_of
from confucius.events.tokens import TokenChain
from confucius.events.types import Json, Reply, Usage
from confucius.host.gateway.decoder import RequestDecoder, without_tokens
from confucius.models.base import Request
from confucius.models.gateway import RequestEncoder
from confucius.versions import check_version

RECORD_VERSION = 2
# How many conversations a reader has to hold.
_REMEMBERED = 32


@dataclass(frozen=True)
class Call:
    """A whole request and its reply, whose `tokens`, if any, hold the whole prompt."""

    request: Request
    reply: Reply
    # Our own agent has one. Another agent's are numbered as they begin, and their calls may interleave.
    conversation: int = 0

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
    weights: tuple[str, ...] = ()  # each version that sampled a reply, in order

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost

    def plus(self, purpose: str, reply: Reply, *, slip: bool = False) -> "Totals":
        versions = reply.tokens.weights.split(",") if reply.tokens and reply.tokens.weights else []
        return Totals(
            self.steps + (purpose == "step"),
            self.summaries + (purpose != "step"),
            self.usage + reply.usage,
            self.known_cost + (reply.cost or 0.0),
            self.unpriced + (reply.cost is None),
            self.seconds + reply.seconds,
            self.slips + slip,
            tuple(sorted({*self.servers, reply.server} - {""})),
            tuple(dict.fromkeys([*self.weights, *versions])),
        )


class RecordWriter:
    def __init__(self, path: Path, model: str) -> None:
        self._file = path.open("wb")
        # The least recently used comes first.
        self._conversations = {0: (RequestEncoder(), TokenChain())}
        self._write({"format": "confucius.gateway", "version": RECORD_VERSION, "model": model})

    def append(self, request: Request, reply: Reply, conversation: int = 0) -> Reply:
        """Stores the call, and returns the reply as later requests will hold it."""
        line: Json = {"conversation": conversation} if conversation else {}
        if conversation not in self._conversations:
            line |= self._begin(conversation, request)
        encoder, chain = self._conversations[conversation] = self._conversations.pop(conversation)
        line |= {**encoder.changes(request), "reply": reply}
        if tokens := reply.tokens:
            packed = chain.pack(tokens)
            line["reply"] = replace(reply, tokens=replace(tokens, prompt=packed.prompt, shared=packed.shared))
        self._write(line)
        encoder.advance(request, turn := without_tokens(reply))
        return turn

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _begin(self, conversation: int, request: Request) -> Json:
        def shared(other: int) -> tuple[int, bool, bool]:
            changes = self._conversations[other][0].changes(request)
            return changes["keep"], "system" not in changes, "tools" not in changes

        fields = {"from": max(reversed(self._conversations), key=shared)}
        encoder, chain = self._conversations[fields["from"]]
        self._conversations[conversation] = copy(encoder), chain.copy()
        if len(self._conversations) > _REMEMBERED:
            fields["forget"] = next(iter(self._conversations))
            del self._conversations[fields["forget"]]
        return fields

    def _write(self, line: Json) -> None:
        try:
            self._file.write(f"{dumps(line)}\n".encode())
            self._file.flush()
        except OSError:
            self.close()  # each line builds on the one before, so none may follow a lost one
            raise


def read_calls(path: Path) -> Iterator[Call]:
    """Each call in turn, holding only the latest of each conversation in memory. A torn last line is left out."""
    conversations = {0: (RequestDecoder(), TokenChain())}
    for number, line in _lines(path):
        with _reading(path, number):
            conversation = line.get("conversation", 0)
            if "from" in line:
                decoder, chain = conversations[line["from"]]
                conversations[conversation] = decoder.copy(), chain.copy()
            conversations.pop(line.get("forget", -1), None)
            decoder, chain = conversations[conversation]
            request, reply = decoder.apply(line), _reply(line)
            decoder.add(without_tokens(reply))
            if reply.tokens:
                reply = replace(reply, tokens=chain.unpack(reply.tokens))
        yield Call(request, reply, conversation)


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
