"""What only Apptainer does. scripts/test_rootless.sh runs these."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import disk
from confucius.host.engines.apptainer import storage
from confucius.host.engines.apptainer.programs import remove_tree
from confucius.host.engines.base import SOURCE
from confucius.host.engines.names import path_of
from confucius.host.schedule import image_store
from tests.cli.batches import replay, rewards, succeed, wait_until
from tests.support import archives, images, tasks
from tests.support.boxes import engine
from tests.support.registry import LOGIN, registry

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


@pytest.fixture
def node(cache, tmp_path, monkeypatch):
    """Moves to the machine of that name. All share one cache."""
    yield lambda name: monkeypatch.setenv("CONFUCIUS_LOCAL_DISK", str(tmp_path / "nodes" / name))
    remove_tree(tmp_path / "nodes")


@pytest.fixture(scope="module")
def layers():
    return archives.read_layers(path_of(images.buggy(images.bare())))


@pytest.fixture
def own_image(layers, tmp_path):
    """Makes one that no machine has yet."""

    def make(name="task"):
        settings = {"WorkingDir": "/testbed", "Env": [f"NAME={name}"]}
        return archives.write(tmp_path / f"{name}.tar", layers[0], settings, later=layers[1:])

    return make


def test_machines_that_share_a_cache_convert_an_image_once_into_one_file(cache, own_image, tmp_path):
    script = "import sys; from confucius.host.engines import choose; print(choose().pull(sys.argv[1]))"
    command = [sys.executable, "-c", script, own_image()]

    def pull(node):
        environment = {**os.environ, "CONFUCIUS_LOCAL_DISK": str(tmp_path / "nodes" / node)}
        return subprocess.check_output(command, text=True, env=environment).strip()

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(pull, "aab")) == ["False", "False", "True"]
    assert [each.is_file() for each in cache.iterdir()] == [True]
    remove_tree(tmp_path / "nodes")


def test_a_second_machine_has_the_same_files_and_needs_no_registry(node, cache, layers):
    listing = "cd /var/untidy; stat -c '%n %a %u:%g %h %F %Y' * */*; cat shut/unreadable linked"
    node("first")
    with registry(layers[0], login=False) as (address, _):
        first = said_by(name := f"{address}/task", listing)
    known = engine().required(name)
    node("second")
    assert engine().is_cached(name) and not engine().present(name)
    assert said_by(name, listing) == first and first.endswith("shut\nnotes\n")
    assert engine().required(name) == known
    with engine().box(name) as box:
        node("first")
        engine().drop(name)
        assert not list(cache.iterdir())
        node("second")
        assert box.exec(listing).output == first


def test_a_damaged_file_is_named_and_a_copy_that_was_cleaned_up_is_unpacked_again(node, cache, own_image):
    image = own_image()
    node("a")
    engine().pull(image)
    with engine().box(image) as box:
        saved = box.snapshot()
    copy = storage.look_up(image).folder
    for unread in ("whole", "root/testbed/calc.py"):
        (copy / unread).unlink()
    assert said_by(image, "ls calc.py") == "calc.py\n" and not engine().present(saved)
    node("b")
    [file] = cache.iterdir()
    os.truncate(file, 100_000)
    with pytest.raises(InfrastructureError, match=f"{file.name}.*delete it"):
        engine().pull(image)
    assert not engine().present(image)


def test_only_a_copy_that_is_idle_and_holds_nobodys_work_is_evicted(node, cache, own_image):
    wanted, running, saved, old, new = names = [own_image(name) for name in "abcde"]
    node("a")
    for name in names:
        engine().pull(name)
    for name, snapshot in ((saved, ""), (old, "remade:1"), (new, "remade:2")):
        with engine().box(name) as box:
            box.snapshot(snapshot, {SOURCE: engine().required(name).id})
    with engine().using(wanted), engine().box(running):
        assert engine().evict("remade")
        assert list(filter(engine().present, [old, "remade:1", new, "remade:2"])) == [new, "remade:2"]
        assert [engine().evict("remade"), engine().evict("remade")] == [True, False]
    assert list(filter(engine().present, names)) == [wanted, running, saved]
    assert len(list(cache.iterdir())) == 5


def test_a_batch_evicts_to_keep_its_disk_free_and_drops_only_what_it_cached(
    node, cache, own_image, tmp_path, monkeypatch
):
    """The node's disk is made to look as if it had room for one image, and the cache as if it were another."""
    names = {name: own_image(name) for name in "abc"}
    node("a")
    engine().pull(names["a"])
    before, size, most = set(cache.iterdir()), engine().required(names["a"]).size, []

    def free_bytes(path):
        most.append(count := sum(map(engine().present, names.values())))
        return 2 * disk.GIGABYTE + (2 - count if path == disk.local_folder() else 99) * size

    monkeypatch.setattr(disk, "free_bytes", free_bytes)
    monkeypatch.setattr(disk, "same_disk", lambda one, other: one == other)
    monkeypatch.setattr(image_store, "FIRST_GUESS", 1.5 * size)
    source = tasks.write_rows(tmp_path / "rows.jsonl", [tasks.own_row(*each) for each in names.items()])
    command = ["run", source, replay(tmp_path, images.FIX_COMMAND), "--workers=2"]
    succeed(*command, "--out", tmp_path / "one")
    assert rewards(tmp_path / "one") == {"a.0": 1, "b.0": 1, "c.0": 1}
    assert max(most) == 1 and len(list(cache.iterdir())) == 3
    for name in "bc":
        engine().drop(names[name])
    succeed(*command, "--out", tmp_path / "two", "--drop-images", "--no-grade")
    assert set(cache.iterdir()) == before and not any(map(engine().present, names.values()))


