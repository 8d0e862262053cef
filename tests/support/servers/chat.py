"""Chat Completions, as llama.cpp, OpenAI, DeepSeek, Gemini, vLLM and SGLang each speak it."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise
from zlib import crc32

from tests.support.servers.responses import openai_error
from tests.support.servers.seen import Block, Reject, check_functions, check_pairing, picture
from tests.support.servers.server import KEY, Server, halves

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_FIELDS = {
    *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "reasoning_effort"),
    *("max_tokens", "temperature", "top_p", "seed", "stop", "logprobs", "service_tier"),
}


class Chat(Server):
    """A plain server, with llama.cpp's errors."""

    provider, model = "chat", "local-model"
    root = "/v1"
    reasoning_field = "reasoning_content"
    extra_fields = None  # None: it ignores what it does not know
    smallest_cached = 1
    closing_events = 3
    ids_repeat = True  # whether a later reply may use a call's id again
    takes_blank_replies = False
    takes_pictures = False

    def variables(self):
        prefix = self.provider.upper()
        return {f"{prefix}_API_KEY": KEY, f"{prefix}_BASE_URL": self.url + self.root}

    def authorized(self, seen):
        return seen.headers.get("authorization") == f"Bearer {KEY}"

    def parse(self, seen, body):
        if seen.path != f"{self.root}/chat/completions" or body["model"] != self.model:
            raise Reject(f"Not found: {body['model']} at {seen.path}", "unknown_model")
        if self.extra_fields is not None and (extra := body.keys() - _FIELDS - self.extra_fields):
            raise Reject(f"Unrecognized request argument supplied: {min(extra)}")
        if "tool_choice" in body and not body.get("tools"):
            raise Reject("'tool_choice' is only allowed when 'tools' are specified.")
        check_functions(
            [(each["function"]["name"], each["function"]["parameters"]) for each in body.get("tools", ())]
        )
        if any(message["role"] not in ("user", "assistant", "tool") for message in body["messages"][1:]):
            raise Reject("System message must be at the beginning.")
        # The hosted models that take pictures have no template that minds.
        roles = [None if self.read_pictures(message) else message["role"] for message in body["messages"]]
        if ("user", "user") in pairwise(roles):
            raise Reject("Conversation roles must alternate user/assistant/user/assistant/...")
        seen.summary = body.get("tool_choice") == "none"
        seen.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        seen.blocks = [Block("system", "tools", json.dumps(body.get("tools", [])))]
        for message in body["messages"]:
            if message["role"] == "assistant":
                self.check_assistant(message, body)
            seen.blocks += self.blocks(message)
        check_pairing(
            seen.blocks,
            "An assistant message with 'tool_calls' must be followed by tool messages responding to: {}",
            "Messages with role 'tool' must be a response to a preceding message with 'tool_calls': {}",
            self.ids_repeat,
        )

    def read_pictures(self, message):
        """Whether it has any. They become text."""
        parts = message.get("content")
        if not (isinstance(parts, list) and any("image_url" in part for part in parts)):
            return False
        if not self.takes_pictures or message["role"] != "user":
            raise Reject("image_url is only supported by certain models, and only for the role 'user'.")
        message["content"] = "".join(
            part.get("text") or picture(part["image_url"]["url"], "Invalid image.") for part in parts
        )
        return True

    def check_assistant(self, message, body):
        for call in message.get("tool_calls", ()):
            if not _NAME.fullmatch(call["function"]["name"]):
                raise Reject("Invalid 'function.name': string does not match pattern '^[a-zA-Z0-9_-]+$'.")
            try:
                json.loads(call["function"]["arguments"])
            except ValueError as error:
                raise Reject(f"Failed to parse tool call arguments as JSON: {error}") from None

    def blocks(self, message):
        role, text, calls = message["role"], message.get("content"), message.get("tool_calls")
        blank = (
            text is not None and not text.strip() and not (role == "assistant" and self.takes_blank_replies)
        )
        if calls == [] or (text is None and not calls) or blank:
            raise Reject(f"Invalid {role} message: it is empty.")
        if role == "tool":
            return [Block("user", "result", text, message["tool_call_id"])]
        if role == "user":
            # By paragraph, so that a prefix still matches once more is joined on to the message.
            return [Block(role, "text", paragraph) for paragraph in text.split("\n\n")]
        return self.said(message)

    def said(self, message):
        role, thinking = message["role"], message.get(self.reasoning_field)
        blocks = [Block(role, "thinking", thinking)] if thinking and thinking.strip() else []
        blocks += [Block(role, "text", message["content"])] if message.get("content") else []
        for call in message.get("tool_calls", ()):
            blocks.append(
                Block(role, "call", "{name} {arguments}".format(**call["function"]), call.get("id"))
            )
        return blocks

    def message(self, seen, say):
        message = {"role": "assistant", "content": say.text or None}
        if say.thinking and self.reasoning_field:
            message[self.reasoning_field] = say.thinking
        for call in say.calls:
            function = {"name": call.name, "arguments": call.text}
            ids = {"id": call_id} if (call_id := self.call_id("call", call, seen)) else {}
            message.setdefault("tool_calls", []).append({**ids, "type": "function", "function": function})
        return message

    def counts(self, usage):
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read},
        }

    def finish_reason(self, say):
        reason = {"length": "length", "refusal": "content_filter"}.get(say.stop)
        return reason or ("tool_calls" if say.calls else "stop")

    def thinking_deltas(self, message):
        thinking = message.get(self.reasoning_field)
        return [{self.reasoning_field: half} for half in halves(thinking)] if thinking else []

    def call_deltas(self, index, call):
        first, second = halves(call["function"]["arguments"])
        yield {"index": index, **call, "function": {"name": call["function"]["name"], "arguments": first}}
        yield {"index": index, "function": {"arguments": second}}

    def answer(self, seen, body, say):
        message, reason = self.message(seen, say), self.finish_reason(say)
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return {"object": "chat.completion", "choices": [choice], "usage": self.counts(seen.usage)}
        deltas = [{"role": "assistant", "content": ""}, *self.thinking_deltas(message)]
        deltas += [{"content": half} for half in halves(message["content"])] if message["content"] else []
        for index, call in enumerate(message.get("tool_calls", ())):
            deltas += [{"tool_calls": [delta]} for delta in self.call_deltas(index, call)]
        usage = self.counts(seen.usage) if body.get("stream_options", {}).get("include_usage") else None
        return [
            *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
            {"choices": [], "usage": usage},
            "[DONE]",
        ]

    def frame(self, event):
        return b"data: [DONE]\n\n" if event == "[DONE]" else super().frame(event)

    def stream_error(self):
        return self.frame({"error": {"code": 503, "message": "Overloaded", "type": "unavailable_error"}})

    def overflow(self, tokens):
        text = f"request ({tokens} tokens) exceeds the available context size ({self.window} tokens)"
        return {"error": {"code": 400, "message": text, "type": "exceed_context_size_error"}}

    def error(self, kind, seen, message):
        return (
            (400, self.overflow(seen.usage.prompt), {})
            if kind == "overflow"
            else openai_error(kind, seen, message)
        )


