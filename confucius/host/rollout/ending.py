"""Whose doing it is that a rollout ended as it did.

The model's commands can write the log, so it only chooses among endings that are graded alike.
Whether a rollout is graded at all follows from what the gateway and Docker saw.
"""

from dataclasses import dataclass
from typing import Literal

from confucius.errors import SetupError
from confucius.events.mistakes import slip_of
from confucius.events.readable import giving_up
from confucius.events.types import GIVE_UP, End, ToolCall
from confucius.host.gateway.gateway import BudgetSpent, Session
from confucius.host.store.ending import Ending

_LIMITS = (
    "max_steps",
    "max_cost",
    "max_total_tokens",
    "timeout",
    "slips",
    "context",
    "disk",
    "memory",
    "damage",
)
_STOPPED = (129, 130, 143)  # by SIGHUP, SIGINT or SIGTERM
# Python's words and libc's. They are read from stderr, which the commands cannot erase as they can the log.
_OUT_OF_PROCESSES = ("can't start new thread", "Resource temporarily unavailable")


CANCELLED = Ending("failed", "cancelled", "The rollout was cancelled.")
_KEPT_WAITING = Ending("failed", "infrastructure", "Most of the time limit went on waiting for the provider.")


@dataclass(frozen=True)
class Exit:
    """How the agent's process ended."""

    code: int
    # The end of what it wrote to stderr.
    said: str = ""
    # Why we stopped it, if we did.
    stopped: Literal["", "cancelled", "timeout"] = ""
    oom_killed: bool = False
    # Whether someone else signalled it through Docker.
    signalled: bool = False


def failure(error: BaseException) -> Ending:
    if isinstance(error, BudgetSpent):
        return Ending("failed", "budget", str(error))
    return Ending("failed", "setup" if isinstance(error, SetupError) else "infrastructure", str(error))


def judge(
    ended: Exit,
    session: Session,
    claimed: End | None,
    patch_problem: str = "",
    obstructed: bool = False,
    decided: End | None = None,
) -> Ending:
    """`decided` is the gateway's word on another agent's program."""
    ending = _after_bad_exit(ended, session) if ended.code else _after_clean_exit(session, claimed, decided)
    if session.fault and ending != CANCELLED:
        return failure(session.fault)
    if ending.reason == "timeout" and 0 < session.settings.timeout < 2 * session.clock.silence():
        return _KEPT_WAITING
    # Losing the patch must not be a way round a zero. But an outside fault explains a lost patch too.
    own_exit = ended.code in (0, 1, 75) and not (ended.stopped or ended.signalled)
    if patch_problem and (ending.status != "failed" or (own_exit and session.acted)):
        if session.acted:
            return Ending("limit", "output", f"After the model's commands, the patch file {patch_problem}.")
        return Ending("failed", "infrastructure", f"The patch file {patch_problem}.")
    if obstructed and ending.status == "failed" and own_exit and session.acted:
        return Ending("limit", "damage", "The model's commands kept the agent from writing its files.")
    return ending


def failed_from_inside(ending: Ending, ended: Exit, session: Session) -> bool:
    """Whether the agent's process, or a request that it made, is all that went wrong."""
    if ending.status != "failed" or ending in (CANCELLED, _KEPT_WAITING) or ended.signalled:
        return False
    return not session.fault or session.fault.code == "rejected"


def _after_clean_exit(session: Session, claimed: End | None, decided: End | None) -> Ending:
    limited = claimed and claimed.status == "limit" and claimed.reason in _LIMITS
    # Of a crash, the container may know the cause: the time was up, say, or the disk was full.
    if decided and not (decided.reason == "crash" and limited):
        return Ending(decided.status, decided.reason, decided.detail)
    if claimed and limited:
        return Ending("limit", claimed.reason, claimed.detail[:500])
    if (last := session.last_step) and not last.calls and (slip := slip_of(last)):
        return Ending("limit", "slips", f"The last reply was neither a call nor an answer ({slip}).")
    if call := _call_to_give_up(session):
        end = giving_up(call)
        return Ending(end.status, end.reason, end.detail)
    if last and (last.stop == "refusal" or not last.calls):
        return Ending("finished", "refusal" if last.stop == "refusal" else "done")
    if limit := session.limit_reached():
        return Ending("limit", limit.reason, limit.detail)
    if claimed and claimed.status == "finished":
        return Ending("finished", "done")  # a hook ended it, or its history was complete already
    if session.acted:
        return Ending("limit", "output", "The agent ended, and its log does not say why.")
    return Ending("failed", "infrastructure", "The agent ended without asking the model anything.")


def _call_to_give_up(session: Session) -> ToolCall | None:
    """By the gateway's record, since a reward may depend on it. Had it been refused, the agent would have gone on."""
    calls = session.last_step.calls if session.last_step and session.settings.asks_for(GIVE_UP) else []
    return next((call for call in calls if call.name == GIVE_UP), None)


def _after_bad_exit(ended: Exit, session: Session) -> Ending:
    if ended.stopped == "cancelled":
        return CANCELLED
    # The agent obeys no signal from inside. Docker knows nothing of those from the host, or before a restart.
    if ended.signalled or (ended.code in _STOPPED and not ended.stopped):
        return Ending("failed", "infrastructure", f"The container was stopped from outside ({ended.code}).")
    if session.acted:
        if ended.stopped == "timeout":
            return Ending("limit", "timeout", "The agent did not stop at its time limit.")
        if ended.oom_killed:
            return Ending("limit", "memory", "The container ran out of memory.")
        # Commands could forge these words, but only to get graded.
        if ended.code == 75 and any(words in ended.said for words in _OUT_OF_PROCESSES):
            return Ending("limit", "processes", "The model's commands left the agent no room for a process.")
    elif ended.oom_killed:
        return Ending("failed", "setup", "The agent ran out of memory before any command. Raise the limit.")
    elif ended.stopped == "timeout":
        return Ending("failed", "infrastructure", "The agent ran no command within its time limit.")
    last_words = ended.said.strip().rpartition("\n")[2][:500]
    if ended.code in (1, 126, 127) and not session.acted:
        return Ending("failed", "setup", session.refused or last_words or "The agent could not start.")
    detail = session.refused or f"The agent exited with status {ended.code}. {last_words}".strip()
    return Ending("failed", "infrastructure", detail)
