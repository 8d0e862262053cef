"""Anthropic's Messages API, directly and through Bedrock or Vertex."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote

from confucius.events.types import Json, Message, Reply, Result, ToolCall, Turn, Usage
from confucius.models.adapter import (
    Adapter,
    encode,
    never_blank,
    portable_id,
    portable_name,
)
from confucius.models.base import OnText, Request
from confucius.models.terms import Terms

_MARK = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_BUDGETS = {"low": 2_000, "medium": 8_000, "high": 16_000}
_MAX_TOKENS = 32_000
# The longest reply that the models before each generation take.
_MOST_TOKENS = (((3, 7), 8_192), ((4, 5), 32_000), ((4, 7), 64_000))
_INTERLEAVED = "interleaved-thinking-2025-05-14"
_USER, _SYSTEM, _ASSISTANT = (b'{"role":"%s"' % role for role in (b"user", b"system", b"assistant"))


class Messages(Adapter):
    protocol = "messages"
    binds_reasoning = True

    @cached_property
    def generation(self) -> tuple[int, int] | None:
        """(4, 6) for Claude Opus 4.6. None for a name that does not say, such as an ARN."""
        match = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:-(\d\d?)(?!\d))?", self.model)
        return (int(match[1]), int(match[2] or 0)) if match else None

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        blocks: list[Json]
        if isinstance(turn, Message):
            blocks = _content(turn.text, turn.pictures)
            if turn.source == "system":
                return "system", encode(blocks)[1:-1]
        elif isinstance(turn, Result):
            content = _content(turn.output, turn.pictures) if turn.pictures else never_blank(turn.output)
            result = {"tool_use_id": portable_id(turn.call_id), "content": content}
            blocks = [{"type": "tool_result", **result, **({"is_error": True} if turn.is_error else {})}]
        elif native:
            blocks = native["content"]
        else:
            blocks = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
            blocks += map(_tool_use, turn.calls)
        return "assistant" if isinstance(turn, Reply) else "user", encode(blocks)[1:-1]

    def join(self, role: str, turns: list[bytes]) -> bytes:
        return b'{"role":"%s","content":[%s]}' % (role.encode(), b",".join(turns))

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        wished = request.wished(self.protocol)
        mark = {"cache_control": {"type": "ephemeral", "ttl": wished["ttl"]}} if "ttl" in wished else _MARK
        fields = self._fields(request, mark if self.settings.cache else {})
        if request.wishes:
            # Only an agent that speaks this protocol has placed its system messages for Claude.
            _place_system_messages(history, allowed="system" in wished and (self.generation or ()) >= (4, 8))
        # A summary's `tool_choice` keeps it from the conversation's cache, and nothing would read its own.
        if self.settings.cache and request.purpose == "step":
            _mark_for_cache(history, mark, sum("cache_control" in each for each in fields.get("system", ())))
        # With a budget, Claude thinks between calls only under this beta, which its own agents turn on.
        interleaved = "thinking" in wished and "budget_tokens" in fields.get("thinking", ())
        return self._read(self.send(fields, history, _INTERLEAVED if interleaved else ""), on_text)

    def send(self, fields: Json, messages: list[bytes], beta: str) -> Iterator[Json]:
        # The current version of the API refuses temperature and the like, even for models that have them.
        samples = self.settings.sampling.keys() & {"temperature", "top_p", "top_k"}
        body = self.body({"model": self.model, "stream": True, **fields}, "messages", messages)
        return self.transport.stream(
            "/v1/messages",
            body,
            ({"anthropic-version": "2023-06-01"} if samples else {}) | _beta_header(beta),
        )

    def cloud_body(self, fields: Json, messages: list[bytes], old_version: str) -> bytes:
        """The clouds take the current version of the API only for newer models."""
        version = "2026-10-21" if self.generation and self.generation >= (4, 7) else old_version
        return self.body({"anthropic_version": version, **fields}, "messages", messages)

    def _fields(self, request: Request, mark: Json) -> Json:
        wished, generation = request.wished(self.protocol), self.generation
        most = next((most for before, most in _MOST_TOKENS if generation and generation < before), 128_000)
        limit = self.settings.max_tokens or min(wished.get("max_tokens", _MAX_TOKENS), most)
        fields: Json = {"max_tokens": limit}
        if request.system.strip():
            fields["system"] = _system(request.system, wished.get("system", []), mark)
        if request.tools:
            fields["tools"] = wished.get("tools") or [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            if request.forbids_calls:
                fields["tool_choice"] = {"type": "none"}
        fields |= {key: wished[key] for key in ("tool_choice", "stop_sequences") if key in wished}
        config = dict(wished.get("output_config", {}))
        effort = self.settings.effort or config.get("effort", "")
        config.pop("effort", None)
        if effort not in ("", "none") and not (generation and generation < (4, 6)):
            config["effort"] = effort
        asked = None if self.settings.effort else wished.get("thinking")
        thinking = self._thinking(effort, limit) if asked is None else self._as_asked(asked, effort, limit)
        return fields | {
            key: value for key, value in (("thinking", thinking), ("output_config", config)) if value
        }

    def _thinking(self, effort: str, limit: int) -> Json:
        if effort == "none":
            # Sonnet 5.5 rejects "disabled", and has a word of its own.
            return {"type": "between_tools" if "sonnet-5-5" in self.model else "disabled"}
        if self.generation and self.generation < (4, 6):
            budget = min(_BUDGETS.get(effort, 24_000), max(limit * 3 // 4, 1024))
            return {"type": "enabled", "budget_tokens": budget} if effort else {}
        return {"type": "adaptive", "display": "summarized"} if self.generation or effort else {}

    def _as_asked(self, asked: Json, effort: str, limit: int) -> Json:
        """Another agent's `thinking` in this model's terms, since the agent may have had another in mind."""
        kind, generation = asked.get("type"), self.generation or (4, 6)
        if kind not in ("enabled", "adaptive"):
            return self._thinking("none", limit) if kind else {}
        if "budget_tokens" in asked and generation <= (4, 6):
            return {"type": "enabled", "budget_tokens": min(asked["budget_tokens"], limit - 1)}
        thinking = self._thinking(effort or "high", limit)
        return thinking | {key: asked[key] for key in thinking.keys() & asked.keys() & {"display"}}

    def _read(self, events: Iterator[Json], on_text: OnText) -> Reply:
        blocks: dict[int, Json] = {}
        pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        counts: Json = {}
        ending: Json = {}
        whole = guarded = False
        for event in events:
            kind = event["type"]
            guarded |= event.get("amazon-bedrock-guardrailAction") == "INTERVENED"
            if kind == "content_block_delta":
                if field := _DELTA_FIELDS.get(event["delta"]["type"]):
                    pieces[event["index"], field].append(event["delta"][field])
                    if field == "text":
                        on_text(event["delta"]["text"])
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind in ("message_start", "message_delta"):
                usage = event.get("message", event).get("usage") or {}
                counts.update({key: value for key, value in usage.items() if value is not None})
                self.reported = _usage(counts)
                self.about |= event.get("message", {}) | {"usage": counts}
                ending = event.get("delta", ending)
            elif kind == "message_stop":
                whole = True
        if not whole:
            raise self.cut_short()
        for (index, field), texts in pieces.items():
            blocks[index][field] = (blocks[index].get(field) or "") + "".join(texts)
        reply = self._reply(list(blocks.values()), self.reported)
        reason = ending.get("stop_reason")
        if reason == "refusal" and (category := (ending.get("stop_details") or {}).get("category")):
            reason = f"refusal: {category}"
        # Bedrock's guardrail puts its own text in the reply's place. One that only masks a word leaves the calls.
        return self.ended(reply, "guardrail_intervened" if guarded and not reply.calls else reason)

    def _reply(self, blocks: list[Json], usage: Usage) -> Reply:
        calls, content = [], []
        for block in blocks:
            if block["type"] == "tool_use":
                arguments = block.pop("partial_json", "") or json.dumps(block.get("input") or {})
                calls.append(self.call(block.get("id"), block.get("name"), arguments))
                content.append({**block, **_tool_use(calls[-1])})
            elif block["type"] != "text" or block["text"].strip():
                content.append(block)
        # The API takes no message that ends in thinking, which is also where an unsigned block would be.
        while content and content[-1]["type"] in _THINKING:
            content.pop()
        return Reply(
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            calls=calls,
            reasoning="\n\n".join(block["thinking"] for block in blocks if block.get("thinking")),
            usage=usage,
            native={"content": content},
        )


class Bedrock(Messages):
    def send(self, fields: Json, messages: list[bytes], beta: str) -> Iterator[Json]:
        body = self.cloud_body(
            fields | ({"anthropic_beta": [beta]} if beta else {}), messages, "bedrock-2023-05-31"
        )
        return self.transport.stream(
            f"/model/{quote(self.model, safe=':')}/invoke-with-response-stream", body
        )


class Vertex(Messages):
    def send(self, fields: Json, messages: list[bytes], beta: str) -> Iterator[Json]:
        project = quote(self.environ["ANTHROPIC_VERTEX_PROJECT_ID"].strip(), safe=":")
        model = f"publishers/anthropic/models/{quote(self.model, safe='@')}"
        return self.transport.stream(
            f"/projects/{project}/locations/{quote(self._region)}/{model}:streamRawPredict",
            self.cloud_body({"stream": True, **fields}, messages, "vertex-2023-10-16"),
            _beta_header(beta),
        )

    def asked_terms(self) -> Terms:
        return super().asked_terms()._replace(region="" if self._region == "global" else "regional")

    @property
    def _region(self) -> str:
        return self.environ.get("CLOUD_ML_REGION", "").strip() or "global"


def _usage(counts: Json) -> Usage:
    return Usage(
        counts.get("input_tokens", 0),
        counts.get("cache_read_input_tokens", 0),
        counts.get("cache_creation_input_tokens", 0),
        counts.get("output_tokens", 0),
    )


def _tool_use(call: ToolCall) -> Json:
    return {
        "type": "tool_use",
        "id": portable_id(call.id),
        "name": portable_name(call.name),
        "input": call.arguments,
    }


def _content(text: str, pictures: list[str]) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": never_blank(text)}] if text.strip() or not pictures else []
    for picture in pictures:
        kind, _, data = picture.removeprefix("data:").partition(";base64,")
        blocks.append({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
    return blocks


def _beta_header(beta: str) -> dict[str, str]:
    return {"anthropic-beta": beta} if beta else {}


def _system(text: str, parts: list[tuple[str, bool]], mark: Json) -> list[Json]:
    """In another agent's own parts, with its last two marks: by those, its rollouts share a prefix."""
    if "\n\n".join(part for part, _ in parts) != text:
        parts = [(text, True)]
    marked = [index for index, (_, is_marked) in enumerate(parts) if is_marked][-2:] or [len(parts) - 1]
    return [
        {"type": "text", "text": part, **(mark if n in marked else {})} for n, (part, _) in enumerate(parts)
    ]


def _place_system_messages(messages: list[bytes], *, allowed: bool) -> None:
    """Claude takes one only between the user's turn and its own. Any other becomes the user's."""
    for index, message in enumerate(messages):
        if message.startswith(_SYSTEM):
            follows_user = index and messages[index - 1].startswith(_USER)
            precedes_reply = all(each.startswith(_ASSISTANT) for each in messages[index + 1 : index + 2])
            if not (allowed and follows_user and precedes_reply):
                messages[index] = _USER + message.removeprefix(_SYSTEM)


def _mark_for_cache(messages: list[bytes], mark: Json, used: int) -> None:
    """With those `used` in the system prompt, the four marks allowed.

    The task's survives compaction. The end's is what the next request reads. The previous request's end
    is marked again because a mark looks only 20 blocks back, and a reply may have more calls than that.
    """
    last = len(messages) - 1
    previous = next((n - 1 for n in range(last, 0, -1) if messages[n].startswith(_ASSISTANT)), 0)
    for index in {previous, last} | ({0} if used < 2 else set()):
        messages[index] = b"%s,%s]}" % (messages[index].removesuffix(b"}]}"), encode(mark)[1:])
