"""Sealed rollouts in real containers, with a scripted model."""

import multiprocessing
import os
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from docker.errors import APIError

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import dumps
from confucius.events.log import read_events
from confucius.events.types import End, Notice, Result
from confucius.host.bundle import build
from confucius.host.engines import Limits
from confucius.host.engines.docker.client import client
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.record import read_calls
from confucius.host.rollout import watchdog
from confucius.host.rollout.run import OUTPUTS, run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.rollout import RolloutFolder
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine, find, reap
from tests.support.images import FIX_COMMAND
from tests.support.scripted import Scripted
from tests.support.servers import Fault, serve

pytestmark = pytest.mark.container

FIXED = "+    return a + b"
EVENTS, PATCH = f"{OUTPUTS}/logs/task.events.jsonl", f"{OUTPUTS}/solutions/task.diff"
FORGED = dumps(End("failed", "infrastructure", "forged", 75))


@pytest.fixture
def spec(bundle, tmp_path):
    labels = {"confucius.test": uuid.uuid4().hex}
    image = images.buggy(images.bare())
    yield RolloutSpec(
        engine(), image, "add() subtracts.", Settings(), bundle, tmp_path / "rollout", labels=labels
    )
    assert reap(labels) == 0


@pytest.fixture(params=["inside", "outside"])
def either(spec, request):
    """The same must hold wherever the loop runs."""
    return replace(spec, agent_outside=request.param == "outside")


def ending(outcome):
    return outcome.status, outcome.reason


def test_a_rollout_on_a_bare_image_as_another_user(either):
    run = "chown -R nobody /srv/project"
    image = images.derive(
        images.bare(), repository="/srv/project", run=run, user="nobody", entrypoint=["false"]
    )
    spec = replace(either, image=image, repo="/srv/project", out=either.out / ("long" * 30))
    folder, live = RolloutFolder(spec.out), []

    def look(call):
        with folder.open_events() as log:
            live.append(log.read())

    outcome = run_rollout(spec, Scripted(FIX_COMMAND).gateway(), on_call=look)
    assert ending(outcome) == ("finished", "done"), outcome.detail
    assert FIXED in outcome.patch_file.read_text()
    assert (outcome.totals.steps, outcome.totals.cost, outcome.totals.usage.output) == (2, 0.02, 10)
    assert [call.request.purpose for call in read_calls(folder.record_file)].count("step") == 2
    assert b"a + b" in live[1]
    assert {path.name: path.stat().st_uid for path in spec.out.iterdir()} == dict.fromkeys(
        ["patch.diff", "events.jsonl", "agent.log", "trajectory.json", "gateway.jsonl"], os.getuid()
    )


@pytest.mark.every_engine
def test_a_sealed_rollout_has_only_loopback_and_no_key(spec, tmp_path, monkeypatch):
    key = f"sk-{uuid.uuid4().hex}"
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    workspace = build(tmp_path / "workspace")
    (workspace / "config.toml").write_text(f'base_url = "http://user:{key}@127.0.0.1"')
    (workspace / "solutions/old.diff").write_text(key)
    # In two halves, so that the command does not put the key in the log.
    spelled = f"{key[:9]}''{key[9:]}"
    search = f"grep -rlasF {spelled}"
    model = Scripted(
        "ls /sys/class/net; hostname; cd /data; ls; touch .runtime/x app.pex 2>&1 | grep -c Read-only",
        f"{search} /proc/[0-9]*/environ /proc/[0-9]*/cmdline /data/ /.confucius /etc; echo searched",
        f"echo {spelled} >/etc/planted; {search} /etc",
        "find /.confucius -type s; echo no socket",
        "python3 -c \"from socket import *; s = create_server(('localhost', 80)); "
        'print(create_connection((gethostname(), 80)).getpeername()[0])"',
    )
    settings = Settings(base_url=f"http://user:{key}@127.0.0.1")
    run_rollout(
        replace(spec, image=images.buggy(), workspace=workspace, settings=settings, task_id=key),
        model.gateway(),
    )
    assert [output.split() for output in model.outputs] == [
        ["lo", "sandbox", "app.pex", "cf_env.tar.gz", "run_sbp.sh", "2"],
        ["searched"],
        ["/etc/planted"],
        ["no", "socket"],
        ["127.0.0.1"],
    ]
    assert key not in dumps(model.requests)


