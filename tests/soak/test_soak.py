"""The soak's short form. The model is scripted: this shows that the harness holds, not that an agent is clever."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.soak.soak import Soak
from tests.support import images
from tests.support.boxes import engine

pytestmark = pytest.mark.container


@pytest.mark.timeout(1200)
@pytest.mark.release
def test_nothing_is_lost_and_the_audit_would_notice():
    if os.geteuid() or not shutil.which("dockerd"):
        images.unavailable("The soak needs root and dockerd: it starts an engine of its own.")
    with Soak(size=20, seed=1, workers=4) as soak:
        soak.run()
        assert soak.problems() == [], soak.launcher.log.read_text()[-5000:]
        for complaint, harm in harms(soak):
            with harm:
                assert complaint in "\n".join(soak.problems())
        assert soak.problems() == []
    assert not soak.folder.exists() and not soak.engine.processes()


@pytest.mark.timeout(1200)
@pytest.mark.release
@pytest.mark.parametrize("kind", ["pool", "program"])
def test_nothing_is_lost_by_a_pool_that_is_also_paused_and_cancelled_or_with_another_agent(kind):
    if os.geteuid() or not shutil.which("dockerd"):
        images.unavailable("The soak needs root and dockerd: it starts an engine of its own.")
    with Soak(size=13, seed=1, workers=4, **{kind: True}) as soak:
        soak.run()
        assert soak.problems() == [], soak.launcher.log.read_text()[-5000:]


@pytest.mark.only_on("apptainer")
@pytest.mark.timeout(1200)
@pytest.mark.release
def test_nothing_is_lost_on_apptainer():
    """In a user namespace, where anyone may mount the two small disks."""
    command = ["unshare", "-Urm", sys.executable, "-m", "tests.soak", "--size=20", "--workers=4"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.stdout.endswith("Nothing was lost.\n"), done.stderr


def harms(soak):
    """What the audit must say, and the harm that should make it say so."""
    out = soak.launcher.out
    lines = (results := out / "results.jsonl").read_bytes().splitlines(keepends=True)
    won = next(line for line in lines if json.loads(line)["reward"])
    folder = (out / json.loads(won)["patch_file"]).parent
    yield "exactly one result", changed(results, won, b"")
    yield "exactly one result", changed(results, won, won * 2)
    yield "it deserves 1 and got 0", changed(results, won, won.replace(b'"reward": 1', b'"reward": 0'))
    yield "its patch does not apply", changed(folder / "patch.diff", b"a - b", b"a * b")
    yield "not signed by its task", changed(folder / "patch.diff", b"+soak-", b"+other-")
    yield "a log does not open", changed(folder / "events.jsonl", b'"type"', b"type")
    yield "a log does not open", changed(folder / "gateway.jsonl", b'"keep"', b"keep")
    yield "a log has no ending", changed(folder / "agent.log", b"SUCCESS", b"")
    yield "tracebacks", changed(soak.launcher.log, b"\n", b"Traceback (most recent call last)")
    yield "stray.sock is left", stray_socket(out / "stray.sock")
    yield "a launcher's process is left", stray_process(soak.engine.name)
    yield "a network is left", stray_network(soak)
    yield "a container is left", stray_container(soak)
    yield "a container's process is left", stray_container(soak)


@contextmanager
def changed(path, old, new):
    before = path.read_bytes()
    path.write_bytes(before.replace(old, new, 1))
    yield
    path.write_bytes(before)


@contextmanager
def stray_socket(path):
    with socket.socket(socket.AF_UNIX) as stray:
        stray.bind(str(path))
    yield
    path.unlink()


@contextmanager
def stray_process(name):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={**os.environ, "SOAK_LAUNCHER": name}):
        yield


@contextmanager
def stray_network(soak):
    soak.engine.api.create_network("stray")
    yield
    soak.engine.api.remove_network("stray")


@contextmanager
def stray_container(soak):
    with engine().box(soak.image) as container:
        container.exec("true")
        yield
