"""Grading, beside swebench's own harness and beside a container that does nothing."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.figures import Row, medians, seconds
from confucius.host.tasks import load_tasks
from tests.support.boxes import grade
from tests.support.tasks import FIX_PATCH, TEN, diff, own_row, swebench_rows, write_rows

# These two get a patch that fixes nothing, so that the graders have both verdicts to agree on.
_WRONG = TEN[1], TEN[5]
_NOTES = diff("notes.txt", "a\n")


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        rows = swebench_rows(TEN)
        yield from _overhead(Path(scratch), rows[1])
        yield _beside_swebench(Path(scratch), rows)


def _overhead(folder, real):
    """With tests that take no time."""
    passes = "".join(f"echo PASSED {test}\n" for test in json.loads(real["FAIL_TO_PASS"]))
    script = f"#!/bin/bash\n: '>>>>> Start Test Output'\n{passes}: '>>>>> End Test Output'\n"
    instant = real | {"eval_script": script, "PASS_TO_PASS": []}
    for what, row, patch in (
        ("your own task", own_row(test_command="true"), FIX_PATCH),
        ("a SWE-bench task", instant, real["patch"]),
    ):
        [task] = load_tasks(write_rows(folder / "one.jsonl", [row]))
        assert grade(task, patch).reward == 1
        bare = ["docker", "run", "--rm", "--network=none", task.image, "true"]
        ours, theirs = medians(
            7, partial(seconds, grade, task, patch), partial(seconds, subprocess.run, bare, check=True)
        )
        yield Row(
            f"A grade of {what}, beside the tests' own time",
            ours,
            "s",
            "`docker run --rm IMAGE true`",
            theirs,
        )


def _beside_swebench(folder, rows):
    # The gold patch itself would be tested once, as the reference.
    patches = {row["instance_id"]: row["patch"] + _NOTES for row in rows} | dict.fromkeys(_WRONG, _NOTES)
    predictions = [
        {"instance_id": name, "model_name_or_path": "given", "model_patch": patch}
        for name, patch in patches.items()
    ]
    write_rows(folder / "tasks.jsonl", rows)
    write_rows(folder / "given.jsonl", predictions)

    def timed(line):
        command = [sys.executable, "-m", *line.split()]
        return seconds(subprocess.run, command, cwd=folder, check=True, capture_output=True)

    ours = timed("confucius.cli grade given.jsonl --tasks tasks.jsonl --out run --workers 2")
    theirs = timed(
        f"swebench.harness.run_evaluation -d tasks.jsonl -p given.jsonl -id {folder.name} --max_workers 2"
    )
    results = map(json.loads, (folder / "run/results.jsonl").read_text().splitlines())
    report = json.loads(next(folder.rglob(f"given.{folder.name}.json")).read_text())
    assert {each["task_id"] for each in results if each["resolved"]} == set(report["resolved_ids"])
    assert set(report["unresolved_ids"]) == set(_WRONG) and len(report["resolved_ids"]) == 8
    return Row(
        "Grading ten real tasks, two at a time, with the same verdicts",
        ours,
        "s",
        "swebench's harness",
        theirs,
    )
