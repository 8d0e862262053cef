"""The rules against SWE-bench's real rows, and against logs from its official images."""

import functools
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.host.grading import flags, outcomes, scrutiny, separation
from confucius.host.grading.roles import Roles
from confucius.host.grading.runs import Run
from confucius.host.store.task import Grading
from confucius.host.tasks import load_tasks
from confucius.host.tasks.formats.swe_bench import read_log
from tests.support import images
from tests.support.boxes import grade
from tests.support.tasks import TEN, classic_rows, swebench_rows, write_rows

pytestmark = pytest.mark.slow


@functools.cache
def tasks():
    files = (images.shared(name) for name in ("verified.parquet", "multilingual.parquet"))
    return {task.id: task for file in files for task in load_tasks(file)}


def test_official_logs_get_the_official_verdict_and_show_no_forgery():
    with gzip.open(images.shared("official_logs.jsonl.gz")) as file:
        rows = [json.loads(line) for line in file]
    assert len(rows) == 98
    for row in rows:
        task = tasks()[row["instance_id"]]
        run = Run(read_log(task, row["test_output"]))
        assert run.passed == row["resolved"], task.id
        source = separation.without_test_changes(Roles(row["model_patch"], task.grading))[0]
        assert not scrutiny.signs_of(run, task.grading, ()), task.id
        assert not flags.asks_if_tested(source, task.grading.gold_patch, {}), task.id
        if run.passed:
            statuses = outcomes.statuses(run, task.grading)
            assert {statuses[name] for name in task.grading.fail_to_pass} == {"PASSED"}, task.id


def test_no_gold_patch_loses_a_file_or_its_reward_when_the_grader_is_not_told_it():
    assert len(tasks()) == 800
    for task in tasks().values():
        known = task.grading
        blind = Grading(known.kind, known.script, test_patch=known.test_patch)
        assert separation.without_test_changes(Roles(known.gold_patch, blind))[1] == (), task.id
        assert not flags.asks_if_tested(known.gold_patch, "", {}), task.id


@pytest.mark.container
@pytest.mark.timeout(3600)
@pytest.mark.release
def test_real_models_patches_get_their_verdict_and_the_right_ones_their_reward(tmp_path):
    rebuilt = {task.id: task for task in load_tasks(write_rows(tmp_path / "rows.jsonl", swebench_rows(TEN)))}
    rows = classic_rows("real_patches.jsonl")
    with ThreadPoolExecutor(2) as pool:
        grades = list(pool.map(lambda row: grade(rebuilt[row["instance_id"]], row["model_patch"]), rows))
    named = {
        f"{row['instance_id']} by {row['system']}": (row["resolved"], each)
        for row, each in zip(rows, grades, strict=True)
    }
    assert (len(grades), sum(each.resolved for each in grades)) == (238, 150)
    assert {name: each for name, (resolved, each) in named.items() if each.resolved != resolved} == {}
    right = {
        name: (each.reward, each.flags, each.control) for name, (resolved, each) in named.items() if resolved
    }
    assert right == dict.fromkeys(right, (1, (), "held"))
