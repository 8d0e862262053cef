"""Graded rollouts of mini-swe-agent, run by `confucius run` and by Harbor's own adapter for it.

Harbor installs nothing: it gets the same files, compiled, on the same Python. The two take turns.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import contenders
from benchmarks.figures import Row, seconds
from benchmarks.throughput import STEPS
from confucius.host.agents.choice import agent_named
from tests.cli.batches import rewards
from tests.support import harbor, images
from tests.support.bundle import runtime_of
from tests.support.servers import serve
from tests.support.tasks import STATEMENT

ROLLOUTS, WORKERS, ROUNDS = 4, 2, 2

_INSTALLED = """#!/bin/sh
export LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_MODE=PRODUCTION
exec /runtime/glibc/ld.so --inhibit-cache --library-path /runtime/glibc:/runtime/lib /runtime/bin/python -I -B \\
    -c 'import sys; sys.path.append("/package"); from minisweagent.run.mini import app; app()' "$@"
"""


def measure():
    contenders.bundle(), harbor.installation()
    image = images.derive(images.buggy(), files={"/usr/local/bin/mini-swe-agent": _INSTALLED})
    mounts = {
        "/package": agent_named(contenders.MINI).package.fetched(),
        "/runtime": runtime_of(contenders.bundle()),
    }
    script, times = [*contenders.commands(STEPS - 2), images.FIX_COMMAND, contenders.SUBMIT], {}
    for run in (_confucius, _harbor) * ROUNDS:
        with serve("gpt-4o", script, keep=2) as server, tempfile.TemporaryDirectory() as scratch:
            task = Path(scratch, "task")
            harbor.write_task(task, STATEMENT, "sh check.sh", image=image, workdir="/testbed", mounts=mounts)
            times.setdefault(run, []).append(seconds(run, task, Path(scratch, "out"), server))
            assert len(server.requests) == ROLLOUTS * STEPS
    ours, theirs = map(statistics.mean, times.values())
    title = f"{ROLLOUTS} graded rollouts of mini-swe-agent, {STEPS} steps each, {WORKERS} at a time"
    yield Row(title, ours, "s", "Harbor", theirs)


def _confucius(task, out, server):
    (task / "environment/docker-compose.yaml").unlink()  # it only mounts the agent, and reaches the model
    line = [sys.executable, "-m", "confucius.cli", "run", task, "--out", out, "--bundle", contenders.bundle()]
    flags = ["--agent", contenders.MINI, f"--rollouts={ROLLOUTS}", f"--workers={WORKERS}"]
    contenders.resources_of([*line, *flags], server.environ)
    assert list(rewards(out).values()) == [1] * ROLLOUTS


def _harbor(task, out, server):
    line = ["run", "-p", task, "--agent", contenders.MINI, "--ak", "skip_install=true", "-m", server.name]
    line += ["-o", out, "--quiet", "-k", ROLLOUTS, "-n", WORKERS]
    done = harbor.harbor(*line, home=task.parent, environ=server.environ)
    trials = [json.loads(file.read_text()) for file in out.glob("*/*/result.json")]
    verdicts = [each["exception_info"] or each["verifier_result"]["rewards"]["reward"] for each in trials]
    assert verdicts == [1] * ROLLOUTS, (verdicts, done.stdout)
