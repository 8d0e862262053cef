"""Each trainer's real package, on real containers. The policies are scripts, so this tests the harness alone.

TRL and verl need torch, which takes 6 GB.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from confucius.host.bundle import ensure_bundle
from tests.cli.batches import containers, results, rows
from tests.support.images import FIX_COMMAND
from tests.support.ray_cluster import Cluster, loopback_only
from tests.support.trainers import OPENENV, TRL, VERL, python_with, run_with

pytestmark = [pytest.mark.container, pytest.mark.release]


def test_openenvs_own_client_plays_episodes_to_their_rewards_and_strangers_are_refused(tmp_path):
    arguments = (rows(tmp_path, "add"), out := tmp_path / "run", FIX_COMMAND)
    done = run_with(OPENENV, "tests.support.inside_openenv", *arguments, stdout=subprocess.PIPE, check=True)
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen["first"]["observation"]["text"] == "Task add."
    assert "bash" in [tool["function"]["name"] for tool in seen["first"]["observation"]["tools"]]
    assert "fixed" in seen["call"]["observation"]["text"]
    endings = [(seen[name]["done"], seen[name]["reward"]) for name in ("call", "fixed", "idle", "lost")]
    assert endings == [(False, None), (True, 1), (True, 0), (True, None)]
    assert len(results(out)) == 3 and containers(out) == []


@pytest.mark.timeout(3600)
def test_trl_trains_on_what_was_sampled_without_the_faults_and_refuses_what_it_would_ignore(tmp_path):
    run_with(TRL, "tests.support.inside_trl", rows(tmp_path, "add"), tmp_path, check=True)


@pytest.mark.timeout(3600)
def test_verl_survives_faulting_groups_and_each_estimator_is_right_or_refused(tmp_path, monkeypatch):
    tasks = rows(tmp_path, "broken", "lone", "mixed")
    python_with(VERL), ensure_bundle()  # while there is a network
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder, loopback_only():
        for name, value in Cluster(Path(folder)).launcher_environ().items():
            monkeypatch.setenv(name, value)
        run_with(VERL, "tests.support.inside_verl", tasks, tmp_path, check=True)
