"""Calls whose arguments are plain JSON. If one of a reply's calls is not, Hermes and Llama run none."""

import json
import re

from confucius.host.gateway.tokens.calls.written import Parsed, WrittenCall, passed_on

_BAR = "\uff5c"


def _deepseek_tag(name: str) -> str:
    return f"<{_BAR}" + name.replace(" ", "\u2581") + f"{_BAR}>"


_HERMES = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CALLS, _BEGIN, _SEPARATOR, _END, _CALLS_END = map(
    _deepseek_tag, ("tool calls begin", "tool call begin", "tool sep", "tool call end", "tool calls end")
)
_DEEPSEEK = re.compile(rf"{_BEGIN}(.*)(?:\n```json\n([\s\S]*?)(\n```{_END}|\Z))?")
LLAMA_TAG = "<|python_tag|>"


def hermes(text: str) -> Parsed:
    """`<tool_call>{"name": ..., "arguments": ...}</tool_call>`"""
    calls = []
    for raw in _HERMES.findall(text):
        try:
            value = json.loads(raw)
            calls.append(WrittenCall(raw, _text(value["name"]), value["arguments"]))
        except (ValueError, RecursionError, LookupError, TypeError):
            return Parsed(text, "", [])
    return Parsed(text.partition("<tool_call>")[0], "", calls)


def deepseek(text: str) -> Parsed:
    """A line that ends in the tool's name, and then a fenced block of JSON."""
    calls = [
        WrittenCall(raw, head.rpartition(_SEPARATOR)[2], passed_on(raw))
        for head, raw, closed in (_DEEPSEEK.findall(text) if _CALLS in text else ())
        if closed and _SEPARATOR in head
    ]
    after = text.rpartition(_CALLS_END)[2] if _CALLS_END in text else ""
    return Parsed(text.partition(_CALLS)[0] + after, "", calls)


def llama(text: str) -> Parsed:
    """`{"name": ..., "parameters": ...}`, with `;` between two, as the whole reply or after a tag."""
    said, _, rest = ("", "", text) if text.startswith("{") else text.partition(LLAMA_TAG)
    calls = []
    while rest := rest.lstrip():
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
            arguments = value["arguments" if "arguments" in value else "parameters"]
            calls.append(WrittenCall(rest[:end], _text(value["name"]), arguments))
        except (ValueError, RecursionError, LookupError, TypeError):
            break
        rest = rest[end:].lstrip()
        if not rest.startswith(";"):
            break
        rest = rest[1:]
    # Only a reply that begins with words may go on with more of them.
    return Parsed(said + rest, "", calls if said or not rest else [])


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(name)
    return name
