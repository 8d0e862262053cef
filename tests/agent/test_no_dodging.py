"""What a command does to the agent never looks like a fault of ours, which would go unscored."""

import re
import shlex

import pytest

from confucius.events.types import Result
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine
from tests.support.bundle import run_agent
from tests.support.scripted import Scripted

pytestmark = pytest.mark.container


def roll_out_as_nobody(bundle, folder, model, files=None, **more):
    image = images.derive(images.buggy(), files=files, run="chown -R nobody /testbed", user="nobody")
    return run_rollout(
        RolloutSpec(engine(), image, "Fix it.", Settings(), bundle, folder / "rollout", **more),
        model.gateway(),
    )


def test_a_command_that_is_not_root_sets_its_own_limits_and_not_the_agents(bundle, tmp_path):
    model = Scripted(
        "for task in /proc/1/task/*; do prlimit --pid ${task##*/} --cpu=0 --nofile=0 && echo lowered; done",
        "(ulimit -n 50; ulimit -n); prlimit --nofile=40 sh -c 'ulimit -n'; prlimit --pid 1 -n -o RESOURCE --noheadings",
    )
    outcome = roll_out_as_nobody(bundle, tmp_path, model)
    assert (outcome.status, outcome.reason) == ("finished", "done"), outcome.detail
    assert "not permitted" in model.outputs[0] and "lowered" not in model.outputs[0]
    assert model.outputs[1].split() == ["50", "40", "NOFILE"]


@pytest.mark.parametrize(("limit", "outside"), [("nofile", False), ("fsize", False), ("nofile", True)])
def test_where_sudo_must_work_lowering_the_agents_limits_is_graded(bundle, tmp_path, limit, outside):
    model = Scripted(
        images.FIX_COMMAND, "grep NoNewPrivs /proc/self/status", f"prlimit --pid 1 --{limit}=0", "true"
    )
    outcome = roll_out_as_nobody(
        bundle, tmp_path, model, {"/usr/bin/sudo": "#!/bin/sh\n"}, agent_outside=outside
    )
    assert outcome.status == "limit", outcome.detail
    assert "a + b" in outcome.patch_file.read_text() and model.outputs[1].split() == ["NoNewPrivs:", "0"]


FILLED = "No space left|filling the disk"  # the command may be stopped before it can say so
ALL_THAT_IS_LEFT = "fallocate -l $(df -B1 --output=avail . | tail -1)"


@pytest.mark.parametrize(
    "fill",
    [
        "seq 3000 | xargs touch 2>&1 | tail -1",
        "seq 3000 | xargs mkdir 2>&1 | tail -1",
        f"exec 7>junk; rm junk; {ALL_THAT_IS_LEFT} /proc/$$/fd/7; echo more >other",
        f"{ALL_THAT_IS_LEFT} junk; echo more >other; sleep 3; rm -f junk other",
    ],
)
def test_a_disk_that_commands_used_up_without_writing_is_graded(bundle, buggy_image, tmp_path, fill):
    commands = [images.FIX_COMMAND, f"cd /var/tmp; {fill}", "echo more >>/testbed/calc.py"]
    small = "--tmpfs=/var/tmp:size=30m,nr_inodes=2000"
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=[small])
    assert ran.exit_code == 0 and "a + b" in ran.patch, ran.output
    assert re.search(FILLED, ran.events_of(Result)[1].output)


UNSEEN = """import ctypes, os, socket, time
fd = os.open("/var/tmp", os.O_TMPFILE | os.O_RDWR)
os.ftruncate(fd, 4096)
{hold}
disk = os.statvfs("/var/tmp")
os.posix_fallocate(fd, 0, disk.f_bavail * disk.f_frsize)
os.close(fd)
print("No space left on device", flush=True)
time.sleep(60)"""
MAPPED = "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4096), 1, 1, fd, ctypes.c_long(0))"
IN_A_SOCKET = "pair = socket.socketpair(); socket.send_fds(pair[0], [b'x'], [fd])"


@pytest.mark.release
@pytest.mark.parametrize("hold", [MAPPED, IN_A_SOCKET], ids=["mapped", "in-a-socket"])
@pytest.mark.parametrize("then", ["", "& sleep 2"], ids=["running", "left-behind"])
def test_a_disk_filled_through_a_file_with_no_name_or_descriptor_is_graded(
    bundle, buggy_image, tmp_path, hold, then
):
    fill = f"timeout 10 python3 -c {shlex.quote(UNSEEN.format(hold=hold))} {then}"
    commands = [images.FIX_COMMAND, fill, "echo more >>/testbed/calc.py"]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=["--tmpfs=/var/tmp:size=30m"])
    assert ran.exit_code == 0 and "a + b" in ran.patch, ran.output
    assert re.search(FILLED, ran.events_of(Result)[1].output)
