"""A request as a scripted server saw it, in no provider's terms."""

import base64
import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from confucius.events.types import Usage


class Block(NamedTuple):
    role: str  # system, user or assistant
    kind: str  # tools, text, thinking, call or result
    text: str
    id: str = ""  # a call's id, or the signature of thinking


class Reject(Exception):
    """The real API would not take this request."""

    def __init__(self, message, kind="invalid"):
        super().__init__(message)
        self.kind = kind


@dataclass
class Seen:
    path: str
    headers: dict  # with names in lower case
    raw: bytes = field(repr=False)  # like `blocks`, emptied in old requests (see `keep`)
    arrived: float  # time.time(), as its headers were read
    answered: float | None = None  # just before the last bytes of the answer left
    blocks: list[Block] = field(default_factory=list, repr=False)
    tools: list[str] = field(default_factory=list)
    step: int = 0  # how many replies its conversation has had, those that compaction hid included
    summary: bool = False  # whether calls were forbidden
    usage: Usage = field(default_factory=Usage)  # as reported; a token is about four characters
    fault: str | None = None
    rejection: str | None = None
    tokens: dict | None = field(default=None, repr=False)  # vLLM, SGLang: prompt, sampled, logprobs

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def system(self):
        return "\n\n".join(self._texts("system", "text"))

    @property
    def text(self):
        """Everything that the model reads after the system prompt."""
        return "\n\n".join(block.text for block in self.blocks if block.role != "system")

    @property
    def results(self):
        """Each tool result's text."""
        return self._texts("user", "result")

    @property
    def thinking(self):
        return [block for block in self.blocks if block.kind == "thinking"]

    def _texts(self, role, kind):
        return [block.text for block in self.blocks if block.role == role and block.kind == kind]


def count_tokens(text):
    return len(text) // 4 + 1


def picture(url, error):
    """The text that stands for a picture. One that cannot be decoded is rejected."""
    try:
        data = base64.b64decode(url.partition(";base64,")[2], validate=True)
    except ValueError:
        data = b""
    if not data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")):
        raise Reject(error)
    return f"<picture of {len(data)} bytes>"


def check_functions(names_and_schemas):
    """The rules that Anthropic and OpenAI share."""
    names = [name for name, _ in names_and_schemas]
    if len(set(names)) < len(names):
        raise Reject("tools: Tool names must be unique.")
    for name, schema in names_and_schemas:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
            raise Reject(f"tools: the name {name!r} does not match the pattern '^[a-zA-Z0-9_-]+$'.")
        if schema is None:
            continue
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            raise Reject(f"Invalid schema for {name}: it must be an object, with no choice at the top level.")
        if any(
            each.get("type") == "array" and "items" not in each
            for each in schema.get("properties", {}).values()
        ):
            raise Reject(f"Invalid schema for {name}: array schema missing items.")


def check_pairing(blocks, unanswered, orphan, ids_repeat=False):
    """Each call has its result ahead of anything else, each result its call, and no id comes twice (in a reply)."""
    waiting, known, role = set(), set(), None
    for block in blocks:
        if block.kind == "result":
            if block.id not in waiting:
                raise Reject(orphan.format(block.id))
            waiting.remove(block.id)
        elif waiting and not (role == block.role == "assistant"):
            break
        elif block.kind == "call":
            if not block.id or block.id in (waiting if ids_repeat else known):
                raise Reject(f"tool call ids must be unique: {block.id!r}")
            known.add(block.id)
            waiting.add(block.id)
        role = block.role
    if waiting:
        raise Reject(unanswered.format(", ".join(sorted(waiting))))
