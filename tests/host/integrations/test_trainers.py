"""Each trainer's real package, on real containers. The policies are scripts, so this tests the harness alone.

TRL and verl need torch, which takes 6 GB. CONFUCIUS_TORCH=1 installs it and runs their tests.
"""

import json
import os
import subprocess

import pytest

from tests.cli.batches import containers, results, rows
from tests.support.images import FIX_COMMAND
from tests.support.trainers import OPENENV, TRL, VERL, run_with

pytestmark = pytest.mark.container
needs_torch = pytest.mark.skipif(not os.environ.get("CONFUCIUS_TORCH"), reason="Set CONFUCIUS_TORCH=1.")


@pytest.mark.release
def test_openenvs_own_client_plays_episodes_to_their_rewards(tmp_path):
    arguments = (rows(tmp_path, "add"), out := tmp_path / "run", FIX_COMMAND)
    done = run_with(OPENENV, "tests.support.inside_openenv", *arguments, stdout=subprocess.PIPE, check=True)
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen["first"]["observation"]["text"] == "Task add."
    assert "bash" in [tool["function"]["name"] for tool in seen["first"]["observation"]["tools"]]
    assert "fixed" in seen["call"]["observation"]["text"]
    endings = [(seen[name]["done"], seen[name]["reward"]) for name in ("call", "fixed", "idle", "lost")]
    assert endings == [(False, None), (True, 1), (True, 0), (True, None)]
    assert len(results(out)) == 3 and containers(out) == []


@needs_torch
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("packages", "check"), [(TRL, "inside_trl"), (VERL, "inside_verl")], ids=["trl", "verl"]
)
def test_a_trainer_takes_our_rows_and_leaves_out_a_rollout_without_a_reward(tmp_path, packages, check):
    run_with(packages, f"tests.support.{check}", rows(tmp_path, "add"), tmp_path / "run", check=True)
