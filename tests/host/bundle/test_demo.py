import json
import os
import subprocess
import sys

import pytest

from confucius.models.credentials import is_provider_variable
from tests.cli.batches import rewards
from tests.support.runs import CHECKOUT
from tests.support.servers import serve

pytestmark = pytest.mark.container


def demo(out, **variables):
    """tests/cli/test_new_user.py runs demo.sh itself."""
    environment = {name: value for name, value in os.environ.items() if not is_provider_variable(name)}
    done = subprocess.run(
        [sys.executable, "-m", "scripts.demo", out],
        cwd=CHECKOUT,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "+        total += int(count) * SECONDS[unit]" in done.stdout
    assert done.stdout.endswith(": reward 1\n") and rewards(out) == {"repo.0": 1}
    return done.stdout


@pytest.mark.every_engine
def test_with_no_credential_it_replays_on_the_machines_engine_and_says_so(bundle, tmp_path):
    output = demo(tmp_path / "run")
    assert "Replaying recorded commands" in output
    assert f"A sealed rollout on {os.environ['CONFUCIUS_ENGINE'].title()}" in output


@pytest.mark.release
def test_with_a_credential_it_asks_the_model(bundle, tmp_path):
    commands = json.loads((CHECKOUT / "examples/durations/commands.json").read_text())
    with serve("anthropic", commands) as server:
        output = demo(tmp_path / "run", **server.environ)
    assert "A model credential is set" in output
    assert server.environ["ANTHROPIC_API_KEY"] not in output
    assert len(server.requests) > len(commands)
