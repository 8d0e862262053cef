"""A whole agent on the standard library: one tool, and a loop."""

import json
import os
import subprocess
import sys
from urllib.request import Request, urlopen

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOL = {
    "type": "function",
    "function": {"name": "bash", "description": "Runs a command.", "parameters": PARAMETERS},
}


def ask(messages):
    body = json.dumps({"model": "any", "messages": messages, "tools": [TOOL]}).encode()
    address = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(address, body, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)["choices"][0]["message"]


def run(call):
    command = json.loads(call["function"]["arguments"])["command"]
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return {"role": "tool", "tool_call_id": call["id"], "content": done.stdout.decode(errors="replace")}


messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    messages.append(ask(messages))
    if not messages[-1].get("tool_calls"):
        break
    messages += [run(call) for call in messages[-1]["tool_calls"]]
print(messages[-1]["content"])
