"""Every job on every engine. The models are scripts, so this shows only that the harness works."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from confucius.errors import SetupError
from confucius.host.engines import choose
from confucius.host.engines.registries import HUB_PULLS
from confucius.host.schedule.engine_use import refuse_unfit, warn_of_many_pulls
from confucius.host.store.run import RunFolder
from confucius.host.tasks import load_tasks
from tests.cli.batches import containers, replay, results, rewards, rows, succeed, wait_until
from tests.support import images, tasks
from tests.support.boxes import engine
from tests.support.images import FIX_COMMAND
from tests.support.ray_cluster import ADDRESS, Cluster
from tests.support.runs import confucius, start_confucius
from tests.support.terminal import CONFUCIUS, terminal

container, every_engine = pytest.mark.container, pytest.mark.every_engine
without_docker = pytest.mark.only_on("apptainer", "podman")


@container
@every_engine
@pytest.mark.release
def test_with_none_named_the_engine_that_answers_is_used_and_recorded(tmp_path, monkeypatch):
    name, source = engine().name, rows(tmp_path, "a", "b")
    soft = [limit for limit in engine().unenforced(images.bare()) if limit != "cpus"]
    monkeypatch.delenv("CONFUCIUS_ENGINE")
    # Podman comes before Apptainer, so it is hidden from the test of Apptainer.
    (tmp_path / "podman").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "podman").chmod(0o755 if name == "apptainer" else 0o644)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    hoard = "(held=$(head -c 700000000 /dev/zero | tr '\\0' x); sleep 2; echo hoarded >>calc.py)"
    model, out = replay(tmp_path, hoard, FIX_COMMAND), tmp_path / "run"
    with start_confucius("run", source, "--out", out, model, "--memory=0.3", "--workers=1") as launcher:
        said = launcher.communicate()[0]
    assert rewards(out) == {"a.0": 1, "b.0": 1}, said
    assert "hoarded" not in (out / "rollouts/a.0/patch.diff").read_text()
    assert json.loads((out / "run.json").read_text())["engine"] == name
    assert [(line["engine"], line["soft_limits"]) for line in results(out).values()] == [(name, soft)] * 2
    assert said.count("cannot enforce every limit") == bool(soft)


@container
@every_engine
def test_doctor_names_the_engine_and_says_who_holds_the_limits(tmp_path):
    done = succeed(
        "doctor", "--image", images.buggy(images.bare()), replay(tmp_path), "--engine", engine().name
    )
    assert f"engine       {engine().title} " in done.stdout and "emulated" not in done.stdout
    assert ("so the launcher does" in done.stdout) == bool(engine().unenforced(images.bare()))


@container
@without_docker
def test_a_setup_runs_first_and_tests_in_place_find_the_agents_job(tmp_path):
    test = "test -e made-by-setup && sh check.sh"
    fresh = {"setup": "touch made-by-setup", "test_command": test}
    place = {**fresh, "grade_in": "place", "test_command": f"kill -0 $(cat /tmp/job) && {test}"}
    source = rows(tmp_path, "place", "fresh", place=place, fresh=fresh)
    job = "sleep 999 >/dev/null 2>&1 & echo $! >/tmp/job"
    succeed("run", source, "--out", tmp_path / "run", replay(tmp_path, job, FIX_COMMAND))
    assert rewards(tmp_path / "run") == {"place.0": 1, "fresh.0": 1}


@container
@without_docker
def test_a_person_enters_a_running_rollout_and_then_its_kept_container(tmp_path):
    out, gate = tmp_path / "run", "touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done"
    with start_confucius(
        "run", rows(tmp_path, "a"), "--out", out, replay(tmp_path, gate), "--keep"
    ) as launcher:
        wait_until(
            lambda: (
                any(out.glob("rollouts/*/gateway.jsonl"))
                and (out / "rollouts/a.0/gateway.jsonl").read_text().count("\n") > 1
            ),
            launcher,
        )
        [box] = engine().find({"confucius.run": RunFolder(out).label, "confucius.role": "agent"})
        wait_until(lambda: box.get("/tmp/began") is not None, launcher)
        assert "step" in succeed("attach", out / "a", "status").stdout.lower()
        with terminal(*CONFUCIUS, "attach", out / "a") as person:
            person.press("echo $((6 * 7))-$PWD $(stty size)\r")
            person.expect("42-/testbed 400 160")
            person.press("echo left >/tmp/go\r")
            person.expect("The rollout ended")
        assert launcher.wait() == 0
    kept = subprocess.run([*CONFUCIUS, "attach", out / "a", "-c", "cat /tmp/go; exit 5"], capture_output=True)
    assert (kept.returncode, kept.stdout) == (5, b"left\n"), kept.stderr
    assert engine().reap({"confucius.run": RunFolder(out).label}) == 1


@container
@without_docker
def test_a_killed_launcher_leaves_nothing_running_and_the_run_goes_on(tmp_path):
    out, source = tmp_path / "run", rows(tmp_path, "a")
    with start_confucius("run", source, "--out", out, replay(tmp_path, "sleep 5", FIX_COMMAND)) as launcher:
        wait_until(lambda: containers(out, role="agent"), launcher)
        launcher.send_signal(signal.SIGKILL)
    succeed("run", source, "--out", out, replay(tmp_path, "sleep 5", FIX_COMMAND))
    assert (rewards(out), containers(out)) == ({"a.0": 1}, [])


@container
@without_docker
def test_a_ray_node_uses_the_engine_that_is_named(tmp_path, bundle):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        images.unavailable("Ray is started only where there is no network but loopback.")
    source, name = rows(tmp_path, "a", "b"), engine().name
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder:
        environ = {
            **os.environ,
            **Cluster(Path(folder)).environ,
            "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        }
        environ |= {
            f"XDG_{kind}_HOME": str(Path.home() / at)
            for kind, at in (("CONFIG", ".config"), ("DATA", ".local/share"))
        }
        del environ["CONFUCIUS_ENGINE"]
        start = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--head",
            "--block",
            "--port=6379",
            "--num-cpus=0",
        ]
        start += [
            "--include-dashboard=false",
            "--object-store-memory=200000000",
            '--resources={"confucius": 2}',
        ]
        with (log := tmp_path / "ray.log").open("w") as file:
            head = subprocess.Popen(
                start, env=environ | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file, process_group=0
            )
        try:
            wait_until(lambda: "runtime started" in log.read_text(), head)
            flags = [
                "--out",
                tmp_path / "run",
                "--ray",
                ADDRESS,
                "--engine",
                name,
                replay(tmp_path, FIX_COMMAND),
            ]
            with start_confucius("run", source, *flags, env=environ) as launcher:
                said = launcher.communicate()[0]
        finally:
            head.terminate()
            head.wait()
    assert [(each["reward"], each["engine"]) for each in results(tmp_path / "run").values()] == [
        (1, name)
    ] * 2, said


@container
@pytest.mark.only_on("apptainer")
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("patch", ["gold", "empty"])
def test_the_real_tasks_pass_with_their_own_patch_and_fail_with_none(tmp_path, patch):
    ids = tasks.TEN if os.environ.get("CONFUCIUS_ALL_TASKS") else tasks.QUICK
    source = tasks.write_rows(tmp_path / "rows.jsonl", tasks.swebench_rows(ids))
    succeed("grade", source, f"--{patch}", "--out", tmp_path / "out")
    [folder] = {file.parent for file in tmp_path.glob("out/**/results.jsonl")}
    assert rewards(folder) == {f"{each}.0": int(patch == "gold") for each in ids}


@pytest.mark.parametrize(
    ("name", "row", "complaint"),
    [
        ("docker", {"image": "task.sif"}, "Task a: Docker cannot run /.*task.sif: only Apptainer"),
        ("podman", {"image": "./folder"}, "Task a: Podman cannot run /.*folder: only Apptainer"),
        ("singularity", {}, "--engine cannot be 'singularity'"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_before_anything_starts(tmp_path, name, row, complaint):
    source = tasks.write_rows(tmp_path / "rows.jsonl", [tasks.own_row("a", "any") | row])
    done = confucius("run", source, "--out", tmp_path / "run", "--engine", name, replay(tmp_path))
    assert done.returncode == 1 and re.search(complaint, done.stderr), done.stderr
    assert not list(tmp_path.glob("run/rollouts/*"))


def test_apptainer_refuses_a_dockerfile_and_another_user(tmp_path):
    [task] = load_tasks(tasks.harbor_sample(tmp_path, dockerfile=True, image="base:1"))
    with pytest.raises(SetupError, match="Apptainer cannot build a Dockerfile"):
        refuse_unfit(choose("apptainer"), task)
    with pytest.raises(SetupError, match="Apptainer cannot run commands as agent"):
        refuse_unfit(choose("apptainer"), replace(task, build_context="", user="agent"))


@pytest.mark.parametrize(
    ("here", "mirror", "warned"), [(0, "", True), (1, "", False), (0, "example.com", False)]
)
def test_a_run_that_needs_more_pulls_than_docker_hub_allows_is_warned(tmp_path, caplog, here, mirror, warned):
    listed = [tasks.own_row(f"t{number}", f"lab/image{number}") for number in range(HUB_PULLS + 1)]
    stub = Mock(is_cached=lambda image: here and image == "lab/image0")
    warn_of_many_pulls(stub, load_tasks(tasks.write_rows(tmp_path / "rows.jsonl", listed)), mirror)
    assert ("101 images to pull from Docker Hub" in caplog.text) == warned
