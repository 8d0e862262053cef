"""The parts of `--ray` that need no cluster. tests/cli/test_ray.py has a real one."""

import os
import socket
import subprocess
import sys
import time
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from confucius.host.agents.choice import agent_named
from confucius.host.agents.single import Single
from confucius.host.cluster import archives, node
from confucius.host.cluster.placement import Placement
from confucius.host.engines.mounts import BUNDLE_FILES
from confucius.host.gateway.gateway import BudgetSpent
from confucius.host.schedule.job import Attempt, Job
from confucius.host.schedule.options import Options
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grading, Task
from confucius.host.tasks.formats import pro
from confucius.host.threads import in_background
from confucius.models.files import find_file
from confucius.settings import Settings
from tests.support.runs import CHECKOUT, confucius
from tests.support.tasks import own_row, write_rows


def two_nodes(slots=2, **images):
    placement = Placement()
    placement.slots = {"a": slots, "b": slots}
    for name, held in images.items():
        placement.stock(name, held)
    return placement


@pytest.mark.parametrize(
    ("listed", "wanted"),
    [
        ("x:latest", "x"),
        ("x:1", "docker.io/library/x:1"),
        ("swebench/x:latest", "index.docker.io/swebench/x"),
        ("host:5000/x:latest", "host:5000/x"),
        ("x@sha256:ab", "x:1@sha256:ab"),
    ],
)
def test_a_job_goes_where_its_image_is_while_there_is_room(listed, wanted):
    placement = two_nodes(a=["x:2", "other/x:1"], b=[listed])
    assert [placement.place(wanted) for _ in range(5)] == ["b", "b", "a", "a", None]


def test_a_free_node_looks_ahead_for_its_own_images_then_for_nobodys():
    placement = two_nodes(1, a=["mine:latest"], b=["theirs:latest"])
    placement.place("theirs")
    assert placement.pick(["theirs", "new", "mine"]) == 2
    assert placement.pick(["theirs", "new", "newer"]) == 1
    assert placement.pick(["theirs", "theirs"]) == 0
    placement.place("mine")
    assert placement.pick(["mine"]) is None
    placement.release("a", "mine")
    placement.forget("b")
    assert placement.pick(["theirs", "new"]) == 0


def test_a_tasks_rollouts_share_one_pull_until_the_image_is_dropped():
    placement = two_nodes(3)
    assert [placement.place(image) for image in "xxy"] == ["a", "a", "b"]
    placement.stock("a", [])  # it is still pulling
    assert placement.pick("zx") == 1
    placement.release("a", "x"), placement.release("a", "x")
    placement.stock("a", [])
    assert placement.pick("zx") == 0


def test_a_node_that_has_not_heard_the_total_makes_no_call(monkeypatch):
    gateway = node.SharedGateway()
    gateway.budget = 10
    gateway.charge(4)
    gateway.hear(5)
    gateway.check_budget()
    monkeypatch.setattr(node, "STALE_SECONDS", -1)
    asking = in_background(gateway.check_budget)
    time.sleep(0.05)
    assert not asking.done()
    gateway.hear(6)
    monkeypatch.undo()
    assert isinstance(asking.exception(60), BudgetSpent) and gateway.tell()[0] == 4


@pytest.mark.slow
def test_only_the_keys_and_files_of_the_models_in_use_travel(tmp_path, monkeypatch):
    from confucius.host.cluster.executor import RayExecutor

    own = {"AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION", "ANTHROPIC_BEDROCK_BASE_URL"}
    of_roles = {"VLLM_BASE_URL", "DEEPSEEK_API_KEY", "AZURE_OPENAI_API_KEY", "OPENAI_API_VERSION"}
    kept = {
        "AWS_PROFILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "GEMINI_API_KEY",
    }
    monkeypatch.setattr("os.environ", dict.fromkeys(own | of_roles | kept, "x"))
    write(tmp_path, *BUNDLE_FILES, "script.json")
    roles = {
        "architect": "deepseek/some",
        "coder": [{"model": "vllm/mine"}, "azure/some"],
        "critic": f"replay/{tmp_path}/script.json",
        "verifier": "gemini/elsewhere",
    }
    settings = Settings(model="bedrock/some", roles=roles, remote_roles=["verifier"], bundle=str(tmp_path))

    def sent(agent):
        executor = RayExecutor(RunFolder(tmp_path), Options(agent=agent))
        executor._prepare(settings, agent_named(agent))
        return set(executor.config.variables), [path.name for path in executor.config.named.values()]

    assert sent("single") == (own, [])
    assert sent("team") == (own | of_roles, ["script.json"])


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"ENV NAME={Path(name).name}\n")


