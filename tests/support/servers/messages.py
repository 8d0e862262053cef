"""Anthropic's Messages API, and Bedrock's wrapping of it."""

import base64
import hashlib
import hmac
import json
import re
import struct
import time
from urllib.parse import quote, unquote
from zlib import crc32

from confucius.events.types import Usage
from tests.support.servers.seen import Block, Reject, check_functions, check_pairing, picture
from tests.support.servers.server import KEY, Server, halves

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_FIELDS = {
    *("max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "metadata"),
    *("service_tier", "stop_sequences", "temperature", "top_p", "top_k"),
}
_OLD_CLAUDE = re.compile(r"claude-3|-4-[015](?!\d)|-4-\d{8}")
_CACHE_SECONDS = 300
_LOOKBACK = 20
_DEFINED = {"bash_20250124": "bash", "text_editor_20250728": "str_replace_based_edit_tool"}


class Anthropic(Server):
    provider, model = "anthropic", "claude-sonnet-5-5"
    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'
    smallest_cached = 512
    closing_events = 3
    key = KEY  # a test may set another, which makes this one expire

    def __init__(self, *arguments, **options):
        self._expiry = {}
        super().__init__(*arguments, **options)

    def variables(self):
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}

    def authorized(self, seen):
        given = seen.headers.get("authorization"), seen.headers.get("x-api-key")
        return given[0] == f"Bearer {self.key}" or given[1] == self.key

    def envelope(self, seen, body):
        """The model, the API version, and the fields that only this way in takes."""
        if seen.path.partition("?")[0] != "/v1/messages":
            raise Reject(f"Not found: {seen.path}", "unknown_model")
        return (
            body["model"],
            seen.headers["anthropic-version"],
            {"model", "stream", "cache_control", "speed", "inference_geo"},
        )

    def streams(self, seen, body):
        return body.get("stream")

    def parse(self, seen, body):
        model, version, fields = self.envelope(seen, body)
        _check_fields(body, model, version, fields)
        seen.summary = body.get("tool_choice", {}).get("type") == "none"
        seen.tools = [tool["name"] for tool in body.get("tools", ())]
        marks = seen.marks = (
            [0] if any(tool.pop("cache_control", 0) for tool in body.get("tools", ())) else []
        )
        blocks = seen.blocks = [Block("system", "tools", json.dumps(body.get("tools", [])))]
        _check_system_messages([message["role"] for message in body["messages"]], model)
        system = [{"role": "system", "content": body["system"]}] if "system" in body else []
        for message in system + body["messages"]:
            role, content = message["role"], message["content"]
            if not content:
                raise Reject("messages: all messages must have non-empty content")
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block.get("cache_control"):
                    marks.append(len(blocks))
                blocks.append(_block(role, block))
            if blocks[-1].kind == "thinking":
                raise Reject("The final block in an assistant message cannot be `thinking`.")
        if "cache_control" in body:
            marks.append(len(blocks) - 1)
        if len(marks) > 4:
            raise Reject(f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}.")
        if body["messages"][0]["role"] != "user":
            raise Reject('messages: first message must use the "user" role')
        if blocks[-1].role == "assistant":
            raise Reject("This model does not support assistant message prefill.")
        check_pairing(
            blocks,
            "`tool_use` ids were found without `tool_result` blocks immediately after: {}.",
            "unexpected `tool_use_id` found in `tool_result` blocks: {}.",
        )
        seen.binding = _check_signatures(blocks)

    def cache(self, seen, body, prefixes, totals):
        """Entries are written only at marks, and each mark looks 20 blocks back for one."""
        options = repr([body.get(key) for key in ("tool_choice", "thinking", "output_config")])
        now = time.monotonic()

        def key(index):
            return prefixes[index], seen.blocks[index].role != "system" and options

        marks = [mark for mark in seen.marks if totals[mark] >= self.smallest_cached]
        looked_at = (index for mark in marks for index in range(max(mark - _LOOKBACK + 1, 0), mark + 1))
        hits = [index for index in looked_at if self._expiry.get(key(index), 0) > now]
        self._expiry.update({key(index): now + _CACHE_SECONDS for index in marks + hits})
        read = totals[max(hits)] if hits else 0
        cached = totals[max(marks)] if marks else 0
        return Usage(totals[-1] - cached, read, cached - read)

    def answer(self, seen, body, say):
        content = []
        history, previous = seen.binding
        if say.thinking is not None and body.get("thinking", {}).get("type") in ("adaptive", "enabled"):
            own = self.serial()
            signature = _signature(history, previous, own, say.thinking)
            content.append({"type": "thinking", "thinking": say.thinking, "signature": signature})
            if say.redacted:
                content.append(
                    {"type": "redacted_thinking", "data": _signature(history, own, self.serial(), "")}
                )
        if say.text:
            content.append({"type": "text", "text": say.text})
        for call in say.calls:
            call_id = self.call_id("toolu", call, seen)
            content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(say.stop)
        ending = {"stop_reason": reason or ("tool_use" if say.calls else "end_turn"), "stop_sequence": None}
        if say.stop == "refusal":
            ending["stop_details"] = {"type": "refusal", "category": "cyber"}
        usage = {
            "input_tokens": seen.usage.input,
            "cache_read_input_tokens": seen.usage.cache_read,
            "cache_creation_input_tokens": seen.usage.cache_write,
            "output_tokens": seen.usage.output,
        }
        message = {"id": f"msg_{self.serial()}", "type": "message", "role": "assistant", "model": self.model}
        if not self.streams(seen, body):
            return {**message, "content": content, **ending, "usage": usage}
        opening = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        return [
            {"type": "message_start", "message": opening},
            *(event for index, block in enumerate(content) for event in _block_events(index, block)),
            {
                "type": "message_delta",
                "delta": ending,
                "usage": {"input_tokens": None, "output_tokens": seen.usage.output},
            },
            {"type": "message_stop"},
        ]

    def frame(self, event):
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

    def stream_error(self):
        return self.frame({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})

    def error(self, kind, seen, message):
        too_long = f"prompt is too long: {seen.usage.prompt} tokens > {self.window} maximum"
        status, label, text = {
            "invalid": (400, "invalid_request_error", message),
            "overflow": (400, "invalid_request_error", too_long),
            "bad_key": (401, "authentication_error", f"invalid key: {seen.headers.get('authorization')}"),
            "unknown_model": (404, "not_found_error", f"model: {self.model}"),
            "throttle": (
                429,
                "rate_limit_error",
                "Too many input tokens per minute: the prompt is too long.",
            ),
            "spend_cap": (429, "rate_limit_error", "Your organization has reached its monthly limit."),
            "error": (500, "api_error", "Internal server error"),
            "overloaded": (529, "overloaded_error", "Overloaded"),
        }[kind]
        details = {"details": {"error_code": "enforced_spend_limit_reached"}} if kind == "spend_cap" else {}
        return status, {"type": "error", "error": {"type": label, "message": text, **details}}, {}


