"""What every engine must do. A new engine is ready when it passes this file."""

import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import SOURCE, Limits, Mount
from confucius.host.engines.apptainer.slices import Slice
from tests.support import images
from tests.support.boxes import engine, find, present, reap

pytestmark = [pytest.mark.container, pytest.mark.every_engine]


@pytest.fixture(scope="module")
def box():
    image = images.derive(images.bare(), entrypoint=["/bin/false"], user="nobody")
    with engine().box(image, limits=Limits(memory=64 << 20, cpus=512, pids=64)) as started:
        yield started


def test_reaping_needs_a_label():
    with pytest.raises(ValueError, match="label"):
        reap({})


def test_output_is_in_order_whatever_the_entrypoint(box):
    done = box.exec("for n in $(seq 200); do echo $n; echo -$n >&2; done; cat; printf '\\377'; exit 3")
    assert done.output == "".join(f"{n}\n-{n}\n" for n in range(1, 201)) + "\ufffd"
    assert done.exit_code == 3
    assert box.exec(
        ["sh", "-c", 'echo "$A $PWD $0"', "$(x)"], workdir="/etc", environment={"A": "1"}
    ).output == ("1 /etc $(x)\n")


def test_a_timeout_keeps_the_output_and_ends_only_that_command(box):
    box.exec("sleep 777 >/dev/null 2>&1 &")
    done = box.exec("echo early; trap '' TERM; sleep 999 | cat", timeout=2)
    assert (done.timed_out, done.output) == (True, "early\n")
    assert box.exec("exec >&- 2>&-; sleep 999", timeout=1).timed_out
    processes = box.exec("ps").output
    assert "sleep 777" in processes
    assert "sleep 999" not in processes


def test_output_is_bounded(box):
    done = box.exec("echo start; head -c 5000000 /dev/zero; echo end", output_limit=100)
    assert (done.output[:6], done.output[-4:], done.cut) == ("start\n", "end\n", 5_000_010 - 100)


def test_only_regular_files_of_bounded_size_come_out(box):
    box.put("/new/my né.txt", b"\xff\x00")
    box.exec("cd /tmp; ln -s /etc/passwd link; mkfifo fifo; truncate -s 50G huge")
    assert box.get("/new/my né.txt") == b"\xff\x00"
    assert [box.get(path) for path in ("/tmp/link", "/tmp/fifo", "/tmp/huge", "/tmp", "/none")] == [None] * 5


def test_limits_hold(box):
    assert box.exec("tail /dev/zero").exit_code == 137
    assert box.exec("ls /sys/class/net").output == "lo\n"
    crowd = box.exec(
        'for n in $(seq 100); do sleep 3 & all="$all $!"; done; for n in $all; do wait $n || echo killed; done'
    ).output
    assert "can't fork" in crowd or ("killed" in crowd and "pids" in engine().unenforced(box.image))


def test_many_threads_share_the_engine():
    with ThreadPoolExecutor(200) as pool:
        assert not any(pool.map(present, [f"confucius-test/absent:{number}" for number in range(600)]))


def test_a_missing_image_and_a_dead_container_are_told_apart(bare_image):
    with pytest.raises(SetupError, match="no image"), engine().box("confucius-test/absent"):
        pass
    with engine().box(bare_image) as dead, pytest.raises(InfrastructureError):
        dead.kill()
        dead.wait()
        dead.exec("true")


def test_a_runs_containers_are_removed_and_no_others(bare_image):
    mine, other = ({"confucius.test": uuid.uuid4().hex} for _ in range(2))
    with pytest.raises(InfrastructureError), engine().box(bare_image, ["/absent"], labels=mine):
        pass
    with pytest.raises(KeyboardInterrupt), engine().box(bare_image, labels=mine):
        raise KeyboardInterrupt
    assert find(mine) == []
    with engine().box(bare_image, labels=other) as bystander:
        with engine().box(bare_image, labels=mine) as leftover:
            leftover.keep = True
        assert (reap(mine), find(mine), find(other)) == (1, [], [bystander.name])


def test_a_command_is_process_one_and_has_our_stream(bare_image):
    script = 'read -r word; echo "$$ $word $A $PWD $(hostname)"; echo aside >&2; exit 7'
    with engine().box(
        bare_image, ["sh", "-c", script], environment={"A": "a,b $x\n'"}, workdir="/etc"
    ) as box:
        box.stream.write(b"hello\n")
        assert box.stream.readall() == b"1 hello a,b $x\n' /etc sandbox\n"
        assert (box.wait(), box.stream.errors.text()) == (7, "aside\n")
        assert (box.state().running, box.state().exit_code, box.was_signalled()) == (False, 7, False)


def test_reading_stops_at_a_deadline(bare_image):
    with engine().box(bare_image, ["cat"]) as box, pytest.raises(TimeoutError):
        box.stream.deadline = time.monotonic() + 0.1
        box.stream.read(1)


