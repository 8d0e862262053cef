"""How long until anything happens."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

from benchmarks import contenders
from benchmarks.figures import Row, medians, seconds
from confucius.host.runs.launch import launch
from confucius.host.schedule.options import Options
from confucius.host.tasks import load_tasks
from tests.support import images
from tests.support.tasks import own_row, write_rows


def measure():
    ours, theirs = medians(
        15,
        lambda: _seconds_of([sys.executable, "-m", "confucius.cli", "--help"]),
        lambda: _seconds_of([sys.executable, "-c", "import typer"]),
    )
    yield Row("`confucius --help`", ours, "s", "`import typer`", theirs)

    ours, theirs = medians(
        5, lambda: contenders.direct(1).to_first_request, lambda: contenders.mini(1).to_first_request
    )
    yield Row("Plain `docker run` to the first model request", ours, "s", contenders.MINI, theirs)

    for what, image in (
        ("a small repository", images.buggy()),
        ("Django", images.task_image(contenders.DJANGO)),
    ):
        ours, theirs = medians(3, partial(sealed_rollout, image), partial(bare_container, image))
        yield Row(
            f"A sealed one-step rollout in a batch, on {what}",
            ours,
            "s",
            "`docker run --rm IMAGE true`",
            theirs,
        )


def _seconds_of(command):
    return seconds(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def bare_container(image):
    return medians(7, lambda: _seconds_of(["docker", "run", "--rm", "--network=none", image, "true"]))[0]


def sealed_rollout(image, engine="docker", **fields):
    """From one ungraded result to the next, with one worker."""
    with (
        contenders.model_server(["echo fixed >fix.txt"]) as server,
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, server.environ),
    ):
        tasks = load_tasks(write_rows(Path(scratch, "tasks.jsonl"), [own_row() | {"image": image} | fields]))
        settings, times = server.settings(bundle=str(contenders.bundle())), []
        with launch(
            tasks, settings, Path(scratch, "run"), Options(rollouts=8, workers=1, grade=False, engine=engine)
        ) as batch:
            for result in batch:
                assert result.status == "finished", result
                times.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in pairwise(times))
