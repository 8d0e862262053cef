"""Token ids over the Completions endpoint, from a scripted policy behind vLLM's and SGLang's forms."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import pytest

from confucius.errors import SetupError
from confucius.events.types import Message, Result
from confucius.host.export.rl import rl_rows
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.tokens import experts
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.models import connect
from confucius.models.base import Request
from confucius.settings import Settings
from tests.support.conversation import SYSTEM, TOOLS
from tests.support.records import trained
from tests.support.tokens import END, Policy, call, tokenizer

pytestmark = pytest.mark.slow

WINDOW = 9000
# Those fields of each server's CompletionRequest that these tests may send.
FIELDS = {"model", "prompt", "max_tokens", "stop_token_ids", "logprobs", "return_token_ids", "temperature"}


@contextmanager
def serving(provider, policy):
    sessions = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send({"data": [{"id": "policy", "max_model_len": WINDOW}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            known = FIELDS | ({"return_weight_versions"} if provider == "vllm" else set())
            if (
                self.path != "/v1/completions"
                or body.keys() != known
                or len(body["prompt"]) + body["max_tokens"] > WINDOW
            ):
                return self.send({"object": "error", "message": "Bad request."}, 400)
            sessions.add((self.headers["X-Session-ID"], self.headers["X-SMG-Routing-Key"]))
            ids, logprobs, stop = policy.generate(body["prompt"], body["max_tokens"])
            choice = {"token_ids": ids, "logprobs": {"token_logprobs": logprobs}, "finish_reason": stop}
            routing = numpy.array([[[each % 64] * 2] for each in (body["prompt"] + ids)[:-1]], "int32")
            if provider == "vllm":
                choice |= {"weight_versions": [{"version": "7"}], "routed_experts": experts.encode(routing)}
                return self.send({"choices": [choice]})
            extra = {"routed_experts": base64.b64encode(routing.tobytes()).decode()}
            self.send({"choices": [choice], "metadata": {"weight_version": "7"}, "sglext": extra})

        def send(self, value, status=200):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", sessions
        server.shutdown()


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
def test_a_rollout_on_a_server_is_one_row_with_its_version_and_its_experts(tmp_path, provider):
    tokenizer().save_pretrained(tmp_path / "tokenizer")
    compact = call("ls", separators=(",", ":")) + END
    policy, run = Policy("Look.\n" + compact, ([1], [-1.0], "abort"), compact), RunFolder(tmp_path)
    (rollout := run.rollout("task", 0)).begin()
    with serving(provider, policy) as (url, sessions):
        how = {"tokenizer": str(tmp_path / "tokenizer"), "sampling": {"temperature": 0.5}}
        with Gateway().open(
            Settings(f"{provider}/policy", base_url=url, **how), rollout.record_file
        ) as model:
            turns = [Message("Fix it.", "task")]
            while (reply := model.complete(Request(SYSTEM, TOOLS, turns))).calls:
                turns += [reply, Result(reply.calls[0].id, "bash", "a.txt")]
    (row,) = rl_rows(run, RolloutResult("task", 0, "finished"), [])
    assert trained([{**vars(row), "calls": list(map(vars, row.calls))}]) == policy.calls
    assert [(each.weights, each.temperature) for each in row.calls] == [("7", 0.5)] * 3
    ids = row.prompt_ids + row.completion_ids
    assert experts.decode(row.routed_experts).reshape(-1, 2).tolist() == [
        [each % 64] * 2 for each in ids[:-1]
    ]
    assert len(sessions) == 1 and all(*sessions)


def test_a_tokenizer_that_cannot_be_used_is_refused(tmp_path):
    at = {"base_url": "http://127.0.0.1:9", "tokenizer": str(tmp_path)}
    with pytest.raises(SetupError, match="Cannot load the tokenizer"):
        Gateway().check(Settings("vllm/policy", **at))
    with pytest.raises(SetupError, match="takes no token ids"):
        Gateway().check(Settings("chat/policy", **at))
    with pytest.raises(SetupError, match="needs the gateway"):
        connect(Settings("vllm/policy", **at))