class GPT4o(Chat):
    provider, model = "openai", "gpt-4o"
    ids_repeat = False
    takes_pictures = True
    reasoning_field = None
    extra_fields = frozenset(
        {"parallel_tool_calls", "response_format", "max_completion_tokens", "prompt_cache_key"}
    )
    smallest_cached = 1024

    def check_assistant(self, message, body):
        if any(len(call["id"]) > 40 or "extra_content" in call for call in message.get("tool_calls", ())):
            raise Reject("Invalid 'tool_calls': an id is longer than 40 characters, or a field is unknown.")
        super().check_assistant(message, body)

    def overflow(self, tokens):
        text = f"This model's maximum context length is {self.window} tokens. However, you sent {tokens}."
        return {
            "error": {"message": text, "type": "invalid_request_error", "code": "context_length_exceeded"}
        }


class DeepSeek(Chat):
    provider, model = "deepseek", "deepseek-v4-pro"
    root = ""
    ids_repeat = False
    smallest_cached = 64

    def check_assistant(self, message, body):
        thinks = body.get("thinking", {}).get("type") != "disabled"
        if thinks and body.get("tools") and not message.get("reasoning_content"):
            raise Reject("The `reasoning_content` in the thinking mode must be passed back to the API.")
        super().check_assistant(message, body)

    def counts(self, usage):
        counts = super().counts(usage)
        del counts["prompt_tokens_details"]
        return counts | {"prompt_cache_hit_tokens": usage.cache_read, "prompt_cache_miss_tokens": usage.input}

    def stream_error(self):
        return self.frame(
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "insufficient_system_resource"}]}
        )

    def overflow(self, tokens):
        text = (
            f"This model's maximum context length is {self.window} tokens. However, you requested {tokens}."
        )
        return {"error": {"message": text, "type": "invalid_request_error", "code": "invalid_request_error"}}

    def error(self, kind, seen, message):
        if kind == "spend_cap":
            return 402, {"error": {"message": "Insufficient Balance", "type": "unknown_error"}}, {}
        return super().error(kind, seen, message)


