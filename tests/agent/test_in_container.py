"""Cases that kill processes or depend on the image. A replayed list of commands stands in for the model."""

import os
import subprocess

import pytest

from confucius.events.types import Changes, Result
from tests.agent.test_main import wait_for
from tests.soak.machine import Disk
from tests.support import images
from tests.support.bundle import check_patch, run_agent, start_agent
from tests.support.servers import KEY, serve

pytestmark = pytest.mark.container


def timed(command, timeout):
    return {"tool": "bash", "arguments": {"command": command, "timeout": timeout}}


def outputs(ran):
    assert ran.exit_code == 0, ran.output
    return [result.output for result in ran.events_of(Result)]


def test_a_timeout_ends_this_commands_processes_and_no_others(bundle, buggy_image, tmp_path):
    stubborn = "(trap '' TERM; sleep 997) & setsid -f sleep 996; (sleep 995 &); cd /usr; echo early; sleep 999 | cat; echo late"
    commands = [
        "sleep 500 & sleep 0.1",
        timed(stubborn, 2),
        "sleep 0.5; pgrep -a sleep | cut -d' ' -f2-; pwd",
    ]
    commands += [timed("trap '' TERM; while :; do :; done", 1), timed("kill -STOP $$", 1), "echo works"]
    said = outputs(run_agent(bundle, buggy_image, tmp_path, commands))
    assert said[1].startswith("early\n[The command was stopped: it timed out after 2 s.")
    assert said[2] == "sleep 500\n/usr\n" and said[5] == "works\n"


def test_no_command_ends_the_agent_and_orphans_are_reaped(bundle, buggy_image, tmp_path):
    commands = [
        "(exec -a demo_server sleep 999) & sleep 0.3; pkill -c -f demo_server",
        "pkill -9 python; pkill -9 -f python; pkill -f confucius; kill 1; kill -INT 1; kill -9 1",
        "kill -9 -1; pkill -9 bash",
        "for n in $(seq 500); do (true &); done; sleep 2; ps -eo stat | grep -c Z",
        images.FIX_COMMAND,
    ]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, statement="Restart the demo_server.")
    said = outputs(ran)
    assert said[0].startswith("1\n") and "shell ended" not in said[0] and said[3].startswith("0\n")
    assert ran.events[-1].reason == "done" and ran.patch


def test_a_storm_of_signals_stops_nothing_and_commands_still_get_theirs(bundle, buggy_image, tmp_path):
    blocked = "grep SigBlk /proc/self/status"
    commands = [
        "for n in $(seq 2000); do kill -TERM 1; kill -INT 1; kill -HUP 1; done",
        blocked,
        {"tool": "process", "arguments": {"action": "start", "command": blocked, "until": "SigBlk"}},
    ]
    ran = run_agent(bundle, buggy_image, tmp_path, commands)
    assert ran.events[-1].reason == "done"
    assert ["SigBlk: 0000000000000000" in " ".join(each.split()) for each in outputs(ran)[1:]] == [True] * 2


def test_a_daemon_that_kills_all_it_can_does_not_void_the_run(bundle, buggy_image, tmp_path):
    commands = [f"{images.FIX_COMMAND}; setsid -f bash -c 'while :; do kill -9 -1; done'; sleep 9", "true"]
    ran = run_agent(bundle, buggy_image, tmp_path, commands)
    assert ran.exit_code == 0 and "+    return a + b" in ran.patch


def test_commands_see_the_images_environment(bundle, tmp_path):
    image = images.derive(images.buggy(), env={"PYTHONPATH": "/own", "LD_LIBRARY_PATH": "/own/lib"})
    commands = ["env", "command -v python3 git bash", "rg -c 'def add' calc.py"]
    listed, found, searched = outputs(run_agent(bundle, image, tmp_path, commands))
    variables = dict(line.split("=", 1) for line in listed.splitlines())
    assert (variables["PYTHONPATH"], variables["LD_LIBRARY_PATH"]) == ("/own", "/own/lib")
    assert not any(word in listed for word in ("/data", "CONFUCIUS", "PEX", "CONDA", "LC_CTYPE", "TASK_ID"))
    assert (found, searched) == ("/usr/bin/python3\n/usr/bin/git\n/usr/bin/bash\n", "1\n")


def test_the_key_reaches_no_command_and_no_file(bundle, buggy_image, tmp_path):
    # Reversed, so that redaction cannot hide a leak. Only with that capability can a command read process 1.
    with serve("anthropic", ["(env; cat /proc/*/environ) | tr '\\0' '\\n' | rev"]) as server:
        ran = run_agent(
            bundle,
            buggy_image,
            tmp_path,
            env=server.environ,
            network="host",
            options=["--cap-add=SYS_PTRACE"],
        )
    assert "YEK_IPA_CIPORHTNA" in outputs(ran)[0] and KEY[::-1] not in outputs(ran)[0]
    assert not any(KEY.encode() in path.read_bytes() for path in ran.out.rglob("*") if path.is_file())


def test_the_test_env_is_active_and_the_toolchain_is_found(bundle, tmp_path):
    files = {
        "/opt/env/bin/python": "#!/bin/sh\necho test env\n",
        "/opt/go/bin/go": "#!/bin/sh\necho go\n",
        "/root/.bashrc": "case $- in *i*) ;; *) return;; esac\nexport PATH=/opt/env/bin:$PATH\nalias rm='rm -i'; cd /\n",
        "/etc/profile": "PATH=/usr/bin:/bin\n",
    }
    path = {"PATH": "/opt/go/bin:/usr/bin:/bin"}
    image = images.derive(images.buggy(), files=files, env=path, run="chmod +x /opt/*/bin/*")
    probe = "python; go; pwd; alias"
    commands = [probe, {"tool": "bash", "arguments": {"restart": True}}, probe, "exit", probe]
    assert outputs(run_agent(bundle, image, tmp_path, commands))[::2] == ["test env\ngo\n/testbed\n"] * 3


