"""gpt-oss's replies: messages, each with a header that names its channel and, for a call, its recipient."""

import re
from collections.abc import Iterator

from confucius.events.types import Json
from confucius.host.gateway.tokens.calls.written import Parsed, WrittenCall, passed_on

_START, _MESSAGE, END = "<|start|>", "<|message|>", "<|end|>"
STOPS = ("<|call|>", "<|return|>")
# Only the tokens themselves divide a reply. Their spelling inside an argument is text.
DIVIDERS = (_START, _MESSAGE, END, *STOPS)
_CHANNEL = re.compile(r"<\|channel\|>([^\s<]*)")
_NO_FUNCTION = re.compile(r"<\|.*|assistant|functions\.|(python|browser|container)(\..*)?")


def read(pieces: list[str]) -> Parsed:
    """`pieces` are texts, with a divider between each two."""
    said, thought, calls = [], [], []
    for header, body in _messages(pieces):
        channel, recipient = _addressed(header)
        if recipient and not _NO_FUNCTION.fullmatch(recipient):
            calls.append(WrittenCall(body, recipient.removeprefix("functions."), passed_on(body)))
        elif channel == "analysis":
            thought.append(body)
        elif channel == "final" or (channel == "commentary" and not recipient):
            said.append(body)
    return Parsed("\n".join(filter(None, said)), "\n".join(filter(None, thought)), calls)


def shown(reply: Json) -> Json:
    """The template has a name of its own for the thinking, and refuses it beside both words and a call."""
    fits = "reasoning_content" in reply and not (reply["content"] and "tool_calls" in reply)
    return {**reply, "thinking": reply["reasoning_content"]} if fits else reply


def _messages(pieces: list[str]) -> Iterator[tuple[str, str]]:
    # The prompt has begun the first message.
    header: str | None = "assistant " + pieces[0]
    body: str | None = None
    for divider, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if header is None:
            header = text if divider == _START else None
        elif body is None:
            header, body = (header, text) if divider == _MESSAGE else (header + divider + text, None)
        elif divider in (END, *STOPS):
            yield header, body
            header = body = None
        else:
            body += divider + text
    if header is not None and body is not None:
        yield header, body
    elif header is not None:  # words with no header are an answer
        yield "assistant<|channel|>final", header.removeprefix("assistant").strip()


def _addressed(header: str) -> tuple[str, str]:
    """The channel and the recipient. Neither, if the header is not the model's own or has words to spare."""
    channel = _CHANNEL.search(header)
    role, *words = _CHANNEL.sub("", header, count=1).replace("<|constrain|>", " <|constrain|>").split() or [
        ""
    ]
    if len(words) > 1 and not words[-1].startswith("to="):
        words.pop()  # the content's type
    if role != "assistant" or len(words) > 1:
        return "", ""
    recipient = "".join(words).removeprefix("to=").partition("<|constrain|>")[0]
    return channel[1] if channel else "", recipient
