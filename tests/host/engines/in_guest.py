"""Tests for the machine of scripts/test_cgroup2.sh alone. One of them uses up all of its memory."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from confucius.errors import InfrastructureError
from confucius.host.engines import Limits
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.tasks import load_tasks
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine, grade
from tests.support.scripted import Scripted
from tests.support.shortage import HOG, small_job
from tests.support.tasks import own_row, write_rows

pytestmark = pytest.mark.container


def test_the_kernel_enforces_every_limit(bare_image):
    assert engine().unenforced(bare_image) == ()


def test_a_rollout_whose_command_met_its_limit_goes_on_and_is_graded(tmp_path):
    image, bundle, limits = images.buggy(images.bare()), Path("/bundle"), Limits(memory=200 << 20)
    spec = RolloutSpec(engine(), image, "Fix it.", Settings(), bundle, tmp_path / "out", limits=limits)
    outcome = run_rollout(spec, Scripted(HOG, images.FIX_COMMAND).gateway())
    assert (outcome.status, outcome.reason) == ("finished", "done"), outcome.detail
    [task] = load_tasks(write_rows(tmp_path / "rows.jsonl", [own_row(image=image)]))
    assert grade(task, outcome.patch_file.read_text(), bundle=bundle).reward == 1


def test_a_machine_that_runs_out_of_memory_is_not_the_boxs_fault(bare_image):
    assert socket.gethostname() == "guest"
    for command in ((), ["sh", "-c", f"read -r _; {HOG[1:-1]}"]):
        with (
            pytest.raises(InfrastructureError, match="ran short of memory"),
            engine().box(bare_image, command, limits=Limits(memory=8 << 30)) as box,
        ):
            if command:
                box.stream.write(b"\n")
                box.wait()
            else:
                box.exec(HOG)


IN_A_JOB = f"""
import sys
from confucius.errors import InfrastructureError
from confucius.host.engines import Limits, choose

engine, image = choose(), sys.argv[1]
print(*engine.unenforced(image))
slowly = "x=$(head -c 60000000 /dev/zero | tr '\\\\0' x); sleep 60"
for megabytes, script in ((1000, "kill -9 $$"), (40, slowly), (1000, {HOG!r})):
    try:
        with engine.box(image, limits=Limits(memory=megabytes << 20)) as box:
            print(box.exec(script).exit_code, box.state().oom_killed)
    except InfrastructureError as error:
        print("ran short of memory" in str(error) or error)
"""


@pytest.mark.only_on("apptainer")
def test_a_box_stays_in_a_limited_job_whose_shortage_is_known(bare_image):
    with small_job(400 << 20) as prefix:
        done = subprocess.run([*prefix, sys.executable, "-c", IN_A_JOB, bare_image], capture_output=True)
    assert done.stdout.decode().splitlines() == ["memory pids cpus", "137 False", "137 True", "True"], done
