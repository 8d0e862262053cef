"""An agent for each protocol, on its vendor's real SDK, which checks every reply against its types."""

import json
from typing import NamedTuple

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

# One pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


class Heard(NamedTuple):
    text: str
    calls: list  # of (id, name, arguments)
    prompt_tokens: int
    stop: str


class Speaker:
    """`fields` go into each request. `last` is the SDK's own form of the last reply."""

    def __init__(self, url="http://127.0.0.1:9", tools=(("bash", SCHEMA),), stream=True, **fields):
        self.url, self.stream, self.history = url, stream, [{"role": "user", "content": "Fix it."}]
        self.fields = {"tools": [self.tool(*each) for each in tools], **fields}

    def client(self, kind, url):
        plain = httpx2.Client(
            verify=False, trust_env=False
        )  # loading the CAs would take most of a test's time
        return kind(
            base_url=url, api_key="x", timeout=20, http_client=plain, _strict_response_validation=True
        )

    def body(self):
        return {"model": "any", **self.conversation(), **self.fields}

    def say(self, text, role="user"):
        self.history.append({"role": role, "content": text})


class ChatSpeaker(Speaker):
    path, system_role = "/v1/chat/completions", "system"

    def tool(self, name, schema):
        return {"type": "function", "function": {"name": name, "description": "Works.", "parameters": schema}}

    def conversation(self):
        return {"messages": [{"role": "system", "content": "Be brief."}, *self.history]}

    def ask(self):
        with self.client(openai.OpenAI, f"{self.url}/v1") as client:
            if self.stream:
                state = ChatCompletionStreamState()
                how = {"stream": True, "stream_options": {"include_usage": True}}
                for chunk in client.chat.completions.create(**self.body(), **how):
                    state.handle_chunk(chunk)
                self.last = state.current_completion_snapshot
            else:
                self.last = client.chat.completions.create(**self.body())
        choice = self.last.choices[0]
        self.history.append(message := choice.message.to_dict())
        calls = [
            (call["id"], call["function"]["name"], _parsed(call["function"]["arguments"]))
            for call in message.get("tool_calls") or ()
        ]
        return Heard(choice.message.content or "", calls, self.last.usage.prompt_tokens, choice.finish_reason)

    def give(self, *results, picture=None):
        for call_id, text in results:
            shown = [{"type": "image_url", "image_url": {"url": _url(picture)}}] if picture else []
            content = [{"type": "text", "text": text}, *shown]
            self.history.append({"role": "tool", "tool_call_id": call_id, "content": content})


class MessagesSpeaker(Speaker):
    path, system_role = "/v1/messages?beta=true", "system"

    def tool(self, name, schema):
        return {"name": name, "description": "Works.", "input_schema": schema}

    def conversation(self):
        return {
            "system": "Be brief.",
            "max_tokens": 128_000,
            "thinking": {"type": "adaptive"},
            "messages": self.history,
        }

    def ask(self):
        with self.client(anthropic.Anthropic, self.url) as client:
            body = self.body()
            how = {key: body.pop(key) for key in ("model", "max_tokens", "messages")} | {"extra_body": body}
            if self.stream:
                with client.messages.stream(**how) as events:
                    self.last = events.get_final_message()
            else:
                self.last = client.messages.create(**how)
        blocks, usage = [block.to_dict() for block in self.last.content], self.last.usage
        self.history.append({"role": "assistant", "content": blocks})
        return Heard(
            "".join(block.get("text", "") for block in blocks),
            [(block["id"], block["name"], block["input"]) for block in blocks if "input" in block],
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            self.last.stop_reason,
        )

    def give(self, *results, picture=None):
        source = {"type": "base64", "media_type": "image/png", "data": picture}
        shown = [{"type": "image", "source": source}] if picture else []
        self.say(
            [
                {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    "content": [{"type": "text", "text": text}, *shown],
                }
                for call_id, text in results
            ]
        )


class ResponsesSpeaker(Speaker):
    path, system_role = "/v1/responses", "developer"

    def tool(self, name, schema):
        return {
            "type": "function",
            "name": name,
            "description": "Works.",
            "parameters": schema,
            "strict": False,
        }

    def conversation(self):
        return {"input": [{"role": "developer", "content": "Be brief."}, *self.history], "store": False}

    def ask(self):
        with self.client(openai.OpenAI, f"{self.url}/v1") as client:
            body = self.body()
            how = {key: body.pop(key) for key in ("model", "input")} | {"extra_body": body}
            if self.stream:
                with client.responses.stream(**how) as events:
                    self.last = list(events)[-1].response
            else:
                self.last = client.responses.create(**how)
        items = [item.to_dict(warnings=False) for item in self.last.output]
        self.history += items
        calls = [
            (item["call_id"], item.get("name"), _parsed(item["arguments"]) if "arguments" in item else item)
            for item in items
            if "call_id" in item
        ]
        return Heard(self.last.output_text, calls, self.last.usage.input_tokens, self.last.status)

    def give(self, *results, picture=None):
        kinds = {
            item["call_id"]: item["type"] for item in self.history if item.get("type", "").endswith("_call")
        }
        shown = [{"type": "input_image", "image_url": _url(picture)}] if picture else []
        for call_id, text in results:
            output = [{"type": "input_text", "text": text}, *shown] if shown else text
            self.history.append({"type": f"{kinds[call_id]}_output", "call_id": call_id, "output": output})


SPEAKERS = {"chat": ChatSpeaker, "messages": MessagesSpeaker, "responses": ResponsesSpeaker}


def _url(picture):
    return f"data:image/png;base64,{picture}"


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
