"""What a team's log amounts to. Coordinators, workers and viewers all know a team through this alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from confucius.events.types import Reply
from confucius.host.agents.team.entries import (
    Answered,
    Assigned,
    Charged,
    Claimed,
    Ended,
    Entry,
    Held,
    Judged,
    Opened,
    Proposed,
    Resumed,
    Standing,
)
from confucius.host.gateway.record import Totals


@dataclass
class Turn:
    assigned: Assigned
    claim: Claimed | None = None
    answer: Answered | None = None
    totals: Totals = field(default_factory=Totals)
    # It was interrupted, or failed in a run that was then resumed. Its job is as if never tried.
    void: bool = False
    # The seconds for which the team was held while it was open.
    held: float = 0.0

    @property
    def open(self) -> bool:
        return not (self.answer or self.void)

    @property
    def wasted(self) -> bool:
        return self.void or bool(self.answer and self.answer.status == "failed")


class TeamState:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.opened: Opened | None = None
        self.ended: Ended | None = None
        self.turns: dict[str, Turn] = {}
        self.proposed: dict[str, Proposed] = {}
        self.judged: dict[str, Judged] = {}
        self.totals = Totals()
        # The team's clock: what it read at `_since`, and at the last answer that was of use.
        self._before = self._since = self._kept = 0.0
        for entry in entries:
            self.add(entry)

    def elapsed(self, now: float) -> float:
        """Seconds of work. Time without a coordinator does not count, nor does work that a crash undid."""
        return self._before + max(0.0, now - self._since)

    @property
    def patch(self) -> str:
        """The winner's, once there is one."""
        return self.proposed[self.ended.winner].patch if self.ended and self.ended.winner else ""

    @property
    def extras(self) -> str:
        return self.proposed[self.ended.winner].extras if self.ended and self.ended.winner else ""

    def standing(self, candidate: str) -> Standing:
        return self.judged[candidate].standing if candidate in self.judged else "unchecked"

    def attempts(self, job: str) -> list[Turn]:
        return [turn for turn in self.turns.values() if turn.assigned.job == job]

    def add(self, entry: Entry) -> None:
        turn = self.turns.get(entry.turn)
        match entry:
            case Opened():
                self.opened, self._since = entry, entry.time
            case Resumed():
                self._resume(entry)
            case Held():
                self._since += entry.seconds
                self._kept = min(self._kept, self.elapsed(entry.time))  # it is logged after the answer
                for each in self.turns.values():
                    each.held += entry.seconds * each.open
            case Assigned() if not turn:
                self.turns[entry.turn] = Turn(entry)
            case Claimed() if turn and turn.open and not turn.claim:
                turn.claim = entry
            case Charged() if turn:
                call = Reply(usage=entry.usage, cost=entry.cost, seconds=entry.seconds, server=entry.server)
                purpose = "step" if entry.step else "summary"
                turn.totals = turn.totals.plus(purpose, call, slip=entry.slip)
                self.totals = self.totals.plus(purpose, call, slip=entry.slip)
            case Answered() if turn and turn.open:
                turn.answer, turn.void = entry, entry.reason == "cancelled"
                if entry.status != "failed":
                    self._kept = self.elapsed(entry.time)
            case Proposed():
                self.proposed[entry.candidate] = entry
            case Judged():
                self.judged[entry.candidate] = entry
            case Ended():
                self.ended = entry
                for turn in self.turns.values():
                    turn.void |= turn.open

    def _resume(self, entry: Resumed) -> None:
        last = max((turn.assigned.iteration for turn in self.turns.values()), default=0)
        for turn in self.turns.values():
            # Later iterations were decided without the earlier turns that failed, so those stay failed.
            failed = turn.answer and turn.answer.status == "failed" and turn.assigned.iteration == last
            fatal = turn.answer and turn.answer.reason in ("setup", "budget")
            turn.void |= bool((failed and self.ended) or fatal or (turn.open and not turn.assigned.remote))
        self.ended, self._before, self._since = None, self._kept, entry.time
