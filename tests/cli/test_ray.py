"""`confucius run --ray` on a real cluster. The models are scripts, so this tests the harness alone.

RAY_TEST_ROLLOUTS=40 gives the first test its full size.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import pytest
from docker.errors import APIError

from confucius.host.cluster.node import STALE_SECONDS
from confucius.host.export.calls import conversations
from confucius.host.gateway import record
from confucius.host.store.run import RunFolder
from confucius.host.tasks import load_tasks
from tests.cli.batches import replay, results, rewards, rows, wait_until
from tests.support import images
from tests.support.boxes import drop, find, reap
from tests.support.harbor_kinds import KINDS, as_one_command, write_task
from tests.support.images import FIX_COMMAND
from tests.support.ray_cluster import ADDRESS, ray_cluster
from tests.support.runs import CHECKOUT, start_confucius
from tests.support.servers import serve
from tests.support.tasks import harbor_sample
from tests.support.team import says

pytestmark = pytest.mark.container

ROLLOUTS = int(os.environ.get("RAY_TEST_ROLLOUTS", 8))
EXTENSION = """
from confucius.tools import Machine, tool

@tool
def mark(machine: Machine) -> str:
    "Leave a mark."
    return str(machine.path("mark.txt").write_text("marked"))
"""


class Trial:
    """One test's run. Its tasks' ids are unique, since nodes' containers are known by nothing else."""

    def __init__(self, cluster, bundle):
        self.cluster, self.bundle, self.prefix = cluster, bundle, f"t{uuid.uuid4().hex[:8]}"
        self.folder = cluster.files / self.prefix
        self.folder.mkdir()
        self.out = self.folder / "run"

    @contextmanager
    def launched(self, tasks, *flags, server=None):
        command = ["run", tasks, "--out", self.out, "--ray", ADDRESS, "--bundle", self.bundle, *flags]
        environ = self.cluster.launcher_environ(**(server.environ if server else {}))
        with start_confucius(*command, env=environ) as launcher:
            try:
                yield launcher
            finally:
                launcher.kill()

    def run(self, tasks, *flags, server=None, status=0):
        with self.launched(tasks, *flags, server=server) as launcher:
            return ended(launcher, status)

    def names(self):
        return [folder.name for folder in self.out.glob("rollouts/*")]

    def about(self, name):
        return json.loads((self.out / "rollouts" / name / "rollout.json").read_text())

    def containers(self, **labels):
        labels = {f"confucius.{key}": value for key, value in labels.items()}
        return [each for name in self.names() for each in find({"confucius.rollout": name, **labels})]


def ended(launcher, status=0):
    shown = launcher.communicate(timeout=500)[0]
    print(shown)
    assert launcher.returncode == status
    return shown


def held_by(node):
    return [folder.name for folder in node.cache.glob("confucius/nodes/*/rollouts/*")]


@pytest.fixture(scope="module")
def cluster(bundle):
    images.buggy(images.bare()), images.buggy(repository="/app")
    with ray_cluster() as cluster:
        cluster.steady, cluster.other = cluster.add("steady"), cluster.add("other")
        yield cluster


@pytest.fixture
def trial(cluster, bundle):
    yield (trial := Trial(cluster, bundle))
    for name in trial.names():
        reap({"confucius.rollout": name})


