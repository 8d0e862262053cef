"""An agent sends its whole history with each request. Only the end of it needs to be read again."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from confucius.events.types import Json
from confucius.host.gateway.protocols.transcript import Transcript

# Agents move their cache marks within so many steps of the end.
_UNSETTLED = 2


class _Read(NamedTuple):
    start: object
    items: list[Json]
    transcript: Transcript


class Memory:
    """One rollout's. Threads may share it, since what it holds is replaced and never changed."""

    _last: _Read | None = None

    def read(
        self,
        items: list[Json],
        transcript: Transcript,
        add: Callable[[list[Json], Transcript], None],
        from_model: Callable[[Json], bool],
    ) -> None:
        """Does what `add(items, transcript)` does. It splits the items only where a reply begins."""
        start, last, known = (add, transcript.start()), self._last, list[Json]()
        if last and last.start == start and items[: len(last.items)] == last.items:
            known = last.items
            transcript.become(last.transcript)
        places = range(len(items) - 1, len(known), -1)
        replies = (at for at in places if from_model(items[at]) and not from_model(items[at - 1]))
        cut = next(islice(replies, _UNSETTLED - 1, None), len(known))
        if settled := items[len(known) : cut]:
            add(settled, transcript)
            self._last = _Read(start, known + settled, Transcript().become(transcript))
        add(items[cut:], transcript)
