"""What a reply holds, once it is read."""

import json
from typing import Any, NamedTuple


class WrittenCall(NamedTuple):
    raw: str
    name: str
    arguments: Any  # anything but a dict makes it a garbled call
    id: str | None = None  # in a format where the model writes one


class Parsed(NamedTuple):
    text: str
    reasoning: str
    calls: list[WrittenCall]


def passed_on(arguments: str) -> Any:
    """JSON that a server passes on unread, as our client of that server reads it."""
    try:
        return json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return None
