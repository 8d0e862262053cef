"""Gemma 4's calls: `<|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:[1,2]}<tool_call|>`."""

import re
from typing import Any

from confucius.events.types import Json
from confucius.host.gateway.tokens.calls.tagged import Grammar
from confucius.host.gateway.tokens.calls.written import Parsed, WrittenCall

OPEN, _CLOSE, _QUOTE = "<|tool_call>", "<tool_call|>", '<|"|>'
THINKING = ("<|channel>thought", "<channel|>")
GRAMMAR = Grammar(
    {
        "text": {OPEN: "before", _CLOSE: "text", "<channel|>": "text"},
        "before": {"call:": "name", ":": "name", _CLOSE: "text"},
        "name": {"{": "arguments", "(": "arguments", _CLOSE: "text"},
        "arguments": {_CLOSE: "text"},
    },
    inert=(_QUOTE, "<|channel>"),
)
_QUOTED = re.compile(rf"{re.escape(_QUOTE)}(.*?)(?:{re.escape(_QUOTE)}|\Z)", re.DOTALL)
_QUOTED_OR_BRACKET = re.compile(rf"{_QUOTED.pattern}|[][{{}}]", re.DOTALL)
_BEGUN_QUOTE = re.compile(r'<(\|("\|?)?)?\Z')
_KEY = re.compile(r"[ ,\n\t]*+([^:]*+):[ \n\t]*")
_GAP = re.compile(r"[ ,\n\t]*+(?=.)", re.DOTALL)
_BARE_MEMBER, _BARE_ITEM = re.compile(r"[^],}]+|\Z"), re.compile(r"[^],]+")


def read(text: str) -> Parsed:
    said, found = GRAMMAR.split(text)
    calls = []
    for name, raw in found:
        body = raw.strip()
        closed = body.endswith("}") or (body.endswith(")") and body.count("(") < body.count(")"))
        calls.append(WrittenCall(raw, name, _members(body[:-1] if closed else body)))
    return Parsed(said, "", calls)


def _members(text: str, closed: bool = True) -> Json:
    members, at = {}, 0
    while (key := _KEY.match(text, at)) and (found := _value(text, key.end(), _BARE_MEMBER, closed)):
        name = key[1].strip()
        if name.startswith(_QUOTE) and name.endswith(_QUOTE):
            name = name[len(_QUOTE) : -len(_QUOTE)]
        members[name], at = found
    return members


def _items(text: str, closed: bool = True) -> list[Any]:
    items, at = [], 0
    while (gap := _GAP.match(text, at)) and (found := _value(text, gap.end(), _BARE_ITEM, closed)):
        item, at = found
        items.append(item)
    return items


def _value(text: str, at: int, bare: re.Pattern[str], closed: bool) -> tuple[Any, int] | None:
    """The value that begins at `at`, and its end. Numbers stay text, until their tool gives them a type.

    Inside a bracket that is never `closed`, vLLM leaves out whatever looks unfinished.
    """
    if quoted := _QUOTED.match(text, at):
        is_cut = not closed and bare is _BARE_MEMBER and quoted.end(1) == len(text)
        return _BEGUN_QUOTE.sub("", quoted[1]) if is_cut else quoted[1], quoted.end()
    for opener, closer, inside in (("{", "}", _members), ("[", "]", _items)):
        if text.startswith(opener, at):
            depth = 0
            for each in _QUOTED_OR_BRACKET.finditer(text, at):
                depth += (each[0] == opener) - (each[0] == closer)
                if not depth:
                    return inside(text[at + 1 : each.start()]), each.end()
            return inside(text[at + 1 :], closed=False), len(text)
    word = bare.match(text, at)
    if not word or (not closed and (word.end() == len(text) or word[0].strip().endswith("."))):
        return None
    return word[0].strip(), word.end()