class Bedrock(Anthropic):
    """Takes `KEY` as a bearer token, or as the secret of `ACCESS_KEY` in a SigV4 signature."""

    provider, model = "bedrock", "global.anthropic.claude-sonnet-5-5"
    stream_type = "application/vnd.amazon.eventstream"
    ACCESS_KEY = "SCRIPTEDACCESSKEYID"

    @property
    def keep_alive(self):
        return self.frame({"type": "ping"})

    def variables(self):
        return {"AWS_BEARER_TOKEN_BEDROCK": KEY, "ANTHROPIC_BEDROCK_BASE_URL": self.url}

    def authorized(self, seen):
        given = seen.headers.get("authorization", "")
        signed = re.fullmatch(
            rf"AWS4-HMAC-SHA256 Credential={self.ACCESS_KEY}/(\d+/[\w-]+/bedrock/aws4_request), "
            r"SignedHeaders=(\S+), Signature=(\w+)",
            given,
        )
        return (
            signed[3] == _sigv4(seen, self.key, signed[1], signed[2])
            if signed
            else given == f"Bearer {self.key}"
        )

    def envelope(self, seen, body):
        route = re.fullmatch(r"/model/([^/]+)/invoke(-with-response-stream)?", seen.path)
        if not route or (model := unquote(route[1])).startswith(("anthropic.", "claude")):
            raise Reject(f"Not an inference profile: {seen.path}", "unknown_model")
        version = body["anthropic_version"]
        if version != "bedrock-2023-05-31" and (_OLD_CLAUDE.search(model) or "-4-6" in model):
            raise Reject(f"Invalid API version: {version}")
        return model, version, {"anthropic_version", "anthropic_beta"}

    def streams(self, seen, body):
        return seen.path.endswith("-stream")

    def frame(self, event):
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
        return _aws_frame({":message-type": "event", ":event-type": "chunk"}, payload)

    def stream_error(self):
        headers = {":message-type": "exception", ":exception-type": "throttlingException"}
        return _aws_frame(headers, {"message": "Too many tokens, please wait before trying again."})

    def error(self, kind, seen, message):
        status, label, text = {
            "invalid": (400, "ValidationException", message),
            "overflow": (400, "ValidationException", "Input is too long for requested model."),
            "bad_key": (403, "AccessDeniedException", f"Invalid key: {seen.headers.get('authorization')}"),
            "unknown_model": (400, "ValidationException", "The provided model identifier is invalid."),
            "throttle": (429, "ThrottlingException", "Too many tokens, please wait before trying again."),
            "spend_cap": (400, "ServiceQuotaExceededException", "Your request exceeds the service quota."),
            "error": (500, "InternalServerException", "The system encountered an unexpected error."),
            "overloaded": (503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
        }[kind]
        return status, {"message": text}, {"x-amzn-errortype": label}


class Vertex(Anthropic):
    provider = "vertex"

    def variables(self):
        return {
            "CLOUDSDK_AUTH_ACCESS_TOKEN": KEY,
            "ANTHROPIC_VERTEX_PROJECT_ID": "project",
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
        }

    def envelope(self, seen, body):
        place = r"/v1/projects/project/locations/[\w-]+/publishers/anthropic/models"
        if not (route := re.fullmatch(rf"{place}/([^/]+):streamRawPredict", seen.path)):
            raise Reject(f"Not found: {seen.path}", "unknown_model")
        version = body["anthropic_version"]
        if version != "vertex-2023-10-16" and (_OLD_CLAUDE.search(route[1]) or "-4-6" in route[1]):
            raise Reject(f"Invalid API version: {version}")
        return route[1], version, {"anthropic_version", "stream"}


def _check_fields(body, model, version, fields):
    if extra := body.keys() - _FIELDS - fields:
        raise Reject(f"{min(extra)}: Extra inputs are not permitted")
    if "max_tokens" not in body:
        raise Reject("max_tokens: Field required")
    if version == "2026-10-21" and (extra := body.keys() & {"temperature", "top_p", "top_k"}):
        raise Reject(f"`{min(extra)}` is not supported in this version of the API")
    thinking = body.get("thinking", {})
    unsupported = [
        "adaptive" if _OLD_CLAUDE.search(model) else "enabled",
        "disabled" if re.search(r"fable|(opus|sonnet)-5-[56]", model) else "",
        "" if "sonnet-5-5" in model else "between_tools",
    ]
    if thinking.get("type") in unsupported:
        raise Reject(f"thinking.type `{thinking['type']}` is not supported for this model")
    if "budget_tokens" in thinking and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        raise Reject("`max_tokens` must be greater than `thinking.budget_tokens`")
    if body.get("output_config", {}).get("effort", "low") not in ("low", "medium", "high", "xhigh", "max"):
        raise Reject("output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'")
    if "tool_choice" in body and (
        body["tool_choice"]["type"] not in ("auto", "none") or not body.get("tools")
    ):
        raise Reject("tool_choice: only `auto` and `none` are supported, and only with tools")
    if _OLD_CLAUDE.search(model) and body["max_tokens"] > 64_000:
        raise Reject(f"max_tokens: {body['max_tokens']} > 64000, which is the maximum for {model}")
    if "haiku-4-5" in model and "effort" in body.get("output_config", {}):
        raise Reject("This model does not support the effort parameter.")
    # `custom` is the type of an ordinary tool, which LiteLLM spells out.
    tools = [
        {key: value for key, value in tool.items() if (key, value) != ("type", "custom")}
        for tool in body.get("tools", ())
    ]
    check_functions([(tool["name"], None if "type" in tool else tool["input_schema"]) for tool in tools])
    for tool in tools:
        if "type" in tool and ("input_schema" in tool or _DEFINED.get(tool["type"]) != tool["name"]):
            raise Reject(f"tools: {tool['type']} has another name, and no input_schema")


def _check_system_messages(roles, model):
    for before, role, after in zip([None, *roles], roles, [*roles[1:], "assistant"], strict=False):
        if role == "system" and (_OLD_CLAUDE.search(model) or re.search("-4-[67]", model)):
            raise Reject('messages: Unexpected role "system".')
        if role == "system" and (before, after) != ("user", "assistant"):
            raise Reject("messages: a system message must follow a user turn, and precede an assistant turn.")


def _block(role, block):
    kind = block["type"]
    if kind == "tool_result":
        content = block.get("content", "")
        text = content if isinstance(content, str) else "".join(_block(role, part).text for part in content)
        if block.get("is_error") and not text:
            raise Reject("tool_result: content cannot be empty if `is_error` is true")
        return Block(role, "result", text, block["tool_use_id"])
    if kind == "tool_use":
        if not (_NAME.fullmatch(block["id"]) and _NAME.fullmatch(block["name"])):
            raise Reject("tool_use: id and name should match pattern '^[a-zA-Z0-9_-]+$'")
        if not isinstance(block["input"], dict) or "partial_json" in block:
            raise Reject("tool_use.input: Input should be a valid dictionary")
        return Block(role, "call", f"{block['name']} {block['input']}", block["id"])
    if kind == "image":
        return Block(role, "text", picture(";base64," + block["source"]["data"], "Could not process image"))
    if kind == "text":
        if not block["text"].strip():
            raise Reject("messages: text content blocks must contain non-whitespace text")
        return Block(role, "text", block["text"])
    if "cache_control" in block:
        raise Reject(f"{kind}.cache_control: Extra inputs are not permitted")
    return Block(
        role, "thinking", block.get("thinking", ""), block["signature" if kind == "thinking" else "data"]
    )


def _signature(history, previous, own, text):
    return f"{history}:{previous}:{own}:{hash((own, text))}"


def _check_signatures(blocks):
    """Thinking is bound to all else before it, and may be dropped from the start but leave no gap."""
    history, previous = 0, None
    for block in blocks:
        if block.kind != "thinking":
            history = hash((history, block))
            continue
        if not re.fullmatch(r"-?\d+:\w+:\d+:-?\d+", block.id):
            raise Reject("Invalid `signature` in `thinking` block")
        _, follows, own, _ = block.id.split(":")
        if block.id != _signature(history, previous or follows, int(own), block.text):
            raise Reject(
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation"
            )
        previous = own
    return history, previous


def _block_events(index, block):
    kind = block["type"]
    if kind == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    elif kind == "tool_use":
        empty = {"input": {}}
        text = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(text)]
    elif kind == "text":
        empty = {"text": ""}
        deltas = [{"type": "text_delta", "text": half} for half in halves(block["text"])]
    else:
        empty, deltas = {}, []
    yield {"type": "content_block_start", "index": index, "content_block": block | empty}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


def _aws_frame(headers, payload):
    head = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(data) + 16, len(head))
    message = prelude + struct.pack(">I", crc32(prelude)) + head + data
    return message + struct.pack(">I", crc32(message))


def _sigv4(seen, secret, scope, names):
    headers = "".join(f"{name}:{' '.join(seen.headers[name].split())}\n" for name in names.split(";"))
    request = "\n".join(["POST", quote(seen.path), "", headers, names, hashlib.sha256(seen.raw).hexdigest()])
    digest = hashlib.sha256(request.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()
