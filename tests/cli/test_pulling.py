"""Batches whose images come from a registry on loopback."""

import json
import uuid

import pytest

from confucius.host.engines import disk
from confucius.host.engines.disk import GIGABYTE
from confucius.host.schedule import image_store
from tests.cli.batches import replay, results, rewards, rows, succeed, wait_until
from tests.support import images
from tests.support.boxes import drop, present
from tests.support.registry import LIFTED, LOGIN, registry
from tests.support.runs import confucius

pytestmark = pytest.mark.container


class Hub:
    """Tasks with one image each, which only the mirror has."""

    def __init__(self, folder, address, paths):
        self.folder, self.address, self.paths = folder, address, paths
        self.out, self.owner, self.named = folder / "run", f"test{uuid.uuid4().hex[:12]}", set()

    def image(self, task):
        self.named.add(name := f"{self.owner}/{task}:v1")
        return name

    def command(self, *ids):
        tasks = rows(
            self.folder, *ids, **{task: {"image": self.image(task)} for task in ids if task != "mine"}
        )
        model = replay(self.folder, images.FIX_COMMAND)
        return ["run", tasks, "--out", self.out, model, "--mirror", self.address, "--workers=1"]

    def here(self):
        return sorted(filter(present, self.named))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    container = images.engine().containers.create(images.buggy(images.bare()))
    try:
        files = b"".join(container.export())
    finally:
        container.remove()
    with registry(files) as (address, paths):
        (tmp_path / "config.json").write_text(json.dumps({"auths": {address: {"auth": LOGIN}}}))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        yield (hub := Hub(tmp_path, address, paths))
        for image in hub.named:
            drop(image)


def test_a_throttled_pull_is_retried_and_never_scored_while_the_rest_go_on(hub):
    done = succeed(*hub.command("busy", "absent", "fine"), "--attempts=2", "--retry-wait=0", "--drop-images")
    assert {
        name: (each["reason"], each["attempts"], each["reward"]) for name, each in results(hub.out).items()
    } == {
        "busy.0": ("infrastructure", 2, None),
        "absent.0": ("setup", 1, None),
        "fine.0": ("done", 1, 1),
    }
    assert "docker login" in done.stdout and hub.here() == []


@pytest.mark.release
def test_a_throttled_pull_waits_and_says_why(hub, monkeypatch):
    pause, waits = image_store.log.warning, []

    def lift_the_limit_in_time(*arguments):
        pause(*arguments)
        waits.append(arguments[-1])
        if len(waits) == 3:
            hub.paths.append(LIFTED)

    monkeypatch.setattr(image_store.log, "warning", lift_the_limit_in_time)
    done = succeed(*hub.command("busy"), "--attempts=1", "--retry-wait=0.25")
    assert (rewards(hub.out), waits) == ({"busy.0": 1}, [0.25, 0.75, 2.25])
    assert (
        "rate limit" in done.stdout + done.stderr and "The next try is in 0.75 s" in done.stdout + done.stderr
    )


@pytest.mark.release
def test_the_next_image_is_pulled_while_a_rollout_runs(hub):
    """The budget lets only the first task begin."""
    succeed(*hub.command("a", "b"), "--prices", '{"input": 1e9, "output": 1e9}', "--budget=1")
    assert list(results(hub.out)) == ["a.0"]
    wait_until(lambda: len(hub.here()) == 2)


@pytest.mark.release
def test_images_that_the_batch_pulled_make_way_and_the_users_own_never_do(hub, monkeypatch):
    """The engine and the pulls are real. The disk is made to look as if it had room to unpack only one."""
    most, size = [], images.engine().images.get(images.buggy(images.bare())).attrs["Size"]

    def free_bytes(_):
        most.append(count := len(hub.here()))
        return 2 * GIGABYTE + (2 - count) * size

    monkeypatch.setattr(disk, "free_bytes", free_bytes)
    monkeypatch.setattr(image_store, "FIRST_GUESS", 1.5 * size)
    succeed(*hub.command("mine", "a", "b", "c"), "--workers=2")
    assert rewards(hub.out) == {"mine.0": 1, "a.0": 1, "b.0": 1, "c.0": 1}
    assert max(most) == 1 and present(images.buggy(images.bare()))


@pytest.mark.release
def test_a_batch_stops_before_the_disk_fills_and_goes_on_when_there_is_room(hub, monkeypatch):
    command = hub.command("mine", "a", "b")
    with monkeypatch.context() as patch:
        patch.setattr(disk, "free_bytes", lambda _: 3 * GIGABYTE)
        done = confucius(*command, "--no-grade")
    assert done.returncode == 1 and "has 3.0 GB free, and going on takes 4.0 GB" in done.stderr
    assert list(results(hub.out)) == ["mine.0"] and not hub.paths
    assert "free, and going on takes 1,000,000.0 GB" in confucius(*command, "--min-free-disk=1e6").stderr
    succeed(*command, "--only=mine", "--only=a")
    assert rewards(hub.out) == {"mine.0": 1, "a.0": 1}
