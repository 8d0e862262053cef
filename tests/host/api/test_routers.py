"""Sealed rollouts through SGLang's two real routers. The worker behind them is a script."""

import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx2
import pytest

import confucius
from confucius.errors import SetupError
from confucius.host.gateway.tokens import experts
from tests.cli.batches import wait_until
from tests.host.api.test_rollouts import as_dicts
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.records import trained
from tests.support.servers import KEY
from tests.support.servers.token_servers import TokenSGLang, routing_of
from tests.support.tasks import own_row
from tests.support.tokens import END, Policy, call, tokenizer
from tests.support.trainers import NO_TELEMETRY, python_with

pytestmark = [pytest.mark.container, pytest.mark.release]

PACKAGES = {"sglang_router": "sglang-router==0.3.2", "smg": "smg==1.13.0"}
WINDOW = 20_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return str(taken.getsockname()[1])


@contextmanager
def routed(router, worker):
    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/readiness", trust_env=False).is_success

    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [python_with((PACKAGES[router],)), "-m", f"{router}.launch_router", "--worker-urls", worker.url]
    command += ["--host", "127.0.0.1", "--port", port, "--log-level", "error"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    # Each looks for the worker's tokenizer on the hub.
    with subprocess.Popen(command, env={**NO_TELEMETRY, "HF_ENDPOINT": worker.url}) as process:
        try:
            wait_until(is_ready, process)
            yield url
        finally:
            process.kill()


@pytest.fixture
def task(monkeypatch):
    monkeypatch.setenv("SGLANG_API_KEY", KEY)
    return own_row("add", images.buggy(images.bare()))


@pytest.mark.parametrize("router", PACKAGES)
def test_token_ids_give_one_row_and_a_chat_gives_rows_or_stops(tmp_path, task, router):
    tokenizer().save_pretrained(tmp_path / "tokenizer")
    policy, routes_experts = Policy(call("ls") + END, call(FIX_COMMAND) + END), router == "smg"
    tokens = {"tokenizer": str(tmp_path / "tokenizer")}
    moe = {"sampling": {"return_routed_experts": True}}
    with (
        TokenSGLang([FIX_COMMAND], policy=policy, window=WINDOW, moe=True) as worker,
        routed(router, worker) as url,
        confucius.Pool(tmp_path / "run", workers=1) as pool,
    ):
        at, worker.weight_versions = {"model": worker.name, "base_url": url}, ["41", "42"]
        rollout = pool.submit(task, **at, settings=tokens | (moe if routes_experts else {})).result()
        assert rollout.reward == 1, rollout.result.detail
        (row,) = rollout.rows()
        assert trained(as_dicts(rollout)) == policy.calls
        for span, seen in zip(row.calls, worker.requests, strict=True):
            how = seen.body["sampling_params"]
            assert how.pop("max_new_tokens") == WINDOW // 4 and how.pop("stop_token_ids")
            assert how.pop("sampling_seed") == span.seed and seen.body["extra_key"]
            assert len(how) == 7 and how == {name: getattr(span, name) for name in how}
            assert span.weights == "41,42"

        if routes_experts:
            expected = routing_of(row.prompt_ids + row.completion_ids)
            assert experts.decode(row.routed_experts).ravel().tolist() == expected.ravel().tolist()
            assert worker.routed_rows == len(expected)
            chat = pool.submit(task, **at).result()
            assert chat.reward == 1 and trained(as_dicts(chat)) == [
                seen.tokens for seen in worker.requests[3:]
            ]
        else:
            lost, chat = (pool.submit(task, **at, settings=each).result() for each in (tokens | moe, {}))
            assert lost.reward is None and "sent no routed experts" in lost.result.detail
            assert chat.reward is None and "Set `tokenizer`" in chat.result.detail
            with pytest.raises(SetupError, match="Set `tokenizer`"):
                pool.submit(task, **at)
    assert not worker.rejections
