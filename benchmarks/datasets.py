"""A dataset of SWE-smith's size and shape, and what a task's setup adds to its start."""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks import contenders
from benchmarks.figures import Row, medians, seconds
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.task import TaskStart
from tests.support import images
from tests.support.boxes import engine
from tests.support.tasks import diff

ROWS = 60_000
PARSING = "`json.loads` on each line"


def measure():
    yield from large_file()
    yield from setups()


def large_file():
    with tempfile.TemporaryDirectory() as scratch:
        write_rows(rows := Path(scratch, "rows.jsonl"))
        what = f"{ROWS:,} rows of {rows.stat().st_size / 1e9:.1f} GB"
        for number, launch in enumerate(("start", "resume"), 1):
            parsed = seconds(_parse, rows)
            waited, megabytes = _first_call(rows, Path(scratch, "run"), budget=number)
            yield Row(f"{what}: {launch}, to the first model request", waited, "s", PARSING, parsed)
            yield Row(f"{what}: {launch}, the launcher's peak memory", megabytes, "MB")


def setups():
    for what, image, file in (
        ("a small repository", images.buggy(), "calc.py"),
        ("Django", images.task_image(contenders.DJANGO), "django/shortcuts.py"),
    ):
        setup = f"echo '# changed' >>{file}"
        starts = (TaskStart(), TaskStart(setup=setup), TaskStart(setup=setup, history="none"))
        plain, *others = medians(5, *(partial(_started, image, start) for start in starts))
        for history, waited in zip(("earlier", "none"), others, strict=True):
            name = f"A task with `setup` and history `{history}` on {what}, to the first model request"
            yield Row(name, waited, "s", "no `setup`", plain)


def write_rows(path):
    image, bug = images.buggy(), diff("calc.py", images.BUGGY_REPOSITORY["calc.py"] + "# a bug\n" * 30)
    with path.open("w") as file:
        for number in range(ROWS):
            tests = [
                f"tests/unit/test_module_{each % 40}.py::TestSomething::test_case_{number}_{each}"
                for each in range(345)
            ]
            row = {
                "instance_id": f"example__calc.0123abcd.func_basic__{number:08x}",
                "repo": "swesmith/example__calc.0123abcd",
                "image_name": image,
                "problem_statement": f"Something is wrong with `add`, case {number}.\n" * 30,
                "patch": bug,
                "FAIL_TO_PASS": tests[:4],
                "PASS_TO_PASS": tests[4:],
            }
            file.write(json.dumps(row) + "\n")


def _parse(path):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)


def _first_call(rows, out, budget):
    """The prices are such that each launch's first call spends its budget."""
    line = [sys.executable, "-m", "confucius.cli", "run", rows, "--out", out, "--no-grade", "--workers=1"]
    line += ["--bundle", contenders.bundle(), '--prices={"input": 1e6, "output": 1e6}', "--max-cost=0"]
    with contenders.model_server([]) as server:
        began = time.time()
        variables = server.environ | {"XDG_CACHE_HOME": str(out.with_name("cache"))}
        used = contenders.resources_of([*line, f"--budget={_spent(out) + budget}"], variables)
        return server.requests[0].arrived - began, used.megabytes


def _spent(out):
    results = out / "results.jsonl"
    return (
        sum(json.loads(line)["cost"] for line in results.read_text().splitlines()) if results.exists() else 0
    )


def _started(image, start):
    with (
        contenders.model_server([]) as server,
        tempfile.TemporaryDirectory() as out,
        mock.patch.dict(os.environ, server.environ),
    ):
        spec = RolloutSpec(
            engine(), image, "Go.", server.settings(), contenders.bundle(), Path(out), start=start
        )
        began = time.time()
        outcome = run_rollout(spec, Gateway())
        assert outcome.status == "finished", outcome
        return server.requests[0].arrived - began
