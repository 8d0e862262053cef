"""Whole teams in real containers. Their roles are scripts, so this tests the harness and no model."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack

import atif
import pytest

from confucius import AgentCluster
from confucius.events.types import Reply, Result
from confucius.host.agents.team.entries import ROLES
from confucius.host.agents.team.run import log_name
from confucius.host.agents.team.stored import TeamLog
from confucius.host.store.run import RunFolder
from tests.cli.batches import containers, results, rows, succeed, wait_until
from tests.support import hub
from tests.support.boxes import find
from tests.support.runs import CHECKOUT, start_confucius
from tests.support.servers import Call, Say, serve
from tests.support.tasks import swebench_rows, write_rows
from tests.support.team import role_of, scripted_team

pytestmark = pytest.mark.container

SYMPY = "sympy__sympy-20590"
SYMPY_TEAM = {
    "research": [
        Call("code_search", {"action": "definitions", "symbol": "Printable"}),
        "echo \"import sympy; assert not hasattr(sympy.Symbol('s'), '__dict__')\" > repro.py; python repro.py",
    ],
    "reproduction": "python repro.py",
    "tests": [],
    "wrong": r"sed -i 's/^class Printable:/&\n    _slots = ()/' sympy/core/_print_helpers.py",
    "right": r"sed -i 's/^class Printable:/&\n    __slots__ = ()/' sympy/core/_print_helpers.py",
}
PROGRAM = """
from confucius import AgentCluster, DockerSidecarManager, FlussEventBus

