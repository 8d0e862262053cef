"""What every wire protocol's adapter shares: sound requests, and a sound Reply whatever comes back."""

import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, Generic, TypeVar

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import is_shallow
from confucius.events.types import Json, Reply, ToolCall, Turn, Usage
from confucius.models import catalog, terms
from confucius.models.base import ContextOverflow, OnText, Request
from confucius.models.concessions import Concessions, pictures_in, warn_of_blindness
from confucius.models.endings import ending_of
from confucius.models.failures import Garbled, Refused, Rejected, StaleReasoning, is_overflow, speaks_of_size
from confucius.models.history import History
from confucius.models.providers import resolve_name
from confucius.models.rate_limits import TokenLimit
from confucius.models.retry import Transient
from confucius.models.servers import servers_for
from confucius.models.transport import Transport
from confucius.settings import Settings
from confucius.text import well_formed

T = TypeVar("T")

_OURS = {"input", "instructions", "messages", "model", "n", "stream", "system", "tool_choice", "tools"}
# An id shorter than this is a counter ("call_0"), which may repeat one that compaction has hidden.
_SHORTEST_ID = 16
# Servers parse the history's arguments, and their parsers give up on deep nesting long before ours.
_DEEPEST = 32
_BYTES_PER_TOKEN = 3.5
_PICTURE_BYTES = 5000
_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens")
# Compaction cannot help once the system prompt, the tools and the task take this share of a size.
_FULL = 0.75
# After these, another server may do better.
_SERVER_FAULTS = ("connection", "stalled", "stream_cut", "server_error", "overloaded")