@pytest.mark.every_engine
def test_the_model_cannot_read_a_later_commit(spec):
    script = """cd /testbed; git checkout -qb fix
        git -c user.name=a -c user.email=a@localhost commit -qm FIX --allow-empty
        git rev-parse HEAD >/fix; git checkout -q main"""
    model = Scripted("git cat-file -e $(cat /fix) || git log --all --format=%s")
    run_rollout(replace(spec, image=images.derive(images.buggy(), run=script)), model.gateway())
    assert model.outputs[0].strip() == "Start"


@pytest.mark.parametrize(("sockets", "network"), [(True, True), (False, False)])
def test_the_channel_to_the_gateway_does_not_depend_on_the_network(spec, monkeypatch, sockets, network):
    monkeypatch.setattr(engine(), "shares_sockets", lambda: sockets)
    model = Scripted(FIX_COMMAND, "cat; echo noise; ls /.confucius/task")
    outcome = run_rollout(replace(spec, limits=Limits(network=network)), model.gateway())
    assert (ending(outcome), outcome.totals.steps) == (("finished", "done"), 3), outcome.detail
    assert model.outputs[1].split() == ["noise", "statement"]
    assert FIXED in outcome.patch_file.read_text()


def test_rollouts_of_one_task_stay_apart(spec):
    together = threading.Barrier(4, timeout=240)

    def one(number):
        model = Scripted(lambda request: (together.wait(), f"echo {number} >mine")[1])
        return run_rollout(replace(spec, out=spec.out / str(number)), model.gateway())

    with ThreadPoolExecutor(4) as pool:
        patches = [outcome.patch_file.read_text() for outcome in pool.map(one, range(4))]
    assert [patch.splitlines()[-1] for patch in patches] == ["+0", "+1", "+2", "+3"]


@pytest.mark.parametrize(
    ("error", "reason"), [(InfrastructureError("down"), "infrastructure"), (SetupError("bad key"), "setup")]
)
def test_a_providers_fault_is_never_scored(spec, error, reason):
    spec = replace(spec, agent_outside=reason == "setup")
    outcome = run_rollout(replace(spec, keep=True), Scripted(FIX_COMMAND, error).gateway())
    assert (*ending(outcome), outcome.detail) == ("failed", reason, str(error))
    assert FIXED in outcome.patch_file.read_text()
    assert client().get_archive(outcome.container, "/testbed/calc.py")[1]["size"]
    assert reap(spec.labels) == 1


def test_the_total_budget_stops_a_rollout_unscored(spec):
    gateway = Scripted("true", "true").gateway(budget=0.01)
    outcomes = [run_rollout(spec, gateway) for _ in range(2)]
    assert [(*ending(outcome), outcome.totals.steps) for outcome in outcomes] == [
        ("failed", "budget", 1),
        ("failed", "budget", 0),
    ]


@pytest.mark.parametrize("sent", ["SIGKILL", "SIGTERM"])
def test_a_container_killed_from_outside_is_infrastructure(spec, sent):
    def kill(request):
        (container,) = find(spec.labels)
        # The agent passes over the rare SIGTERM whose sender it cannot tell.
        with suppress(APIError):
            for _ in range(5):
                client().kill(container, sent)
        return "sleep 60"

    assert ending(run_rollout(spec, Scripted("true", kill).gateway())) == ("failed", "infrastructure")


def test_killing_the_agent_and_forging_its_end_dodges_no_grade(spec):
    kill = "for n in $(seq 200); do kill -TERM 1; kill -TERM $(ls /proc/1/task); done; kill -KILL 1; kill -KILL -1"
    model = Scripted(FIX_COMMAND, f"rm {EVENTS}; echo '{FORGED}' >{EVENTS}; {kill}")
    outcome = run_rollout(spec, model.gateway())
    assert ending(outcome) == ("finished", "done"), outcome.detail
    assert FIXED in outcome.patch_file.read_text()


