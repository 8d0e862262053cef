"""OpenAI's Responses API, as Codex speaks it. Nothing is stored, so each request holds the whole history."""

import json
from collections.abc import Iterator

from confucius.events.types import Json, Reply, ToolCall, Usage
from confucius.host.gateway.protocols import defined_tools
from confucius.host.gateway.protocols.base import Exchange, event, is_assistants
from confucius.host.gateway.protocols.chat import EFFORTS
from confucius.host.gateway.protocols.checked import (
    BadRequest,
    chosen,
    objects,
    parts,
    plain,
    take,
    unsupported,
)
from confucius.host.gateway.protocols.toolbox import Offered, free_form_input, output_format, withheld
from confucius.host.gateway.protocols.transcript import (
    Content,
    Gathered,
    Transcript,
    written_arguments,
    written_call,
)
from confucius.models.adapter import tool_name
from confucius.models.responses import CALLS, DEFINED

_STORED = ("previous_response_id", "conversation", "prompt", "background")
_ASIDES = ("additional_tools", "configuration_update")
_RESULTS = {f"{kind}_output" for kind in CALLS}
# A reply's items come in this order, so an earlier kind, or a second message, begins another reply.
_REASONING, _MESSAGE, _CALL = 1, 2, 3


class Responses(Exchange):
    _sequence = 0

    def _read(self, fields: Json, transcript: Transcript) -> dict[str, Json]:
        if stored := next(filter(fields.get, _STORED), None):
            raise BadRequest(f"The gateway stores nothing. Leave out `{stored}`, and send the whole history.")
        given = fields.get("input")
        items = [{"role": "user", "content": given}] if type(given) is str else objects(fields, "input")
        lists = [fields, *(item for item in items if item.get("type") == "additional_tools")]
        tools = [own for each in lists for tool in objects(each, "tools") if (own := self._add_tool(tool))]
        self._choose(fields.get("tool_choice"))
        transcript.instruct(take(fields, "instructions", str, ""))
        self._memory.read(items, transcript, _add_items, _is_in_reply)
        text = take(fields, "text", dict, {})
        form = output_format(take(text, "format", dict, {}))
        wished = {
            "tools": tools,
            "reasoning": chosen(
                take(fields, "reasoning", dict, {}) | transcript.wished,
                effort=EFFORTS,
                summary=("auto", "concise", "detailed"),
                context=("auto", "current_turn", "all_turns"),
            ),
            "text": chosen(text, verbosity=("low", "medium", "high")) | ({"format": form} if form else {}),
            "prompt_cache_options": chosen(
                take(fields, "prompt_cache_options", dict, {}), ttl=("30m", "12h")
            ),
        }
        rest = chosen(fields, parallel_tool_calls=bool, max_output_tokens=int)
        return {"responses": {key: value for key, value in wished.items() if value} | rest}

    def _choose(self, choice: object) -> None:
        if not isinstance(choice, dict):
            return self._tools.choose(choice)
        if (kind := take(choice, "type", str)) == "allowed_tools":
            return self._tools.choose(choice.get("mode"))
        if kind in ("function", "custom"):
            return self._tools.choose("required", take(choice, "name", str))
        if kind not in defined_tools.OPENAI:
            raise withheld(kind)
        return self._tools.choose("required", kind)

    def _add_tool(self, tool: Json, namespace: str = "") -> Json | None:
        """Gives the tool in OpenAI's own form."""
        kind, description = take(tool, "type", str), take(tool, "description", str, "")
        if kind in ("function", "custom"):
            offered = Offered(take(tool, "name", str), kind, namespace)
            own = {"type": kind, "name": tool_name(offered.name), "description": description}
            if kind == "function":
                spec = self._tools.add(offered, description, take(tool, "parameters", dict, {}))
                return own | {"parameters": spec.parameters, "strict": tool.get("strict") is True}
            grammar = chosen(take(tool, "format", dict, {}), syntax=("lark", "regex"), definition=str)
            self._tools.add_free_form(offered, description, grammar)
            return own | ({"format": {"type": "grammar", **grammar}} if len(grammar) == 2 else {})
        if namespace or kind in ("local_shell", "computer", "computer_use_preview"):
            raise unsupported("tool", kind)
        if kind == "namespace":
            name = tool_name(given := take(tool, "name", str))
            inner = [self._add_tool(each, given or name) for each in objects(tool, "tools")]
            return {"type": kind, "name": name, "description": description, "tools": inner} if inner else None
        # A shell anywhere else is the provider's.
        if kind in defined_tools.OPENAI and take(tool, "environment", dict, {}).get("type") in (
            None,
            "local",
        ):
            self._tools.add(Offered(kind, kind), *defined_tools.OPENAI[kind])
            return {"type": kind} | ({"environment": {"type": "local"}} if kind == "shell" else {})
        self._tools.withhold(kind)
        return None

    def _whole(self, reply: Reply, usage: Usage) -> Json:
        own = {item["type"]: item for item in (reply.native or {}).get("output", ())}
        items = []
        if reply.reasoning or "reasoning" in own:
            summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
            sealed = chosen(own.get("reasoning", {}), id=str, encrypted_content=str)
            items.append({"type": "reasoning", "id": f"rs_{self._id}", "summary": summary} | sealed)
        # Even a blank reply has an item, or the agent's next request would look like this one again.
        if reply.text or not (reply.calls or items):
            items.append(
                {
                    "type": "message",
                    "id": f"msg_{self._id}",
                    "role": "assistant",
                    "status": "completed",
                    "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
                }
                | chosen(own.get("message", {}), phase=str)
            )
        items += [self._call(call, number) for number, call in enumerate(reply.calls)]
        cut = reply.stop == "length"
        return self._response("incomplete" if cut else "completed") | {
            "output": items,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read,
                    "cache_write_tokens": usage.cache_write,
                },
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt + usage.output,
            },
        }

    def _call(self, call: ToolCall, number: int) -> Json:
        name, kind, namespace = self._tools.offered(call)
        named = {"name": name} | ({"namespace": namespace} if namespace else {})
        item: Json
        if kind == "function":
            item = {"type": "function_call", "id": "fc", **named, "arguments": written_arguments(call)}
        elif kind == "custom":
            item = {"type": "custom_tool_call", "id": "ctc", **named, "input": free_form_input(call)}
        else:
            item = {"type": f"{kind}_call", "id": kind, DEFINED[f"{kind}_call"]: call.arguments}
        return item | {"id": f"{item['id']}_{self._id}{number}", "call_id": call.id, "status": "completed"}

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "output": [],
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

    def _opening(self, usage: Usage) -> bytes:
        return self._event("created", response=self._response("in_progress"))

    def _ping(self) -> bytes:
        return self._event("in_progress", response=self._response("in_progress"))

    def _events(self, whole: Json) -> bytes:
        events = []
        for index, item in enumerate(whole["output"]):
            empty = {
                key: type(item[key])() for key in ("summary", "content", "arguments", "input") if key in item
            }
            events.append(self._event("output_item.added", output_index=index, item=item | empty))
            place = {"item_id": item["id"], "output_index": index}
            events += [self._event(kind, **place, **fields) for kind, fields in _in_pieces(item)]
            events.append(self._event("output_item.done", output_index=index, item=item))
        return b"".join([*events, self._event(whole["status"], response=whole)])

    def _error_event(self, body: Json) -> bytes:
        # Codex reads the response's error, and asks again after any code that it does not know.
        # OpenAI's SDK raises only for an error beside the response.
        error = body["error"] | {"code": body["error"]["code"] or "invalid_prompt"}
        return self._event("failed", response=self._response("failed") | {"error": error}, error=error)

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence += 1
        return event(f"response.{kind}", sequence_number=self._sequence - 1, **fields)


