"""What to append to a team's log next: a function of the log and the time, and of nothing else."""

import math
from dataclasses import replace

from confucius.host.agents.team.entries import Answered, Assigned, Ended, Entry, Judged, Proposed
from confucius.host.agents.team.state import TeamState, Turn
from confucius.host.agents.team.strategy import Strategy
from confucius.settings import Settings

# A turn keeps to its own time limit. This much later, it is taken to be stuck.
GRACE = 120.0
# How long a turn waits for a worker.
CLAIM_PATIENCE = 300.0
# The most of max_cost that one turn gets, unless it is a Coder's.
_ADVICE_SHARE = 0.25
# No turn starts with less than this share of the timeout left, or this many seconds.
_LAST_SHARE, _LAST_SECONDS = 0.02, 10.0


def decide(state: TeamState, settings: Settings, now: float) -> list[Entry]:
    """Nothing, while the team only has to wait. Append it all, and read it back, before asking again."""
    if stuck := overdue(state, settings, now):
        return stuck
    strategy = Strategy(state, settings)
    ending = strategy.play()
    news = _news(state, strategy)
    for turn in state.turns.values():
        # No retry helps with these.
        if turn.answer and not turn.void and turn.answer.reason in ("setup", "budget"):
            return [*news, _failure(turn.answer, turn.answer.reason)]
    granted = [] if ending else _grant(strategy.wishes, state, settings, now)
    if granted or any(turn.open for turn in state.turns.values()):
        return [*news, *granted]
    ending, lost = ending or _limit(state, settings, now), strategy.lost
    if ending.reason == "timeout":
        lost += _slow_faults(strategy.wishes, state, settings)
    # Without the fault, the team might have got there.
    if lost and not strategy.verified:
        return [*news, _failure(lost[0], "infrastructure")]
    return [*news, replace(ending, winner=strategy.best.id if strategy.best else "")]


def overdue(state: TeamState, settings: Settings, now: float) -> list[Entry]:
    too_late = 0 < settings.timeout < state.elapsed(now) - GRACE
    return [
        Answered(role=turn.assigned.role, turn=name, status="failed", reason="stuck", detail=_excuse(turn))
        for name, turn in state.turns.items()
        if turn.open and (too_late or now - turn.held > _deadline(turn))
    ]


def _deadline(turn: Turn) -> float:
    if not turn.claim:
        return turn.assigned.time + CLAIM_PATIENCE
    return max(turn.assigned.time, turn.claim.time) + (turn.assigned.timeout or math.inf) + GRACE


def _excuse(turn: Turn) -> str:
    if turn.claim:
        return "Its worker did not answer in time."
    return f"No worker took it. Start `confucius team-worker --role {turn.assigned.role}`."


def _news(state: TeamState, strategy: Strategy) -> list[Entry]:
    news: list[Entry] = []
    for name, each in strategy.candidates.items():
        if name not in state.proposed:
            work = Proposed(role="coder", candidate=name, parent=each.parent, patch=each.patch)
            news.append(replace(work, extras=each.extras))
        known = state.judged.get(name)
        if (each.standing, each.detail) != ((known.standing, known.detail) if known else ("unchecked", "")):
            news.append(Judged(role="verifier", candidate=name, standing=each.standing, detail=each.detail))
    return news


def _grant(wishes: list[Assigned], state: TeamState, settings: Settings, now: float) -> list[Assigned]:
    """The wishes that the limits allow, each with its share. Together they never get more than is left."""
    if _out_of_time(state, settings, now):
        return []
    left = settings.timeout and settings.timeout - state.elapsed(now)
    timeout = min(filter(None, (left, settings.turn_timeout)), default=0.0)
    promised = sum(
        max(0.0, turn.assigned.max_cost - turn.totals.known_cost)
        for turn in state.turns.values()
        if turn.open
    )
    # What a fault or a crash wasted must not leave the team too little to succeed with.
    used = sum(turn.totals.known_cost for turn in state.turns.values() if not turn.wasted)
    free = settings.max_cost - used - promised
    paid = sum(not wish.commands for wish in wishes)
    granted = []
    for wish in wishes:
        share = 0.0
        if settings.max_cost and not wish.commands:
            share = min(free / paid, settings.max_cost * (1 if wish.role == "coder" else _ADVICE_SHARE))
            # With so small a budget the turn would stop at once. Wait: running turns may leave some over.
            if share <= 1e-9 or (promised > free and share < settings.max_cost * _ADVICE_SHARE / 2):
                continue
        remote = wish.role in settings.remote_roles
        granted.append(replace(wish, timeout=timeout, max_cost=share, remote=remote, time=now))
    return granted


def _out_of_time(state: TeamState, settings: Settings, now: float) -> bool:
    return 0 < settings.timeout <= state.elapsed(now) + min(settings.timeout * _LAST_SHARE, _LAST_SECONDS)


def _limit(state: TeamState, settings: Settings, now: float) -> Ended:
    if _out_of_time(state, settings, now):
        reason, detail = "timeout", f"The team reached its timeout, {settings.timeout:g} s."
    else:
        reason, detail = "max_cost", f"The team reached max_cost, ${settings.max_cost:g}."
    return Ended(status="limit", reason=reason, detail=detail)


def _slow_faults(wishes: list[Assigned], state: TeamState, settings: Settings) -> list[Answered]:
    """Faults that took much of the time, and left none for a retry."""
    return [
        turn.answer
        for wish in wishes
        for turn in state.attempts(wish.job)
        if turn.answer
        and not turn.void
        and turn.answer.time - turn.assigned.time - turn.held > settings.timeout / 10
    ]


def _failure(answer: Answered, reason: str) -> Ended:
    return Ended(status="failed", reason=reason, detail=f"The turn {answer.turn} failed. {answer.detail}")
