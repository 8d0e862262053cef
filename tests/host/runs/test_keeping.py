"""What a run has stored stays in it, and what is damaged never passes for whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from confucius import Pool
from confucius.errors import SetupError
from confucius.host.agents.single import Single
from confucius.host.analysis.report import Report
from confucius.host.bundle import ensure_bundle
from confucius.host.gateway.record import paid
from confucius.host.store.run import PARTS, RunFolder
from tests.cli.batches import replay, results, rewards, rows, succeed, wait_until
from tests.support import images
from tests.support.runs import CHECKOUT, confucius, make_run, result
from tests.support.servers import serve
from tests.support.tasks import FIX_PATCH, diff, harbor_sample, own_row, write_rows

SAMPLES = Path(__file__).parents[2] / "released/samples"


def predictions(path, **patches):
    path.parent.mkdir(exist_ok=True)
    return write_rows(path, [{"instance_id": name, "model_patch": patch} for name, patch in patches.items()])


def lose_the_image(out):
    lines = [json.loads(line) | {"image": "127.0.0.1:1/gone"} for line in (out / "tasks.jsonl").open()]
    write_rows(out / "tasks.jsonl", lines)


@pytest.mark.container
def test_a_grade_stands_until_there_is_another_and_then_moves_aside(tmp_path):
    out, rollout = tmp_path / "run", tmp_path / "run/rollouts/a.0"
    succeed("run", rows(tmp_path, "a"), "--out", out, replay(tmp_path, images.FIX_COMMAND))
    first = results(out)["a.0"]
    succeed("grade", out)
    assert json.loads((rollout / "superseded/1/result.json").read_text()) == first
    assert (rollout / "superseded/1/grade.json").exists() and (rollout / "grading/official.log").exists()

    second = {
        path: path.read_bytes()
        for path in (out / "results.jsonl", *rollout.glob("grad*/*"), rollout / "grade.json")
    }
    lose_the_image(out)
    done = confucius("grade", out, "--attempts=1")
    assert done.returncode and "keeps its earlier grade" in done.stderr
    assert second == {path: path.read_bytes() for path in second} and rewards(out) == {"a.0": 1}


@pytest.mark.container
def test_a_second_file_of_predictions_leaves_the_first_ones_grades(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks, out = rows(tmp_path, "a", "b"), Path("runs/grade-preds")
    first = predictions(tmp_path / "one/preds.jsonl", a=FIX_PATCH, b=FIX_PATCH)
    succeed("grade", first, "--tasks", tasks)
    second = predictions(tmp_path / "two/preds.jsonl", a=diff("other", "text\n"))
    assert "superseded/1" in succeed("grade", second, "--tasks", tasks).stderr
    assert "superseded" not in succeed("grade", second, "--tasks", tasks).stderr
    assert rewards(out) == {"a.0": 0}
    assert json.loads(succeed("report", out / "superseded/1", "--json").stdout)[0]["resolved"] == 2

    assert RunFolder(out).info().source == str(tasks) and str(tasks) in succeed("report", out).stdout
    assert "no model calls" in confucius("export", out, "--format=sft", "--out=sft.jsonl").stderr


@pytest.mark.container
def test_a_damaged_rollout_is_refused_by_name(tmp_path):
    out, rollout = tmp_path / "run", tmp_path / "run/rollouts/a.0"
    succeed("run", rows(tmp_path, "a", "b"), "--out", out, replay(tmp_path, "ls", images.FIX_COMMAND))
    export = ("export", out, "--out", tmp_path / "rows.out.jsonl", "--resolved")
    whole = (record := rollout / "gateway.jsonl").read_text()
    lines = whole.splitlines(keepends=True)
    for damaged in (whole[:-40], "".join(lines[:2]), whole.replace('"ls"', '"sl"'), None):
        record.unlink() if damaged is None else record.write_text(damaged)
        for form in ("sft", "atif"):
            assert "a.0/gateway.jsonl is" in confucius(*export, "--format", form).stderr
    assert not (tmp_path / "rows.out.jsonl").exists()
    succeed(*export, "--format=sft", "--skip=a")
    succeed(*export, "--format=predictions")

    (rollout / "patch.diff").write_text(FIX_PATCH[:-30])
    assert "a.0/patch.diff is not as" in confucius(*export, "--format=predictions").stderr
    assert "keeps its earlier grade" in confucius("grade", out, "--only=a").stderr
    assert rewards(out) == {"a.0": 1, "b.0": 1}


def test_a_resumed_rollouts_history_is_one_of_its_records(tmp_path):
    """It says which of the calls before the resuming are exported."""
    (rollout := RunFolder(tmp_path).rollout("a", 0)).begin()
    for file in (rollout.path / "gateway.1.jsonl", rollout.history_file, rollout.record_file):
        file.write_text("{}\n{}\n")
    ended = result(digests=rollout.digests(Single().records(rollout)))
    rollout.history_file.write_text("{}\n")
    with pytest.raises(SetupError, match=r"history\.jsonl is not as"):
        rollout.require_whole(ended, records=True)


@pytest.mark.parametrize(
    "name", ["redone.jsonl", "images.jsonl", "best/x.jsonl", "notes/x.json", "../other/best.jsonl"]
)
def test_an_export_overwrites_no_part_of_any_run(tmp_path, name):
    run, _ = make_run(tmp_path / "run", [result()]), make_run(tmp_path / "other")
    done = confucius("export", run.path, "--format=predictions", "--out", run.path / name)
    assert "is part of a run" in done.stderr and not (run.path / name).exists()


def test_every_part_of_a_released_run_is_known():
    names = {each.name for info in SAMPLES.glob("**/run.json") for each in info.parent.iterdir()}
    assert len(names) > 8 and names <= set(PARTS)


@pytest.mark.container
@pytest.mark.release
def test_a_check_notices_a_change_to_any_file_of_a_task(tmp_path):
    script = "#!/bin/bash\nif sh /tests/check.sh; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
    files = {"tests/test.sh": script, "tests/check.sh": "grep -q 'a + b' /app/calc.py\n"}
    source, out = harbor_sample(tmp_path / "tasks", "calc", files=files), tmp_path / "check"
    command = ("check", source, "--repeats=1", "--out", out)
    assert "1 of 1 tasks are usable" in succeed(*command).stdout
    before = results(out)
    (source / "calc/tests/check.sh").write_text("true\n")
    assert "passes already" in succeed(*command).stdout
    assert [json.loads(line) for line in (out / "redone.jsonl").open()] == list(before.values())


@pytest.mark.container
@pytest.mark.release
def test_check_and_grade_agree_on_a_part_of_the_reward_that_is_free(tmp_path):
    script = (
        "#!/bin/bash\ngrep -q 'a + b' /app/calc.py && r=1 || r=0.25; echo $r >/logs/verifier/reward.txt\n"
    )
    source = harbor_sample(tmp_path / "tasks", files={"tests/test.sh": script})
    assert (
        "1 of 1 tasks are usable"
        in succeed("check", source, "--repeats=1", "--out", tmp_path / "check").stdout
    )
    succeed("grade", source, "--empty", "--out", tmp_path / "empty")
    assert rewards(tmp_path / "empty") == {"calc-harbor.0": 0.25}


@pytest.mark.container
def test_a_new_pool_remembers_what_a_cancelled_rollout_spent(tmp_path, monkeypatch):
    task, record = own_row(image=images.buggy(images.bare())), tmp_path / "rollouts/calc-1.0/gateway.jsonl"
    with serve("vllm", lambda seen: "sleep 600") as server:
        monkeypatch.setenv("VLLM_API_KEY", server.environ["VLLM_API_KEY"])
        settings = {
            "prices": {"input": 1e6, "output": 1e6},
            "max_cost": 0,
            "model": server.name,
            "base_url": server.environ["VLLM_BASE_URL"],
        }
        with Pool(tmp_path, budget=3, settings=settings) as pool:
            future = pool.submit(task)
            wait_until(lambda: record.exists() and record.read_text().count("\n") == 2)
            future.cancel()
        assert Report.of(RunFolder(tmp_path)).summary.cost == paid(record) > 3
        with Pool(tmp_path, budget=3, settings=settings) as pool:
            assert pool.submit(task).result(60).result.reason == "budget"
        assert len(server.requests) == 1


def test_a_dry_run_refuses_an_agent_that_does_not_exist(tmp_path):
    tasks = write_rows(tmp_path / "rows.jsonl", [own_row(image="any")])
    done = confucius("run", tasks, "--out", tmp_path / "run", "--dry-run", "--agent=tean")
    assert done.returncode == 1 and "--agent cannot be 'tean'" in done.stderr


@pytest.mark.container
def test_no_sequence_of_commands_edits_and_kills_loses_a_grade_or_a_cost(tmp_path):
    """CONFUCIUS_SEEDS=N plays more sequences."""
    seeds = map(str, range(int(os.environ.get("CONFUCIUS_SEEDS", 4))))
    command = [sys.executable, "-m", "tests.host.runs.player", tmp_path, images.buggy(images.bare()), *seeds]
    ensure_bundle()
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    grades, kills = (sum(map(int, done.stdout.split()[at::2])) for at in (0, 1))
    assert grades > 20 and kills > 4