@pytest.mark.release
def test_a_node_dies_midway_another_joins_and_each_rollout_counts_once(trial, cluster):
    began, go_on, lock = [], threading.Event(), threading.Lock()
    before = ROLLOUTS // 2 - 2

    def script(seen):
        """After the first rollouts, the next four fill both nodes, and wait there having paid for a call."""
        if seen.step == 0:
            with lock:
                began.append(mark := uuid.uuid4().hex)
                return (
                    f"echo {mark} >> mine.txt; {FIX_COMMAND} # {'early' if len(began) <= before else 'late'}"
                )
        if any(mark in json.dumps(seen.body) for mark in began[before:]):
            go_on.wait(400)

    def all_paid():
        done = results(trial.out) if (trial.out / "results.jsonl").exists() else {}
        held = [*held_by(cluster.steady), *held_by(cluster.other)]
        return (
            len(done) == before and len(held) == 4 and all(trial.about(name)["retry_cost"] for name in held)
        )

    ids = [f"{trial.prefix}-{number}" for number in range(ROLLOUTS // 2)]
    with serve("anthropic", script) as server:
        with trial.launched(rows(trial.folder, *ids), "--rollouts=2", server=server) as launcher:
            wait_until(all_paid, launcher)
            lost = held_by(cluster.other)
            assert len(lost) == 2 and len(trial.containers()) == 4
            cluster.other.power_off()
            cluster.other = cluster.add("other")
            wait_until(lambda: len(began) == before + 6, launcher)  # only the new node has room
            go_on.set()
            shown = ended(launcher)
        assert not server.rejections

    found = results(trial.out)
    assert rewards(trial.out) == {f"{task}.{number}": 1 for task in ids for number in (0, 1)}
    assert len(found) == ROLLOUTS and len(began) == ROLLOUTS + 2
    marks = set()
    for name, line in found.items():
        assert (line["attempts"], line["retry_cost"] > 0) == ((2, True) if name in lost else (1, False))
        (mark,) = re.findall(r"^\+(\w{32})$", (trial.out / line["patch_file"]).read_text(), re.M)
        marks.add(mark)
        folder = trial.out / "rollouts" / name
        assert record.paid(folder / "gateway.jsonl") == line["cost"] > 0
        assert mark in (folder / "events.jsonl").read_text() and (folder / "grade.json").exists()
    assert len(marks) == ROLLOUTS
    assert len({trial.about(name)["node"] for name in found}) >= 2
    assert shown.count("joined") == 3 and shown.count("Lost 127.0.0.1") == 1
    assert shown.count("Sending the bundle") <= 2
    assert [len(list(node.cache.glob("confucius/shipped/*"))) for node in cluster.nodes[-2:]] == [1, 1]
    assert not trial.containers() and not held_by(cluster.steady) and not held_by(cluster.other)


@pytest.mark.release
def test_the_budget_is_the_clusters_and_outlasts_ctrl_c_and_sigkill(trial, cluster):
    """Each launch pays for four equal calls, of which a node sees two."""
    steps = []

    def script(seen):
        steps.append(seen.step)
        return "until [ -e /go ]; do sleep 0.2; done" if len(steps) <= 12 else None

    def paid(calls):
        costs = [trial.about(name).get("retry_cost", 0) for name in trial.names()]
        return (
            len(costs) == 4
            and all(costs)
            and [round(cost / (price or cost)) for cost in costs] == [calls] * 4
        )

    price, tasks = None, rows(trial.folder, trial.prefix)
    flags = ["--rollouts=4", "--no-grade", '--prices={"input": 0, "output": 1000}']
    with serve("anthropic", script) as server:
        with trial.launched(tasks, *flags, server=server) as launcher:
            wait_until(lambda: len(steps) == 4 and paid(1), launcher)
            price = trial.about(trial.names()[0])["retry_cost"]
            launcher.send_signal(signal.SIGINT)
            assert "Stopped with 0 of 4 done" in ended(launcher, 130)
        assert not trial.containers()

        with trial.launched(tasks, *flags, server=server) as launcher:
            wait_until(lambda: len(steps) == 8 and paid(2), launcher)
            assert len(trial.containers()) == 4
        wait_until(lambda: not (trial.containers() or held_by(cluster.steady) or held_by(cluster.other)))

        with trial.launched(tasks, *flags, f"--budget={11.5 * price}", server=server) as launcher:
            wait_until(lambda: len(steps) == 12 and paid(3), launcher)
            time.sleep(STALE_SECONDS + 1)  # by now each node has heard the total, or waits for it
            for container in trial.containers():
                images.engine().containers.get(container).exec_run(["touch", "/go"], detach=True)
            assert "Stopped at the budget" in ended(launcher)
    assert steps == [0] * 12
    for line in results(trial.out).values():
        assert (line["reason"], line["attempts"]) == ("budget", 3)
        assert line["cost"] + line["retry_cost"] == pytest.approx(3 * price)


@pytest.mark.release
def test_a_team_runs_on_a_node_with_a_model_for_each_role_and_its_turns_come_back(trial):
    (plan := trial.folder / "plan.json").write_text(json.dumps([{"text": says(next="code")}]))
    with serve("anthropic", lambda seen: None if seen.step else FIX_COMMAND) as server:
        roles = json.dumps({"architect": f"replay/{plan}", "coder": [server.name]})
        flags = ["--agent=team", "--coders=1", "--max-iterations=1", f"--roles={roles}"]
        trial.run(rows(trial.folder, trial.prefix), replay(trial.folder), *flags, server=server)
    (line,) = results(trial.out).values()
    assert (line["reward"], line["retry_cost"]) == (1, 0) and line["cost"] > 0
    (rollout,) = RunFolder(trial.out).started()
    steps = {each.role: len(list(each.calls)) for each in conversations(rollout)}
    assert steps == {"architect": 1, "coder": 2, "verifier": 1, "critic": 1} and not trial.containers()


@pytest.mark.release
def test_a_pool_samples_here_pauses_cancels_and_plays_an_episode_on_the_nodes(trial, cluster):
    command = [sys.executable, "-m", "tests.support.ray_trainer", trial.folder, trial.prefix, trial.bundle]
    subprocess.run(command, cwd=CHECKOUT, env=cluster.launcher_environ(), check=True, timeout=500)
    assert rewards(trial.out) == {f"{trial.prefix}.{number}": int(number < 4) for number in (1, 2, 3, 4)}
    assert all(trial.about(name)["node"] for name in trial.names()) and not trial.containers()


@pytest.mark.release
def test_a_tasks_files_travel_and_a_patch_outlives_the_node_that_grades_it(trial, cluster, request):
    """The task's image is built from its folder, and its tests, the script and the extension are files too."""
    test = "until [ -e /go ]; do sleep 0.2; done; grep -q 'a + b' /app/calc.py && echo 1 > /logs/verifier/reward.txt"
    files = {"tests/test.sh": f"#!/bin/bash\n{test}\n", "environment/unique": trial.prefix}
    tasks = harbor_sample(trial.folder / "tasks", trial.prefix, dockerfile=True, files=files)
    (extension := trial.folder / "marking.py").write_text(EXTENSION)
    model = replay(trial.folder, {"tool": "mark", "arguments": {}}, FIX_COMMAND)
    name = f"{trial.prefix}.0"
    request.addfinalizer(lambda: drop(load_tasks(str(tasks))[0].image))

    with trial.launched(tasks, model, f"--extensions={extension}", "--grade-in=fresh") as launcher:
        wait_until((trial.out / "rollouts" / name / "ungraded.json").exists, launcher)
        (first,) = wait_until(lambda: trial.containers(role="grading"), launcher)
        (cluster.steady if held_by(cluster.steady) else cluster.other).kill_ray()
        wait_until(lambda: first not in trial.containers(), launcher)  # no other node sees that cache
        while launcher.poll() is None:
            for container in trial.containers(role="grading"):
                with suppress(APIError):
                    images.engine().containers.get(container).exec_run(["touch", "/go"], detach=True)
            time.sleep(0.5)
        assert "Building" in ended(launcher)
    line = results(trial.out)[name]
    assert (line["reward"], line["attempts"], line["model"]) == (1, 1, model.removeprefix("--model="))
    assert "+marked" in (trial.out / line["patch_file"]).read_text() and not trial.containers()


@pytest.mark.release
def test_the_nodes_find_a_dead_model_server_before_any_rollout(trial):
    with serve("vllm") as server:
        pass
    shown = trial.run(rows(trial.folder, trial.prefix), server=server, status=1)
    assert server.url in shown and "Start the server" in shown and not trial.containers()


LATE_SERVER = """
import sys, confucius, pytest
from tests.support import images, ray_cluster, tasks
from tests.support.servers import serve

with serve("vllm") as gone:
    task = tasks.own_row(sys.argv[2], images.buggy(images.bare()))
with confucius.Pool(sys.argv[1], ray=ray_cluster.ADDRESS, settings={"bundle": sys.argv[3]}) as pool:
    with pytest.raises(confucius.errors.SetupError, match="Start the server"):
        pool.submit(task, model="vllm/policy", base_url=gone.url)
    assert pool.submit(task, model=sys.argv[4].removeprefix("--model=")).result().reward == 1
"""


@pytest.mark.release
def test_a_server_that_is_not_there_at_first_costs_a_pool_no_node(trial, cluster):
    arguments = [trial.out, trial.prefix, trial.bundle, replay(trial.folder, FIX_COMMAND)]
    command = [sys.executable, "-c", LATE_SERVER, *arguments]
    subprocess.run(command, cwd=CHECKOUT, env=cluster.launcher_environ(), check=True, timeout=300)


@pytest.mark.release
def test_tasks_are_checked_on_the_nodes(trial):
    name = f"{trial.prefix}-harbor"
    command = ["check", harbor_sample(trial.folder / "tasks", name), "--out", trial.out, "--repeats=1"]
    with start_confucius(
        *command, "--ray", ADDRESS, "--bundle", trial.bundle, env=trial.cluster.launcher_environ()
    ) as launcher:
        ended(launcher)
    assert (trial.out / "usable.txt").read_text() == f"{name}\n" and trial.about(f"{name}.0")["node"]
    assert (
        json.loads((trial.out / "images.jsonl").read_text())["id"]
        == results(trial.out)[f"{name}.0"]["image_id"]
    )


@pytest.mark.release
def test_a_named_variable_reaches_the_nodes_and_an_unsupported_task_stops_no_other(trial, monkeypatch):
    config = f'[environment]\ndocker_image = "{images.bare()}"\n[verifier.env]\nX = "${{KEY}}"'
    test = "#!/bin/sh\n[ ${#X} = 9 ] && echo 1 >/logs/verifier/reward.txt"
    for name, text in {"a": config, "b": config.replace("KEY", "OTHER"), "c": "["}.items():
        files = {"task.toml": text, "tests/test.sh": test, "environment/Dockerfile": ""}
        tasks = harbor_sample(trial.folder / "tasks", f"{trial.prefix}-{name}", image="x", files=files)
    launcher = trial.cluster.launcher_environ
    monkeypatch.setattr(trial.cluster, "launcher_environ", lambda: launcher(KEY="only-here"))
    assert "--pass-env OTHER" in trial.run(tasks, replay(trial.folder, "true"), "--pass-env=KEY")
    assert [reward for _, reward in sorted(rewards(trial.out).items())] == [1, None, None]


def test_a_rollouts_extras_come_back_from_its_node_and_go_out_again_to_be_graded(trial):
    name = f"{trial.prefix}-a"
    tasks = rows(trial.folder, name, **{name: {"test_command": "test -d uploads", "patch": None}})
    trial.run(tasks, model := replay(trial.folder, "mkdir uploads"), "--no-grade")
    trial.run(tasks, model)
    assert rewards(trial.out) == {f"{name}.0": 1}


@pytest.mark.release
def test_a_users_own_program_goes_to_the_nodes_with_its_files(trial):
    tasks = rows(trial.folder, trial.prefix, **{trial.prefix: {"image": images.buggy()}})
    trial.run(tasks, replay(trial.folder, FIX_COMMAND), "--agent", CHECKOUT / "examples/agent/agent.toml")
    assert list(rewards(trial.out).values()) == [1]
    assert next(trial.out.glob("rollouts/*/output.log")).read_text()


@pytest.mark.release
def test_a_verifiers_image_and_a_tasks_steps_reach_the_nodes(trial, request):
    names = {f"{trial.prefix}-{name}": KINDS[name] for name in ("tests-dockerfile", "steps-final")}
    (scripts := trial.folder / "scripts").mkdir()
    for name, kind in names.items():
        write_task(trial.folder / "tasks" / name, kind)
        (scripts / f"{name}.json").write_text(json.dumps([as_one_command(kind.partial)]))
    request.addfinalizer(lambda: drop(load_tasks(str(trial.folder / "tasks"))[1].by_image()[1].image))
    trial.run(trial.folder / "tasks", f"--model=replay/{scripts}")
    assert rewards(trial.out) == {f"{name}.0": 0.5 for name in names}
    assert [line["steps"] for _, line in sorted(results(trial.out).items())] == [4, 2]
    assert (trial.out / f"rollouts/{trial.prefix}-tests-dockerfile.0/grading/artifacts.tar").is_file()


@pytest.mark.release
def test_a_reward_function_runs_on_the_launcher_and_its_judge_is_paid_from_the_budget(trial):
    """No node can read the file. The launcher is first killed between a grade and its reward."""
    (file := trial.folder / "judged.py").write_text(
        "import os, time, confucius\n"
        "prices = {'input': 0, 'output': 1e6}\n"
        "judge = confucius.Judge('Is it good?', model=os.environ['CONFUCIUS_MODEL'], settings={'prices': prices})\n"
        "def reward(rollout):\n"
        "    time.sleep(0 if os.path.exists(__file__ + '.go') else 600)\n"
        "    return {'tests': rollout.result.base_reward, 'judge': judge(rollout), 'steps': -len(rollout.steps)}\n"
    )
    run, name = RunFolder(trial.out), f"{trial.prefix}.0"
    flags = [
        rows(trial.folder, trial.prefix),
        replay(trial.folder, FIX_COMMAND),
        f"--reward={file}",
        "--budget=1",
    ]
    with serve("anthropic", [{"text": "Half good.\nSCORE: 0.5"}]) as server:
        with trial.launched(*flags, server=server) as launcher:
            (graded,) = wait_until(run.results, launcher)
        assert (graded.base_reward, graded.reward) == (1, None)
        file.with_suffix(".py.go").touch()
        trial.run(*flags, server=server)
        assert rewards(trial.out) == {name: -0.5} and results(trial.out)[name]["reward_cost"] > 1
        assert "Stopped at the budget" in trial.run(*flags, "--rollouts=2", server=server)
        trial.run(*flags, "--rollouts=2", "--budget=1000", server=server)
    assert list(rewards(trial.out).values()) == [-0.5, -0.5] and len(server.requests) == 2
