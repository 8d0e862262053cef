"""Calls that tags divide into a name and arguments.

A grammar says where each tag leads from each place in a reply. A tag that leads nowhere is text.
"""

import re
from collections.abc import Mapping
from typing import Literal

from confucius.host.gateway.tokens.calls.written import Parsed, WrittenCall, passed_on

# What stands "before" a call or "after" one is dropped.
Place = Literal["text", "before", "name", "arguments", "after"]


class Grammar:
    def __init__(self, moves: Mapping[Place, Mapping[str, Place]], inert: tuple[str, ...] = ()) -> None:
        """`inert` are the format's other tags, which lead nowhere."""
        self._moves = moves
        self.tags = {*inert, *(tag for each in moves.values() for tag in each)}
        longest_first = sorted(self.tags, key=len, reverse=True)
        self._any_tag = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def split(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """The text outside the calls, and each call's name and arguments."""
        place: Place = "text"
        said: list[str] = []
        calls: list[dict[Place, list[str]]] = []
        for piece in self._any_tag.split(text):
            if piece in self._moves[place]:
                place = self._moves[place][piece]
                if place == "name":
                    calls.append({"name": [], "arguments": []})
            elif place == "text":
                said.append(piece)
            elif place in ("name", "arguments"):
                calls[-1][place].append(piece)
        found = [("".join(call["name"]).strip(), "".join(call["arguments"])) for call in calls]
        return "".join(said), [(name, arguments) for name, arguments in found if name]


_OPEN, _CLOSE, _THINK, _THOUGHT = "<tool_call>", "</tool_call>", "<think>", "</think>"

_FUNCTION, _FUNCTION_END = "<function=", "</function>"
QWEN = Grammar(
    {
        "text": {_OPEN: "before", _FUNCTION: "name", _THOUGHT: "text"},
        "before": {_FUNCTION: "name", _CLOSE: "text"},
        "name": {
            ">": "arguments",
            _FUNCTION_END: "after",
            _CLOSE: "text",
            _OPEN: "before",
            _FUNCTION: "name",
        },
        "arguments": {_FUNCTION_END: "after", _FUNCTION: "name"},
        "after": {_CLOSE: "text", _OPEN: "before", _FUNCTION: "name"},
    },
    inert=(_THINK, "</parameter>"),
)
_QWEN_KEY = r"<\s*parameter\s*="
_PARAMETER_END = r"<\s*/\s*parameter\s*>"
_QWEN_VALUE = re.compile(rf"{_QWEN_KEY}\s*+([^>]*+)>(.*?)(?:{_PARAMETER_END}|(?={_QWEN_KEY}))", re.DOTALL)


def qwen(text: str) -> Parsed:
    """`<function=NAME><parameter=KEY>VALUE</parameter></function>`, with a line break on each side of VALUE."""
    said, found = QWEN.split(text)
    calls = []
    for name, raw in found:
        values = {key: value.removeprefix("\n").removesuffix("\n") for key, value in _QWEN_VALUE.findall(raw)}
        calls.append(WrittenCall(raw, name, values))
    return Parsed(said, "", calls)


_KEY = "<arg_key>"
GLM = Grammar(
    {
        "text": {_OPEN: "name", _THOUGHT: "text"},
        "name": {_KEY: "arguments", _CLOSE: "text"},
        "arguments": {_CLOSE: "text"},
    },
    inert=(_THINK, "</arg_key>", "<arg_value>", "</arg_value>"),
)
# The endings that match anything keep a reply that repeats one tag from being searched again and again.
_GLM_VALUE = re.compile(rf"{_KEY}(?:(.*?)</arg_key>\s*<arg_value>(.*?)(</arg_value>|\Z)|.*)", re.DOTALL)


def glm(text: str) -> Parsed:
    """`<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>`"""
    said, found = GLM.split(text)
    calls = []
    for name, raw in found:
        values = {key.strip(): value for key, value, closed in _GLM_VALUE.findall(_KEY + raw) if closed}
        calls.append(WrittenCall(_KEY + raw, name, values))
    return Parsed(said, "", calls)


MINIMAX_OPEN, _MINIMAX_CLOSE = "<minimax:tool_call>", "</minimax:tool_call>"
_INVOKE: dict[str, Place] = {f"<invoke name={quote}": "name" for quote in ('"', "'", "")}
MINIMAX = Grammar(
    {
        "text": {**_INVOKE, MINIMAX_OPEN: "before", _MINIMAX_CLOSE: "text", _THOUGHT: "text"},
        "before": {**_INVOKE, _MINIMAX_CLOSE: "text"},
        "name": {'">': "arguments", "'>": "arguments", ">": "arguments"},
        "arguments": {"</invoke>": "before"},
    },
    inert=(_THINK, "</parameter>"),
)
_MINIMAX_KEY = r"<\s*parameter\s+name\s*="
_MINIMAX_VALUE = re.compile(
    rf"""{_MINIMAX_KEY}\s*(?:"([^"]*+)"|'([^']*+)'|([^>\s]++))\s*>(.*?)(?:{_PARAMETER_END}|(?={_MINIMAX_KEY}))""",
    re.DOTALL,
)


def minimax(text: str) -> Parsed:
    """`<invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>`"""
    said, found = MINIMAX.split(text)
    calls = []
    for name, raw in found:
        values = {"".join(key).strip(): value for *key, value in _MINIMAX_VALUE.findall(raw)}
        values.pop("", None)
        calls.append(WrittenCall(raw, name, values))
    return Parsed(said, "", calls)


KIMI_OPEN, _KIMI_CLOSE = "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"
KIMI = Grammar(
    {
        "text": {KIMI_OPEN: "before", _THOUGHT: "text"},
        "before": {"<|tool_call_begin|>": "name"},
        "name": {"<|tool_call_argument_begin|>": "arguments"},
        "arguments": {"<|tool_call_end|>": "before", _KIMI_CLOSE: "before"},
    },
    inert=(_THINK,),
)


def kimi(text: str) -> Parsed:
    """An id such as `functions.NAME:0`, and then JSON."""
    said, found = KIMI.split(text)
    calls = []
    for head, raw in found:
        if named := re.match(r".+:\d+", head):
            name = named[0].partition(":")[0].removeprefix("functions.").strip()
            calls.append(WrittenCall(raw, name, passed_on(raw), named[0]))
        elif not raw:
            calls.append(WrittenCall(raw, head, {}))
    return Parsed(said, "", calls)