class Adapter(ABC):
    """Makes one attempt at each call, and raises `Transient` where another is worth making."""

    # Its key in `Wishes.fields`.
    protocol: str
    binds_reasoning = False

    def __init__(
        self, name: str, settings: Settings, environ: Mapping[str, str], cancel: Cancellation
    ) -> None:
        main = resolve_name(settings, environ)
        self.name = name
        self.provider, _, self.model = name.partition("/")
        self.settings, self.environ, self._cancel = settings, environ, cancel
        # These were chosen for the main model, and another may reject them.
        if name != main:
            self.settings = replace(settings, effort="", max_tokens=0, sampling={}, weights_version="")
        _check_sampling(settings.sampling)
        self._rates = catalog.given_rates(name, settings, main=name == main)
        self._history = History(self)
        self._concessions = Concessions(blind=not self.takes_pictures())
        if self._concessions.blind and name == main and settings.asks_for("view_picture"):
            warn_of_blindness(name)
        self._call_ids: set[str] = set()
        # What the provider has reported of the attempt under way, which is billed even if it fails.
        self.reported = Usage()
        # And the reply's other fields, which say on what terms.
        self.about: Json = {}
        self._cost_of_failures: float | None = 0.0
        base_url = settings.base_url if main.startswith(f"{self.provider}/") else ""
        self.servers = servers_for(name, base_url, environ)
        # A rollout stays on one server while that works, since its prefix cache holds the history.
        self.transport = self.transport_to(self.servers.choose())
        # The last prompt that the server counted, in bytes and in tokens, and the most tokens so far.
        self._counted, self._largest = (0, 0), 0
        self._encode_head, self._describe_tools = _LastAnswer(encode), _LastAnswer(str)

    @property
    def window(self) -> int | None:
        return catalog.window(self.name)

    @property
    def priced(self) -> bool:
        return catalog.cost(self.name, Usage(), self._rates, terms=self.asked_terms()) is not None

    @property
    def has_assumed_price(self) -> bool:
        return self.priced and not self._rates and not terms.is_listed(self.transport.address)

    def takes_pictures(self) -> bool:
        return True

    def asked_terms(self) -> terms.Terms:
        return terms.asked(self.settings.sampling, self.transport.address)

    def billed(self) -> float | None:
        """The server's own figure for the cost of the attempt under way."""
        return None

    def transport_to(self, url: str) -> Transport:
        return Transport(self.name, url, self.settings, self.environ, self._cancel)

    def move_after(self, failure: Transient) -> None:
        """Goes on with another of the model's servers, if this one is at fault."""
        if failure.code in _SERVER_FAULTS and len(self.servers.urls) > 1:
            self.servers.report_down(self.transport.url, self.transport.answers)
            self.transport = self.transport_to(self.servers.choose())

    def count(self, request: Request, history: list[bytes]) -> int:
        """Our estimate of a prompt's tokens, from the server's count of the last one."""
        size, (known_size, known) = self._size(request, history), self._counted
        return int(
            known * size / known_size if size < known_size else known + (size - known_size) / _BYTES_PER_TOKEN
        )

    @abstractmethod
    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        """See `history.Wire`."""

    def join(self, role: str, turns: list[bytes]) -> bytes:
        return b",".join(turns)

    @abstractmethod
    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        """Sends the request and reads the whole reply."""

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        started, self.reported, self.about = time.monotonic(), Usage(), {}
        if not self._call_ids:  # a resumed or forked run
            replies = [turn for turn in request.turns if isinstance(turn, Reply)]
            self._call_ids = {call.id for reply in replies for call in reply.calls}
            self._largest = max(
                [self._largest, *(each.usage.prompt for each in replies if each.model == self.name)]
            )
        try:
            with self.transport.naming_proxy():
                reply = (self._concede if request.wishes or pictures_in(request) else self._attempt)(
                    request, (lambda text: on_text(well_formed(text))) if on_text else _ignore
                )
            cost = self._cost(reply.usage)
        except Transient as failure:
            self._cost_of_failures = _sum(self._cost_of_failures, self._cost_so_far())
            self.move_after(failure)
            raise
        except Garbled as error:
            reply = Reply(rejection=str(error) or "No reason was given.", usage=self.reported)
            cost = self._cost_so_far()
        except Refused as refusal:
            reply = Reply(str(refusal), stop="refusal", usage=self.reported)
            cost = self._cost_so_far()
        except Rejected as error:
            if request.edited or any(isinstance(turn, Reply) for turn in request.turns):
                raise InfrastructureError(str(error), code="rejected") from None
            # A first request is little more than the settings, so every task would meet this.
            raise SetupError(
                f"{error} Check the model's name, `effort`, `max_tokens` and `sampling`."
            ) from None
        cost, self._cost_of_failures = _sum(cost, self._cost_of_failures), 0.0
        return replace(
            reply,
            text=_rejoined(reply.text) if reply.text.strip() else "",
            reasoning=_rejoined(reply.reasoning),
            model=self.name,
            server=self.transport.address,
            cost=cost,
            seconds=time.monotonic() - started,
            native=reply.native and {"origin": self.name, **reply.native},
        )

    def call(self, given_id: Any, name: Any, arguments: str) -> ToolCall:
        """A call as the model sent it, under an id that no other call of the run has."""
        usable = isinstance(given_id, str) and len(given_id) >= _SHORTEST_ID and given_id.isascii()
        call_id = given_id if usable and given_id not in self._call_ids else f"call_{os.urandom(12).hex()}"
        self._call_ids.add(call_id)
        name = well_formed(str(name or ""))
        try:
            # The trip through `encode` mends lone surrogates and refuses NaN, which no API takes back.
            parsed = json.loads(encode(json.loads(arguments.strip() or "{}", strict=False)))
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, dict) and is_shallow(parsed, _DEEPEST):
            return ToolCall(call_id, name, parsed)
        return ToolCall(call_id, name, {}, malformed=well_formed(arguments))

    def body(self, fields: Json, key: str, items: Iterable[bytes]) -> bytes:
        """The request, with the ready-made history spliced in under `key`."""
        head = self._encode_head({**fields, **self.settings.sampling})[:-1]
        return b"".join((head, b',"%s":[' % key.encode(), b",".join(items), b"]}"))

    def ended(self, reply: Reply, reason: str | None) -> Reply:
        """The reply, as the server's `reason` for its end leaves it."""
        ending = ending_of(reason, calls=bool(reply.calls))
        if ending == "fault":
            raise Transient(f"{self.name} stopped with {reason}.")
        if ending == "garbled":
            return Reply(rejection=str(reason), usage=reply.usage)
        if ending == "refusal":
            return Reply(f"{self.name} refused to answer ({reason}).", stop="refusal", usage=reply.usage)
        return replace(reply, stop=ending)

    def cut_short(self) -> Transient:
        return Transient(f"{self.name} ended its stream before the reply was complete.", "stream_cut")

    def _concede(self, request: Request, on_text: OnText) -> Reply:
        """Sends the request, ever plainer. A concession is kept only if it brought an answer."""
        concessions, first = self._concessions, None
        while True:
            sent = concessions.applied(request, self.protocol)
            try:
                reply = self._attempt(sent, on_text)
                break
            except (ContextOverflow, Rejected, Transient) as failure:
                more = concessions.over_pictures(sent, failure)
                if not (more or isinstance(failure, Rejected)):
                    raise
                first = first or failure
                if not (more := more or concessions.over_anything(sent, self.protocol, failure)):
                    raise
                concessions = more
        if first:
            import logging

            logging.getLogger(__name__).warning("%s The agent goes on without: %s.", first, concessions)
        self._concessions = concessions.after_answer(sent)
        return reply

    def _attempt(self, request: Request, on_text: OnText) -> Reply:
        history = self._history.update(request.turns, request.edited)
        try:
            reply = self.exchange(request, history, on_text)
        except StaleReasoning:
            # After a fork with other tools, say, or under another account.
            if not self._history.drop_reasoning():
                raise
            return self._attempt(request, on_text)
        except (Rejected, Transient) as failure:
            if isinstance(failure, Transient) and failure.limit:
                self._check_rate_limit(failure, failure.limit, request, history)
            tokens = self.count(request, history)
            # A request that grew is rejected for its size. If that is wrong, a shorter one will show it.
            grew = tokens > self._largest and self._can_shrink(request, history, tokens)
            if is_overflow(failure, tokens, self.window, self._largest) or (grew and speaks_of_size(failure)):
                raise ContextOverflow(str(failure)) from None
            raise
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise Transient(f"{self.name} sent a reply that cannot be read ({error!r}).") from error
        if tokens := reply.usage.prompt:
            self._counted, self._largest = (self._size(request, history), tokens), max(self._largest, tokens)
        return reply

    def _check_rate_limit(
        self, failure: Transient, limit: TokenLimit, request: Request, history: list[bytes]
    ) -> None:
        """Raises if the request is larger than the account's limit on tokens, since no wait helps then."""
        tokens = self.count(request, history)
        if not limit.bars(tokens, self._largest, cache_is_free="claude" in self.model.lower()):
            return
        if self._can_shrink(request, history, limit.size - max(limit.requested - tokens, 0)):
            raise ContextOverflow(str(failure)) from None
        # Not an overflow, which would be graded: the account's limit is no fault of the model's.
        raise Rejected(
            f"{failure} One request is over the account's limit on tokens, so raise that."
        ) from None

    def _can_shrink(self, request: Request, history: list[bytes], tokens: int) -> bool:
        """Whether compaction can bring the prompt well under so many tokens."""
        return self.settings.compaction != "off" and self.count(request, history[:1]) < tokens * _FULL

    def _cost(self, usage: Usage) -> float | None:
        # The server's own figure gives way only to the user's prices.
        if (billed := self.billed()) is not None and not (self._rates and usage.prompt):
            return billed
        if not usage.prompt:  # the server did not count it
            return None
        served = terms.served(self.asked_terms(), self.about, self.transport.headers)
        return catalog.cost(self.name, usage, self._rates, terms=served)

    def _cost_so_far(self) -> float | None:
        """Of an attempt that ended in an error."""
        return self._cost(self.reported) if self.reported.prompt else 0.0

    def _size(self, request: Request, history: list[bytes]) -> int:
        # A picture's tokens have little to do with its bytes.
        pictures = (each for turn in request.turns if not isinstance(turn, Reply) for each in turn.pictures)
        size = max(sum(map(len, history)) - sum(len(each) - _PICTURE_BYTES for each in pictures), 0)
        return len(request.system) + len(self._describe_tools([*request.tools])) + size


