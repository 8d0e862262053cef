"""A task's services, in real containers."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from confucius import Sandbox
from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Limits, disk
from confucius.host.engines.disk import GIGABYTE
from confucius.host.schedule.worker import RUN_LABEL
from confucius.host.store.run import RunFolder
from confucius.host.store.task import TaskStart
from confucius.host.tasks.compose import member
from confucius.host.tasks.compose.reading import read_services
from confucius.host.tasks.compose.running import with_services
from tests.cli.batches import containers, replay, results, rewards, succeed, wait_until
from tests.support import images
from tests.support.boxes import engine
from tests.support.harbor_services import KINDS, image, redis, write_task
from tests.support.local import tree
from tests.support.runs import confucius, start_confucius
from tests.support.tasks import own_row, write_rows

pytestmark = [pytest.mark.container, pytest.mark.every_engine, pytest.mark.usefixtures("networks")]
release = pytest.mark.release


def cache():
    return {"image": redis(), "healthcheck": {"test": "redis-cli ping", "interval": "100ms"}}


def started(services, *, online=False, varies=False, labels=None):
    engine().pull(image())
    box = engine().box(image(), limits=Limits(GIGABYTE, network=online), labels=labels)
    compose = {"compose": read_services(services, "A test")} if services else {}
    return with_services(engine(), box, TaskStart(**compose, network_varies=varies))


def works(box, command):
    return box.exec(command, timeout=60).exit_code == 0


def shared_things():
    """The networks and volumes that the engine has of ours."""
    if engine().name == "apptainer":
        from confucius.host.engines.apptainer.wiring import ApptainerVolume

        return list(ApptainerVolume({}).files.parents[1].glob("*/volume.json"))
    client = engine().api.client()
    found = (*client.networks(), *(client.volumes()["Volumes"] or ()))
    return [each["Name"] for each in found if each["Name"].startswith("confucius-")]


@pytest.mark.release_cases("order", "main-serves", "apart", "built")
@pytest.mark.parametrize("name", KINDS)
def test_each_answer_gets_harbors_reward_and_nothing_is_left(tmp_path, name):
    kind, out = KINDS[name], tmp_path / "run"
    (scripts := tmp_path / "scripts").mkdir()
    for number, answer in enumerate((kind.solution, kind.partial, "true")):
        write_task(tmp_path / f"tasks/t{number}", kind)
        (scripts / f"t{number}.json").write_text(json.dumps([answer]))
    before = tree(tmp_path / "tasks")
    done = confucius("run", tmp_path / "tasks", f"--model=replay/{scripts}", "--out", out)
    if name in ("apart", "built") and engine().name == "apptainer":
        assert "Apptainer cannot build a Dockerfile" in done.stderr
        return
    assert done.returncode == 0, done.stdout + done.stderr
    assert rewards(out) == {f"t{n}.0": reward for n, reward in enumerate(kind.rewards)}, results(out)
    assert tree(tmp_path / "tasks") == before
    assert containers(out) == shared_things() == []


def test_rollouts_reach_their_own_services_and_only_those(networks, outside):
    with started({"db": cache()}) as offline, started({"db": cache()}, online=True) as online:
        for box, other in ((offline, online), (online, offline)):
            assert box.exec("redis-cli -h db incr visits").output.strip() == "1"
            address = dict(other.wiring.hosts)["db"]
            assert not works(box, f"timeout 1 redis-cli -h {address} ping")
        assert [works(box, outside) for box in (offline, offline.services["db"])] == [False, False]
        assert [works(box, outside) for box in (online, online.services["db"])] == [True, True]
        ours = subprocess.check_output([*networks, "busybox", "ip", "addr"], text=True)
        assert f"{offline.wiring.links[0].network.subnet[1]}/" not in ours  # or this machine could be reached
        with pytest.raises(InfrastructureError, match="cannot be changed"):
            offline.set_network(True)


@release
def test_two_that_are_online_do_not_reach_each_other():
    for varies in (False, True):
        with ExitStack() as stack:
            one, two = (
                stack.enter_context(started({"db": cache()}, online=True, varies=varies)) for _ in "ab"
            )
            addresses = (
                two.services["db"].exec("ip -4 -o addr | grep -o '198[.0-9]*/'").output.split("/\n")[:-1]
            )
            assert addresses
            assert not any(works(one, f"timeout 1 redis-cli -h {each} ping") for each in addresses)


@pytest.mark.release
@pytest.mark.parametrize("has_services", [True, False], ids=["services", "alone"])
def test_the_outside_comes_and_goes_while_services_stay(outside, has_services):
    with started({"db": cache()} if has_services else {}, online=has_services, varies=True) as box:
        for number, online in enumerate((has_services, not has_services, has_services), 1):
            box.set_network(online)
            assert {works(each, outside) for each in (box, *box.services.values())} == {online}
            assert not has_services or box.exec("redis-cli -h db incr n").output.strip() == str(number)
    assert shared_things() == []


def test_a_service_that_fails_gives_no_reward(tmp_path):
    kind = KINDS["redis"]
    write_task(tmp_path / "task", kind._replace(compose=kind.compose.replace("--port", "--no-such-option")))
    confucius("run", tmp_path / "task", replay(tmp_path, "true"), "--out", out := tmp_path / "run")
    [result] = results(out).values()
    assert (result["status"], result["reward"]) == ("failed", None)
    assert "The service cache exited 1" in result["detail"]
    assert "no-such-option" in result["detail"]
    assert containers(out) == shared_things() == []


def test_a_service_that_is_stopped_from_outside_is_a_fault():
    with (
        pytest.raises(InfrastructureError, match="db was stopped from outside"),
        started({"db": cache()}) as box,
    ):
        [found] = engine().find({**box.labels, "confucius.service": "db"})
        found.kill()
        found.wait()


@pytest.mark.only_on("docker")
def test_a_service_that_the_host_kills_is_a_fault():
    with (
        pytest.raises(InfrastructureError, match="db was stopped from outside"),
        started({"db": cache()}) as box,
    ):
        os.kill(engine().api.client().inspect_container(box.services["db"].name)["State"]["Pid"], 9)
        box.services["db"].wait()


@release
def test_a_service_that_uses_up_its_own_memory_is_no_fault():
    hog = "until [ -e /tmp/go ]; do sleep 0.1; done; tail /dev/zero; exit $?"
    with started(
        {"db": {"image": image(), "command": ["sh", "-c", hog.replace("$", "$$")], "mem_limit": "64m"}}
    ) as box:
        box.services["db"].exec("touch /tmp/go")
        assert box.services["db"].wait() == 137


@release
def test_a_service_that_the_agent_ends_is_no_fault():
    with started({"db": cache()}) as box:
        box.exec("redis-cli -h db shutdown nosave")
        assert box.services["db"].wait() == 0


@release
def test_a_service_that_never_gets_healthy_says_why(monkeypatch):
    monkeypatch.setattr(member, "LEAST_PATIENCE", 0)
    sick = cache() | {
        "healthcheck": {"test": "sleep 0.1; echo not yet; false", "interval": "50ms", "retries": 2}
    }
    with (
        pytest.raises(InfrastructureError, match="db never passed its health check: not yet"),
        started({"db": sick}),
    ):
        pass
    with (
        pytest.raises((SetupError, InfrastructureError), match=r"db (did not start|exited).*/no"),
        started({"db": cache() | {"entrypoint": "/no"}}),
    ):
        pass


@release
def test_one_with_no_health_check_is_waited_for_until_it_listens():
    late = {"image": image(), "command": "sh -c 'sleep 3; exec httpd -f -h /app/data'", "expose": [80]}
    with started({"web": late | {"tmpfs": "/scratch"}}) as box:
        assert box.exec("wget -qO- http://web/seed").output == "image\n"
        assert works(box.services["web"], "touch /scratch/a")


@release
@pytest.mark.only_on("docker", "podman")
def test_a_service_needs_no_shell():
    bare = images.derive(redis(), run="rm /bin/sh", entrypoint=["redis-server", "--protected-mode", "no"])
    check = {"test": ["CMD", "redis-cli", "ping"], "interval": "100ms"}
    with started({"db": {"image": bare, "healthcheck": check}}) as box:
        assert works(box, "redis-cli -h db ping")


@release
def test_a_rows_services_are_there_for_its_setup_its_tests_and_its_check(tmp_path):
    row = own_row(
        "row",
        image=images.buggy(image()),
        services=json.dumps({"db": cache()}),
        setup="redis-cli -h db set sum 'a + b'",
        test_command="redis-cli -h db get sum >/tmp/sum && [ -s /tmp/sum ] && grep -qFf /tmp/sum calc.py",
    )
    rows = write_rows(tmp_path / "rows.jsonl", [row])
    fix = 'sed -i "s/a - b/$(redis-cli -h db get sum)/" calc.py'
    for name, script, reward in (("fresh", fix, 1), ("place", fix, 1), ("fresh", "touch x.py", 0)):
        out = tmp_path / f"{name}{reward}"
        succeed("run", rows, replay(tmp_path, script), "--out", out, "--grade-in", name)
        assert rewards(out) == {"row.0": reward}, results(out)
    succeed("check", rows, "--out", tmp_path / "check")
    succeed("check", write_task(tmp_path / "task", KINDS["redis"]), "--out", tmp_path / "check2")


@release
def test_a_sandbox_has_services():
    with Sandbox(image(), services={"db": cache()}) as sandbox:
        assert "PONG" in sandbox.run("redis-cli -h db ping").output
        sandbox.restore(sandbox.snapshot())
        assert "PONG" in sandbox.run("redis-cli -h db ping").output
    assert shared_things() == []


@release
def test_a_kept_container_keeps_no_service_or_network(tmp_path):
    task, out = write_task(tmp_path / "task", KINDS["redis"]), tmp_path / "run"
    succeed("run", task, replay(tmp_path, "touch kept"), "--out", out, "--keep")
    assert containers(out) == [results(out)["task.0"]["container"]]
    assert shared_things() == []
    engine().reap({RUN_LABEL: RunFolder(out).label})


@release
def test_all_ends_with_a_launcher_that_is_killed(tmp_path):
    task, out = write_task(tmp_path / "task", KINDS["order"]), tmp_path / "run"
    (temporary := tmp_path / "tmp").mkdir()
    arguments = ("run", task, replay(tmp_path, "sleep 1000"), "--out", out)
    # Apptainer's boxes would follow TMPDIR, and this process would not find them.
    places = {"TMPDIR": str(temporary), disk.LOCAL_DISK: str(disk.local_folder().parent)}
    with start_confucius(*arguments, env=os.environ | places) as launcher:
        try:
            wait_until(lambda: containers(out, service="front"), launcher)
            assert list(temporary.rglob("notes.txt"))
        finally:
            launcher.kill()
    wait_until(lambda: not (containers(out) or shared_things() or list(temporary.rglob("notes.txt"))))


@release
def test_there_are_more_networks_than_an_engines_pools_hold():
    with ExitStack() as stack:
        made = [stack.enter_context(engine().network({"confucius.test": "many"})) for _ in range(40)]
        assert engine().name == "apptainer" or len({each.subnet for each in made}) == 40
    assert shared_things() == []
