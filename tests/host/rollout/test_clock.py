"""A time limit counts only the time that the rollout could use."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace

import pytest

from confucius.errors import InfrastructureError
from confucius.events.types import Reply, ToolCall
from confucius.host.gateway.clock import RolloutClock
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.schedule.worker import GRADING_LABEL, RUN_LABEL
from confucius.host.store.run import RunFolder
from confucius.settings import Settings
from tests.cli.batches import replay, results, rows, wait_until
from tests.support import images
from tests.support.boxes import engine
from tests.support.runs import start_confucius
from tests.support.scripted import Scripted


def test_a_reply_and_a_command_count_but_a_retry_and_a_pause_do_not():
    now = [100.0]
    clock = RolloutClock(lambda: now[0])
    clock.call_begins()
    now[0] += 2
    assert (clock.used(), clock.silence()) == (2, 2)
    clock.call_is_retried()
    now[0] += 50
    assert (clock.used(), clock.silence()) == (0, 0)
    clock.call_ends(reply_seconds=3)
    now[0] += 4
    with clock.held():
        now[0] += 30
        assert clock.used() == 7
    clock.pauses.set(True)
    now[0] += 60
    assert clock.used() == 7


def test_a_stopped_process_does_not_count_the_stop():
    code = "from confucius.host.engines.stalls import *; t = awake(); print(flush=True); input(); print(awake() - t)"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        stop_for(child, 1.5)
        assert float(child.communicate(b"\n")[0]) < 1.2


def stop_for(process, seconds):
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


@pytest.mark.container
@pytest.mark.release
def test_a_stopped_launcher_costs_neither_the_agent_nor_the_tests_their_time(tmp_path):
    tasks, out = rows(tmp_path, "a", a={"test_command": "sleep 2; sh check.sh"}), tmp_path / "run"
    model = replay(tmp_path, "sleep 1", images.FIX_COMMAND)
    launcher = start_confucius("run", tasks, "--out", out, model, "--timeout=12", "--grade-timeout=8")
    record = out / "rollouts/a.0/gateway.jsonl"
    wait_until(lambda: record.exists() and "sleep 1" in record.read_text(), launcher)
    stop_for(launcher, 13)
    wait_until(lambda: is_testing(out), launcher)
    stop_for(launcher, 9)
    shown = launcher.communicate()[0]
    assert [results(out)["a.0"][key] for key in ("reason", "reward")] == ["done", 1], shown
    events = map(json.loads, (out / "rollouts/a.0/events.jsonl").read_text().splitlines())
    assert not any(event.get("kind") == "low_time" for event in events)


def is_testing(out):
    labels = {RUN_LABEL: RunFolder(out).label, **GRADING_LABEL}
    with suppress(InfrastructureError):
        return any(
            "sleep 2\n" in box.exec("ps -o args").output for box in engine().find(labels, running=True)
        )


@pytest.mark.container
@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.release
def test_a_weight_update_stops_the_clock_and_then_the_limit_still_holds(bundle, tmp_path, outside):
    spec = RolloutSpec(
        engine(), images.buggy(images.bare()), "Fix it.", Settings(timeout=8), bundle, tmp_path / "rollout"
    )

    def update(request):
        gateway.weights.update(paused=True)
        threading.Timer(9, lambda: gateway.weights.update(paused=False)).start()
        return Reply(calls=[ToolCall("c", "bash", {"command": f"sleep 9; {images.FIX_COMMAND}; sleep 999"})])

    gateway = Scripted(update).gateway()
    outcome = run_rollout(replace(spec, agent_outside=outside), gateway)
    assert (outcome.status, outcome.reason) == ("limit", "timeout"), outcome.detail
    assert "a + b" in outcome.patch_file.read_text() and outcome.seconds < 60