class Gemini(Chat):
    provider, model = "gemini", "gemini-4-neon"
    root = "/v1beta/openai"
    ids_repeat = False
    reasoning_field = None
    takes_pictures = True
    extra_fields = frozenset({"extra_body", "response_format"})
    smallest_cached = 4096

    def check_assistant(self, message, body):
        if "tool_calls" in message:
            if not (signature := _thought_signature(message)):
                raise Reject("Function call is missing a thought_signature in functionCall parts.")
            serial = signature.partition(":")[0]
            if signature not in (f"{serial}:{hash(serial)}", "skip_thought_signature_validator"):
                raise Reject("Corrupted thought signature.")
        super().check_assistant(message, body)

    def said(self, message):
        signature = _thought_signature(message)
        return [Block("assistant", "thinking", "", signature)] * (":" in signature) + super().said(message)

    def message(self, seen, say):
        message = super().message(seen, say)
        if say.calls:
            serial = str(self.serial())
            message["tool_calls"][0]["extra_content"] = {
                "google": {"thought_signature": f"{serial}:{hash(serial)}"}
            }
        return message

    def finish_reason(self, say):
        return super().finish_reason(say).replace("tool_calls", "stop")

    def call_deltas(self, index, call):
        yield {"index": 0, **call}

    def counts(self, usage):
        return super().counts(usage) | {"completion_tokens": usage.output // 2}  # the rest was thinking

    def error(self, kind, seen, message):
        too_long = f"({seen.usage.prompt}) exceeds the maximum number of tokens allowed ({self.window})."
        status, label, text = {
            "invalid": (400, "INVALID_ARGUMENT", message),
            "overflow": (400, "INVALID_ARGUMENT", f"The input token count {too_long}"),
            "bad_key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            "unknown_model": (404, "NOT_FOUND", f"models/{self.model} is not found for API version v1main."),
            "throttle": (429, "RESOURCE_EXHAUSTED", "Quota exceeded for metric: input_token_count."),
            "spend_cap": (403, "PERMISSION_DENIED", "This API method requires billing to be enabled."),
            "error": (500, "INTERNAL", "An internal error has occurred."),
            "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
        }[kind]
        return status, [{"error": {"code": status, "message": text, "status": label}}], {}


def _thought_signature(message):
    first = message.get("tool_calls", [{}])[0]
    return first.get("extra_content", {}).get("google", {}).get("thought_signature", "")


class VLLM(Chat):
    """Its toy template makes each prompt extend the last one's prompt and sample, until history is edited."""

    provider, model = "vllm", "org/policy"
    reasoning_field = "reasoning"
    smallest_cached = 16
    takes_blank_replies = True
    weight_versions = ("default",)  # a test may set them, as a trainer does
    ASSISTANT, END = 1, 2

    def listing(self):
        return {
            "object": "list",
            "data": [{"id": self.model, "owned_by": self.provider, "max_model_len": self.window}],
        }

    def sizes(self, blocks):
        return list(map(len, self._render(blocks)))

    def _render(self, blocks):
        """The ids of each block. The last of a turn has the mark that ends a reply, or that opens one."""
        for block, role in zip(blocks, [*(block.role for block in blocks[1:]), "assistant"], strict=True):
            ids = _tokenize(block.text)
            if (block.role == "assistant") != (role == "assistant"):
                ids = (*ids, self.END if block.role == "assistant" else self.ASSISTANT)
            yield ids

    def answer(self, seen, body, say):
        answer = super().answer(seen, body, say)
        if body.get("stream") or not body.get("return_token_ids"):
            return answer
        choice = answer["choices"][0]
        sampled = [*chain(*(_tokenize(block.text) for block in self.said(choice["message"]))), self.END]
        if len(sampled) > (
            most := body.get("max_completion_tokens") or body.get("max_tokens") or len(sampled)
        ):
            sampled, choice["finish_reason"] = sampled[:most], "length"
        logprobs = [-(token % 997) / 256 for token in sampled]
        seen.tokens = {
            "prompt": list(chain(*self._render(seen.blocks))),
            "sampled": sampled,
            "logprobs": logprobs,
        }
        seen.usage = replace(seen.usage, output=len(sampled))
        answer["usage"] = self.counts(seen.usage)
        if body.get("logprobs"):
            choice["logprobs"] = {"content": [{"token": "", "logprob": logprob} for logprob in logprobs]}
        self.add_tokens(answer, choice, body, **seen.tokens)
        return answer

    def add_tokens(self, answer, choice, body, prompt, sampled, logprobs):
        answer["prompt_token_ids"], choice["token_ids"] = prompt, sampled
        if body.get("return_weight_versions"):
            choice["weight_versions"] = self.spans()

    def spans(self):
        return [{"version": each, "start": n, "end": n + 1} for n, each in enumerate(self.weight_versions)]

    def overflow(self, tokens):
        text = f"This model's maximum context length is {self.window} tokens. However, your prompt contains"
        return {
            "error": {"message": f"{text} {tokens} input tokens.", "type": "BadRequestError", "code": 400}
        }


class SGLang(VLLM):
    provider = "sglang"
    reasoning_field = "reasoning_content"

    def parse(self, seen, body):
        if body.get("stream") and (body.get("return_token_ids") or body.get("return_meta_info")):
            raise Reject("return_token_ids and return_meta_info are not supported with streaming.")
        self.check_values(body)
        super().parse(seen, body)

    def check_values(self, given):
        ranges = {
            "temperature": (0, 1e9),
            "top_p": (1e-9, 1),
            "min_p": (0, 1),
            "repetition_penalty": (1e-9, 2),
        }
        ranges |= dict.fromkeys(("presence_penalty", "frequency_penalty"), (-2, 2))
        for name, (least, most) in ranges.items():
            if given.get(name) is not None and not least <= given[name] <= most:
                raise Reject(f"{name} must be in [{least}, {most}], got {given[name]}.")
        if (top_k := given.get("top_k")) is not None and top_k != -1 and top_k < 1:
            raise Reject(f"top_k must be -1 (disable) or at least 1, got {top_k}.")

    def versions(self):
        return {"weight_version": self.weight_versions[-1], "weight_versions": self.spans()}

    def add_tokens(self, answer, choice, body, prompt, sampled, logprobs):
        choice.update(prompt_token_ids=prompt, response_token_ids=sampled)
        answer["metadata"] = self.versions()
        if body.get("return_meta_info"):
            scored = [[logprob, token, None] for logprob, token in zip(logprobs, sampled, strict=True)]
            choice["meta_info"] = {"output_token_logprobs": scored, **self.versions()}

    def overflow(self, tokens):
        text = f"Input length ({tokens} tokens) exceeds the maximum allowed length ({self.window} tokens)."
        return {"object": "error", "message": text, "type": "BadRequestError", "code": 400}


@lru_cache(maxsize=4096)
def _tokenize(text):
    pieces = (text[start : start + 4] for start in range(0, len(text) + 1, 4))
    return tuple(3 + crc32(piece.encode(errors="replace")) % 50_000 for piece in pieces)
