"""Anthropic's Messages API, as Claude Code speaks it."""

import json

from confucius.events.types import Json, Reply, ToolCall, Usage
from confucius.host.gateway.protocols import defined_tools
from confucius.host.gateway.protocols.base import Exchange, Trouble, event, is_assistants
from confucius.host.gateway.protocols.checked import (
    BadRequest,
    chosen,
    objects,
    parts,
    plain,
    take,
    texts,
    unsupported,
)
from confucius.host.gateway.protocols.toolbox import Offered, output_format
from confucius.host.gateway.protocols.transcript import NOT_BY_REFERENCE, Content, Gathered, Transcript
from confucius.models.adapter import tool_name

_THINKING = ("thinking", "redacted_thinking")
# Claude Code changes this line in mid-conversation, and Bedrock rejects it.
_BILLING = "x-anthropic-billing-header:"
# For another model's reasoning. No signature that an agent sends back is read.
_UNSIGNED = "dW5zaWduZWQ="


class Messages(Exchange):
    def _read(self, fields: Json, transcript: Transcript) -> dict[str, Json]:
        if fields.get("mcp_servers"):
            self._tools.withhold("mcp_servers")
        tools = [own for tool in objects(fields, "tools") if (own := self._add_tool(tool))]
        choice = take(fields, "tool_choice", dict, {})
        named = take(choice, "name", str) if choice.get("type") == "tool" else None
        self._tools.choose("required" if choice.get("type") == "any" else choice.get("type"), named)
        system = []
        for block in parts(fields, "system"):
            if (text := take(block, "text", str)).strip() and not text.startswith(_BILLING):
                transcript.instruct(text)
                system.append((text, _is_marked(block, transcript)))
        _is_marked(fields, transcript)
        self._memory.read(objects(fields, "messages"), transcript, _add_messages, is_assistants)
        config, thinking = take(fields, "output_config", dict, {}), take(fields, "thinking", dict, {})
        form = output_format(take(config, "format", dict, {}))
        wished = {
            "tools": tools,
            **transcript.wished,
            "stop_sequences": texts(fields, "stop_sequences"),
            "output_config": chosen(config, effort=("low", "medium", "high", "xhigh", "max"))
            | ({"format": {"type": "json_schema", "schema": form["schema"]}} if "schema" in form else {}),
        }
        # Even an empty `thinking` is a wish: the model's own default.
        thinks = chosen(
            thinking,
            type=("enabled", "adaptive", "disabled", "between_tools"),
            budget_tokens=int,
            display=("summarized", "omitted"),
        )
        given = {key: value for key, value in wished.items() if value}
        return {"messages": given | chosen(fields, max_tokens=int) | {"thinking": thinks, "system": system}}

    def _add_tool(self, tool: Json) -> Json | None:
        """Gives the tool in Claude's own form."""
        kind = take(tool, "type", str, "custom")
        if kind == "custom":
            offered = Offered(take(tool, "name", str))
            spec = self._tools.add(
                offered, take(tool, "description", str, ""), take(tool, "input_schema", dict)
            )
            own = {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
            return own | chosen(tool, strict=bool, input_examples=list)
        if defined := defined_tools.CLAUDE.get(kind):
            spec = self._tools.add(Offered(take(tool, "name", str)), *defined)
            return {"type": kind, "name": spec.name} | chosen(tool, max_characters=int)
        if kind.startswith(("bash", "text_editor", "memory", "computer", "browser")):
            raise unsupported("tool", kind)
        self._tools.withhold(kind)
        return None

    def _whole(self, reply: Reply, usage: Usage) -> Json:
        content = [block for block in (reply.native or {}).get("content", ()) if block["type"] in _THINKING]
        if reply.reasoning and not content:
            content.append({"type": "thinking", "thinking": reply.reasoning, "signature": _UNSIGNED})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        for call in reply.calls:
            # An input must be an object. With this one, the agent tells the model what it lacks.
            given = call.arguments if call.malformed is None else {"invalid_json": call.malformed}
            name = self._tools.offered(call).name
            content.append({"type": "tool_use", "id": call.id, "name": name, "input": given})
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop)
        return self._message(content, reason or ("tool_use" if reply.calls else "end_turn"), usage)

    def _message(self, content: list[Json], reason: str | None, usage: Usage) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": usage.output,
            },
        }

    def _opening(self, usage: Usage) -> bytes:
        return event("message_start", message=self._message([], None, usage))

    def _ping(self) -> bytes:
        return event("ping")

    def _events(self, whole: Json) -> bytes:
        events = []
        for index, block in enumerate(whole["content"]):
            empty, deltas = _in_pieces(block)
            events.append(event("content_block_start", index=index, content_block=block | empty))
            events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(event("content_block_stop", index=index))
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        return b"".join(
            [*events, event("message_delta", delta=ending, usage=whole["usage"]), event("message_stop")]
        )

    def _error(self, trouble: Trouble, text: str) -> tuple[int, Json]:
        # After a 400, Claude Code asks four more times, each with fewer features.
        status, kind = (403, "permission_error") if trouble == "stop" else (400, "invalid_request_error")
        return status, {"type": "error", "error": {"type": kind, "message": text}}

    def _error_event(self, body: Json) -> bytes:
        return event("error", error=body["error"])

    def _too_long(self, tokens: int, window: int) -> str:
        return f"prompt is too long: {tokens} tokens > {window} maximum"


