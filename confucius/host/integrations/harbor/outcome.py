"""What Harbor is told of a run: its usage, its token ids, and the error that it ended in."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.history import History
from confucius.events.log import read_events
from confucius.events.tokens import TokenChain
from confucius.events.types import Changes, End, Event, Json, Notice, Reply, Start

# Harbor goes by an error's name: it decides whether the trial is run again, and whether its reward counts.
# The reward counts after these, and after any name that Harbor does not know.
KILLED = "NonZeroAgentExitCodeError"
_GRADED = {
    # Not ContextWindowExceededError, which Harbor treats alike and SkyRL does not know.
    "context": "ContextLengthExceededError",
    "timeout": "AgentTimeoutError",
    "refusal": "AgentSafetyRefusalError",
}
# It does not count after these.
CRASHED = "RuntimeRequestError"
MISCONFIGURED = "UnsupportedModelParametersError"
_BY_CODE = {
    "no_credit": "ApiUsageLimitError",
    "credentials": "AgentAuthenticationError",
    "unknown_model": "ModelNotFoundError",
    "overloaded": "ApiOverloadedError",
    "throttled": "ApiRateLimitError",
    "server_error": "ApiInternalServerError",
    "stalled": "ApiResponseStalledError",
    "stream_cut": "ApiConnectionClosedError",
    "connection": "ApiConnectionError",
    "provider_error": "UnknownApiError",
    "rejected": "UnknownApiError",
}


def read_log(path: Path) -> list[Event]:
    """The events before any damage, with whole prompts. The model's commands could reach the file."""
    events: list[Event] = []
    chain = TokenChain()
    if path.is_file() and not path.is_symlink():
        with suppress(SetupError, TypeError):
            for event in read_events(path):
                if isinstance(event, Reply) and event.tokens:
                    event = replace(event, tokens=chain.unpack(event.tokens))
                events.append(event)
    return events if events and isinstance(events[0], Start) else []


def error_of(status: int, said: str, events: Sequence[Event]) -> tuple[str, str] | None:
    """Harbor's name for the error that a run with this exit status ended in, and its message."""
    end = events[-1] if events and isinstance(events[-1], End) else None
    if status == 0:
        if not end or end.reason not in _GRADED:
            return None
        if end.reason == "timeout" and seconds_lost(events) > (end.time - events[0].time) / 2:
            return _BY_CODE["stalled"], "Most of the time limit went on waiting for the provider."
        return _GRADED[end.reason], end.detail
    last_words = said.strip().rpartition("\n")[2][:500]
    detail = end.detail if end else f"The agent exited with status {status}. {last_words}".strip()
    if status > 128:
        # A model must not get round a zero by killing the agent, with or without deleting its log.
        acted = not events or any(isinstance(event, Reply) and event.calls for event in events)
        return KILLED if acted else CRASHED, detail
    # Docker's own failures have status 1 too.
    usual = MISCONFIGURED if status == 1 and (end or last_words.startswith("confucius: ")) else CRASHED
    return _BY_CODE.get(end.code if end else "", usual), detail


def seconds_lost(events: Sequence[Event]) -> float:
    """Time spent on calls that failed, and on waiting to try again."""
    lost = 0.0
    for before, after in pairwise(event for event in events if not isinstance(event, Changes)):
        if any(isinstance(event, Notice) and event.kind == "retry" for event in (before, after)):
            lost += after.time - before.time - (after.seconds if isinstance(after, Reply) else 0.0)
    return lost


def context_of(events: Sequence[Event], *, with_ids: bool) -> Json:
    """The fields of Harbor's AgentContext."""
    history = History(events)
    end = events[-1] if isinstance(events[-1], End) else None
    tokens = [event.tokens for event in events if isinstance(event, Reply) and event.tokens]
    details = {
        "prompt_token_ids": [each.prompt for each in tokens],
        "completion_token_ids": [each.sampled for each in tokens],
        "logprobs": [each.logprobs for each in tokens],
        "extra": {key: [getattr(each, key) for each in tokens] for key in ("temperature", "weights")},
    }
    return {
        "n_input_tokens": history.usage.prompt,
        "n_cache_tokens": history.usage.cache_read,
        "n_output_tokens": history.usage.output,
        "cost_usd": history.cost,
        "rollout_details": [details] if tokens and with_ids else None,
        "metadata": {
            "n_episodes": history.steps,
            "status": end and end.status,
            "reason": end and end.reason,
            "seconds_lost": round(seconds_lost(events), 3),
        },
    }