cluster = AgentCluster(
    event_bus=FlussEventBus(bootstrap_servers="localhost:9123"),   # optional
    sandbox=DockerSidecarManager(base_image="my/task-image"),      # optional: the task's own image
    model="deepseek-ai/DeepSeek-V4",
)
result = cluster.resolve_issue(repo="sympy/sympy", issue_id="sympy__sympy-20590", max_iterations=12)
print(result.status, result.patch_file)
"""


def use(server, monkeypatch):
    for name, value in server.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CONFUCIUS_CODERS", "2")


def team_in(run):
    (rollout,) = RunFolder.open(run).started()
    return TeamLog(rollout)


def check_sympy(team, server):
    state, patch = team.state(), team.folder.patch_file.read_text()
    assert (state.standing("2a"), state.standing("2b"), state.ended.winner) == ("rejected", "verified", "2b")
    assert "AssertionError" in state.judged["2a"].detail
    assert "+    __slots__ = ()" in patch and patch.count("diff --git") == 1
    assert json.loads(team.folder.grade_file.read_text())["reward"] == 1
    research = team.events()["1.researcher"]
    assert "_print_helpers.py" in next(event.output for event in research if isinstance(event, Result))
    assert next(event.reasoning for event in research if isinstance(event, Reply))
    assert {role_of(seen) for seen in server.requests} == set(ROLES) and not server.rejections
    assert not any("test_immutable" in seen.text for seen in server.requests)
    assert "test_immutable" not in team.path.read_text()


@pytest.mark.release
def test_sympy_on_the_embedded_bus_and_through_the_other_commands(tmp_path, monkeypatch):
    tasks, out = write_rows(tmp_path / "rows.jsonl", swebench_rows([SYMPY])), tmp_path / "run"
    with serve("anthropic", scripted_team(**SYMPY_TEAM)) as server:
        use(server, monkeypatch)
        succeed("run", tasks, "--agent", "team", "--out", out, "--roles", '{"critic": {"max_tokens": 1234}}')
    check_sympy(team := team_in(out), server)
    assert [role_of(seen) for seen in server.requests if seen.body["max_tokens"] == 1234] == ["critic"]
    (line,) = results(out).values()
    assert (line["resolved"], line["steps"]) == (True, len(server.requests))
    assert line["tokens"]["output"] == sum(seen.usage.output for seen in server.requests)
    assert line["cost"] > 0 and not containers(out)
    assert "1 of 1" in succeed("report", out).stdout
    succeed("watch", out, "--once")
    succeed("export", out, "--format", "predictions", "--out", tmp_path / "predictions.json")
    assert "__slots__" in (tmp_path / "predictions.json").read_text()
    whole = atif.Trajectory.model_validate(json.loads(team.folder.trajectory_file.read_text()))
    assert len(whole.subagent_trajectories) == len(team.records()) == 8


@pytest.mark.release
def test_sympy_on_fluss_by_the_documented_program(tmp_path, monkeypatch, fluss_address):
    assert PROGRAM in (CHECKOUT / "docs/team.md").read_text()
    (row,) = swebench_rows([SYMPY])
    program = PROGRAM.replace("localhost:9123", fluss_address).replace("my/task-image", row["image"])
    with ExitStack() as stack:
        datasets = stack.enter_context(hub.serving())
        datasets.dataset("SWE-bench/SWE-bench_Verified", default=[row | {"image": "not/used"}])
        use(server := stack.enter_context(serve("deepseek", scripted_team(**SYMPY_TEAM))), monkeypatch)
        where = {
            "HF_ENDPOINT": datasets.url,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        environment = os.environ | where | {"PYTHONPATH": str(CHECKOUT)}
        done = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
        )
    assert done.returncode == 0, done.stderr.decode()
    team = team_in(*(tmp_path / "runs").iterdir())
    assert done.stdout.decode().split() == ["resolved", str(team.folder.patch_file)]
    check_sympy(team, server)


@pytest.mark.release
def test_killed_at_several_points_it_resumes_and_repeats_no_finished_turn(tmp_path, monkeypatch):
    script, out = scripted_team(), tmp_path / "run"
    points, reached = ["researcher", "coder", "critic"], threading.Event()

    def answer(seen):
        # In the middle of that role's turn, the model stays silent until the launcher is dead.
        if points and role_of(seen) == points[0] and (seen.step or points[0] == "critic"):
            reached.set()
            return Say("Too late.", delay=300)
        return script(seen)

    with serve("anthropic", answer) as server:
        use(server, monkeypatch)
        command = ("run", rows(tmp_path, "calc"), "--agent", "team", "--out", out)
        while points:
            with start_confucius(*command) as launcher:
                try:
                    wait_until(reached.is_set, launcher)
                finally:
                    launcher.kill()
            points.pop(0)
            reached.clear()
        succeed(*command)
    state, (line,) = team_in(out).state(), results(out).values()
    assert (line["reward"], state.ended.winner, state.standing("2a")) == (1, "2b", "rejected")
    assert set(Counter(turn.assigned.job for turn in state.turns.values() if turn.answer).values()) == {1}
    assert {turn.assigned.role for turn in state.turns.values() if turn.void} >= {
        "researcher",
        "coder",
        "critic",
    }
    asked = Counter(role_of(seen) for seen in server.requests)
    assert (asked["architect"], asked["verifier"]) == (3, 1)
    assert line["cost"] == state.totals.cost and line["retry_cost"] == pytest.approx(0)
    assert not containers(out) and not list(out.glob("rollouts/*/turns/*/live"))


def test_a_model_that_does_nothing_ends_as_unresolved_with_a_reason(tmp_path):
    (tmp_path / "nothing.json").write_text("[]")
    cluster = AgentCluster(model=f"replay/{tmp_path}/nothing.json", coders=1)
    arguments = {"repo": "", "issue_id": "calc", "tasks": rows(tmp_path, "calc"), "out": tmp_path / "run"}
    result = cluster.resolve_issue(**arguments)
    assert (result.status, result.reason, result.patch_file.read_text()) == ("unresolved", "no_output", "")
    assert "The Coders made no new patch" in result.detail
    assert cluster.resolve_issue(**arguments) == result


@pytest.mark.release
def test_roles_in_separate_processes_on_fluss(tmp_path, monkeypatch, fluss_address):
    out, shares = (
        tmp_path / "run",
        {"one": ["--role", "coder"], "two": ["--role", "coder", "--role", "verifier"]},
    )
    with ExitStack() as stack:
        use(stack.enter_context(serve("anthropic", scripted_team())), monkeypatch)
        monkeypatch.setenv("CONFUCIUS_BUS", fluss_address)
        workers = []
        for name, roles in shares.items():
            worker = start_confucius("team-worker", "--out", tmp_path / name, "--workers", 1, *roles)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.terminate)
        assert all(any("Waiting for turns" in line for line in worker.stdout) for worker in workers)
        succeed(
            "run", rows(tmp_path, "calc"), "--agent", "team", "--out", out, "--remote-roles", "coder,verifier"
        )
    team, (line,) = team_in(out), results(out).values()
    assert line["reward"] == 1 and [worker.returncode for worker in workers] == [0, 0]
    assert {turn.name.split(".")[1] for turn in team.folder.turns_folder.iterdir()} == {
        "architect",
        "researcher",
        "critic",
    }
    elsewhere = sorted(turn.name for turn in tmp_path.glob("*/run_*/turns/*"))
    assert elsewhere == ["2a.coder", "2b.coder", "2b.verifier"]
    assert set(elsewhere) <= team.events().keys()
    assert line["steps"] == 11


@pytest.mark.release
def test_a_worker_that_is_killed_leaves_no_container(tmp_path, monkeypatch, fluss_address):
    out, reached = tmp_path / "run", threading.Event()
    with ExitStack() as stack:
        server = stack.enter_context(serve("anthropic", lambda _: reached.set() or Say("Late.", delay=300)))
        use(server, monkeypatch)
        monkeypatch.setenv("CONFUCIUS_BUS", fluss_address)
        worker = stack.enter_context(start_confucius("team-worker", "--out", tmp_path / "worker"))
        stack.callback(worker.kill)
        command = ("run", rows(tmp_path, "calc"), "--agent=team", "--out", out, "--remote-roles=architect")
        stack.callback((launcher := stack.enter_context(start_confucius(*command))).terminate)
        wait_until(reached.is_set, launcher)
        labels = {"confucius.team": log_name(team_in(out).state().opened)}
        assert find(labels)
        worker.kill()
        wait_until(lambda: not find(labels), launcher)