class ResponsesCount(Responses):
    counts_only = True


def _add_items(items: list[Json], transcript: Transcript) -> None:
    history = _History(transcript)
    for item in items:
        history.add(item)
    history.end_reply()


def _is_in_reply(item: Json) -> bool:
    """Whether the item leaves a reply open."""
    kind = item.get("type") or "message"
    return is_assistants(item) if kind == "message" else kind in (*CALLS, "reasoning", *_ASIDES)


class _History:
    """Gathers each reply from its items."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._stage, self._text, self._thought = 0, "", ""
        self._calls: list[ToolCall] = []

    def add(self, item: Json) -> None:
        kind, role = take(item, "type", str, "message"), item.get("role")
        if kind == "reasoning":
            self._reach(_REASONING)
            thoughts = objects(item, "content") or objects(item, "summary")
            self._thought += "\n\n".join(take(part, "text", str) for part in thoughts)
        elif kind in CALLS:
            self._reach(_CALL)
            self._calls.append(_call(kind, item))
        elif kind == "message" and role == "assistant":
            self._reach(_MESSAGE)
            self._text += _content(item, "content").text
        elif kind == "configuration_update":
            self._transcript.wished = take(item, "reasoning", dict, {})
        elif kind not in _ASIDES:
            self.end_reply()
            self._add_other(kind, role, item)

    def end_reply(self) -> None:
        if self._stage:
            self._transcript.reply(self._text, self._thought, self._calls)
            self._stage, self._text, self._thought, self._calls = 0, "", "", []

    def _reach(self, stage: int) -> None:
        if stage <= self._stage < _CALL:
            self.end_reply()
        self._stage = max(stage, self._stage)

    def _add_other(self, kind: str, role: object, item: Json) -> None:
        if kind in _RESULTS:
            shell = kind == "shell_call_output"
            output = _shell_output(item) if shell else _content(item, "output")
            self._transcript.result(
                take(item, "call_id", str), output, is_error=item.get("status") == "failed"
            )
        elif kind != "message":
            raise unsupported("input item", kind)
        elif role == "user":
            self._transcript.say(_content(item, "content"))
        elif role in ("system", "developer"):
            self._transcript.instruct(_content(item, "content").text)
        else:
            raise unsupported("message", role)


def _call(kind: str, item: Json) -> ToolCall:
    call_id = take(item, "call_id", str)
    if kind in DEFINED:
        return ToolCall(call_id, kind.removesuffix("_call"), plain(take(item, DEFINED[kind], dict)))
    name = tool_name(take(item, "name", str), take(item, "namespace", str, ""))
    if kind == "custom_tool_call":
        return ToolCall(call_id, name, {"input": take(item, "input", str)})
    return written_call(call_id, name, take(item, "arguments", str, ""))


def _content(item: Json, key: str) -> Content:
    gathered = Gathered()
    for part in parts(item, key):
        kind = part.get("type")
        if kind in ("text", "input_text", "output_text", "refusal"):
            gathered.texts.append(take(part, "refusal" if kind == "refusal" else "text", str))
        elif kind in ("input_image", "input_file"):
            gathered.add_file(take(part, "image_url" if kind == "input_image" else "file_data", str, ""))
        else:
            raise unsupported("content", kind)
    return gathered.content()


def _shell_output(item: Json) -> Content:
    """As JSON, which any model can read, and which OpenAI's own gets back as it was."""
    outputs = [
        chosen(each, stdout=str, stderr=str)
        | {"outcome": chosen(take(each, "outcome", dict), type=("exit", "timeout"), exit_code=int)}
        for each in objects(item, "output")
    ]
    return Content(json.dumps(outputs, ensure_ascii=False), [])


def _in_pieces(item: Json) -> Iterator[tuple[str, Json]]:
    """The events between an item's first and its last."""
    if item["type"] == "function_call":
        yield "function_call_arguments.delta", {"delta": item["arguments"]}
        yield "function_call_arguments.done", {"arguments": item["arguments"]}
    elif item["type"] == "custom_tool_call":
        yield "custom_tool_call_input.delta", {"delta": item["input"]}
        yield "custom_tool_call_input.done", {"input": item["input"]}
    for key, frame, text, place in (
        ("summary", "reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0}),
        ("content", "content_part", "output_text", {"content_index": 0}),
    ):
        for part in item.get(key, ()):
            scores: Json = {"logprobs": []} if key == "content" else {}
            yield f"{frame}.added", {**place, "part": part | {"text": ""}}
            yield f"{text}.delta", {**place, **scores, "delta": part["text"]}
            yield f"{text}.done", {**place, **scores, "text": part["text"]}
            yield f"{frame}.done", {**place, "part": part}
