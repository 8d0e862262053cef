"""OpenAI's Responses API, also on Azure. Nothing is stored on the server: each request holds the history."""

from confucius.events.types import Json, Message, Reply, Result, Turn, Usage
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
from confucius.models.providers import CHAT_ERA


class Responses(Adapter):
    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        items: list[Json]
        if isinstance(turn, Message):
            items = [{"role": "user", "content": never_blank(turn.text)}]
        elif isinstance(turn, Result):
            output = never_blank(turn.output)
            items = [{"type": "function_call_output", "call_id": portable_id(turn.call_id), "output": output}]
        elif native:
            items = native["output"]
        else:
            items = [{"role": "assistant", "content": turn.text}] if turn.text.strip() else []
            items += [
                {
                    "type": "function_call",
                    "call_id": portable_id(call.id),
                    "name": portable_name(call.name),
                    "arguments": encode(call.arguments).decode(),
                }
                for call in turn.calls
            ]
        return "assistant" if isinstance(turn, Reply) else "user", encode(items)[1:-1]

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        body = self.body(self._fields(request), "input", history)
        items: list[Json] = []
        response: Json | None = None
        for event in self.transport.stream("/responses", body):
            kind = event.get("type")
            if kind == "response.output_text.delta":
                on_text(event["delta"])
            elif kind == "response.output_item.done":
                items.append(event["item"])
            elif kind in ("response.completed", "response.incomplete"):
                response = self.about = event["response"]
            elif kind == "response.failed":
                self.reported, self.about = _usage(event["response"]), event["response"]
                raise self.transport.failure(event["response"].get("error"))
            elif kind == "error":
                raise self.transport.failure(event)
        if response is None:
            raise self.cut_short()
        # An item that was cut off may have had no event of its own.
        return self._reply(items + (response.get("output") or [])[len(items) :], response)

    def _fields(self, request: Request) -> Json:
        settings = self.settings
        fields: Json = {"model": self.model, "stream": True, "store": False}
        if request.system.strip():
            fields["instructions"] = request.system
        if request.tools:
            # Strict mode would make every optional input a required one.
            fields["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
            if request.purpose == "summary":
                fields["tool_choice"] = "none"
        if not self.model.startswith(CHAT_ERA):
            fields["include"] = ["reasoning.encrypted_content"]
        if settings.effort:
            fields["reasoning"] = {"effort": settings.effort}
        if settings.max_tokens:
            fields["max_output_tokens"] = settings.max_tokens
        if settings.cache:
            fields["prompt_cache_key"] = cache_key(request)
        return fields

    def _reply(self, items: list[Json], response: Json) -> Reply:
        usage = _usage(response)
        reason = (response.get("incomplete_details") or {}).get("reason")
        refusal = "".join(_text(item, "refusal") for item in items if item["type"] == "message")
        if refusal or reason == "content_filter":
            return Reply(refusal or f"{self.name} refused to answer ({reason}).", stop="refusal", usage=usage)
        calls, output = [], []
        for item in items:
            if item["type"] == "function_call":
                call = self.call(item.get("call_id"), item.get("name"), item.get("arguments") or "")
                calls.append(call)
                output.append({**item, "call_id": portable_id(call.id), "name": portable_name(call.name)})
            elif item["type"] != "message" or _text(item).strip():
                output.append(item)
        # The API takes no reasoning without the item that it led to.
        while output and output[-1]["type"] == "reasoning":
            output.pop()
        thoughts = [item for item in items if item["type"] == "reasoning"]
        phases = {item.get("phase") for item in output if item["type"] == "message"}
        only_remarks = not calls and "commentary" in phases and "final_answer" not in phases
        return Reply(
            text="\n\n".join(_text(item) for item in output if item["type"] == "message"),
            calls=calls,
            reasoning="\n\n".join(
                part["text"] for item in thoughts for part in item.get("content") or item.get("summary") or []
            ),
            stop="length" if response.get("status") == "incomplete" else "paused" if only_remarks else "done",
            usage=usage,
            native={"output": output},
        )


def _usage(response: Json) -> Usage:
    counts = response.get("usage") or {}
    return inclusive_usage(
        counts.get("input_tokens", 0), counts.get("input_tokens_details"), counts.get("output_tokens", 0)
    )


def _text(message: Json, key: str = "text") -> str:
    return "".join(part.get(key) or "" for part in message.get("content") or [])