def test_a_box_that_is_found_can_be_signalled_and_its_maker_knows(bare_image):
    labels = {"confucius.test": uuid.uuid4().hex}
    script = "trap 'exit 9' TERM; echo; sleep 999 & wait"
    with engine().box(bare_image, ["sh", "-c", script], labels=labels) as box:
        box.stream.read(1)
        assert engine().find(labels, running=False) == []
        [found] = engine().find(labels, running=True)
        found.kill("SIGTERM")
        assert (box.wait(), box.was_signalled()) == (9, True)
        box.kill()


def test_a_mount_is_read_only_unless_it_is_said_to_be_writable(bare_image, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/file").write_text("given")
    mounts = [Mount(tmp_path / "in", "/new/in"), Mount(tmp_path / "out", "/out", writable=True)]
    with engine().box(bare_image, mounts=mounts) as box:
        assert box.exec("cp /new/in/file /out").exit_code == 0
        assert "Read-only" in box.exec("touch /new/in/other").output
    assert (tmp_path / "out/file").read_text() == "given"


def test_a_snapshot_keeps_changes_and_removals_and_goes_with_its_source():
    image = images.derive(
        images.bare(), files={"/old/file": uuid.uuid4().hex}, env={"A": "1"}, workdir="/etc"
    )
    with engine().box(image, environment={"B": "2"}) as box, engine().box(image) as neighbour:
        assert box.exec("rm -r /old && mkdir /old && echo new >/old/other && rm /bin/vi").exit_code == 0
        saved = box.snapshot(labels={SOURCE: engine().required(image).id})
        assert neighbour.exec("ls /old").output == "file\n"
    with engine().box(saved) as later:
        assert later.exec("ls /old; echo $A $PWD").output == "other\n1 /etc\n"
        assert later.exec("test -e /bin/vi").exit_code == 1
    engine().drop(image)
    assert (present(image), present(saved)) == (False, False)


def test_a_kept_box_can_be_copied_after_it_has_stopped(bare_image):
    labels = {"confucius.test": uuid.uuid4().hex}
    with engine().box(bare_image, ["sh", "-c", "echo left >/file"], labels=labels) as box:
        box.keep = True
        box.wait()
        assert (box.get("/file"), box.get("/none")) == (b"left\n", None)
    [kept] = engine().find(labels, running=False)
    saved = kept.snapshot()
    with engine().box(saved) as copy:
        assert (copy.get("/file"), find(labels)) == (b"left\n", [box.name])
    reap(labels)
    engine().drop(saved)


def test_a_person_who_enters_has_no_parent_inside(box):
    """That is how the agent tells a person from its own commands."""
    command = [*box.entrance(stdin=True), "sh", "-c", "read -r word; echo $PPID $word; exit 4"]
    done = subprocess.run(command, input="hello\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (4, "0 hello\n")


@pytest.mark.release
def test_memory_is_limited_for_all_processes_together(bare_image):
    hoard = "held=$(head -c 30000000 /dev/zero | tr '\\0' x); sleep 4; echo survived"
    with engine().box(bare_image, limits=Limits(memory=100 << 20)) as box:
        assert box.exec(hoard).output == "survived\n"
        assert not box.state().oom_killed
        assert box.exec(f"for n in 1 2 3 4 5 6; do ({hoard}) & done; wait").output.count("survived") < 6
        box.kill()
        box.wait()
        assert box.state().oom_killed


def test_a_box_gets_no_more_than_its_share_of_the_cores(bare_image):
    script = "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null; nproc"
    with engine().box(bare_image, limits=Limits(cpus=1)) as box:
        shown = box.exec(script).output.split()
        if (file := Slice(box.name).folder / "cpu.max").exists():  # Apptainer shows a box no cgroups
            shown = file.read_text().split()
    assert shown[-1] == "1" if "cpus" in engine().unenforced(bare_image) else shown[0] == "100000"


def test_a_box_that_ignores_sigterm_is_removed_without_a_wait(bare_image):
    labels = {"confucius.test": uuid.uuid4().hex}
    with engine().box(
        bare_image, ["sh", "-c", "trap 'echo asked' TERM; echo; while :; do sleep 1; done"], labels=labels
    ) as box:
        box.stream.read(1)
        box.remove()
        assert (b"asked" in box.stream.readall(), find(labels)) == (False, [])


def test_a_box_is_given_no_proxy_and_knows_its_own_name(box):
    assert "proxy" not in box.exec("env").output.lower()
    assert box.exec("grep -c -e localhost -e sandbox /etc/hosts").exit_code == 0


def test_a_signal_to_the_first_process_group_stays_in_the_box(bare_image):
    with engine().box(bare_image, ["sh", "-c", "(kill -9 0); sleep 0.5; exit 3"]) as box:
        assert box.wait() == 3
