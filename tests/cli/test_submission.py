"""A leaderboard submission, checked by swebench's own harness. The run's commands are replayed."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from confucius.host.store.choices import Choice, contenders, stamp, write_choices
from confucius.host.tasks import load_tasks
from tests.cli.installed import installed
from tests.support import logs, tasks
from tests.support.real_run import real_run
from tests.support.runs import confucius, make_run, result

LOG = ">>>>> Start Test Output\n{} test_a.py::test_a\n>>>>> End Test Output\n"


def read(file):
    return json.loads(file.read_text())


@pytest.mark.container
@pytest.mark.timeout(3000)
@pytest.mark.release
def test_swebenchs_own_harness_reads_a_submission_and_gives_our_verdicts(tmp_path):
    run, out = real_run(), tmp_path / "submission"
    installed("export", run.path, "--format=submission", "--out", out)
    ours = {each.task_id: each.resolved for each in run.results()}
    assert set(ours.values()) == {True, False}

    flags = ["-d", run.path.with_name("rows.jsonl"), "-p", out / "all_preds.jsonl", "--max_workers", "2"]
    harness = [sys.executable, "-m", "swebench.harness.run_evaluation", *flags, "-id", f"check{os.getpid()}"]
    done = subprocess.run(harness, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    theirs = {file.parent.name: read(file) for file in tmp_path.glob("logs/**/report.json")}
    assert {name: report[name]["resolved"] for name, report in theirs.items()} == ours
    assert {name: read(out / "logs" / name / "report.json") for name in ours} == theirs
    assert read(out / "results/results.json")["resolved"] == sorted(filter(ours.get, ours))
    assert all(len(read(out / "trajs" / f"{name}.json")["steps"]) > 3 for name in ours)
    assert f"swebench {version('swebench')}" in (out / "README.md").read_text()


@pytest.fixture
def run(tmp_path):
    """Of four tasks: one resolved, one not, one with an empty patch, and one that never ran."""
    common = {"problem_statement": "Fix it.", "FAIL_TO_PASS": ["test_a.py::test_a"], "repo": "x/y"}
    common |= {"eval_script": "pytest", "log_parser": "parse_log_pytest"}
    source = tasks.write_rows(tmp_path / "rows.jsonl", [{"instance_id": name, **common} for name in "abcd"])
    results = [result(name, resolved=name == "a", model='vllm/a: "b"') for name in "abc"]
    run = make_run(tmp_path / "run", results, tasks=4)
    run.write_tasks(load_tasks(source))
    for name, outcome in {"a": "PASSED", "b": "FAILED", "c": ""}.items():
        rollout = logs.finished(run, name, [], patch=outcome and logs.PATCH)
        rollout.record_file.write_text('{"format": "confucius.gateway", "version": 1, "model": "m"}\n')
        rollout.grading_folder.mkdir()
        (rollout.grading_folder / "official.log").write_text(LOG.format(outcome))
    return run


@pytest.mark.slow
def test_a_submission_has_the_leaderboards_layout_and_counts_every_task(tmp_path, run):
    import yaml

    installed("export", run.path, "--format=submission", "--out", out := tmp_path / "out")
    assert {str(file.relative_to(out)) for file in out.rglob("*") if file.is_file()} == {
        *(
            "all_preds.jsonl",
            "metadata.yaml",
            "README.md",
            "results/results.json",
            "results/resolved_by_repo.json",
        ),
        *(
            f"logs/{name}/{file}"
            for name in "ab"
            for file in ("patch.diff", "report.json", "test_output.txt")
        ),
        *(f"trajs/{name}.json" for name in "abc"),
    }
    assert read(out / "results/results.json") == {
        "no_generation": ["c", "d"],
        "no_logs": [],
        "resolved": ["a"],
    }
    tags = yaml.safe_load((out / "metadata.yaml").read_text())["tags"]
    assert (tags["model"], tags["system"]) == (['vllm/a: "b"'], {"attempts": 1})
    assert "Resolved 1 of the run's 4 tasks (25.0%)" in (out / "README.md").read_text()
    assert (
        "may hold what you filled in"
        in confucius("export", run.path, "--format=submission", "--out", out).stderr
    )


@pytest.mark.slow
def test_a_verdict_that_its_log_does_not_back_is_never_submitted(tmp_path, run):
    shutil.rmtree(run.rollout("a", 0).grading_folder)
    done = confucius("export", run.path, "--format=submission", "--out", tmp_path / "out")
    assert done.returncode == 1 and "--only a" in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_submission_of_chosen_rollouts_shows_them_all_and_says_so(tmp_path, run):
    shutil.copytree(run.rollout("a", 0).path, run.rollout("b", 1).path)
    run.add_result(result("b", 1))
    field = contenders(run.results())
    write_choices(
        run, [Choice(name, each[-1].rollout, stamp(each), "verified") for name, each in field.items()]
    )
    command = ("export", run.path, "--format=submission", "--out", out := tmp_path / "out")
    assert "one patch a task" in confucius(*command).stderr and not out.exists()
    assert confucius(*command, "--best").returncode == 0
    assert read(out / "results/results.json")["resolved"] == ["a", "b"]
    assert {file.name for file in out.glob("trajs/b*")} == {"b.json", "b.rollout-0.json", "b.rollout-1.json"}
    assert 'attempts: "2+"' in (out / "metadata.yaml").read_text()
