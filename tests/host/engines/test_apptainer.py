"""What only Apptainer does. scripts/test_rootless.sh runs these."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.apptainer import storage
from tests.cli.batches import wait_until
from tests.support import images
from tests.support.boxes import engine

pytestmark = [pytest.mark.container, pytest.mark.only_on("apptainer")]


def said_by(image, script, **how):
    engine().pull(str(image))
    with engine().box(str(image), **how) as box:
        return box.exec(script).output


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFUCIUS_IMAGE_CACHE", str(tmp_path / "scratch space"))
    return tmp_path / "scratch space"


def test_a_sif_file_keeps_what_apptainer_itself_forgets(tmp_path, cache):
    source = images.derive(images.bare(), env={"ODD": '$x "q"'}, workdir="/etc")
    subprocess.run(["apptainer", "-s", "build", "--disable-cache", tmp_path / "task.sif", source], check=True)
    assert said_by(tmp_path / "task.sif", 'echo "$PWD $ODD"') == '/etc $x "q"\n'
    (tmp_path / "other.sif").write_text("text")
    with pytest.raises(SetupError, match=r"not a \.sif file"):
        engine().pull(str(tmp_path / "other.sif"))


def test_a_folder_has_its_own_variables_and_is_left_as_it_was(tmp_path, cache):
    folder = tmp_path / "task"
    subprocess.run(
        ["apptainer", "-s", "build", "--disable-cache", "--sandbox", folder, images.bare()], check=True
    )
    (folder / ".singularity.d/env/90-environment.sh").write_text("export OWN=$((6 * 7))\n")
    assert said_by(folder, "echo $OWN $LD_LIBRARY_PATH; rm -r /root; env | grep -c APPTAINER") == "42\n0\n"
    assert (folder / "root").is_dir()


def test_jobs_that_share_a_cache_convert_an_image_once(cache):
    script = "import sys; from confucius.host.engines import choose; print(choose().pull(sys.argv[1]))"
    command = [sys.executable, "-c", script, image := images.bare()]
    engine().drop(image)
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda _: subprocess.check_output(command, text=True).strip(), range(3))
    assert sorted(answers) == ["False", "False", "True"]
    assert len([each for each in cache.iterdir() if each.is_dir()]) == 1


def test_an_image_that_another_machine_is_using_is_not_dropped(cache, tmp_path, monkeypatch):
    with engine().box(image := images.bare()) as box, monkeypatch.context() as elsewhere:
        elsewhere.setenv("CONFUCIUS_LOCAL_DISK", str(tmp_path / "another machine"))
        engine().drop(image)
        assert engine().present(image) and not engine().find({})
        elsewhere.undo()
        assert box.exec("ls /etc/passwd").exit_code == 0


def test_a_box_has_none_of_the_hosts_home_variables_or_mounts(bare_image, tmp_path, monkeypatch):
    (tmp_path / "key").touch()
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    for name in ("APPTAINERENV_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "secret")
    script = (
        f"cat /proc/*/environ | grep -c secret; ls -d {tmp_path} {os.getcwd()} ~{psutil.Process().username()}"
    )
    assert (
        said_by(bare_image, f"({script}) 2>/dev/null; ping -c1 localhost >/dev/null && echo loop")
        == "0\nloop\n"
    )


def test_a_killed_launcher_leaves_no_process_or_mount_and_its_files_go_later(bare_image):
    script = """if True:
        import sys
        from confucius.host.engines import choose
        with choose().box(sys.argv[1]) as box:
            box.exec("setsid sleep 999 >/dev/null 2>&1 &")
            print(box.name, flush=True)
            box.exec("sleep 998")
    """
    with subprocess.Popen(
        [sys.executable, "-c", script, bare_image], stdout=subprocess.PIPE, text=True
    ) as launcher:
        name = launcher.stdout.readline().strip()
        started = psutil.Process(launcher.pid).children(recursive=True)
        assert ["sleep", "999"] in [each.cmdline() for each in started if each.name() == "sleep"]
        launcher.kill()
    wait_until(lambda: not any(map(is_alive, started)))
    assert not any(name in each.mountpoint for each in psutil.disk_partitions(all=True))
    subprocess.run(
        [sys.executable, "-c", "from confucius.host.engines import choose; choose().ping()"], check=True
    )
    assert not (storage.local_folder() / name).exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_whose_helper_is_stopped_has_no_status_to_be_graded_by(bare_image, number):
    with engine().box(bare_image, environment={"KEY": "private"}) as box, ThreadPoolExecutor() as pool:
        running = pool.submit(box.exec, "touch /began; sleep 99", environment={"OTHER": "private"})
        wait_until(lambda: box.get("/began") is not None)
        lines = {each: each.cmdline() for each in psutil.Process().children(recursive=True) if is_alive(each)}
        assert not any("private" in " ".join(line) for line in lines.values())
        [helper] = (each for each, line in lines.items() if line[4:6] == [str(box.folder), "exec"])
        helper.send_signal(number)
        with pytest.raises(InfrastructureError, match="stopped from outside"):
            running.result()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
