"""Chat Completions, and what DeepSeek and Gemini each add to it."""

from collections.abc import Mapping
from typing import Any

from confucius.events.types import Json, Message, Reply, Result, ToolCall, Turn, Usage
from confucius.models.adapter import (
    Adapter,
    cache_key,
    encode,
    inclusive_usage,
    never_blank,
    portable_id,
    portable_name,
)
from confucius.models.base import OnText, Request
from confucius.models.deltas import add_delta, as_text, is_json, reasoning_of, text_of, to_send_back
from confucius.models.endings import ending_of

# Between a converted turn and its pictures, which `join` moves. JSON never holds this byte.
_BEFORE_PICTURES = b"\0"


class Chat(Adapter):
    """Whatever reasoning and content a server returns go back in the shape that they came in."""

    protocol = "chat"
    limit_field = "max_tokens"
    # A server of the user's own samples only as the user says. For `chat/`, only its list of models tells.
    self_hosted = False
    # Some templates show a call's id to the model, which must see it as it sampled it, even if it repeats.
    keeps_ids = False
    takes_blank_replies = False
    headers: Mapping[str, str] = {}
    # For the reply that was converted last: our id of each call -> the id that the server knows it by.
    _wire_ids: Mapping[str, str] = {}

    def assistant(self, reply: Reply, native: Json | None) -> Json:
        calls = [] if native else [_wire_call(call, encode(call.arguments).decode()) for call in reply.calls]
        message = dict(native["message"]) if native else _assistant(reply.text, calls)
        content = message["content"] or ""
        if self.takes_blank_replies:
            message["content"] = content or (None if reply.calls else "")
        elif isinstance(content, str) and not content.strip():
            # Without the reply, its reasoning would be lost and two roles might not alternate.
            message["content"] = None if reply.calls else never_blank(content)
        return message

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        if isinstance(turn, Message):
            return "user", encode(never_blank(turn.text))[1:-1] + _pictures(turn)
        if isinstance(turn, Result):
            call_id = self._wire_ids.get(turn.call_id) or portable_id(turn.call_id)
            result = {"role": "tool", "tool_call_id": call_id, "content": never_blank(turn.output)}
            return "tool", encode(result) + _pictures(turn)
        message = self.assistant(turn, native)
        pairs = zip(turn.calls, message.get("tool_calls", ()), strict=False)
        self._wire_ids = {call.id: sent["id"] for call, sent in pairs}
        return "assistant", encode(message)

    def join(self, role: str, turns: list[bytes]) -> bytes:
        split = [turn.partition(_BEFORE_PICTURES) for turn in turns]
        turns, pictures = [each[0] for each in split], b",".join(each[2] for each in split if each[2])
        if role != "user":
            # A tool's message takes no picture.
            return b",".join(turns + ([b'{"role":"user","content":[%s]}' % pictures] if pictures else []))
        # Many chat templates refuse two user messages in a row.
        text = rb"\n\n".join(turns)
        if pictures:
            return b'{"role":"user","content":[{"type":"text","text":"%s"},%s]}' % (text, pictures)
        return b'{"role":"user","content":"%s"}' % text

    def fields(self, request: Request) -> Json:
        fields: Json = {"model": self.model, **({} if self.self_hosted else request.wished(self.protocol))}
        if request.tools:
            fields["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
            if request.forbids_calls:
                fields["tool_choice"] = "none"
        else:
            fields.pop("parallel_tool_calls", None)
        if self.settings.max_tokens:
            fields[self.limit_field] = self.settings.max_tokens
        if self.settings.effort:
            fields["reasoning_effort"] = self.settings.effort
        return fields

    def usage(self, counts: Json) -> Usage:
        prompt = counts.get("prompt_tokens") or 0
        details = counts | {key: n for key, n in (counts.get("prompt_tokens_details") or {}).items() if n}
        # Gemini counts thinking only in the total.
        output = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - prompt)
        return inclusive_usage(prompt, details, output)

    def messages(self, request: Request, history: list[bytes]) -> list[bytes]:
        system = [encode({"role": "system", "content": request.system})] if request.system.strip() else []
        return system + history

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        fields = {**self.fields(request), "stream": True, "stream_options": {"include_usage": True}}
        body = self.body(fields, "messages", self.messages(request, history))
        message: Json = {}
        counts: Json = {}
        reason = None
        for chunk in self.transport.stream("/chat/completions", body, self.headers):
            if isinstance(chunk, list) or chunk.get("object") == "error":
                raise self.transport.failure(chunk)
            choices = chunk.get("choices") or ()
            self.about |= {key: value for key, value in chunk.items() if value}
            # Moonshot has the counts in the choice, and Groq in a field of its own.
            for source in (*choices, chunk.get("x_groq") or {}, chunk):
                counts |= {
                    key: value for key, value in (source.get("usage") or {}).items() if value is not None
                }
            for choice in choices:
                if choice.get("error"):
                    raise self.transport.failure(choice)
                reason = _finish_reason(choice) or reason
                add_delta(message, delta := choice.get("delta") or {})
                if text := text_of(delta.get("content")):
                    on_text(text)
        if reason is None:
            raise self.cut_short()
        return self.reply(message, reason, counts)

    def reply(self, message: Json, reason: str, counts: Json) -> Reply:
        usage = self.reported = self.usage(counts)
        self.about["usage"] = counts
        if message.get("refusal"):
            return Reply(message["refusal"], stop="refusal", usage=usage)
        calls: list[ToolCall] = []
        wire_calls: list[Json] = []
        for sent in message.get("tool_calls") or ():
            arguments = as_text(sent["function"].get("arguments"))
            calls.append(call := self.call(sent.get("id"), sent["function"].get("name"), arguments))
            # Servers parse the history's arguments for their template, and reject what is not JSON.
            if call.malformed is not None or not is_json(arguments):
                arguments = encode(call.arguments).decode()
            wire_calls.append(_wire_call(call, arguments) | to_send_back(sent))
            if self.keeps_ids and sent.get("id") and all(sent["id"] != each["id"] for each in wire_calls):
                wire_calls[-1]["id"] = sent["id"]
        reply = Reply(
            usage=usage,
            text=text_of(message.get("content")),
            calls=calls,
            reasoning=reasoning_of(message),
            native={"message": _assistant(message.get("content"), wire_calls) | to_send_back(message)},
        )
        return self.ended(reply, reason)