class _LastAnswer(Generic[T]):
    """A function of what seldom changes between calls, such as the tools, which cannot be hashed."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function = function
        self._last: tuple[Any, T] | None = None

    def __call__(self, value: Any) -> T:
        if not self._last or self._last[0] != value:
            self._last = value, self._function(value)
        return self._last[1]


def encode(value: Any) -> bytes:
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))).encode()


def portable_id(call_id: str) -> str:
    """An id that every API takes, though another one made it."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id):
        return call_id
    return "call_" + sha256(encode(call_id)).hexdigest()[:24]


def portable_name(tool: str) -> str:
    """A model can make up a tool's name that the API would not take back."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "unnamed"


def tool_name(name: str, namespace: str = "") -> str:
    """A name for another agent's tool that every API takes, and that no other name becomes."""
    whole = f"{namespace}__{name}" if namespace else name
    if _TOOL_NAME.fullmatch(whole):
        return whole
    return f"_{portable_name(whole[:54])}_{sha256(encode(whole)).hexdigest()[:8]}"


def never_blank(text: str) -> str:
    return text if text.strip() else "(empty)"


def cache_key(request: Request) -> str:
    """The same for every rollout of a task, so that OpenAI sends them to where their prefix is cached."""
    return sha256(encode([request.system, getattr(request.turns[0], "text", "")])).hexdigest()[:32]


def inclusive_usage(prompt: int, details: Json | None, output: int) -> Usage:
    """From counts in OpenAI's convention, where `prompt` includes what the cache read and wrote."""
    read, written = (
        next(filter(None, map((details or {}).get, names)), 0) for names in (_CACHE_READS, _CACHE_WRITES)
    )
    return Usage(max(prompt - read - written, 0), read, written, output)


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


def _check_sampling(sampling: Json) -> None:
    if taken := sorted(_OURS & sampling.keys()):
        raise SetupError(f"sampling cannot set {', '.join(taken)}, which the agent sets itself. Remove it.")
    try:
        encode(sampling)
    except (TypeError, ValueError) as error:
        raise SetupError(f"sampling is not plain JSON: {error}. Use numbers, text and tables.") from None


def _rejoined(text: str) -> str:
    """A stream may split a surrogate pair between two chunks."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _ignore(text: str) -> None:
    pass
