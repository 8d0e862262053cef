"""What a server's word for the end of a reply means. Routers pass on each provider's own, so all share one list."""

import re
from typing import Literal

Ending = Literal["done", "paused", "length", "refusal", "garbled", "fault"]

# The first that matches counts.
_WORDS: dict[Ending, str] = {
    "garbled": "malformed|(unexpected|too_many)_tool_call",
    "refusal": "content_filter|refusal|safety|guardrail|moderation|sensitive|toxic|prohibited|blocklist"
    "|recitation|spii",
    "fault": "error|abort|interrupt|cancel|timeout|insufficient|failed",
    # vLLM cuts a reply that loops, if `repetition_detection` is set.
    "length": "length|max_(output_)?tokens|context_window|repetition",
    "done": r"^$|^(stop|end|eos|eot|complete|finished|done|normal)",
}


def ending_of(reason: str | None, *, calls: bool) -> Ending:
    """A reply with no call is an answer only if the server says that the model ended its turn."""
    said = (reason or "").lower()
    known = (ending for ending, words in _WORDS.items() if re.search(words, said))
    return next(known, "done" if calls else "paused")
