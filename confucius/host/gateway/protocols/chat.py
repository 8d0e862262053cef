"""Chat Completions, as opencode, mini-swe-agent and most other agents speak it."""

from confucius.events.types import Json, Reply, ToolCall, Usage
from confucius.host.gateway.protocols.base import Exchange, encode, is_assistants
from confucius.host.gateway.protocols.checked import (
    BadRequest,
    chosen,
    objects,
    parts,
    take,
    texts,
    unsupported,
)
from confucius.host.gateway.protocols.toolbox import Offered, free_form_input, output_format
from confucius.host.gateway.protocols.transcript import (
    Content,
    Gathered,
    Transcript,
    written_arguments,
    written_call,
)
from confucius.models.adapter import tool_name

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Chat(Exchange):
    _counts_usage = False

    def _read(self, fields: Json, transcript: Transcript) -> dict[str, Json]:
        if take(fields, "n", int, 1) != 1:
            raise BadRequest("The gateway gives one reply to a request. Leave out `n`.")
        if fields.get("functions"):
            raise BadRequest("The gateway takes `tools`, not `functions`.")
        self._counts_usage = take(take(fields, "stream_options", dict, {}), "include_usage", bool, False)
        if fields.get("web_search_options") is not None:
            self._tools.withhold("web_search_options")
        for tool in objects(fields, "tools"):
            self._add_tool(tool)
        self._memory.read(objects(fields, "messages"), transcript, _add_messages, is_assistants)
        if isinstance(choice := fields.get("tool_choice"), dict):
            kind = take(choice, "type", str)
            inner = take(choice, kind, dict)
            self._tools.choose(
                inner.get("mode"), None if kind == "allowed_tools" else take(inner, "name", str)
            )
        else:
            self._tools.choose(choice)
        return _wished(fields)

    def _add_tool(self, tool: Json) -> None:
        kind = take(tool, "type", str, "function")
        if kind not in ("function", "custom"):
            self._tools.withhold(kind)
            return
        inner = take(tool, kind, dict)
        offered, description = Offered(take(inner, "name", str), kind), take(inner, "description", str, "")
        if kind == "function":
            self._tools.add(offered, description, take(inner, "parameters", dict, {}))
        else:
            grammar = take(take(inner, "format", dict, {}), "grammar", dict, {})
            self._tools.add_free_form(offered, description, grammar)

    def _whole(self, reply: Reply, usage: Usage) -> Json:
        message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = list(map(self._call, reply.calls))
        reason = {"length": "length", "refusal": "content_filter"}.get(reply.stop)
        reason = reason or ("tool_calls" if reply.calls else "stop")
        return self._head("chat.completion") | {
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            },
        }

    def _call(self, call: ToolCall) -> Json:
        name, kind, _ = self._tools.offered(call)
        given = (
            {"input": free_form_input(call)} if kind == "custom" else {"arguments": written_arguments(call)}
        )
        return {"id": call.id, "type": kind, kind: {"name": name, **given}}

    def _opening(self, usage: Usage) -> bytes:
        return self._chunk({"role": "assistant"})

    def _ping(self) -> bytes:
        # Not a comment, which never reaches a client's own watch on its chunks.
        return self._chunk({})

    def _events(self, whole: Json) -> bytes:
        choice = whole["choices"][0]
        message = choice["message"]
        deltas = [{key: message[key]} for key in ("reasoning_content", "content") if message.get(key)]
        deltas += [
            {"tool_calls": [{"index": n, **call}]} for n, call in enumerate(message.get("tool_calls", ()))
        ]
        chunks = [*map(self._chunk, deltas), self._chunk({}, choice["finish_reason"])]
        if self._counts_usage:
            chunks.append(
                _data(self._head("chat.completion.chunk") | {"choices": [], "usage": whole["usage"]})
            )
        return b"".join(chunks) + b"data: [DONE]\n\n"

    def _error_event(self, body: Json) -> bytes:
        return _data(body)

    def _chunk(self, delta: Json, reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return _data(self._head("chat.completion.chunk") | {"choices": [choice]})

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self._id}", "object": kind, "created": self._created, "model": self._model}


def _wished(fields: Json) -> dict[str, Json]:
    """Also for Responses, which is how OpenAI's own models are asked."""
    chat, responses = (chosen(fields, parallel_tool_calls=bool) for _ in range(2))
    if effort := chosen(fields, reasoning_effort=EFFORTS).get("reasoning_effort"):
        chat["reasoning_effort"], responses["reasoning"] = effort, {"effort": effort}
    if stop := texts(fields, "stop"):
        chat["stop"] = stop
    given = take(fields, "response_format", dict, {})
    if form := output_format(take(given, "json_schema", dict, {}) | {"type": given.get("type")}):
        details = {key: value for key, value in form.items() if key != "type"}
        chat["response_format"] = {"type": form["type"]} | ({"json_schema": details} if details else {})
        responses["text"] = {"format": form}
    return {"chat": chat, "responses": responses}


def _add_messages(messages: list[Json], transcript: Transcript) -> None:
    for message in messages:
        role, content = message.get("role"), _content(message)
        if role == "tool":
            transcript.result(take(message, "tool_call_id", str), content)
        elif role == "assistant":
            reasoning = take(message, "reasoning_content", str, "") or take(message, "reasoning", str, "")
            transcript.reply(content.text, reasoning, list(map(_call, objects(message, "tool_calls"))))
        elif role == "user":
            transcript.say(content)
        elif role in ("system", "developer"):
            transcript.instruct(content.text)
        else:
            raise unsupported("message", role)


def _content(message: Json) -> Content:
    gathered = Gathered()
    for part in parts(message, "content"):
        kind = take(part, "type", str)
        if kind in ("text", "refusal"):
            gathered.texts.append(take(part, kind, str))
        elif kind == "image_url":
            gathered.add_file(take(take(part, kind, dict), "url", str))
        elif kind == "file":
            gathered.add_file(take(take(part, kind, dict), "file_data", str, ""))
        else:
            raise unsupported("content", kind)
    return gathered.content()


def _call(call: Json) -> ToolCall:
    kind = "custom" if call.get("type") == "custom" else "function"
    call_id, inner = take(call, "id", str), take(call, kind, dict)
    name = tool_name(take(inner, "name", str))
    if kind == "custom":
        return ToolCall(call_id, name, {"input": take(inner, "input", str)})
    return written_call(call_id, name, take(inner, "arguments", str, ""))


def _data(value: Json) -> bytes:
    return b"data: %s\n\n" % encode(value)
