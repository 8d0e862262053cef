"""What a scripted server says, in no provider's terms.

A script is a list of entries, or a function from the `Seen` request to one entry. An entry is
- a shell command, `{"tool": ..., "arguments": ...}`, `{"text": ...}`, a `Call`, or a list of these;
- a `Say`, for full control of a reply;
- a `Fault`. In a list it takes no step: it strikes the next entry's request, `times` times in all.

The place in a list comes from the request's history, so rollouts can share a server, and can be
compacted, resumed and forked. After the list's end, and for a summary, the server answers with text.
"""

import json
from dataclasses import dataclass, field

from confucius.models.replay import read_script

# An error status, in the provider's own words.
STATUS_FAULTS = (
    "throttle",
    "overloaded",
    "error",
    "bad_key",
    "spend_cap",
    "unknown_model",
    "overflow",
    "invalid",
)
# Status 200 and half of the reply, then: an error event, a cut connection, a clean end with no last event,
# bytes that are not JSON, nothing more, or only keep-alives. "silence" never sends even a status.
STREAM_FAULTS = (
    "half_error",
    "half_drop",
    "half_close",
    "half_garbage",
    "half_silence",
    "half_pings",
    "silence",
)


@dataclass
class Call:
    name: str
    arguments: dict | str  # a string is sent as it is, valid JSON or not
    id: str | None = None  # by default, unique; "" for none

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Say:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str | None = "Let me think."  # signed or encrypted, as the provider does; None for none
    redacted: bool = False  # Claude adds a redacted_thinking block
    stop: str = "done"  # or "length", or "refusal"
    phase: str | None = None  # of a Responses message; by default, what its calls imply
    delay: float = 0.0  # seconds before the first byte


@dataclass
class Fault:
    kind: str
    times: int = 1
    retry_after: float | str | None = None
    say: Say | None = None  # the reply that is cut in half; by default, the script's next
    # For the kind "given": any answer at all.
    status: int = 400
    body: object = None

    def __post_init__(self):
        assert self.kind in (*STATUS_FAULTS, *STREAM_FAULTS, "given"), self.kind


def bash(command, **arguments):
    return Call("bash", {"command": command, **arguments})


def recorded(path):
    """The script in a file that `replay/<file>` takes: a JSON list of commands, or an event log."""
    return [
        Say(reply.text, [Call(call.name, call.arguments) for call in reply.calls])
        for reply in read_script(path)
    ]


def as_say(entry):
    if isinstance(entry, Say):
        return entry
    say = Say()
    for part in entry if isinstance(entry, list | tuple) else [entry]:
        if isinstance(part, dict):
            say.text += part.get("text", "")
            if "tool" in part:
                say.calls.append(Call(part["tool"], part.get("arguments", {})))
        else:
            say.calls.append(part if isinstance(part, Call) else bash(part))
    return say
