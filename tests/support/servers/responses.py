"""OpenAI's Responses API with `store: false`, and Azure's copy of it."""

import json
import re
from dataclasses import replace

from tests.support.servers.seen import Block, Reject, check_functions, check_pairing, picture
from tests.support.servers.server import KEY, Server, halves

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_FIELDS = {
    *("model", "input", "instructions", "stream", "store", "tools", "tool_choice", "include", "reasoning"),
    *("max_output_tokens", "prompt_cache_key", "temperature", "top_p", "parallel_tool_calls", "service_tier"),
    *("prompt_cache_options", "text"),
}
# Each kind of call, with the field that holds what the model wrote.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "shell_call": "action",
    "apply_patch_call": "operation",
}


def openai_error(kind, seen, message):
    given = seen.headers.get("authorization") or seen.headers.get("api-key")
    status, label, code, text = {
        "invalid": (400, "invalid_request_error", None, message),
        "stale": (400, "invalid_request_error", "invalid_encrypted_content", message),
        "overflow": (
            400,
            "invalid_request_error",
            "context_length_exceeded",
            "Your input exceeds the window.",
        ),
        "bad_key": (401, "invalid_request_error", "invalid_api_key", f"Incorrect API key provided: {given}"),
        "unknown_model": (404, "invalid_request_error", "model_not_found", "The model does not exist."),
        "throttle": (429, "tokens", "rate_limit_exceeded", "Limit on tokens per min: the input is too long."),
        "spend_cap": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
        "error": (500, "server_error", None, "The server had an error while processing your request."),
        "overloaded": (503, "server_error", None, "The engine is currently overloaded."),
    }[kind]
    return status, {"error": {"message": text, "type": label, "param": None, "code": code}}, {}


class OpenAI(Server):
    provider, model = "openai", "gpt-6.2-sol"
    paths = ("/v1/responses",)
    closing_events = 2

    def variables(self):
        return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{self.url}/v1"}

    def authorized(self, seen):
        return seen.headers.get("authorization") == f"Bearer {KEY}"

    def parse(self, seen, body):
        if seen.path.partition("?")[0] not in self.paths or body["model"] != self.model:
            raise Reject(f"Not found: {body['model']} at {seen.path}", "unknown_model")
        if extra := body.keys() - _FIELDS:
            raise Reject(f"Unknown parameter: '{min(extra)}'.")
        if body.get("store") is not False or not body.get("stream"):
            raise Reject("This server only streams, and stores nothing.")
        if body.keys() & {"temperature", "top_p"} and body.get("reasoning", {}).get("effort") != "none":
            raise Reject("Unsupported parameter: 'temperature' is not supported with this model.")
        tools = _tools(body)
        check_functions([(name.replace(".", "-"), tool.get("parameters")) for name, tool in tools.items()])
        for tool in tools.values():
            schema = tool.get("parameters")
            if (
                schema
                and tool.get("strict") is not False
                and set(schema.get("required", ())) != set(schema["properties"])
            ):
                raise Reject("Invalid schema for function: a strict tool's 'required' must have every key.")
        seen.summary = body.get("tool_choice") == "none"
        seen.tools = list(tools)
        seen.blocks = [
            Block("system", "tools", json.dumps(body.get("tools", []))),
            Block("system", "text", body.get("instructions", "")),
            *map(_block, body["input"]),
        ]
        _check_reasoning(body["input"])
        kinds = {item["call_id"]: item["type"] for item in body["input"] if item.get("type") in _CALLS}
        for item in body["input"]:
            if item.get("call_id") in kinds and not item["type"].startswith(kinds[item["call_id"]]):
                raise Reject(f"No tool call found for {item['type']} with call_id {item['call_id']}.")
        check_pairing(
            seen.blocks,
            "No tool output found for function call {}.",
            "No tool call found for function call output with call_id {}.",
        )

    def cache(self, seen, body, prefixes, totals):
        usage = super().cache(seen, body, prefixes, totals)
        return (
            replace(usage, input=0, cache_write=usage.input) if totals[-1] >= self.smallest_cached else usage
        )

    def answer(self, seen, body, say):
        # An item's id names the reasoning that led to it, which must come back with it.
        thought = f"rs_{self.serial()}" if say.thinking is not None else ""
        items = []
        if thought:
            summary = [{"type": "summary_text", "text": say.thinking}]
            items.append(
                {
                    "type": "reasoning",
                    "id": thought,
                    "summary": summary,
                    "encrypted_content": _sealed(thought),
                }
            )
        if say.text or say.stop == "refusal":
            content = {"type": "output_text", "text": say.text, "annotations": []}
            items.append(
                {
                    "type": "message",
                    "id": f"msg_{self.serial()}-{thought}",
                    "role": "assistant",
                    "phase": say.phase or ("commentary" if say.calls else "final_answer"),
                    "content": [
                        {"type": "refusal", "refusal": "I cannot."} if say.stop == "refusal" else content
                    ],
                }
            )
        for call in say.calls:
            ids = {"id": f"fc_{self.serial()}-{thought}", "call_id": self.call_id("call", call, seen)}
            items.append(ids | _call_item(call, _tools(body)))
        status = "incomplete" if say.stop == "length" else "completed"
        usage = seen.usage
        response = {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if say.stop == "length" else None,
            "output": items,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read,
                    "cache_write_tokens": usage.cache_write,
                },
                "output_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
            },
        }
        return [
            {"type": "response.created", "response": {"status": "in_progress", "output": []}},
            *(event for index, item in enumerate(items) for event in _item_events(index, item)),
            {"type": f"response.{status}", "response": response},
        ]

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def stream_error(self):
        error = {"code": "server_error", "message": "An error occurred while processing your request."}
        return self.frame({"type": "response.failed", "response": {"status": "failed", "error": error}})

    def error(self, kind, seen, message):
        return openai_error(kind, seen, message)


