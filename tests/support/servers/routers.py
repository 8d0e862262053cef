"""Chat Completions, as OpenRouter, LiteLLM's proxy, Ollama and Mistral each bend it."""

import json

from tests.support.servers.chat import Chat
from tests.support.servers.seen import Block, Reject
from tests.support.servers.server import KEY, halves


class Router(Chat):
    """Its reasoning is a list of signed parts, which must come back whole. A call costs `price`."""

    parts_field = text_key = ""
    price = 0.125
    takes_pictures = True

    def parts(self, text):
        raise NotImplementedError

    def parse(self, seen, body):
        seen.marks = []
        for index, message in enumerate(body["messages"]):
            if isinstance(message["content"], list):
                parts = message["content"]
                seen.marks += [index for part in parts if "cache_control" in part]
                if all("text" in part for part in parts):
                    message["content"] = "".join(part["text"] for part in parts)
        if len(seen.marks) > 4:
            raise Reject("A maximum of 4 blocks with cache_control may be provided.")
        super().parse(seen, body)

    def check_assistant(self, message, body):
        if (text := message.get(self.reasoning_field)) and message.get(self.parts_field) != self.parts(text):
            raise Reject("The reasoning blocks must be preserved.")
        super().check_assistant(message, body)

    def message(self, seen, say):
        return super().message(seen, say) | (
            {self.parts_field: self.parts(say.thinking)} if say.thinking else {}
        )

    def thinking_deltas(self, message):
        if parts := message.get(self.parts_field):
            first, *others = parts
            for half in halves(message[self.reasoning_field]):
                yield {
                    self.reasoning_field: half,
                    self.parts_field: [first | {self.text_key: half, "signature": None}],
                }
            yield {self.parts_field: [first | {self.text_key: ""}, *others]}


class OpenRouter(Router):
    provider, model = "openrouter", "anthropic/claude-sonnet-5.5"
    root = "/api/v1"
    reasoning_field, parts_field, text_key = "reasoning", "reasoning_details", "text"

    def listing(self):
        return {
            "data": [{"id": "a/b", "context_length": 9}, {"id": self.model, "context_length": self.window}]
        }

    def parts(self, text):
        return [
            {"type": "reasoning.text", "text": text, "signature": f"signed {text}", "index": 0},
            {"type": "reasoning.encrypted", "data": "first", "index": 0},
            {"type": "reasoning.encrypted", "data": "second", "index": 0},
        ]

    def counts(self, usage):
        return super().counts(usage) | {"cost": self.price}

    def error(self, kind, seen, message):
        status, body, headers = super().error(kind, seen, message)
        metadata = {"raw": json.dumps(body), "provider_name": "Anthropic"}
        return (
            status,
            {"error": {"code": status, "message": "Provider returned error", "metadata": metadata}},
            headers,
        )


class LiteLLM(Router):
    provider, model = "litellm_proxy", "claude"
    root = ""
    passes_through = False
    parts_field, text_key = "thinking_blocks", "thinking"

    def variables(self):
        return {"LITELLM_PROXY_API_KEY": KEY, "LITELLM_PROXY_API_BASE": self.url}

    def answer(self, seen, body, say):
        events = super().answer(seen, body, say)
        if not self.passes_through or seen.headers.get("x-litellm-include-cost-in-streaming-usage") == "true":
            events[-2]["usage"]["cost"] = self.price
        return events

    def parts(self, text):
        return [
            {"type": "thinking", "thinking": text, "signature": f"signed {text}", "index": 0},
            {"type": "redacted_thinking", "data": "hidden"},
        ]

    def overflow(self, tokens):
        text = "litellm.ContextWindowExceededError: litellm.BadRequestError: too much"
        return {"error": {"message": text, "type": None, "param": None, "code": "400"}}


class Ollama(Chat):
    """With `truncates_at`, it answers a longer prompt without complaint, as the real one does by default."""

    provider, model = "ollama", "coder"
    reasoning_field = "reasoning"
    truncates_at = None
    tells_length = True

    def listing(self):
        return {"data": [{"id": f"{self.model}:latest", "owned_by": "library"}]}

    def page(self, path):
        if path != "/api/ps":
            return super().page(path)
        loaded = [{"name": f"{self.model}:latest", "context_length": self.truncates_at or self.window}]
        return {"models": loaded if self.requests and self.tells_length else []}

    def overflow(self, tokens):
        text = f"prompt too long; exceeded max context length by {tokens - self.window} tokens"
        return {"error": {"message": text, "type": "api_error"}}


class Mistral(Chat):
    """Thinking is a part of the content. It refuses fields that it does not know, and ids of another form."""

    model = "magistral"
    reasoning_field = None

    def call_id(self, prefix, call, seen):
        return f"{self.serial():09d}"

    def thinking_deltas(self, message):
        for half in halves("Let me think."):
            yield {
                "content": [{"type": "thinking", "thinking": [{"type": "text", "text": half}]}],
                "index": 0,
            }

    def check_assistant(self, message, body):
        if extra := message.keys() - {"role", "content", "tool_calls"}:
            raise Reject(f"Extra inputs are not permitted: {extra}")
        if any(len(call["id"]) != 9 for call in message.get("tool_calls", ())):
            raise Reject("Tool call id must be a-z, A-Z, 0-9, with a length of 9.")

    def blocks(self, message):
        if not isinstance(parts := message["content"], list):
            return super().blocks(message)
        thinking = [Block("assistant", "thinking", each["text"]) for each in parts[0]["thinking"]]
        return thinking + self.said(message | {"content": "".join(part["text"] for part in parts[1:])})
