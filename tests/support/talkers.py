"""An agent's conversation in each protocol, with the habits that real agents have."""

import http.client
import json

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


class Talker:
    """It adds a default to each call's arguments, and gives parallel results in reverse."""

    def __init__(self, url, task="Fix it.", system="Be brief.", output="ok", tools=None):
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
        self.system, self.output, self.history = system, output, []
        self.tools = {"bash": SCHEMA} | (tools or {})
        self.say(task)

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def post(self, body):
        self.connection.request("POST", self.path, body)
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    def encoded(self):
        return json.dumps({"model": "any", **self.body()}).encode()

    def step(self):
        self.take(json.loads(self.post(self.encoded())))
        return self

    def __del__(self):
        self.connection.close()


def rewritten(arguments):
    return json.dumps({"timeout": 120, **json.loads(arguments)}, indent=1)


class Chat(Talker):
    path = "/v1/chat/completions"

    def body(self):
        tools = [
            {"type": "function", "function": {"name": name, "parameters": each}}
            for name, each in self.tools.items()
        ]
        return {"messages": [{"role": "system", "content": self.system}, *self.history], "tools": tools}

    def take(self, answer):
        self.history.append(message := answer["choices"][0]["message"])
        for call in reversed(message.get("tool_calls", ())):
            call["function"]["arguments"] = rewritten(call["function"]["arguments"])
            self.history.append({"role": "tool", "tool_call_id": call["id"], "content": self.output})


class Messages(Talker):
    """Its cache mark is always on the last message."""

    path = "/v1/messages?beta=true"

    def body(self):
        *earlier, last = self.history
        blocks = last["content"]
        *blocks, end = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        marked = last | {"content": [*blocks, end | {"cache_control": {"type": "ephemeral"}}]}
        tools = [{"name": name, "input_schema": each} for name, each in self.tools.items()]
        wishes = {"max_tokens": 8000, "thinking": {"type": "adaptive"}}
        return {"system": self.system, "messages": [*earlier, marked], "tools": tools, **wishes}

    def take(self, answer):
        self.history.append({"role": "assistant", "content": answer["content"]})
        results = []
        for block in reversed(answer["content"]):
            if block["type"] == "tool_use":
                block["input"]["timeout"] = 120
                results.append({"type": "tool_result", "tool_use_id": block["id"], "content": self.output})
        if results:
            self.history.append({"role": "user", "content": results})


class Responses(Talker):
    path = "/v1/responses"

    def body(self):
        tools = [{"type": "function", "name": name, "parameters": each} for name, each in self.tools.items()]
        return {"instructions": self.system, "input": self.history, "tools": tools, "store": False}

    def take(self, answer):
        self.history += answer["output"]
        for item in reversed(answer["output"]):
            if item["type"] == "function_call":
                item["arguments"] = rewritten(item["arguments"])
                self.history.append(
                    {"type": "function_call_output", "call_id": item["call_id"], "output": self.output}
                )


TALKERS = (Chat, Messages, Responses)
