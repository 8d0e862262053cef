"""An engine that may make networks, in a namespace where that leaves this machine's alone."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest

from tests.support import images

# An address of that namespace, which stands for all that is outside a rollout.
OUTSIDE = "192.0.2.1"


@contextmanager
def own_docker():
    """Points DOCKER_HOST at a new engine with no images, and gives the command that enters its namespace."""
    if os.geteuid() or not shutil.which("dockerd", path=images.PATH):
        images.unavailable("Networks between containers are tested as root, on a dockerd of their own.")
    with tempfile.TemporaryDirectory(prefix="d-") as folder, pytest.MonkeyPatch.context() as patch:
        script = f"""
            ip link set lo up && ip addr add {OUTSIDE}/32 dev lo && echo {{}} >daemon.json &&
            exec dockerd --config-file daemon.json --data-root {folder}/data --exec-root {folder}/exec \\
                --pidfile {folder}/pid -H unix://{folder}/sock --shutdown-timeout 0 >log 2>&1"""
        daemon = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script], cwd=folder, env={"PATH": images.PATH}
        )
        try:
            patch.setenv("DOCKER_HOST", f"unix://{folder}/sock")
            patch.delenv("CONFUCIUS_DOCKER_NETWORK", raising=False)
            images.engine.cache_clear()
            while not os.path.exists(f"{folder}/sock"):
                assert daemon.poll() is None, open(f"{folder}/log").read()  # noqa: SIM115
                time.sleep(0.05)
            images.engine()
            yield ["nsenter", f"--net=/proc/{daemon.pid}/ns/net"]
        finally:
            images.engine.cache_clear()
            daemon.terminate()
            daemon.wait()


@pytest.fixture(scope="module")
def networks():
    """scripts/test_rootless.sh has put the other engines in such a namespace already."""
    if images.on_docker():
        with own_docker() as entrance:
            yield entrance
    else:
        yield []


@pytest.fixture(autouse=True)
def _networks_in_turn(request, tmp_path_factory):
    """These tests count what the engine has left. Only on Docker does each worker get an engine of its own."""
    if "networks" not in request.fixturenames or images.on_docker():
        yield
        return
    with open(tmp_path_factory.getbasetemp().parent / "networks.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture
def outside(networks, tmp_path):
    """A command that succeeds in a container if it has the outside network."""
    (tmp_path / "www").mkdir()
    (tmp_path / "www/index.html").write_text("outside\n")
    command = [*networks, "busybox", "httpd", "-f", "-p", f"{OUTSIDE}:8099", "-h", tmp_path / "www"]
    with subprocess.Popen(command) as server:
        try:
            yield f"timeout 5 wget -qO- http://{OUTSIDE}:8099/"
            assert server.poll() is None, f"This namespace has no address {OUTSIDE}."
        finally:
            server.kill()