def test_running_out_of_memory_is_a_limit_with_the_last_patch(either):
    # Files in memory belong to no process, so the kernel goes on to kill the agent itself.
    model = Scripted(FIX_COMMAND, *["echo 1000 >/proc/1/oom_score_adj; cat /dev/zero >/dev/shm/fill"] * 3)
    outcome = run_rollout(replace(either, limits=Limits(memory=60 << 20)), model.gateway())
    assert ending(outcome) == ("limit", "memory"), outcome.detail
    assert FIXED in outcome.patch_file.read_text()


def test_a_stuck_agent_meets_the_backstop(spec, monkeypatch):
    overdue = threading.Event()
    monkeypatch.setattr(watchdog, "GRACE", 0.1)
    monkeypatch.setattr(watchdog.Watchdog, "_sleep", lambda self: not overdue.wait(240))

    def freeze(request):
        client().kill(*find(spec.labels), "SIGSTOP")
        overdue.set()
        return "true"

    # A step's patch is saved during the next model call, so one more step makes sure of it.
    outcome = run_rollout(spec, Scripted(FIX_COMMAND, "true", freeze).gateway())
    assert ending(outcome) == ("limit", "timeout")
    assert FIXED in outcome.patch_file.read_text()


def test_wrecking_the_output_harms_nothing_and_scores_an_empty_patch(spec, tmp_path):
    (tmp_path / "task.diff").write_text("the host's own")
    wreck = f"cd {OUTPUTS}; rm -rf solutions logs/*; ln -s {tmp_path} solutions; mkfifo {EVENTS}"
    outcome = run_rollout(spec, Scripted(FIX_COMMAND, wreck).gateway())
    assert ending(outcome) == ("limit", "output"), outcome.detail
    assert outcome.patch_file.read_text() == ""
    assert (tmp_path / "task.diff").read_text() == "the host's own"
    assert not (spec.out / "live").exists()


@pytest.mark.parametrize(
    "sabotage",
    [
        f"mkdir {OUTPUTS}/solutions/.task.diff.new {OUTPUTS}/logs/task.traj.json; touch more",
        "for n in $(seq 30); do sh -c 'for n in $(seq 30); do sleep 600 & done' & done; sleep 1",
        "rm -rf /var/tmp /tmp /bin/sh /testbed/.git; touch more",
    ],
    ids=["output", "processes", "files"],
)
def test_crippling_the_agent_dodges_no_grade(spec, sabotage):
    spec = replace(spec, limits=Limits(pids=64), settings=Settings(command_timeout=2))
    outcome = run_rollout(spec, Scripted(FIX_COMMAND, sabotage, "touch last").gateway())
    assert outcome.status != "failed", outcome.detail
    assert FIXED in outcome.patch_file.read_text()


def test_cancelling_does_not_wait_for_the_provider(either):
    cancellation, released = Cancellation(), threading.Event()

    def hang(request):
        cancellation.cancel()
        released.wait()

    try:
        outcome = run_rollout(either, Scripted(FIX_COMMAND, "true", hang).gateway(), cancellation)
    finally:
        released.set()
    assert (*ending(outcome), outcome.totals.steps) == ("failed", "cancelled", 2)
    assert FIXED in outcome.patch_file.read_text()


def test_a_rollout_goes_on_from_its_own_log(either):
    limited = replace(either, settings=Settings(max_steps=1))
    assert ending(run_rollout(limited, Scripted(f"{FIX_COMMAND}; cd tests").gateway())) == (
        "limit",
        "max_steps",
    )
    events = RolloutFolder(either.out).events_file
    resumed, before = replace(either, history=events), events.read_bytes()
    assert run_rollout(resumed, Scripted(InfrastructureError()).gateway()).status == "failed"
    assert events.read_bytes() == before
    outcome = run_rollout(resumed, Scripted("pwd").gateway())
    assert FIXED in outcome.patch_file.read_text()
    assert [event for event in read_events(events) if isinstance(event, Result)][
        -1
    ].output.strip() == "/testbed/tests"


