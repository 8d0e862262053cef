import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from confucius.models.credentials import is_provider_variable
from tests.support.servers import serve

ROOT = Path(__file__).resolve().parents[3]


def demo(tmp_path, command=(ROOT / "scripts/demo.sh", "workspace"), **variables):
    environment = {name: value for name, value in os.environ.items() if not is_provider_variable(name)}
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    patch, tests = done.stdout.split("== The patch")[1].split("== The tests")
    assert "+        total += int(count) * SECONDS[unit]" in patch
    assert "Ran 4 tests" in tests
    assert "\nOK\n" in tests
    return done.stdout


@pytest.mark.container
def test_with_no_credential_it_replays_in_a_container_and_says_so(bundle, docker_client, tmp_path):
    output = demo(tmp_path)
    assert "No model credential is set: replaying" in output
    assert "$ docker run" in output


@pytest.mark.container
@pytest.mark.release
def test_with_a_credential_it_asks_the_model(bundle, docker_client, tmp_path):
    commands = json.loads((ROOT / "examples/durations/commands.json").read_text())
    with serve("anthropic", commands) as server:
        output = demo(tmp_path, **server.environ)
    assert "A model credential is set" in output
    assert server.environ["ANTHROPIC_API_KEY"] not in output
    assert len(server.requests) > len(commands)


@pytest.mark.container
@pytest.mark.only_on("apptainer", "podman")
def test_it_uses_the_engine_that_the_machine_has(bundle, tmp_path):
    shutil.copytree(bundle, tmp_path / "workspace", symlinks=True)
    output = demo(tmp_path, [sys.executable, "-m", "scripts.demo", "workspace"], PYTHONPATH=str(ROOT))
    assert f"$ {os.environ['CONFUCIUS_ENGINE']} " in output


@pytest.mark.slow
def test_with_no_engine_it_replays_in_a_scratch_folder_and_says_so(bundle, tmp_path):
    with serve("anthropic") as server:
        output = demo(tmp_path, DOCKER_HOST=f"unix://{tmp_path}/none.sock", **server.environ)
    assert "No Docker engine answers" in output
    assert server.requests == []
