import json
import os
import pty
import re
import signal
import threading
from contextlib import suppress

import pytest

from confucius.host.store.run import RunFolder
from tests.cli.batches import containers, replay, results, rewards, rows, succeed, wait_until
from tests.support import images
from tests.support.boxes import engine, reap
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius, start_confucius
from tests.support.servers import Fault, serve

pytestmark = pytest.mark.container

# It waits until a test lets it go on, in a container whose task says so.
HOLD = "while [ -e /hold ]; do sleep 1; done"


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "run"
    if (tmp_path / "run/.lock").exists():
        reap({"confucius.run": RunFolder(tmp_path / "run").label})


@pytest.fixture
def served(monkeypatch):
    """Starts a scripted server, and points this process and its children at it."""
    servers = []

    def start(script):
        servers.append(server := serve("anthropic", script).__enter__())
        for key, value in server.environ.items():
            monkeypatch.setenv(key, value)
        return server

    yield start
    for server in servers:
        server.__exit__(None, None, None)
        assert not server.rejections


def task_of(seen):
    return re.search(r"Task (\w+)\.", seen.text)[1]


def test_eight_rollouts_of_one_task_at_once_stay_apart(tmp_path, out, served):
    together = threading.Barrier(8)

    def script(seen):
        if seen.step == 0:
            number = together.wait(300)
            return f"echo {number} >> mine.txt; " + (FIX_COMMAND if number % 2 else "true")

    served(script)
    shown = succeed("run", rows(tmp_path, "a"), "--out", out, "--rollouts=8", "--workers=8").stdout
    numbers = set()
    for line in results(out).values():
        (number,) = re.findall(r"^\+(\d)$", (out / line["patch_file"]).read_text(), re.M)
        assert line["reward"] == int(number) % 2 and line["cost"] > 0 and line["tokens"]["output"] > 0
        numbers.add(number)
    assert len(numbers) == 8 and not containers(out)
    assert re.search(r"pass@1 +50.0%", shown) and re.search(r"pass@8 +100.0%", shown)
    assert "[8/8] a." in shown and "\x1b" not in shown


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
@pytest.mark.release_cases("SIGINT", "SIGTERM")
def test_a_stopped_launcher_loses_nothing_and_leaves_nothing(tmp_path, out, served, stop):
    """At the signal, `a` is finished, `b` is being graded, `c` is in a command and `d` has not begun."""
    first_launch, asked = True, []

    def script(seen):
        if seen.step == 0:
            asked.append(task := task_of(seen))
            return "touch /hold; " + HOLD if task == "c" and first_launch else FIX_COMMAND

    served(script)
    tasks = rows(tmp_path, *"abcd", b={"test_command": "sleep 600"})
    command = ["run", tasks, "--out", out, "--workers=2"]
    with engine().box(images.bare(), labels={"confucius.run": f"another-{tmp_path}"}) as bystander:
        with start_confucius(*command) as launcher:
            try:
                wait_until(lambda: "c" in asked and containers(out, rollout="b.0", role="grading"), launcher)
                wait_until((out / "rollouts/c.0/gateway.jsonl").exists, launcher)
                wait_until(lambda: "reply" in (out / "rollouts/c.0/gateway.jsonl").read_text(), launcher)
                assert "Another launcher" in confucius(*command).stderr
            finally:
                launcher.send_signal(stop)
            assert launcher.wait(120) == (-stop if stop == signal.SIGKILL else 128 + stop)
        assert bool(containers(out)) == (stop == signal.SIGKILL)
        assert {name for name, reward in rewards(out).items() if reward is not None} == {"a.0"}

        first_launch = False
        with (out / "results.jsonl").open("a") as file:
            file.write('{"task_id": "d", "rollout": 0, "sta')
        rows(tmp_path, *"abcd")
        succeed(*command)
        assert bystander.state().running
    assert rewards(out) == {"a.0": 1, "b.0": 1, "c.0": 1, "d.0": 1}
    assert sorted(asked) == ["a", "b", "c", "c", "d"] and not containers(out)
    assert results(out)["c.0"]["retry_cost"] > 0


def test_a_dead_container_and_an_outage_are_retried_and_never_scored(tmp_path, out, served):
    killed = []

    def script(seen):
        task = task_of(seen)
        if task == "outage":
            return Fault("error")
        if seen.step == 1 and (task == "doomed" or (task == "unlucky" and task not in killed)):
            killed.append(task)
            for container in containers(out, rollout=f"{task}.0"):
                images.engine().api.kill(container)
        return FIX_COMMAND if seen.step == 0 else None

    served(script)
    tasks = rows(tmp_path, "outage", "unlucky", "doomed", "fine")
    done = succeed("run", tasks, "--out", out, "--attempts=2", "--retry-wait=0", "--retries=0", "--keep")
    found = results(out)
    assert {name: (each["reward"], each["attempts"], each["reason"]) for name, each in found.items()} == {
        "outage.0": (None, 2, "infrastructure"),
        "unlucky.0": (1, 2, "done"),
        "doomed.0": (None, 2, "infrastructure"),
        "fine.0": (1, 1, "done"),
    }
    assert re.search(r"pass@1 +100.0%", done.stdout) and "2 lost to a fault" in done.stdout
    kept = {images.engine().containers.get(each).name for each in containers(out)}
    assert kept == {found["outage.0"]["container"], found["doomed.0"]["container"]}


