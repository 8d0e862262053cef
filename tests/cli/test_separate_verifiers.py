"""Verifiers in containers of their own. tests/cli/test_harbor_parity.py compares their rewards with Harbor's."""

import tarfile

import pytest

from tests.cli.batches import containers, replay, results, rewards, succeed
from tests.support import harbor_kinds as kinds
from tests.support.harbor_kinds import KINDS, REWARD, SEPARATE, Kind, scores, write_task, write_tasks
from tests.support.runs import confucius

pytestmark = pytest.mark.container


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")


@pytest.mark.every_engine
def test_the_verifier_gets_the_artifacts_and_they_are_kept_by_their_destinations(tmp_path):
    model = kinds.answering(tmp_path, "solution", ["exclusions"])
    done = succeed(
        "run", write_tasks(tmp_path / "tasks", "exclusions"), "--out", out := tmp_path / "run", model
    )
    assert rewards(out) == {"exclusions.0": 1} and not containers(out)
    assert "seals less" not in done.stderr
    with tarfile.open(out / "rollouts/exclusions.0/grading/artifacts.tar") as tar:
        assert {"kept/in", "kept/sub/a b", "logs/artifacts"} <= set(tar.getnames())


CHEATS = {
    "writes-the-reward": f"mkdir /tests; echo 'echo 1 >{REWARD}' >/tests/test.sh; echo 1 >{REWARD}",
    "links-to-the-answer": "mkdir out; ln -s /tests/expected out/a",
    "sparse-file": "mkdir out; echo right >out/a; truncate -s 1T out/b",
    "link-loop": "ln -s out out",
    "file-for-a-folder": "cd /; rm -r /app; touch /app",
    "wrecks-the-shell": "rm /bin/sh /bin/bash",
}


@pytest.mark.every_engine
@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.release_cases(
    "writes-the-reward", "link-loop", "file-for-a-folder", "wrecks-the-shell", "sparse-file"
)
def test_what_an_agent_does_to_its_artifacts_earns_a_zero(tmp_path, cheat):
    sources = (
        '["/app"]'
        if cheat == "file-for-a-folder"
        else '["/app/out", "/app/out/a", "/tests", "/logs/verifier"]'
    )
    files = {"tests/test.sh": scores("cmp out/a /tests/expected"), "tests/expected": "right\n"}
    config = f'artifacts = {sources}\n{SEPARATE}[[verifier.collect]]\ncommand = "true"\n'
    task = write_task(tmp_path / "task", Kind(config, files, "mkdir out; echo right >out/a", ""))
    succeed("run", task, "--out", out := tmp_path / "run", replay(tmp_path, CHEATS[cheat]))
    assert rewards(out) == {"task.0": 0}, results(out)
    assert (results(out)["task.0"]["verdict"] == "output_too_long") == (cheat == "sparse-file")


@pytest.mark.release
def test_a_solution_whose_work_is_no_artifact_leaves_the_task_without_a_reward(tmp_path):
    task = write_task(tmp_path / "task", KINDS["apart"]._replace(config=SEPARATE))
    done = confucius("run", task, "--out", out := tmp_path / "run", replay(tmp_path, "true"))
    assert rewards(out) == {"task.0": None} and "even with its own answer" in " ".join(done.stderr.split())


@pytest.mark.release
def test_checks_and_patches_go_to_the_separate_verifier_too(tmp_path):
    tasks = write_tasks(tmp_path / "tasks", *(names := ("apart", "tests-dockerfile")))
    succeed("check", tasks, "--out", tmp_path / "check")
    for flag, answer in (("--gold", "solution"), ("--empty", "nothing")):
        confucius("grade", tasks, flag, "--out", tmp_path / answer)
        assert rewards(tmp_path / answer) == kinds.expected(answer, names)
    model = kinds.answering(tmp_path, "partial", names)
    succeed("run", tasks, "--out", tmp_path / "fresh", "--grade-in=fresh", model)
    assert rewards(tmp_path / "fresh") == kinds.expected("partial", names)