@pytest.mark.parametrize("form", ["sif", "folder"])
def test_a_sif_file_or_a_folder_with_several_owners_is_whole(node, tmp_path, form):
    """Only root can make those."""
    image, flags = tmp_path / f"task.{form}", ["--sandbox"] * (form == "folder")
    subprocess.run(["apptainer", "-s", "build", "--disable-cache", *flags, image, images.bare()], check=True)
    node("a")
    script = "cd /var/untidy; cat home/notes; echo more >>shadow && stat -c %u:%g shadow"
    assert said_by(image, script) == "notes\n0:0\n"
    remove_tree(image)


def test_a_pull_uses_the_users_own_login(node, layers, tmp_path, monkeypatch):
    node("a")
    monkeypatch.setenv("APPTAINER_CONFIGDIR", str(tmp_path))
    with registry(layers[0]) as (address, _):
        (tmp_path / "docker-config.json").write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
        assert engine().pull(f"{address}/private")


INSTALL = r"""
mkdir -p /tmp/repository/service/DEBIAN /tmp/repository/service/etc && cd /tmp/repository
printf 'Package: service\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >control
cp control service/DEBIAN && echo installed >service/etc/service
cat >service/DEBIAN/postinst <<'END'
#!/bin/sh -e
groupadd --system service && useradd --system --gid service --create-home service
install -d -o service -g adm -m 2750 /var/log/service && chown -R service: /home/service
END
chmod +x service/DEBIAN/postinst
echo 2.0 >debian-binary && tar -czf control.tar.gz -C service/DEBIAN .
tar -czf data.tar.gz --owner=man:6 --group=shadow:42 -C service ./etc
{ echo '!<arch>'; for part in debian-binary control.tar.gz data.tar.gz; do
    size=$(stat -c %s $part); printf '%-16s%-12s%-6s%-6s%-8s%-10s`\n' $part 0 0 0 644 $size
    cat $part; [ $((size % 2)) = 0 ] || echo
done; } >service.deb
{ cat control; echo "Filename: ./service.deb"; echo "Size: $(stat -c %s service.deb)"
  echo "SHA256: $(sha256sum <service.deb | cut -c-64)"; } >Packages
python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
until python3 -c 'import socket; socket.create_connection(("127.0.0.1", 8000))' 2>/dev/null; do sleep 0.2; done
echo 'deb [trusted=yes] http://127.0.0.1:8000 ./' >/etc/apt/sources.list
apt-get update && apt-get install -y service
tar -xf data.tar.gz && cp -a /var/untidy /tmp/copy && su root -c 'cat /etc/service'
kill $!
"""


def test_apt_installs_a_package_that_has_owners_and_adds_a_user():
    with engine().box(images.debian()) as box:
        done = box.exec(["sh", "-ec", INSTALL], timeout=120)
        assert done.exit_code == 0 and done.output.endswith("installed\n"), done.output
        assert box.exec("su service -c true").exit_code != 0
        assert "No such file" in box.exec("chown root /absent").output


def test_the_agent_may_chown_and_apts_setting_is_in_no_patch(tmp_path):
    image = images.derive(
        images.bare(), files={"/etc/apt/apt.conf.d/own": ""}, repository="/etc/apt", workdir="/etc/apt"
    )
    source = tasks.write_rows(tmp_path / "rows.jsonl", [tasks.own_row("a", image)])
    model = replay(tmp_path, f"grep -r Sandbox apt.conf.d && chown 5:5 calc.py && {images.FIX_COMMAND}")
    succeed("run", source, model, "--out", tmp_path / "run")
    [patch] = tmp_path.glob("run/rollouts/*/patch.diff")
    assert rewards(tmp_path / "run") == {"a.0": 1} and patch.read_text().count("diff --git") == 1


def test_a_box_has_none_of_the_hosts_home_variables_or_mounts(bare_image, tmp_path, monkeypatch):
    (tmp_path / "key").touch()
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    for name in ("APPTAINERENV_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "secret")
    script = f"cat /proc/*/environ | grep -c secret; ls -d {tmp_path} {os.getcwd()} {Path.home()}/.cache"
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
    assert not (disk.local_folder() / name).exists()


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
