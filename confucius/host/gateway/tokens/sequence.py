"""One conversation's token ids. Sampled ids stay as they are, and only new messages are rendered."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from confucius.errors import LimitReached, SetupError
from confucius.events.codec import is_shallow
from confucius.events.tokens import joined_versions
from confucius.events.types import Json, Message, Reply, Result, Tokens, ToolCall, Turn, Usage
from confucius.host.gateway.sampling import Draws
from confucius.host.gateway.tokens.calls.written import WrittenCall
from confucius.host.gateway.tokens.chat_format import ChatFormat
from confucius.host.gateway.tokens.experts import Routing
from confucius.models.base import ContextOverflow, Request
from confucius.models.compatible import LONGEST_REPLY
from confucius.models.concessions import plain_tool, without_pictures
from confucius.models.retry import Transient
from confucius.models.sampled import check_length, checked_ids, checked_logprobs, checked_stop, temperature_of
from confucius.settings import Settings
from confucius.text import well_formed

# The key of `sampling` that holds the template's own switches, as on vLLM and SGLang.
TEMPLATE_OPTIONS = "chat_template_kwargs"
_DEEPEST = 32


class Sampled(NamedTuple):
    """One reply of a model that works on token ids. A plain tuple of the first three will also do."""

    ids: Sequence[int]
    logprobs: Sequence[float]
    # "stop", "length", or "abort" for a reply that a weight update cut short.
    stop: str
    # Their version, or each of those that sampled a part of the reply.
    weights: str | int | Sequence[str | int] | None = None
    routed_experts: Any = None


class Prompt(NamedTuple):
    # Whoever samples may keep or change this list.
    ids: list[int]
    # The most that the reply may take.
    room: int
    # The ids are so many of the last call's, and then the fresh ones.
    known: int
    fresh: list[int]
    sampling: Json


class TokenSequence:
    """Call `prompt`, sample, then call `reply`. An attempt that fails in between changes nothing."""

    def __init__(self, form: ChatFormat, settings: Settings, *, takes_sampling: bool = True) -> None:
        """Without `takes_sampling`, the model samples as it likes, and `sampling` is only the user's word on how."""
        given = dict(settings.sampling)
        self._longest_reply = given.pop("max_tokens", settings.max_tokens)
        self._form, self._settings = form, settings
        self._options = given.pop(TEMPLATE_OPTIONS, {})
        self._draws = Draws(given if takes_sampling else given | {"seed": None}, neutral=takes_sampling)
        # The last step's request with its reply, and the ids of both.
        self._last = Request("", [], [])
        self._ids: list[int] = []
        self._used = 0
        self.routing = Routing()

    def prompt(self, request: Request, window: int) -> Prompt:
        """`window` is the most tokens that a prompt and its reply may have together."""
        if new := self._new_turns(request):
            reply, *messages = _messages([self._last.turns[-1], *new])
            known, fresh = self._ids, self._form.continuation(self._ids[-1], reply, messages, self._options)
        else:
            system = [{"role": "system", "content": request.system}] if request.system.strip() else []
            messages = system + _messages(request.turns)
            known, fresh = [], self._render(messages, request)
        ids, limit = known + fresh, self._settings.max_total_tokens
        left = limit - self._used - len(fresh) if limit else window
        first = not (request.edited or any(isinstance(turn, Reply) for turn in request.turns))
        if min(left, window - len(ids)) <= 0 and first:
            raise SetupError(
                f"The first prompt has {len(ids):,} tokens, which leaves the model none. "
                f"Raise {'max_total_tokens' if left <= 0 else 'the window'}, or shorten the prompt."
            )
        if left <= 0:
            raise LimitReached("max_total_tokens", f"The rollout reached its limit of {limit:,} tokens.")
        if len(ids) >= window:
            raise ContextOverflow(f"The prompt has {len(ids):,} tokens, and the window is {window:,}.")
        longest = self._longest_reply or min(window // 4, LONGEST_REPLY)
        return Prompt(
            ids, min(left, window - len(ids), longest), len(known), fresh, self._draws.next(request)
        )

    def reply(self, request: Request, prompt: Prompt, sampled: Sampled, model: str) -> Reply:
        if not isinstance(sampled.stop, str) or sampled.stop not in ("stop", "length", "abort"):
            raise SetupError(f"{model} stopped with {sampled.stop!r}. Give 'stop', 'length' or 'abort'.")
        if sampled.stop == "abort":
            raise Transient(f"{model} aborted its reply.")
        asked = self._ids[: prompt.known] + prompt.fresh
        ids = checked_ids(model, sampled.ids, self._form.vocabulary)
        check_length(model, asked, ids, prompt.room)
        logprobs = checked_logprobs(model, sampled.logprobs, len(ids))
        stop = checked_stop(model, ids, sampled.stop, prompt.room, self._form.stop_ids, prompt.sampling)
        routing = self.routing.newest(model, sampled.routed_experts, asked, ids)
        parsed = self._form.parse(ids, prompt.fresh, _tools(request))
        if request.purpose == "step":
            self._ids[prompt.known :] = prompt.fresh + ids
        written = parsed.calls if request.purpose == "step" else []
        calls = list(map(_call, written))
        own_ids = {call.id: each.id for call, each in zip(calls, written, strict=True) if each.id}
        reply = Reply(
            well_formed(parsed.text.strip()),
            calls,
            well_formed(parsed.reasoning.strip()),
            stop="length" if stop == "length" else "done",
            model=model,
            usage=Usage(input=len(asked), output=len(ids)),
            native={"call_ids": own_ids} if own_ids else None,
        )
        self._used += len(prompt.fresh) + len(ids)
        if request.purpose == "step":
            self._last = replace(request, turns=[*request.turns, reply])
        versions = sampled.weights if isinstance(sampled.weights, list | tuple) else [sampled.weights]
        temperature = temperature_of(prompt.sampling)
        tokens = Tokens(asked, ids, logprobs, temperature, joined_versions(versions))
        return replace(reply, tokens=replace(tokens, routed_experts=routing, sampling=prompt.sampling))

    def _render(self, messages: list[Json], request: Request) -> list[int]:
        try:
            return self._form.render(messages, _tools(request), self._options)
        except SetupError:
            if not request.wishes:
                raise
        # Some templates fail on another agent's schemas, such as one with a choice of types.
        plain = replace(request, tools=list(map(plain_tool, request.tools)))
        return self._form.render(messages, _tools(plain), self._options)

    def _new_turns(self, request: Request) -> Sequence[Turn]:
        """What follows the last reply, or nothing if the history has been rewritten since."""
        last, known = self._last, len(self._last.turns)
        if not 0 < known < len(request.turns) or (request.system, request.tools) != (last.system, last.tools):
            return []
        ours, theirs, new = last.turns[-1], request.turns[known - 1], request.turns[known:]
        # Our reply comes back with its cost and its time filled in.
        same_reply = isinstance(theirs, Reply) and theirs.time == ours.time
        extends = same_reply and request.turns[: known - 1] == last.turns[:-1]
        return new if extends and not any(isinstance(turn, Reply) for turn in new) else []


def _call(written: WrittenCall) -> ToolCall:
    call_id, arguments = f"call_{os.urandom(12).hex()}", written.arguments
    name = well_formed(written.name)
    try:
        if name and isinstance(arguments, dict) and is_shallow(arguments, _DEEPEST):
            # The trip through text mends lone surrogates and refuses NaN, which no log can hold.
            text = well_formed(json.dumps(arguments, ensure_ascii=False, allow_nan=False))
            return ToolCall(call_id, name, json.loads(text))
    except (ValueError, RecursionError):
        pass
    return ToolCall(call_id, name or "unnamed", {}, malformed=well_formed(written.raw))


def _tools(request: Request) -> list[Json]:
    return [{"type": "function", "function": vars(tool)} for tool in request.tools]


def _messages(turns: Sequence[Turn]) -> list[Json]:
    messages: list[Json] = []
    shown_ids: Json = {}
    for turn in map(without_pictures, turns):
        if isinstance(turn, Result):
            call_id = shown_ids.get(turn.call_id, turn.call_id)
            messages.append(
                {"role": "tool", "tool_call_id": call_id, "name": turn.tool, "content": turn.output}
            )
        elif not isinstance(turn, Message):
            shown_ids = (turn.native or {}).get("call_ids", {})
            messages.append(_assistant(turn, shown_ids))
        elif messages and messages[-1]["role"] == "user":  # many templates refuse two in a row
            messages[-1]["content"] += f"\n\n{turn.text}"
        else:
            messages.append({"role": "user", "content": turn.text})
    return messages


def _assistant(reply: Reply, shown_ids: Json) -> Json:
    message: Json = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": shown_ids.get(call.id, call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in reply.calls
        ]
    return message
