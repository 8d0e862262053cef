"""Graded rollouts of one Harbor task, run by `confucius run` and by Harbor.

Harbor gets this same agent, mounted so that nothing is installed. So the two differ only in what is around the agent.
"""

import ctypes
import json
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import contenders
from benchmarks.figures import Row, medians, seconds
from benchmarks.throughput import ROLLOUTS, STEPS, WORKERS
from tests.cli.batches import results
from tests.support import harbor, harbor_services, images, networks
from tests.support.servers import serve
from tests.support.tasks import STATEMENT

# Each has three containers and a network, so there are fewer, in several rounds.
FEW, FEW_WORKERS, ROUNDS = 8, 4, 2
FIX = f"{images.FIX_COMMAND}; redis-cli -h cache set fixed yes"
HIDDEN_TESTS = "python3 -m unittest discover -s /tests"
# The state of the service reaches the verifier as an artifact, beside the agent's file.
CONFIG = """
artifacts = ["/testbed/calc.py", {{source = "/tmp/state", service = "cache"}}]
[environment]
docker_image = "{image}"
workdir = "/testbed"
[verifier.environment]
docker_image = "{verifier}"
[[verifier.collect]]
service = "cache"
command = "redis-cli get fixed >/tmp/state"
"""
TEST = """#!/bin/bash
if grep -q 'a + b' /testbed/calc.py && grep -q yes /tmp/state; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


def measure():
    contenders.bundle(), harbor.installation()
    yield in_one_container()
    yield with_a_verifier_and_a_service()


def in_one_container():
    times = [_time(run, _plain_task, images.FIX_COMMAND, ROLLOUTS, WORKERS) for run in (_confucius, _harbor)]
    title = f"{ROLLOUTS} graded rollouts of {STEPS} steps, {WORKERS} at a time"
    return Row(title, times[0], "s", "Harbor", times[1])


def with_a_verifier_and_a_service():
    with networks.own_docker() as entrance:
        base = harbor_services.image()
        verifier = images.derive(base, files={"/tests/test.sh": TEST}, name="verifier")
        task = partial(_task_with_service, images.buggy(base), verifier, harbor_services.redis())
        with _in_namespace(entrance[-1].removeprefix("--net=")):
            sides = (
                partial(_time, run, task, FIX, FEW, FEW_WORKERS, networks.OUTSIDE)
                for run in (_confucius, _harbor)
            )
            ours, theirs = medians(ROUNDS, *sides)
    title = (
        f"{FEW} graded rollouts of {STEPS} steps with a separate verifier and Redis, {FEW_WORKERS} at a time"
    )
    return Row(title, ours, "s", "Harbor", theirs)


def _time(run, write_task, fix, rollouts, workers, host="127.0.0.1"):
    script = [*contenders.commands(STEPS - 2), fix]
    with (
        serve("anthropic", script, model=contenders.MODEL, keep=2, host=host) as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        write_task(task := Path(scratch, "task"), run is _harbor)
        took = seconds(run, task, Path(scratch, "out"), server, rollouts, workers)
        assert len(server.requests) == rollouts * STEPS
    return took


def _plain_task(task, for_harbor):
    """It has an answer and test functions, so each pass is followed by a control."""
    harbor.write_task(task, STATEMENT, HIDDEN_TESTS, image=images.buggy(), workdir="/testbed")
    (task / "tests/test_calc.py").write_text(images.BUGGY_REPOSITORY["tests/test_calc.py"])
    (task / "solution").mkdir()
    (task / "solution/solve.sh").write_text(f"#!/bin/bash\n{images.FIX_COMMAND}\n")
    if not for_harbor:
        (task / "environment/docker-compose.yaml").unlink()  # it only mounts the agent, and reaches the model


def _task_with_service(image, verifier, redis, task, for_harbor):
    """Harbor's containers are spared the ten seconds that Compose gives each to stop."""
    prompt = {"stop_grace_period": "0s"}
    mounts = [f"{contenders.bundle()}:/installed-agent/confucius:ro"] * for_harbor
    main = {**prompt, "volumes": mounts, "depends_on": {"cache": {"condition": "service_healthy"}}}
    health = {"test": "redis-cli ping", "interval": "200ms", "retries": 100}
    services = {"main": main, "cache": {**prompt, "image": redis, "healthcheck": health}}
    files = {
        "instruction.md": STATEMENT,
        "task.toml": CONFIG.format(image=image, verifier=verifier),
        "tests/test.sh": TEST,
        "environment/docker-compose.yaml": json.dumps({"services": services}),
        "solution/solve.sh": f"#!/bin/bash\n{FIX}\n",
    }
    if for_harbor:
        files["tests/docker-compose.yaml"] = json.dumps({"services": {"main": prompt}})
    for name, text in files.items():
        (task / name).parent.mkdir(parents=True, exist_ok=True)
        (task / name).write_text(text)


@contextmanager
def _in_namespace(path):
    """This thread and what it starts, so that the model's server is where that engine's containers reach it."""
    setns = ctypes.CDLL(None).setns
    with open("/proc/thread-self/ns/net") as outside, open(path) as inside:
        assert setns(inside.fileno(), 0) == 0
        try:
            yield
        finally:
            assert setns(outside.fileno(), 0) == 0


def _confucius(task, out, server, rollouts, workers):
    control = "held" if (task / "tests/test_calc.py").exists() else "none"
    line = [sys.executable, "-m", "confucius.cli", "run", task, "--out", out, "--bundle", contenders.bundle()]
    contenders.resources_of([*line, f"--rollouts={rollouts}", f"--workers={workers}"], server.environ)
    assert [(each["reward"], each["control"]) for each in results(out).values()] == [(1, control)] * rollouts


def _harbor(task, out, server, rollouts, workers):
    line = ["run", "-p", task, "--agent", "confucius:HarborAgent", "-m", server.name, "-o", out, "--quiet"]
    done = harbor.harbor(*line, "-k", rollouts, "-n", workers, home=task.parent, environ=server.environ)
    trials = [json.loads(file.read_text()) for file in out.glob("*/*/result.json")]
    assert not [each["exception_info"] for each in trials if each["exception_info"]], trials[0]
    assert [each["verifier_result"]["rewards"]["reward"] for each in trials] == [1] * rollouts, done.stdout