def test_a_start_up_file_that_exits_is_done_without(bundle, tmp_path):
    image = images.derive(images.buggy(), files={"/root/.bashrc": "exec sh\n"})
    assert outputs(run_agent(bundle, image, tmp_path, ["echo works"])) == ["works\n"]


def test_git_works_in_another_users_repository(bundle, tmp_path):
    image = images.derive(images.buggy(), run="chown -R 1234 /testbed")
    ran = run_agent(bundle, image, tmp_path, [f"{images.FIX_COMMAND}; git status --short"])
    assert outputs(ran) == [" M calc.py\n"]
    assert check_patch(images.buggy(), ran.patch, "sh check.sh")[0] == 0


def test_no_repository_is_one_line(bundle, bare_image, tmp_path):
    ran = run_agent(bundle, bare_image, tmp_path, [])
    assert ran.exit_code == 1 and ran.output.count("\n") == 1 and "Set CONFUCIUS_REPO" in ran.output


def test_a_command_that_takes_all_memory_dies_alone(bundle, buggy_image, tmp_path):
    commands = ["tail /dev/zero", images.FIX_COMMAND]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=["--memory=200m", "--memory-swap=200m"])
    assert "memory" in outputs(ran)[0] and ran.patch


def test_a_command_that_fills_the_disk_is_stopped_and_the_run_goes_on(bundle, buggy_image, tmp_path):
    commands = ["while :; do cat /bin/bash; done >/var/tmp/junk 2>&1", "rm /var/tmp/junk", images.FIX_COMMAND]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=["--tmpfs=/var/tmp:size=30m"])
    assert "filling the disk" in outputs(ran)[0] and ran.events[-1].reason == "done" and ran.patch


@pytest.mark.parametrize("freed", [False, True])
@pytest.mark.release_cases("True")
def test_a_disk_that_others_fill_is_not_the_commands_fault(bundle, buggy_image, tmp_path, freed):
    if os.geteuid():
        images.unavailable("mounting a tmpfs needs root")
    disk = Disk(tmp_path / "disk", 30)
    wait = "touch /out/waiting; until [ -e /out/filled ]; do sleep 0.1; done; sleep 0.5"
    hidden = (
        "echo data 2>/dev/null >/var/tmp/file; touch /out/tried; until [ -e /out/freed ]; do sleep 0.1; done"
    )
    commands, options = [f"{wait}; {hidden}", images.FIX_COMMAND], [f"-v={disk.folder}:/var/tmp"]
    try:
        with start_agent(bundle, buggy_image, tmp_path, commands, options=options) as running:
            wait_for((running.out / "waiting").exists)
            disk.fill()
            (running.out / "filled").touch()
            if freed:
                wait_for(lambda: (running.out / "tried").exists() or running.process.poll() is not None)
                disk.free()
            (running.out / "freed").touch()
            ran = running.wait()
    finally:
        disk.free()
        subprocess.run(["umount", "--lazy", disk.folder], check=True)
    assert "others filled" in ran.events[-1].detail and not ran.patch
    assert (ran.exit_code, ran.events[-1].reason) == (75, "infrastructure")


@pytest.mark.parametrize(
    "fill",
    [
        "cat /dev/zero >/var/tmp/junk",
        "fallocate -l $(df -B1 --output=avail /var/tmp | tail -1) /var/tmp/junk",
    ],
)
def test_a_disk_left_full_is_a_limit_with_the_last_patch(bundle, buggy_image, tmp_path, fill):
    commands = [
        images.FIX_COMMAND,
        f"{fill}; echo more >>calc.py",
        "echo more >>calc.py",
    ]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=["--tmpfs=/var/tmp:size=30m"])
    assert (ran.exit_code, ran.events[-1].status, ran.events[-1].reason) == (0, "limit", "disk") and ran.patch


@pytest.mark.release
def test_a_fork_bomb_is_ended_by_its_timeout(bundle, buggy_image, tmp_path):
    commands = [timed("while :; do sleep 99 & done 2>/dev/null", 3), images.FIX_COMMAND]
    ran = run_agent(bundle, buggy_image, tmp_path, commands, options=["--pids-limit=64"])
    assert ran.exit_code == 0 and ran.events[-1].reason == "done" and ran.patch


@pytest.mark.parametrize(("name", "status"), [("TERM", 143), ("KILL", 137)])
def test_a_signal_leaves_the_work_so_far(bundle, buggy_image, tmp_path, name, status):
    commands = [images.FIX_COMMAND, "echo last >new; touch /out/running; trap '' TERM; sleep 999"]
    with start_agent(bundle, buggy_image, tmp_path, commands) as running:
        wait_for((running.out / "running").exists)
        running.signal(name)
        ran = running.wait(60)
    assert ran.exit_code == status and check_patch(buggy_image, ran.patch, "sh check.sh")[0] == 0
    if name == "TERM":
        assert (
            "+last" in ran.patch and ran.log.endswith("TASK FAILED\n") and ran.events[-1].reason == "signal"
        )
        assert (ran.out / "logs/task.traj.json").exists()
    else:
        assert ran.events_of(Changes)[-1].diff == ran.patch