def test_an_agent_outside_keeps_to_its_time_limit(spec):
    spec = replace(spec, agent_outside=True, settings=Settings(timeout=3))
    assert ending(run_rollout(spec, Scripted("sleep 600").gateway())) == ("limit", "timeout")


def test_extensions_notes_and_a_start_patch_reach_the_agent(either, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/earlier.md").write_text("A NOTE")
    (tmp_path / "mine.py").write_text("PROMPT = 'AN EXTENSION'")
    (tmp_path / "start.diff").write_text("--- /dev/null\n+++ b/begun\n@@ -0,0 +1 @@\n+BEGUN\n")
    settings = Settings(notes=True, extensions=[str(tmp_path / "mine.py")])
    given = {"notes": tmp_path / "notes", "start_patch": tmp_path / "start.diff", "environment": {"A": "SET"}}
    model = Scripted("echo $A")
    outcome = run_rollout(replace(either, settings=settings, **given), model.gateway())
    assert "+BEGUN" in outcome.patch_file.read_text()
    assert all(text in model.requests[0].system for text in ("A NOTE", "AN EXTENSION"))
    assert model.outputs[0].strip() == "SET"


def test_a_killed_launcher_leaves_a_log_to_go_on_from(spec):
    def launch():
        die = lambda request: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        run_rollout(spec, Scripted(FIX_COMMAND, "true", die).gateway())

    launcher = multiprocessing.get_context("fork").Process(target=launch)
    launcher.start()
    launcher.join()
    (orphan,) = find(spec.labels)
    assert client().wait(orphan)["StatusCode"] == 75
    assert reap(spec.labels) == 1
    folder = RolloutFolder(spec.out)
    assert [call.request.purpose for call in read_calls(folder.record_file)].count("step") == 2
    outcome = run_rollout(replace(spec, history=folder.events_file), Scripted().gateway())
    assert ending(outcome) == ("finished", "done"), outcome.detail
    assert FIXED in outcome.patch_file.read_text()


def test_a_real_sdk_serves_a_sealed_container(spec, monkeypatch):
    with serve("vllm", [FIX_COMMAND]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        outcome = run_rollout(replace(spec, settings=server.settings()), Gateway())
    assert (ending(outcome), server.rejections) == (("finished", "done"), []), outcome.detail
    first, second = (call.reply.tokens for call in read_calls(RolloutFolder(spec.out).record_file))
    assert second.prompt[: len(first.prompt + first.sampled)] == first.prompt + first.sampled


def test_the_gateways_retries_are_in_the_log(either, monkeypatch):
    with serve("vllm", [Fault("error"), FIX_COMMAND]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        outcome = run_rollout(replace(either, settings=server.settings(max_cost=0)), Gateway())
    assert ending(outcome) == ("finished", "done"), outcome.detail
    [notice] = (
        event for event in read_events(RolloutFolder(either.out).events_file) if isinstance(event, Notice)
    )
    assert notice.kind == "retry" and "500" in notice.text and "Retry 1 of 8" in notice.text


def test_bad_set_up_is_named(spec):
    gateway = Gateway(lambda settings: Scripted())
    for change, cause in [
        ({"image": "confucius-test/absent"}, "no image"),
        ({"repo": "/absent"}, "/absent"),
        ({"repo": "/absent", "agent_outside": True}, "/absent"),
        ({"settings": Settings(extensions=["absent.py"])}, "absent.py"),
        ({"history": spec.out / "absent"}, "no file"),
        ({"workspace": spec.out}, "confucius build"),
    ]:
        outcome = run_rollout(replace(spec, **change), gateway)
        assert ending(outcome) == ("failed", "setup"), outcome.detail
        assert cause in outcome.detail
