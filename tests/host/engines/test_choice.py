"""When Confucius installs an engine. Each case is a process of its own, on a machine with little on PATH."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from confucius.errors import SetupError
from confucius.host.engines.apptainer import machine, pinned
from tests.cli.batches import replay
from tests.support.images import unavailable
from tests.support.runs import CHECKOUT

# Whatever Docker this machine has at the usual socket is out of sight.
START = """
import asyncio, os, sys
import docker.context.context
from confucius.host.engines import choice, choose
choice.DOCKER_SOCKET = os.environ["HOME"] + "/docker.sock"
docker.context.api.ContextAPI.DEFAULT_CONTEXT.endpoints["docker"]["Host"] = "unix://" + choice.DOCKER_SOCKET
"""


@pytest.fixture
def python(tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "true"]).returncode:
        unavailable("This machine forbids user namespaces.")
    (tmp_path / "bin").mkdir()
    for name in ("unshare", "setpriv", "true", "sh", "mount", "mkdir", "rm", "touch"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    bare = {name: value for name, value in os.environ.items() if name.startswith("SSL_CERT")}
    bare |= {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), "CONFUCIUS_LOCAL_DISK": str(tmp_path)}
    bare["CONFUCIUS_CONDA_MIRROR"] = (tmp_path / "no-mirror").as_uri()

    def run(code, within=(), **variables):
        line, pipes = (
            [*within, sys.executable, "-c", START + code],
            {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
        )
        return subprocess.run(line, cwd=CHECKOUT, env=bare | variables, text=True, **pipes).stdout

    return run


def add(path, text="#!/bin/sh\nexit 1\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_a_lone_client_is_no_engine_and_a_dry_run_installs_none(tmp_path, python):
    add(tmp_path / "bin/docker")
    add(tasks := tmp_path / "tasks.jsonl", (CHECKOUT / "examples/durations/tasks.jsonl").read_text())
    line = ["run", str(tasks), "--out", str(tmp_path / "run"), replay(tmp_path), "--dry-run"]
    said = python(f"print(choose().name, flush=True); from confucius.cli import main; main({line})")
    assert said.startswith("apptainer\n") and "to pull" in said and "Install" not in said
    assert not list(tmp_path.glob(".cache/confucius/apptainer-program/*"))


@pytest.mark.parametrize("sign", ["bin/dockerd", "bin/podman", "docker.sock", "DOCKER_HOST", "context"])
def test_a_stopped_engine_is_an_error_even_with_the_pinned_one_at_hand(tmp_path, python, sign):
    add(tmp_path / ".cache/confucius/apptainer-program" / pinned.prefix().name / "bin/apptainer")
    variables = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"} if sign == "DOCKER_HOST" else {}
    if sign == "context":
        add(tmp_path / ".docker/config.json", "{}")
        make = f"docker.ContextAPI.create_context('desktop', host='unix://{tmp_path}/none.sock')"
        assert python(f"{make}; docker.ContextAPI.set_current_context('desktop')") == ""
    elif not variables:
        add(tmp_path / sign)
    said = python("print(choose(preferred='apptainer').name, flush=True); choose()", **variables)
    assert said.startswith("apptainer\n")  # for a run that used it before
    assert ("Podman does not start" if "podman" in sign else "Start Docker") in said.splitlines()[-1]
    assert "--engine apptainer" in said.splitlines()[-1]


@pytest.mark.parametrize("kind", ["user", "net"])
def test_forbidden_namespaces_give_the_command_before_any_download(python, kind):
    # The limit is that of a user namespace of our own, so the machine's stays as it is.
    forbid = f'echo 0 >/proc/sys/user/max_{kind}_namespaces && exec "$@"'
    said = python(
        "choose('apptainer').ping()", within=["unshare", "--map-root-user", "sh", "-c", forbid, "sh"]
    )
    assert (
        said.endswith(f"run: sudo sysctl -w user.max_{kind}_namespaces=15000\n") and "Installing" not in said
    )


@pytest.mark.parametrize(
    ("clone", "apparmor", "advice"),
    [
        (1, 1, "sysctl -w kernel.apparmor_restrict_unprivileged_userns=0$"),
        (0, 0, "sysctl -w kernel.unprivileged_userns_clone=1$"),
        (1, 0, "No sysctl is the cause"),
    ],
)
def test_each_distributions_own_switch_is_named(tmp_path, monkeypatch, clone, apparmor, advice):
    add(tmp_path / "kernel/unprivileged_userns_clone", f"{clone}\n")
    add(tmp_path / "kernel/apparmor_restrict_unprivileged_userns", f"{apparmor}\n")
    add(tmp_path / "unshare")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(machine, "SYSCTLS", tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(SetupError, match=advice):
        machine.refuse_unfit()


@pytest.mark.parametrize(
    ("system", "processor", "advice"),
    [
        ("Darwin", "arm64", "Install Docker"),
        ("Linux", "aarch64", "Install Docker"),
        ("Linux", "x86_64", "util-linux"),
    ],
)
def test_a_machine_that_cannot_run_it_is_told_what_to_install(
    tmp_path, monkeypatch, system, processor, advice
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: processor)
    with pytest.raises(SetupError, match=advice):
        machine.refuse_unfit()


@pytest.mark.slow
def test_after_a_failed_download_several_launchers_install_it_once(tmp_path, python):
    assert "set CONFUCIUS_CONDA_MIRROR" in python("choose().ping()")
    assert not list(tmp_path.glob(".cache/confucius/apptainer-program/*"))
    in_a_loop = "async def train(): print(choose().describe())\nasyncio.run(train())"
    mirror = {"CONFUCIUS_CONDA_MIRROR": os.environ.get("CONFUCIUS_CONDA_MIRROR", "")}
    packages = {"RATTLER_CACHE_DIR": str(Path.home() / ".cache/rattler/cache")}
    with ThreadPoolExecutor(3) as pool:
        said = "".join(pool.map(lambda _: python(in_a_loop, **mirror, **packages), range(3)))
    assert (said.count("Installing the container engine"), said.count("Apptainer 1.4.5 on")) == (1, 3), said
