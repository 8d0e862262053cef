import json
import socket
import threading
import time
import uuid

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Mount, choose, disk
from confucius.host.engines.docker import pulling
from confucius.host.engines.docker.client import DOCKER, client
from confucius.host.engines.docker.stream import DockerStream
from tests.support.boxes import engine
from tests.support.registry import LOGIN, registry

container = pytest.mark.container


@pytest.fixture
def served(docker_client, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with registry() as (address, paths):
        (tmp_path / "config.json").write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
        yield address, paths


@container
def test_a_pull_uses_the_login_and_happens_once(served, tmp_path):
    name = f"{served[0]}/team/task:v1"
    assert [engine().pull(name), engine().pull(name)] == [True, False]
    engine().drop(name)
    assert not engine().present(name)
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(SetupError, match="docker login"):
        engine().pull(name)


@container
def test_a_pull_names_the_platform(served, monkeypatch):
    asked = []
    monkeypatch.setitem(client().hooks, "response", [lambda answer, **_: asked.append(answer.url)])
    engine().pull(name := f"{served[0]}/team/platform")
    engine().drop(name)
    assert ["platform=linux%2Famd64" in url for url in asked if "/images/create" in url] == [True]


@container
def test_a_mirror_stands_in_for_docker_hub(served, monkeypatch):
    address, paths = served
    download = pulling._download

    def only_from_the_mock(api, repository, tag):
        assert repository.startswith(address)
        download(api, repository, tag)

    monkeypatch.setattr(pulling, "_download", only_from_the_mock)
    name = f"confucius-test/{uuid.uuid4().hex}"
    assert engine().pull(name, mirror=f"http://{address}/hub/")
    assert f"/v2/hub/{name}/manifests/latest" in paths
    assert engine().present(name)
    engine().drop(name)
    assert not engine().present(name)
    assert not engine().present(f"{address}/hub/{name}")


@container
def test_a_throttled_pull_is_worth_retrying_and_an_unknown_image_is_not(served):
    with pytest.raises(InfrastructureError, match="rate limit"):
        engine().pull(f"{served[0]}/busy")
    with pytest.raises(SetupError, match="Check the name"):
        engine().pull(f"{served[0]}/absent")


@container
def test_a_pull_from_a_registry_that_goes_quiet_is_given_up_on(served, monkeypatch):
    monkeypatch.setattr(pulling, "PULL_SILENCE", 1.0)
    with pytest.raises(InfrastructureError, match=r"could not pull .*quiet.*timed out"):
        engine().pull(f"{served[0]}/quiet")


def test_no_engine_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(SetupError, match=r"No Docker engine answers at unix:.*No such file.*Start Docker"):
        client()


def test_a_deadline_that_is_lifted_no_longer_holds():
    ours, theirs = socket.socketpair()
    with DockerStream(ours) as stream, theirs:
        stream.deadline = time.monotonic() + 0.05
        with pytest.raises(TimeoutError):
            stream.read(1)
        stream.deadline = None
        threading.Timer(0.2, theirs.sendall, [b"\1\0\0\0\0\0\0\1x"]).start()
        assert stream.read(1) == b"x"


@container
@pytest.mark.timeout(120)
def test_a_shell_that_was_replaced_cannot_hang_the_host(bare_image, monkeypatch):
    with engine().box(bare_image) as wrecked:
        wrecked.put("/stuck", "#!/bin/ash\nexec sleep 999\n", 0o755)
        wrecked.exec("mv /stuck /bin/sh")
        monkeypatch.setattr("confucius.host.engines.docker.box.CALL_TIMEOUT", 0.3)
        wrecked._kill_group(12345)
        with pytest.raises(InfrastructureError, match="its shell does not answer"):
            wrecked.exec("true", timeout=0.5)


@container
def test_under_selinux_each_mount_asks_for_a_label_and_no_socket_is_shared(bare_image, tmp_path, monkeypatch):
    """This engine is only told that it has SELinux, so the label is accepted and has no effect."""
    engine().unenforced(bare_image)
    monkeypatch.setitem(DOCKER.info(), "SecurityOptions", ["name=selinux"])
    mounts = [Mount(tmp_path, "/in"), Mount(tmp_path, "/out", writable=True)]
    with engine().box(bare_image, mounts=mounts) as box:
        assert sorted(each["Mode"] for each in client().inspect_container(box.name)["Mounts"]) == [
            "ro,z",
            "rw,z",
        ]
        assert box.exec("echo seen >/out/file; cat /in/file; rm /in/file").output.startswith("seen\nrm: ")
    assert not engine().shares_sockets()


@pytest.mark.parametrize(
    ("store", "own_containerd", "watched"),
    [("containerd", False, "containerd"), ("containerd", True, "docker"), ("classic", False, "docker")],
)
def test_the_disk_that_holds_the_images_is_the_one_watched(
    tmp_path, monkeypatch, store, own_containerd, watched
):
    for name in ("containerd", "docker"):
        (tmp_path / name).mkdir()
    (tmp_path / "config.toml").write_text(f'version = 2\nroot = "{tmp_path}/containerd"\n')
    monkeypatch.setattr("confucius.host.engines.docker.engine._CONTAINERD", tmp_path / "containerd.sock")
    monkeypatch.setattr("confucius.host.engines.docker.engine._CONTAINERD_CONFIG", tmp_path / "config.toml")
    monkeypatch.setattr(disk, "free_bytes", lambda path: {"containerd": 1, "docker": 2}[path.name])
    info = {
        "DockerRootDir": str(tmp_path / "docker"),
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]] if store == "containerd" else [],
        "Containerd": {"Address": str(tmp_path / ("own.sock" if own_containerd else "containerd.sock"))},
    }
    monkeypatch.setattr(DOCKER, "info", lambda: info)
    assert choose("docker").image_folder() == tmp_path / watched
