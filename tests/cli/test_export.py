import json

import pytest

from tests.support.runs import confucius, make_run, result

PATCH = "diff --git a/é b/é\n-old\r\n+new\r\n \n"


@pytest.fixture
def run(tmp_path):
    results = [
        result("b", model="m"),
        result("a", resolved=None, model="m"),
        result("c", resolved=None, status="failed"),
        result("a", 1, parent=0, model="m"),
    ]
    run = make_run(tmp_path / "run", results)
    for each in results:
        run.rollout(*each.key).begin()
        run.rollout(*each.key).patch_file.write_bytes(PATCH.encode())
    return run


def export(run, out, *more):
    return confucius("export", run.path, "--format", "predictions", "--out", out, *more)


def test_predictions_keep_every_byte_and_leave_out_faults_and_forks(run, tmp_path):
    assert "lost to a fault: 1" in export(run, tmp_path / "all.json").stderr
    export(run, tmp_path / "all.jsonl")
    expected = [
        {"instance_id": task, "model_name_or_path": "m", "model_patch": PATCH, "prefix": "confucius"}
        for task in "ab"
    ]
    assert json.loads((tmp_path / "all.json").read_text()) == expected
    assert [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()] == expected


def test_several_rollouts_a_task_need_a_choice(run, tmp_path):
    with run.lock():
        run.add_result(result("a", 1))
    assert "--rollout N" in export(run, tmp_path / "p.json").stderr
    assert export(run, tmp_path / "p.json", "--rollout", "1").stdout.startswith("Wrote 1 rollout ")


def test_a_failed_export_leaves_what_was_there(run, tmp_path):
    (out := tmp_path / "p.json").write_text("earlier")
    assert "End it in .json" in export(run, tmp_path / "p.csv").stderr
    run.rollout("b", 0).patch_file.unlink()
    assert "patch.diff is gone" in export(run, out).stderr
    assert out.read_text() == "earlier"
    assert "part of a run" in export(run, run.results_file).stderr
    assert "Use one of" in confucius("export", run.path, "--format", "xml", "--out", out).stderr
