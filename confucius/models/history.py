"""A conversation in wire form. Each turn is converted once, so a call costs little more than its bytes."""

from collections.abc import Sequence
from typing import Protocol

from confucius.events.types import Json, Reply, Turn


class Wire(Protocol):
    name: str
    # Whether reasoning is signed against everything before it, as Claude's is.
    binds_reasoning: bool

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        """The turn's role and JSON, which is empty if it has nothing to say. `native` is this model's own."""

    def join(self, role: str, turns: list[bytes]) -> bytes:
        """Neighbouring turns of one role, as they stand in the request's list."""


class History:
    _edited: int
    _stale: int  # this many leading turns go without their reasoning

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._rejected: Json | None = None
        self._clear()

    def update(self, turns: Sequence[Turn], edited: int) -> list[bytes]:
        """The request's list of messages."""
        turns = list(turns)
        if turns[: len(self._turns)] != self._turns or edited != self._edited:
            self._clear()
        stale = max(self._stale, edited if self._wire.binds_reasoning else 0)
        for index in range(len(self._turns), len(turns)):
            if self._ends_reasoning(turns[index]):
                stale = max(stale, index + 1)
        if stale != self._stale:
            self._clear()
        self._stale, self._edited = stale, edited
        for turn in turns[len(self._turns) :]:
            self._append(turn)
        self._join_run()
        return self._messages.copy()

    def drop_reasoning(self) -> bool:
        """Never again sends any of the reasoning so far. False if none was being sent."""
        natives = [native for turn in self._turns[self._stale :] if (native := self._own(turn))]
        if natives:
            self._rejected = natives[-1]
            self._clear()
        return bool(natives)

    def _clear(self) -> None:
        self._turns: list[Turn] = []
        self._messages: list[bytes] = []
        self._role = ""
        self._run: list[bytes] = []
        self._edited = 0
        self._stale = 0

    def _append(self, turn: Turn) -> None:
        role, data = self._wire.convert(turn, self._own(turn) if len(self._turns) >= self._stale else None)
        self._turns.append(turn)
        if not data:
            return
        if role == self._role:
            self._run.append(data)
        else:
            self._join_run()
            self._role, self._run = role, [data]
            self._messages.append(b"")

    def _join_run(self) -> None:
        if self._run:
            self._messages[-1] = self._wire.join(self._role, self._run)

    def _ends_reasoning(self, turn: Turn) -> bool:
        if not isinstance(turn, Reply) or turn.native is None:
            return False
        # Bound reasoning may be dropped from the start, but another model's reply would leave a gap.
        return turn.native == self._rejected or (self._wire.binds_reasoning and not self._own(turn))

    def _own(self, turn: Turn) -> Json | None:
        native = turn.native if isinstance(turn, Reply) else None
        return native if native and native.get("origin") == self._wire.name else None
