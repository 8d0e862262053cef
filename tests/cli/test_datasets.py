"""Whole batches in each format. The commands are replayed, so this shows only that the harness works."""

import json

import pytest

from tests.cli.batches import replay, results, rewards, succeed
from tests.support import images, tasks
from tests.support.real_run import real_run

pytestmark = pytest.mark.container


@pytest.mark.timeout(3000)
def test_the_recorded_commands_resolve_every_shared_task_but_one(tmp_path):
    run = real_run(tasks.CHOSEN)
    out, ids = run.path, list(run.tasks())
    found = {
        line["task_id"]: (line["status"], line["resolved"], line["reward"]) for line in results(out).values()
    }
    wrong = {"django__django-11133": ("finished", False, 0)}
    assert found == {name: wrong.get(name, ("finished", True, 1)) for name in tasks.CHOSEN}

    from swebench.harness.utils import get_predictions_from_file

    succeed("export", out, "--format=predictions", "--out", tmp_path / "p.json")
    read = get_predictions_from_file(str(tmp_path / "p.json"), "", "")
    assert {each["instance_id"] for each in read if each["model_patch"]} == set(ids)


def test_a_task_in_pro_v1s_format_runs_without_seeing_its_id_and_is_graded(tmp_path, monkeypatch):
    source, out = tasks.pro_sample(tmp_path / "pro"), tmp_path / "run"
    look = "env; cat /proc/self/mountinfo; git show fix"
    succeed("run", source, "--out", out, replay(tmp_path, look, images.FIX_COMMAND), "--no-grade")
    monkeypatch.setenv("CONFUCIUS_PRO_SCRIPTS", str(tmp_path / "pro"))
    succeed("grade", out)
    assert rewards(out) == {f"{tasks.PRO_ID}.0": 1}
    (log,) = (file.read_text() for file in out.glob("rollouts/*/events.jsonl"))
    assert "/rollouts/instance_example__calc" in log and "5f5f5f" not in log and "test_negative" not in log


def test_a_task_in_harbors_format_is_built_run_and_graded(tmp_path):
    source, out = tasks.harbor_sample(tmp_path / "harbor", dockerfile=True), tmp_path / "run"
    succeed("run", source, "--out", out, replay(tmp_path, images.FIX_COMMAND))
    assert rewards(out) == {"calc-harbor.0": 1}
    start = json.loads((out / "rollouts/calc-harbor.0/events.jsonl").read_text().partition("\n")[0])
    assert start["settings"]["timeout"] == 900