class OpenAIChat(Chat):
    limit_field = "max_completion_tokens"

    def fields(self, request: Request) -> Json:
        return super().fields(request) | (
            {"prompt_cache_key": cache_key(request)} if self.settings.cache else {}
        )


class DeepSeek(Chat):
    def takes_pictures(self) -> bool:
        return False

    def assistant(self, reply: Reply, native: Json | None) -> Json:
        # Every assistant message must have this field, even one that another model wrote.
        return {"reasoning_content": " ", **super().assistant(reply, native)}

    def fields(self, request: Request) -> Json:
        fields = super().fields(request)
        if fields.get("reasoning_effort") == "none":
            del fields["reasoning_effort"]
            fields["thinking"] = {"type": "disabled"}
        return fields


class Gemini(Chat):
    def assistant(self, reply: Reply, native: Json | None) -> Json:
        message = super().assistant(reply, native)
        if reply.calls and not any("extra_content" in call for call in message["tool_calls"]):
            # Google's documented signature for a call that Gemini did not make.
            unsigned = {
                "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
            }
            first, *rest = message["tool_calls"]
            message["tool_calls"] = [first | unsigned, *rest]
        return message


def _pictures(turn: Message | Result) -> bytes:
    parts = [{"type": "image_url", "image_url": {"url": each}} for each in turn.pictures]
    return _BEFORE_PICTURES + encode(parts)[1:-1] if parts else b""


def _finish_reason(choice: Json) -> str | None:
    """A router may say only "error" or "stop", and have the provider's own word beside that."""
    native = (choice.get("provider_specific_fields") or choice).get("native_finish_reason")
    matters = ending_of(native, calls=True) in ("garbled", "refusal", "fault")
    return native if matters else choice.get("finish_reason")


def _wire_call(call: ToolCall, arguments: str) -> Json:
    function = {"name": portable_name(call.name), "arguments": arguments}
    return {"id": portable_id(call.id), "type": "function", "function": function}


def _assistant(content: Any, calls: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": content or None}
    return message | {"tool_calls": calls} if calls else message