class MessagesCount(Messages):
    counts_only = True


def _is_marked(block: Json, transcript: Transcript) -> bool:
    mark = take(block, "cache_control", dict, {})
    transcript.wished |= chosen(mark, ttl=("1h",))
    return bool(mark)


def _add_messages(messages: list[Json], transcript: Transcript) -> None:
    for message in messages:
        role, blocks = message.get("role"), parts(message, "content")
        if role == "assistant":
            _add_reply(blocks, transcript)
            continue
        if role not in ("user", "system"):
            raise unsupported("message", role)
        said = []
        for block in blocks:
            _is_marked(block, transcript)
            if block.get("type") == "tool_result":
                failed = block.get("is_error") is True or block.get("status") == "failed"
                output = _content(parts(block, "content"))
                transcript.result(take(block, "tool_use_id", str), output, is_error=failed)
            else:
                said.append(block)
        if role == "system":
            transcript.instruct(_content(said).text)
        elif said:
            transcript.say(_content(said))


def _add_reply(blocks: list[Json], transcript: Transcript) -> None:
    said, thoughts, calls = [], [], []
    for block in blocks:
        kind = block.get("type")
        if kind == "text":
            said.append(take(block, "text", str))
        elif kind == "tool_use":
            name = tool_name(take(block, "name", str))
            calls.append(ToolCall(take(block, "id", str), name, plain(take(block, "input", dict))))
        elif kind not in _THINKING:
            raise unsupported("content", kind)
        elif thought := take(block, "thinking", str, ""):
            thoughts.append(thought)
    transcript.reply("".join(said), "\n\n".join(thoughts), calls)


def _content(blocks: list[Json]) -> Content:
    gathered = Gathered()
    for block in blocks:
        kind = block.get("type")
        if kind == "text":
            gathered.texts.append(take(block, "text", str))
        elif kind == "tool_reference":  # every tool is offered from the start
            gathered.texts.append(f"The tool {tool_name(take(block, 'tool_name', str))} is ready to use.")
        elif kind not in ("image", "document"):
            raise unsupported("content", kind)
        elif (source := take(block, "source", dict)).get("type") == "text":
            gathered.texts.append(take(source, "data", str))
        elif source.get("type") == "base64":
            gathered.add_file(f"data:{take(source, 'media_type', str)};base64,{take(source, 'data', str)}")
        else:
            raise BadRequest(NOT_BY_REFERENCE)
    return gathered.content()


def _in_pieces(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block starts without, and the deltas that fill them."""
    if block["type"] == "tool_use":
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    keys = [key for key in ("text", "thinking", "signature") if key in block]
    return dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]