def test_a_tasks_folders_work_where_they_arrive(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    write(
        here, "run_scripts/t/parser.py", "dockerfiles/base_dockerfile/t/Dockerfile", "shared.sh", "context/a"
    )
    (here / "run_scripts/t/run_script.sh").symlink_to("../../shared.sh")
    (here / "context/link").symlink_to(here / "shared.sh")
    grading = Grading("pro", folder=str(here / "run_scripts/t"))
    task = Task("t", "", "image", grading, build_context=str(here / "context"))
    archives.unpack(archives.pack(archives.task_files(task)), there)
    here.rename(tmp_path / "gone")
    moved = archives.moved_task(task, there)
    assert pro.exports(Path(moved.grading.folder)) == "export NAME=Dockerfile\n"
    assert "shared.sh" in Path(moved.grading.folder, "run_script.sh").read_text()
    assert Path(moved.build_context, "link").is_symlink() and Path(moved.build_context, "a").is_file()
    assert (
        archives.moved_task(plain := replace(task, grading=Grading("command"), build_context=""), there)
        == plain
    )


def test_the_files_that_settings_name_are_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Settings(model="replay/a.json", ca_file="ca.pem", extensions=["in.py", "../out.py"])
    settings = archives.with_portable_extensions(settings, tmp_path / "workspace")
    assert set(archives.named_files([settings]).values()) == {
        tmp_path / name for name in ("a.json", "ca.pem", "out.py")
    }
    assert "in.py" in archives.bundle_files(tmp_path / "workspace", settings)
    assert find_file("a.json", {node.MOVED_FILES: '{"a.json": "/there"}'}) == Path("/there")


def test_nothing_that_a_container_can_write_comes_back(tmp_path):
    rollout = RunFolder(tmp_path).rollout("a", 0)
    write(rollout.path, "patch.diff", "live/out/x", "turns/1/live/x", "turns/1/gateway.jsonl")
    (rollout.path / "link").symlink_to(rollout.patch_file)
    assert archives.rollout_files(rollout).keys() == {"patch.diff", "turns/1/gateway.jsonl"}


def test_files_land_with_their_bytes_and_times_in_place_of_earlier_ones(tmp_path):
    there, here = (RunFolder(tmp_path / name).rollout("a", 0) for name in ("node", "launcher"))
    write(there.path, "turns/1/gateway.jsonl", "ungraded.json")
    write(here.path, "patch.diff")
    there.patch_file.write_bytes(b"\xff\r\n")
    os.utime(there.patch_file, ns=(0, 1_500_000_000))
    archives.land(archives.copies(archives.rollout_files(there)), here)

    def held(rollout):
        files = filter(Path.is_file, rollout.path.rglob("*"))
        return {
            each.relative_to(rollout.path): (each.read_bytes(), each.stat().st_mtime_ns) for each in files
        }

    assert held(here) == held(there) and len(held(here)) == 3


def test_a_full_disk_lets_none_of_a_rollouts_files_land(tmp_path):
    """Else its rollout.json, which has no cost, could come without the record that has."""
    there, here = (RunFolder(tmp_path / name).rollout("a", 0) for name in ("node", "launcher"))
    there.begin(), write(there.path, "gateway.jsonl"), here.set_retry_cost(2.0)
    copies = archives.copies({"rollout.json": there.info_file, "gateway.jsonl": there.record_file})
    (here.path / ".arriving-1").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        archives.land(copies, here)
    assert here.info().retry_cost == 2 and list(here.path.iterdir()) == [here.info_file]


@pytest.mark.parametrize("prompt", ["", "long " * 2000], ids=["short", "long"])
def test_a_cost_is_noted_beside_the_rest_whatever_its_length(tmp_path, prompt):
    rollout = RunFolder(tmp_path).rollout("a", 0)
    rollout.set_retry_cost(1.0)  # it has no folder yet
    assert rollout.info().retry_cost == 1
    rollout.begin(attempts=2, node="\u00e9", settings={"prompt": prompt})
    before = rollout.info()
    for cost in (1 / 3, 0.5, 1e-9 / 7):
        rollout.set_retry_cost(cost)
        assert rollout.info() == replace(before, retry_cost=cost)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "script.json").write_text('["true"]')
    tasks = write_rows(tmp_path / "rows.jsonl", [own_row(image="some-image")])
    return ["run", tasks, "--out", tmp_path / "run", f"--model=replay/{tmp_path}/script.json"]


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for name in ("connection", "executor"):
        monkeypatch.delitem(sys.modules, f"confucius.host.cluster.{name}", raising=False)
        monkeypatch.delattr(f"confucius.host.cluster.{name}", raising=False)
    done = confucius(*command, "--ray=no-address")
    assert done.returncode == 1 and "pip install 'confucius-agent[ray]'" in done.stderr