def test_a_bad_key_stops_the_batch_early(tmp_path, out, served):
    server = served(lambda seen: Fault("bad_key"))
    done = confucius("run", rows(tmp_path, *"abcdefgh"), "--out", out, "--workers=1")
    assert done.returncode == 1 and len(server.requests) == 3
    assert re.fullmatch(r"confucius: Stopped early.*ANTHROPIC_API_KEY.*", done.stderr.splitlines()[-1])


@pytest.mark.release
def test_the_budget_stops_a_batch_and_a_larger_one_finishes_it(tmp_path, out, served):
    served([FIX_COMMAND, "true", "true"])
    command = ["run", rows(tmp_path, "a", "b"), "--out", out, "--workers=1"]
    assert "Raise --budget" in succeed(*command, "--budget=0.000001").stdout
    assert {name: (each["reason"], each["reward"]) for name, each in results(out).items()} == {
        "a.0": ("budget", None)
    }
    spent = results(out)["a.0"]["cost"]
    succeed(*command, "--budget=100")
    assert rewards(out) == {"a.0": 1, "b.0": 1} and results(out)["a.0"]["retry_cost"] == spent > 0


def test_a_limit_is_graded_and_the_flags_reach_the_container(tmp_path, out):
    look = (
        "cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max > seen.txt; ls /sys/class/net >> seen.txt"
    )
    model = replay(tmp_path, FIX_COMMAND, look, "git checkout .")
    succeed("run", rows(tmp_path, "a"), "--out", out, model, "--max-steps=2", "--pids=321")
    line = results(out)["a.0"]
    assert (line["status"], line["reason"], line["steps"], line["reward"]) == ("limit", "max_steps", 2, 1)
    assert (out / line["patch_file"]).read_text().endswith("+321\n+lo\n")
    assert {path.stat().st_uid for path in out.rglob("*")} == {os.getuid()}


@pytest.mark.parametrize("flag", ["--network", "--agent-outside"])
@pytest.mark.release_cases("--network")
def test_the_other_ways_to_run_give_the_same_grade(tmp_path, out, monkeypatch, flag):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")
    succeed("run", rows(tmp_path, "a"), "--out", out, replay(tmp_path, FIX_COMMAND), flag)
    assert rewards(out) == {"a.0": 1}


@pytest.mark.release
def test_a_folder_of_recordings_gives_each_task_its_own(tmp_path, out):
    (tmp_path / "a.json").write_text(json.dumps([FIX_COMMAND]))
    done = succeed("run", rows(tmp_path, "a", "b"), "--out", out, f"--model=replay/{tmp_path}")
    assert rewards(out) == {"a.0": 1, "b.0": None} and "it has no b.json" in done.stdout


def test_notes_pass_from_one_rollout_to_the_next(tmp_path, out, served):
    seen_by = {}

    def script(seen):
        seen_by[task_of(seen)] = seen.system + seen.text
        return {"text": f"The tests live in the attic, says {task_of(seen)}."}

    served(script)
    tasks = rows(tmp_path, *"abc", a={"repo": "x/calc"}, b={"repo": "x/other"}, c={"repo": "x/calc"})
    shown = succeed("run", tasks, "--out", out, "--workers=1", "--notes", "--no-grade").stdout
    assert "attic, says a" in seen_by["c"] and "says b" not in seen_by["c"] and "says a" not in seen_by["b"]
    assert all(line["notes"] for line in results(out).values()) and "Notes were on" in shown


@pytest.mark.release
def test_a_terminal_gets_a_live_line(tmp_path, out):
    ours, theirs = pty.openpty()
    command = ["run", rows(tmp_path, "a"), "--out", out, replay(tmp_path, f"sleep 1; {FIX_COMMAND}")]
    with start_confucius(
        *command, stdout=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    ) as launcher:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert launcher.returncode == 0
    assert b"0/1 done, 1 running" in shown and b"[1/1] a.0: resolved" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rollouts=0"], "--rollouts cannot be 0"),
        (["--agent=swarm"], "--agent cannot be 'swarm'"),
        (["--only=b"], "b"),
        (["--extensions=none.py"], "There is no extension"),
        (["--bundle=/nowhere"], "confucius build /nowhere"),
    ],
)
def test_a_mistake_is_named_before_any_container_starts(tmp_path, out, flags, message):
    done = confucius("run", rows(tmp_path, "a"), "--out", out, replay(tmp_path), *flags)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not (out / "rollouts").exists()
