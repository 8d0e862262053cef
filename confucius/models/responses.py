"""OpenAI's Responses API, also on Azure. Nothing is stored on the server: each request holds the history."""

import json
import re
from collections.abc import Mapping

from confucius.events.types import Json, Message, Reply, Result, ToolCall, ToolSpec, Turn, Usage
from confucius.models.adapter import (
    Adapter,
    cache_key,
    encode,
    inclusive_usage,
    never_blank,
    portable_id,
    portable_name,
    tool_name,
)
from confucius.models.base import OnText, Request
from confucius.models.providers import CHAT_ERA

# The calls of the tools that OpenAI defines and an agent runs, each with the field that holds its arguments.
DEFINED = {"shell_call": "action", "apply_patch_call": "operation"}
CALLS = ("function_call", "custom_tool_call", *DEFINED)
_KNOWS_APPLY_PATCH = r"gpt-(5\.[1-9]|[6-9])"


class Responses(Adapter):
    protocol = "responses"
    # For the reply that was converted last: each call's id -> its type, which its result's must match.
    _kinds: Mapping[str, str] = {}

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        items: list[Json]
        if isinstance(turn, Message):
            role = "developer" if turn.source == "system" else "user"
            items = [{"role": role, "content": _content(turn.text, turn.pictures)}]
        elif isinstance(turn, Result):
            call_id = portable_id(turn.call_id)
            kind = self._kinds.get(call_id, "function_call")
            items = [{"type": f"{kind}_output", "call_id": call_id, **_output(kind, turn)}]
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
        if isinstance(turn, Reply):
            self._kinds = {item["call_id"]: item["type"] for item in items if "call_id" in item}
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
            fields["tools"] = [self._tool(tool, request) for tool in request.tools]
            if request.forbids_calls:
                fields["tool_choice"] = "none"
        fields |= request.wished(self.protocol)
        if not self.model.startswith(CHAT_ERA):
            fields["include"] = ["reasoning.encrypted_content"]
        if settings.effort:
            fields["reasoning"] = fields.get("reasoning", {}) | {"effort": settings.effort}
        if settings.max_tokens:
            fields["max_output_tokens"] = settings.max_tokens
        if settings.cache:
            fields["prompt_cache_key"] = cache_key(request)
        else:
            fields.pop("prompt_cache_options", None)
        return fields

    def _tool(self, tool: ToolSpec, request: Request) -> Json:
        """Our `apply_patch` goes as the tool that GPT was trained on, unless it has the user's own description."""
        if (
            tool.name == "apply_patch"
            and list(tool.parameters.get("properties", ())) == ["type", "path", "diff"]
            and re.match(_KNOWS_APPLY_PATCH, self.model)
            and not (request.wishes or tool.name in self.settings.tool_descriptions)
        ):
            return {"type": "apply_patch"}
        # Strict mode would make every optional input a required one.
        return {"type": "function", **vars(tool), "strict": False}

    def _reply(self, items: list[Json], response: Json) -> Reply:
        usage = _usage(response)
        reason = (response.get("incomplete_details") or {}).get("reason")
        refusal = "".join(_text(item, "refusal") for item in items if item["type"] == "message")
        if refusal or reason == "content_filter":
            return Reply(refusal or f"{self.name} refused to answer ({reason}).", stop="refusal", usage=usage)
        calls, output = [], []
        for item in items:
            if item["type"] in CALLS:
                calls.append(call := self._call(item))
                named = (
                    {} if item["type"] in DEFINED else {"name": portable_name(str(item.get("name") or ""))}
                )
                output.append({**item, "call_id": portable_id(call.id), **named})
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

    def _call(self, item: Json) -> ToolCall:
        kind, name, arguments = item["type"], item.get("name"), item.get("arguments") or ""
        if kind in DEFINED:
            name, arguments = kind.removesuffix("_call"), json.dumps(item[DEFINED[kind]])
        elif kind == "custom_tool_call":
            arguments = json.dumps({"input": item.get("input") or ""})
        if namespace := item.get("namespace"):
            name = tool_name(str(name), namespace)
        return self.call(item.get("call_id"), name, arguments)


def _content(text: str, pictures: list[str]) -> str | list[Json]:
    if not pictures:
        return never_blank(text)
    said = [{"type": "input_text", "text": text}] if text.strip() else []
    return said + [{"type": "input_image", "image_url": each} for each in pictures]


def _output(kind: str, result: Result) -> Json:
    if kind == "apply_patch_call":
        return {"status": "failed" if result.is_error else "completed", "output": result.output}
    if kind != "shell_call":
        return {"output": _content(result.output, result.pictures)}
    return {"output": _shell_outputs(result.output)}


def _shell_outputs(text: str) -> list[Json]:
    """The gateway writes them as JSON, but an agent may have answered with any text."""
    try:
        given = [
            (each["stdout"], each["stderr"], each["outcome"].get("exit_code")) for each in json.loads(text)
        ]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        given = [(text, "", 0)]
    return [
        {
            "stdout": str(out),
            "stderr": str(errors),
            "outcome": {"type": "exit", "exit_code": code} if type(code) is int else {"type": "timeout"},
        }
        for out, errors, code in given
    ]


def _usage(response: Json) -> Usage:
    counts = response.get("usage") or {}
    return inclusive_usage(
        counts.get("input_tokens", 0), counts.get("input_tokens_details"), counts.get("output_tokens", 0)
    )


def _text(message: Json, key: str = "text") -> str:
    return "".join(part.get(key) or "" for part in message.get("content") or [])
