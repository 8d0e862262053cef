"""Which conversation another agent's request goes on with.

An agent sends the whole history each time, with our replies in its own words. We put back what the model wrote, so
that the model's history only grows. Any other change starts a conversation, and the model sees it as the agent sent it.
"""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import count

from confucius.events.mistakes import slip_of
from confucius.events.types import Reply, Result, Turn
from confucius.models.base import Request

# Each holds a whole history, so the least recently used is dropped. It can still go on, as a new one.
MOST_CONVERSATIONS = 16
# An agent that has had a reply this often wants another.
MOST_DELIVERIES = 10

_DAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"\b(?:{_DAY}(?:{_MONTH} \d\d?,? |\d\d? {_MONTH} |\d\d?/\d\d?/)\d{{4}}|{_DAY}\d{{4}}-\d\d-\d\d)"
)


@dataclass(eq=False)
class Asked:
    """One model call, however often the agent asks for it."""

    conversation: int
    # For the model, and turn for turn what the agent sent.
    request: Request
    sent: Sequence[Turn]
    # The call that it goes on from, which is the conversation's last again if this one fails.
    before: "Asked | None"
    answer: Future[Reply] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)
    repeats: int = 0
    deliveries: int = 0

    @property
    def reply(self) -> Reply | None:
        return self.answer.result() if self.answer.done() and not self.answer.exception() else None

    @property
    def failed(self) -> bool:
        return self.answer.done() and not self.reply

    @property
    def stands(self) -> bool:
        """Whether a repeated request gets this answer. One that was of no use to the agent is not given twice."""
        useless = self.failed or (self.reply and slip_of(self.reply))
        return self.deliveries < (1 if useless else MOST_DELIVERIES)


class Conversations:
    """For one thread at a time. `forget` is told of each that is dropped."""

    def __init__(self, forget: Callable[[int], None]) -> None:
        self._forget, self._numbers = forget, count()
        # Each one's last call, the most recent at the end.
        self._last: dict[int, Asked] = {}

    def repeated(self, request: Request) -> Asked | None:
        for asked in reversed(self._last.values()):
            if (
                len(asked.sent) == len(request.turns)
                and asked.request.forbids_calls == request.forbids_calls
                and _shared(asked, request.turns) == len(request.turns)
                and same_start(asked.request, request)
                and asked.stands
            ):
                asked.repeats += 1
                return asked
        return None

    def place(self, request: Request, *, edited: int) -> Asked:
        """The call to make. `edited` is its request's if it starts a conversation."""
        sent = request.turns
        for last in reversed(self._answered()):
            if (turns := _extended(last, sent)) and same_start(last.request, request):
                own = replace(last.request, turns=turns, wishes=request.wishes)
                last.before = None
                return self._note(Asked(last.conversation, own, sent, last))
        own = replace(request, turns=self._recognised(sent), edited=edited)
        return self._note(Asked(next(self._numbers), own, sent, None))

    def _answered(self) -> list[Asked]:
        lasts = (asked.before if asked.failed else asked for asked in self._last.values())
        return [last for last in lasts if last and last.reply]

    def _recognised(self, sent: Sequence[Turn]) -> list[Turn]:
        """A new conversation's turns. Those that it took from another are the same objects, and stored once."""
        lasts = [last for asked in self._last.values() for last in (asked.before, asked) if last]
        base = max(reversed(lasts), key=lambda last: _shared(last, sent), default=None)
        shared = _shared(base, sent) if base else 0
        while shared < len(sent) and isinstance(sent[shared], Result):  # a reply goes with its results
            shared -= 1
        turns = list(base.request.turns[:shared]) if base else []
        # Our replies, each with the form that it first came back in. An agent that changes that means to.
        known: dict[object, tuple[Reply, Reply | None]] = {}
        for last in lasts:
            if last.reply:
                known[_mark(last.reply)] = last.reply, None
        for last in [*lasts, *([base] if base else [])]:
            for echo, turn in zip(last.sent, last.request.turns, strict=True):
                if isinstance(turn, Reply) and isinstance(echo, Reply) and turn is not echo:
                    known[_mark(echo)] = turn, echo
        while len(turns) < len(sent):
            if isinstance(turn := sent[len(turns)], Reply) and _mark(turn) in known:
                reply, first = known[_mark(turn)]
                if (not first or _same(first, turn)) and (step := _restored(reply, sent[len(turns) :])):
                    turns += step
                    continue
            turns.append(turn)
        return turns

    def _note(self, asked: Asked) -> Asked:
        self._last.pop(asked.conversation, None)
        self._last[asked.conversation] = asked
        idle = [number for number, last in self._last.items() if last.answer.done()]
        for number in idle[: max(0, len(self._last) - MOST_CONVERSATIONS)]:
            del self._last[number]
            self._forget(number)
        return asked


def same_start(one: Request, other: Request) -> bool:
    """Whether they have the same tools and system prompt, whatever day that says it is."""
    return one.tools == other.tools and (
        one.system == other.system or _DATE.sub("", one.system) == _DATE.sub("", other.system)
    )


def _extended(last: Asked, sent: Sequence[Turn]) -> list[Turn]:
    """The model's turns, if `sent` is the last request, its reply, and more. Otherwise none."""
    known = len(last.sent)
    if not (last.reply and known < len(sent) and (step := _restored(last.reply, sent[known:]))):
        return []
    rest = sent[known + len(step) :]
    return [*last.request.turns, *step, *rest] if _shared(last, sent) == known else []


def _restored(reply: Reply, sent: Sequence[Turn]) -> list[Turn]:
    """`reply` and its results, if `sent` begins with the agent's form of those."""
    echo, ids = sent[0], [call.id for call in reply.calls]
    if not isinstance(echo, Reply) or len(echo.calls) != len(ids):
        return []
    results = [each for each in sent[1 : 1 + len(ids)] if isinstance(each, Result)]
    if _mark(echo) == _mark(reply):
        results.sort(key=lambda result: ids.index(result.call_id))
    elif not ids or _actions(echo) != _actions(reply):  # some agents give calls ids of their own
        return []
    pairs = zip(reply.calls, results, strict=True)
    return [reply, *(replace(result, call_id=call.id, tool=call.name) for call, result in pairs)]


def _mark(reply: Reply) -> object:
    """What a reply is recognised by."""
    return frozenset(call.id for call in reply.calls) or "".join(reply.text.split())


def _actions(reply: Reply) -> object:
    return [(call.name, call.arguments, call.malformed) for call in reply.calls]


def _shared(last: Asked, sent: Sequence[Turn]) -> int:
    pairs = enumerate(zip(last.sent, sent, strict=False))
    return next((at for at, (one, other) in pairs if not _same(one, other)), min(len(last.sent), len(sent)))


def _same(one: Turn, other: Turn) -> bool:
    if isinstance(one, Reply) and isinstance(other, Reply):  # agents drop old reasoning at their own pace
        return one.text == other.text and one.calls == other.calls
    return one == other
