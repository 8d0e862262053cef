"""What the gateway adds to another agent's call at 100,000 tokens, in each protocol."""

import json
import os
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

from benchmarks.figures import Row
from confucius.events.types import Reply, ToolCall, Usage
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.protocols import exchange_for
from tests.support.front import fronted
from tests.support.talkers import Chat, Messages, Responses

MODELS = {Chat: "deepseek/deepseek-chat", Messages: "anthropic/claude-sonnet-4-5", Responses: "openai/gpt-5"}
# At four characters a token, the history averages 100,000 over the timed steps.
OUTPUT, FIRST_STEPS, TIMED_STEPS = Path(json.__file__).read_text()[:4000], 90, 21
_ARGUMENTS = {f"argument_{n}": {"type": "string", "description": OUTPUT[:200]} for n in range(5)}
TOOLS = {f"tool_{n}": {"type": "object", "properties": _ARGUMENTS} for n in range(7)}
_ASKED = {"input": "x", "messages": [{"role": "user", "content": "x"}], "max_tokens": 1}
_STREAMED = json.dumps(_ASKED | {"stream": True, "stream_options": {"include_usage": True}}).encode()


class _Provider(BaseHTTPRequestHandler):
    """Streams one call at once, without parsing what it was sent."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        exchange = exchange_for(self.path)
        exchange.read(_STREAMED)
        call = ToolCall(f"call_{os.urandom(12).hex()}", "bash", {"command": "cat json.py"})
        body = exchange.answer(Reply("Let me look.", [call], usage=Usage(1000, output=20)))
        self.send_response(200)
        self.send_header("content-type", exchange.content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def _provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "http://{}:{}".format(*server.server_address)
        server.shutdown()


def _timed(talker, body):
    """The answer, and the milliseconds on the clock and of CPU. All parts run in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    answer = talker.post(body)
    return answer, (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000


def measure():
    keys = dict.fromkeys(("DEEPSEEK_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "made-up")
    with _provider() as url, patch.dict(os.environ, keys), tempfile.TemporaryDirectory() as folder:
        for talker, model in MODELS.items():
            base_url = url if talker is Messages else f"{url}/v1"
            with fronted(Gateway(), Path(folder, "record"), model=model, base_url=base_url) as box:
                agent, direct, rounds = talker(box.url, output=OUTPUT, tools=TOOLS), talker(url), []
                for _ in range(FIRST_STEPS + TIMED_STEPS):
                    answer, *ours = _timed(agent, body := agent.encoded())
                    rounds.append([*ours, *_timed(direct, body)[1:]])
                    agent.take(json.loads(answer))
            wall, cpu, direct_wall, direct_cpu = map(
                statistics.median, zip(*rounds[FIRST_STEPS:], strict=True)
            )
            title = f"A call of 100,000 tokens through the gateway, {talker.__name__}"
            yield Row(title, wall, "ms", "direct", direct_wall)
            yield Row(f"{title}, CPU time", cpu, "ms", "direct", direct_cpu)