@pytest.mark.slow
def test_a_run_without_the_flag_does_not_import_ray(command, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    line = [sys.executable, "-X", "importtime", "-m", "confucius.cli", *command]
    said = subprocess.run(line, capture_output=True, text=True, cwd=CHECKOUT).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "No Docker engine" in said and "docker" in imported and "ray" not in imported


@pytest.mark.slow
def test_mistakes_are_named_before_ray_is_started(command, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for flags, said in (
            (["--ray=local"], "cannot be 'local'"),
            (["--ray=127.0.0.1"], "HOST:6379"),
            (["--ray=127.0.0.1:99999"], "HOST:6379"),
            ([f"--ray=http://{address}"], "HOST:6379"),
            ([f"--ray={address}"], f"No Ray cluster answers at {address}: Connection refused"),
            ([f"--ray={address}", "--keep"], "--keep does not go with --ray"),
            ([f"--ray={address}", "--agent=team", "--model=vllm/m", "--coders=0"], "coders cannot be 0"),
        ):
            done = confucius(*command, *flags)
            assert done.returncode == 1 and said in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.slow
def test_an_ablation_leaves_the_keys_to_the_nodes(command):
    done = confucius("ablate", *command[1:-1], "--model=deepseek/m", "--preset=team", "--ray=local")
    assert "--ray cannot be 'local'" in done.stderr


@pytest.mark.slow
def test_under_uv_run_ray_is_not_given_the_current_folder(monkeypatch):
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    program = """
import confucius.host.cluster.connection
from ray._private import worker
from ray._private.runtime_env import uv_runtime_env_hook

uv_runtime_env_hook._get_uv_run_cmdline = lambda: ["uv", "run", "confucius"]
assert worker._maybe_modify_runtime_env({}, False) == {}
"""
    subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, check=True)


def test_a_grade_made_in_place_outlasts_its_node(tmp_path):
    from confucius.host.cluster.executor import RayExecutor
    from confucius.host.cluster.link import Assignment

    run, task = RunFolder(tmp_path), Task("a", "Fix it.", "image", Grading("command"), grade_in="place")
    job = Job(task, run.rollout("a", 0), Settings(), Single(), Attempt())
    job.rollout.begin()
    job.rollout.ungraded_file.write_text(job.result("finished", "done", resolved=True, reward=1).to_line())
    assigned = Assignment(job, Future(), None, begun=True)
    RayExecutor(run, Options())._take_back(assigned, SimpleNamespace(problem=None))
    assert assigned.future.result(0).reward == 1