class Azure(OpenAI):
    provider = "azure"
    paths = ("/openai/v1/responses", "/openai/responses")

    def variables(self):
        return {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": self.url}

    def authorized(self, seen):
        return seen.headers.get("api-key") == KEY or super().authorized(seen)

    def stream_error(self):
        return self.frame({"type": "error", "code": "rate_limit_exceeded", "message": "Too many tokens."})


def _tools(body):
    """By the name that a script calls each: `namespace.name`, or the type of one that OpenAI defines."""
    tools = {}
    for tool in body.get("tools", ()):
        if tool["type"] == "namespace":
            tools |= {f"{tool['name']}.{each['name']}": each for each in tool["tools"]}
        elif "." in (name := tool.get("name", tool["type"])) or name in tools:
            raise Reject(f"Invalid 'tools': the name {name!r} repeats, or does not match the pattern.")
        else:
            tools[name] = tool
    return tools


def _call_item(call, tools):
    """A script gives a free-form tool's text as the argument `input`."""
    kind = tools.get(call.name, {}).get("type", "function")
    namespace, _, name = call.name.rpartition(".") if call.name in tools else ("", "", call.name)
    named = {"name": name} | ({"namespace": namespace} if namespace else {})
    if kind == "function":
        return {"type": "function_call", **named, "arguments": call.text}
    if kind == "custom":
        return {"type": "custom_tool_call", **named, "input": call.arguments["input"]}
    return {"type": f"{kind}_call", _CALLS[f"{kind}_call"]: call.arguments}


def _text(content):
    if isinstance(content, str):
        return content
    error = "The image data you provided does not represent a valid image."
    return "".join(
        picture(part["image_url"], error) if "image_url" in part else part["text"] for part in content
    )


def _sealed(reasoning_id):
    return f"sealed:{hash(reasoning_id)}"


def _block(item):
    kind = item.get("type", "message")
    if kind == "reasoning":
        if item.get("encrypted_content") != _sealed(item["id"]):
            raise Reject(f"The encrypted content for item {item['id']} could not be verified.", "stale")
        return Block("assistant", "thinking", item["summary"][0]["text"], item["encrypted_content"])
    if kind in _CALLS:
        if not _NAME.fullmatch(name := item.get("name", kind)) or len(item["call_id"]) > 64:
            raise Reject("Invalid 'input': a function call's name or call_id does not match its pattern.")
        return Block("assistant", "call", f"{name} {item[_CALLS[kind]]}", item["call_id"])
    if kind == "shell_call_output":
        return Block("user", "result", "".join(each["stdout"] for each in item["output"]), item["call_id"])
    if kind.removesuffix("_output") in _CALLS:
        return Block("user", "result", _text(item["output"]), item["call_id"])
    if "id" in item and "phase" not in item:
        raise Reject(f"Item '{item['id']}' came back without its phase.")
    if not (text := _text(item["content"])).strip():
        raise Reject("Invalid 'input': a message is empty.")
    return Block(item["role"], "text", text)


def _check_reasoning(items):
    thought = None
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            thought = item["id"]
            if not following.get("id", "").endswith(f"-{thought}"):
                raise Reject(f"Item '{thought}' of type 'reasoning' was provided without its following item.")
        elif (needs := item.get("id", "").partition("-")[2]) and needs != thought:
            raise Reject(
                f"Item '{item['id']}' was provided without its required 'reasoning' item: '{needs}'."
            )


def _item_events(index, item):
    partial = {"encrypted_content": "incomplete"} if item["type"] == "reasoning" else {}
    yield {"type": "response.output_item.added", "output_index": index, "item": item | partial}
    if item["type"] == "message":
        for half in halves(item["content"][0].get("text", "")):
            yield {"type": "response.output_text.delta", "output_index": index, "delta": half}
    elif item["type"] == "function_call":
        for half in halves(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", "output_index": index, "delta": half}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}
