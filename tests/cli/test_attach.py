"""`confucius attach` through a terminal, against real containers. The models are scripts."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from confucius.events.types import Message, Notice
from confucius.host.engines.docker.client import client
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from tests.cli.batches import containers, replay, results, rows, succeed, wait_until
from tests.cli.test_branch import events
from tests.support import logs
from tests.support.boxes import engine, find, reap
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius, make_run, start_confucius
from tests.support.terminal import CONFUCIUS, CTRL_C, HOSTILE, terminal

SET_UP = "mkdir sub && cd sub && export WORD=kept && greet() { echo hello-$1; } && echo one >one.txt"
GATE = "until [ -e /tmp/go ]; do sleep 0.1; done"
PROMPT = " #"
ASKED = json.dumps(
    {"messages": [{"role": "user", "content": "Go."}], "tools": [{"function": {"name": "bash"}}]}
)
ASKS_THEN_WAITS = f"wget -O- --post-data '{ASKED}' $OPENAI_BASE_URL/chat/completions && {GATE}"


@contextmanager
def at_the_gate(folder, commands, *flags):
    """A run of one rollout, whose agent is running GATE."""
    out = folder / "run"

    def waiting():
        if log := RolloutFolder(out / "rollouts/a.0").open_events():
            with log:
                return GATE.encode() in log.read()

    with start_confucius(
        "run", rows(folder, "a"), "--out", out, replay(folder, *commands), *flags
    ) as launcher:
        try:
            wait_until(waiting, launcher)
            yield out
            assert launcher.wait(240) == 0, launcher.stdout.read()
        finally:
            launcher.terminate()


def attach(*arguments):
    with terminal(*CONFUCIUS, "attach", *arguments) as person:
        status = person.wait()
    assert not person.was_attacked
    return status, person.text


def ask(person, command):
    person.press(f"{command}\r")
    return person.expect("\nconfucius ") + person.expect(PROMPT)


@pytest.mark.container
@pytest.mark.release
def test_a_person_enters_a_running_rollout_pauses_it_steps_it_and_tells_it_something(tmp_path):
    two_calls = [f"touch first; : '{HOSTILE}'", "touch second"]
    prompts = "PS0=$'\\e]0;TITLE\\a'; mkdir $PS0; cd $PS0"
    commands = [SET_UP, GATE, two_calls, prompts, f"cd /testbed; {FIX_COMMAND}"]
    with at_the_gate(tmp_path, commands) as out, terminal(*CONFUCIUS, "attach", out / "a") as person:
        person.expect(PROMPT)
        assert "/testbed/sub\nkept\nhello-you" in ask(person, "pwd; sh -c 'echo $WORD'; greet you")
        status = ask(person, "agent status")
        assert f"now      bash: {GATE}" in status and "changed  sub/one.txt" in status
        assert "will pause" in attach(out / "a", "pause")[1]
        person.press("touch /tmp/go; agent tail\r")
        person.expect("Paused before bash: touch first")
        person.press(CTRL_C)
        person.expect(PROMPT)
        assert "state    paused" in ask(person, "agent status")
        assert "[one.txt]" in ask(person, "echo [$(ls)]")
        assert "Paused before bash: touch second" in ask(person, "agent step")
        assert "[first one.txt]" in ask(person, "echo [$(ls)]")
        assert attach(out / "a", "say", "Look at add().")[0] == 0
        assert "user:\n    Look at add()." in attach(out / "a", "step")[1]
        ask(person, "agent step")

        with terminal("docker", "exec", "-it", *containers(out), "/data/run_sbp.sh", "shell") as plain:
            assert "/testbed/sub/?]0;TITLE?" in plain.expect(PROMPT)
        # The launcher runs the image's programs, which the model can replace.
        engine().box("", name=containers(out)[0]).put(
            "/usr/local/bin/uname", f"#!/bin/sh\necho '{HOSTILE}'", 0o755
        )
        assert r"\x1b]0;TITLE" in attach(out / "a", "status")[1]
        ask(person, "rm /usr/local/bin/uname")
        person.press("agent continue\r")
        person.expect("The rollout ended")
    assert not person.was_attacked and not plain.was_attacked
    assert (results(out)["a.0"]["steered"], results(out)["a.0"]["reward"]) == (True, 1)
    assert Message("Look at add().", "user") in events(out, "a.0", Message)
    assert {notice.kind for notice in events(out, "a.0", Notice)} == {"steered"}

    # A fork is steered if the part that it shares was.
    succeed("fork", out / "a", "--step=1", "--max-steps=1", "--no-grade")
    succeed("fork", out / "a", "--step=4", "--max-steps=4", "--no-grade")
    assert [results(out)[name]["steered"] for name in ("a.1", "a.2")] == [False, True]


@pytest.mark.container
def test_a_finished_rollout_is_rebuilt_at_any_step_or_copied_from_its_kept_container(tmp_path):
    out = tmp_path / "run"
    tasks = rows(tmp_path, "a", "b", b={"test_command": "true"})
    model = replay(tmp_path, SET_UP, "echo two >one.txt; WORD=later; cd ..; touch /outside")
    succeed("run", tasks, "--out", out, model, "--keep")
    before = set(client().images(quiet=True, filters={"label": "confucius.role=attach"}))
    try:
        assert len(containers(out)) == 1 and results(out)["a.0"]["container"]
        assert not results(out)["b.0"]["container"]
        with terminal(*CONFUCIUS, "attach", out / "a", "--step=1") as person:
            assert "after step 1" in person.expect(PROMPT)
            assert "/testbed/sub\none\nhello-kept" in ask(person, "pwd; cat one.txt; greet $WORD")
            copy = ask(person, "grep -o 'containers/[0-9a-f]*' /proc/self/mountinfo | head -1")
        # The terminal was closed under it.
        assert copy.rpartition("containers/")[2][:64] not in find({"confucius.role": "attach"})

        look = "cat sub/one.txt; echo $WORD; ls /outside"
        status, kept = attach(out / "a", "-c", look)
        assert status == 0 and "two\nlater\n/outside" in kept
        status, rebuilt = attach(out / "b", "-c", look)
        assert status and "two\nlater\nls: " in rebuilt
        assert "no whole step 9" in confucius("attach", out / "a", "--step=9").stderr
        assert "is not running" in confucius("attach", out / "a", "pause").stderr
        assert set(client().images(quiet=True, filters={"label": "confucius.role=attach"})) <= before
    finally:
        reap({"confucius.run": RunFolder(out).label})


@pytest.mark.container
@pytest.mark.release
def test_with_the_agent_outside_there_is_a_shell_and_no_steering(tmp_path):
    with at_the_gate(tmp_path, [SET_UP, GATE], "--agent-outside", "--no-grade") as out:
        status, said = attach(out / "a", "pause")
        assert status == 1 and "cannot be steered" in said
        assert "hello-kept" in attach(out / "a", "-c", "greet $WORD")[1]
        subprocess.run(["docker", "exec", *containers(out), "touch", "/tmp/go"])
    assert results(out)["a.0"]["steered"] is False


@pytest.mark.container
@pytest.mark.release
@pytest.mark.parametrize(
    ("command", "how", "steered"),
    [
        ("git status; python3 -c 'import calc'; cat calc.py >/tmp/copy", "attach", False),
        (FIX_COMMAND, "attach", True),
        (FIX_COMMAND, "outside", True),
        (f"{FIX_COMMAND}; touch /tmp/go; sleep 60", "attach", True),
        (FIX_COMMAND, "exec", True),
        (FIX_COMMAND, "program", True),
    ],
    ids=["looks", "edits", "edits-outside", "stays", "docker-exec", "docker-exec-in-a-program"],
)
def test_a_shell_that_may_have_changed_the_patch_marks_the_rollout(tmp_path, command, how, steered):
    (tmp_path / "own.toml").write_text(f"command = '''{ASKS_THEN_WAITS}'''")
    flags = {"outside": ["--agent-outside"], "program": [f"--agent={tmp_path}/own.toml"]}.get(how, [])
    with at_the_gate(tmp_path, [GATE], "--no-grade", *flags) as out:
        inside = ["docker", "exec", *containers(out)]
        if how in ("exec", "program"):
            subprocess.run([*inside, "/data/run_sbp.sh", "shell", "-c", command], check=True)
        else:
            attach(out / "a", "-c", command)
        subprocess.run([*inside, "touch", "/tmp/go"])
    assert results(out)["a.0"]["steered"] is steered
    assert ("a + b" in (out / "rollouts/a.0/patch.diff").read_text()) is steered


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["a", "dance"], "no action 'dance'"),
        (["a", "pause", "--step=1"], "takes no --step"),
        (["b"], "names no rollout"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, complaint):
    make_run(tmp_path).rollout("a", 0).begin()
    done = confucius("attach", tmp_path / arguments[0], *arguments[1:])
    assert done.returncode == 1 and complaint in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.container
def test_a_huge_log_is_not_read_into_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("confucius.host.store.logs.LOG_LIMIT", 1 << 20)
    os.truncate(logs.running(make_run(tmp_path), "a", logs.opening()), 100 << 20)
    said = confucius("attach", tmp_path / "a", "--step=9").stderr
    assert "Only the log's first 1 MiB" in said and "no whole step 9" in said
