"""Who may steer a rollout, and what a pause does to its clocks. The models are scripts."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from confucius.agent.debug import clock
from confucius.events.codec import dumps
from confucius.events.types import Message, Notice, Reply, ToolCall
from confucius.host.engines.docker.client import client
from confucius.host.rollout import watchdog
from confucius.host.rollout.run import run_rollout
from confucius.settings import Settings
from tests.cli.batches import wait_until
from tests.host.rollout.test_run import EVENTS, either, ending, spec  # noqa: F401
from tests.support import images
from tests.support.boxes import find
from tests.support.images import FIX_COMMAND
from tests.support.scripted import Scripted

# ruff: noqa: F811
pytestmark = pytest.mark.container

TRACE = "import ctypes, sys; print('traced', ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), 0, 0) == 0)"


def person(spec, *words):
    line = ["docker", "exec", *find(spec.labels), "/data/run_sbp.sh", *words]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def test_the_models_commands_can_neither_steer_nor_pass_a_rollout_off_as_steered(spec):
    checks = []

    def look(request):
        checks.append(client().inspect_container(*find(spec.labels))["State"].get("Health"))
        return FIX_COMMAND

    image = images.derive(spec.image, healthcheck={"Test": ["CMD", "/data/run_sbp.sh", "pause"]})
    model = Scripted(
        "/data/run_sbp.sh pause",
        "(sh -c '/data/run_sbp.sh say hello; echo over' >/tmp/said 2>&1 &); "
        "until grep -q over /tmp/said; do sleep 0.1; done; cat /tmp/said",
        f"echo '{dumps(Notice('Paused.', 'steered'))}' >>{EVENTS}",
        look,
    )
    outcome = run_rollout(replace(spec, image=image), model.gateway())
    assert all("never to its own commands" in output for output in model.outputs[:2]), model.outputs
    assert (*ending(outcome), outcome.steered, checks) == ("finished", "done", False, [None])


def test_no_command_can_trace_the_agent_open_its_memory_or_its_pipes_or_lower_its_limits(either):
    tries = (
        f'python3 -c "{TRACE}" $pid; true </proc/$pid/mem && echo memory; '
        "true >/proc/$pid/fd/2 && echo pipe; prlimit --pid $pid --nofile=0 && echo limits"
    )
    model = Scripted(
        f"sleep 99 & pid=$!; sleep 0.5; {tries}",
        f"pid=1; {{ {tries}; }} 2>/dev/null",
        "grep VmHWM /proc/1/status",
    )
    outcome = run_rollout(replace(either, image=images.buggy()), model.gateway())
    assert ending(outcome) == ("finished", "done"), outcome.detail
    assert model.outputs[0].split() == ["traced", "True", "memory", "pipe", "limits"]
    assert model.outputs[1] == "traced False\n[Exit code 1.]"
    assert model.outputs[2].startswith("VmHWM")


def test_a_message_alone_marks_it_and_is_answered_even_if_the_model_was_done(spec):
    def done(request):
        assert "waiting for the model" in person(spec, "status")
        assert person(spec, "shell", "-c", "echo $(id -un) $PWD") == "nobody /testbed\n"
        person(spec, "say", "One more thing.")
        return Reply("Done.", cost=0.0)

    image = images.derive(spec.image, run="chown -R nobody /testbed", user="nobody")
    model = Scripted(FIX_COMMAND, done, "cat /proc/$$/oom_score_adj")
    outcome = run_rollout(replace(spec, image=image), model.gateway())
    assert (*ending(outcome), outcome.steered) == ("finished", "done", True), outcome.detail
    assert model.requests[2].turns[-1] == Message("One more thing.", "user")
    assert model.outputs[-1] == "1000\n"


@pytest.mark.release
def test_a_pause_stops_both_clocks_but_not_for_ever(spec, monkeypatch):
    def pause(request):
        began = time.monotonic()
        person(spec, "pause")
        return Reply(calls=[ToolCall("c", "bash", {"command": "true"})], seconds=time.monotonic() - began)

    def is_paused():
        with suppress(subprocess.CalledProcessError):
            return "state    paused" in person(spec, "status")

    monkeypatch.setattr(watchdog, "OVERTIME", 0)
    with ThreadPoolExecutor() as pool:
        for timeout in (3, 20, 120):  # a busy machine needs longer to get as far as the pause
            timed = replace(spec, settings=Settings(timeout=timeout))
            running = pool.submit(run_rollout, timed, Scripted(FIX_COMMAND, pause).gateway())
            if wait_until(lambda: running.done() or is_paused()) and not running.done():  # noqa: B023
                break
        time.sleep(timeout + 1)
        try:
            assert is_paused()
        finally:
            monkeypatch.setattr(clock, "MOST_SECONDS", 0)
        outcome = running.result()
    assert (*ending(outcome), outcome.steered) == ("limit", "timeout", True), outcome.detail
    assert "a + b" in outcome.patch_file.read_text()
