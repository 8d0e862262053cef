"""A run keeps to the images that it began with."""

import json
import uuid

import pytest

from confucius.errors import SetupError
from confucius.host.store.images import PinnedImage, add_pin, read_pins
from tests.cli.batches import replay, results, rewards, rows, succeed
from tests.support import images
from tests.support.boxes import engine
from tests.support.runs import confucius


@pytest.mark.container
def test_a_rebuilt_tag_gives_the_old_image_or_no_reward_and_never_a_zero(tmp_path):
    old = images.buggy(images.bare())
    new = images.derive(old, files={"/testbed/calc.py": "def add(x, y):\n    return x - y\n"})
    api, out, repository = images.engine().api, tmp_path / "run", f"confucius-test/{uuid.uuid4().hex}"
    name, pins = f"{repository}:1", out / "images.jsonl"
    command = (
        "run",
        rows(tmp_path, "a", a={"image": name}),
        "--out",
        out,
        replay(tmp_path, images.FIX_COMMAND),
    )
    api.tag(old, repository, "1")
    try:
        succeed(*command, "--no-grade")
        assert read_pins(out)[name].id == results(out)["a.0"]["image_id"] == engine().required(old).id
        api.tag(new, repository, "1", force=True)
        assert "keeps to the old one" in succeed(*command, "--rollouts=2").stderr
        assert rewards(out) == {"a.0": 1, "a.1": 1}

        pins.write_text(json.dumps({"name": name, "id": "sha256:" + "0" * 64}))
        assert "Bring the old one back" in confucius("grade", out).stdout
        assert rewards(out) == {"a.0": 1, "a.1": 1}

        pins.write_text(json.dumps({"name": name, "id": engine().required(new).id}))
        assert (
            "even with its own answer" in confucius("grade", out).stdout
        )  # which does not fit the new image
        assert rewards(out) == {"a.0": 1, "a.1": 1}
    finally:
        api.remove_image(name)


@pytest.mark.container
@pytest.mark.release
@pytest.mark.parametrize("whose", ["service", "verifier"])
def test_a_resumed_run_keeps_to_the_image_of_a_service_and_of_a_verifier(tmp_path, monkeypatch, whose):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")
    api, out, repository = images.engine().api, tmp_path / "run", f"confucius-test/{uuid.uuid4().hex}"
    name, script = f"{repository}:1", "#!/bin/sh\necho {} >/logs/verifier/reward.txt\n"
    old, new = (images.derive(images.bare(), files={"/tests/test.sh": script.format(n)}) for n in (1, 0))
    files = {"instruction.md": "Do it.", "task.toml": f'[environment]\ndocker_image = "{images.bare()}"\n'}
    if whose == "verifier":
        files["task.toml"] += f'[verifier.environment]\ndocker_image = "{name}"\n'
    else:
        seen = {"volumes": ["seen:/seen"]}
        side = {"image": name, "command": "cp /tests/test.sh /seen", **seen}
        main = {"depends_on": {"side": {"condition": "service_completed_successfully"}}, **seen}
        compose = {"services": {"main": main, "side": side}, "volumes": {"seen": {}}}
        files |= {"environment/docker-compose.yaml": json.dumps(compose), "tests/test.sh": "sh /seen/test.sh"}
    for path, text in files.items():
        (file := tmp_path / "a" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    command = ("run", tmp_path / "a", "--out", out, replay(tmp_path, "true"))
    api.tag(old, repository, "1")
    try:
        succeed(*command)
        api.tag(new, repository, "1", force=True)
        said = succeed(*command, "--rollouts=2").stderr
    finally:
        api.remove_image(name)
    assert rewards(out) == {"a.0": 1, "a.1": 1} and "keeps to the old one" in said
    assert (
        read_pins(out)[name].id == results(out)["a.1"]["other_images"][0]["id"] == engine().required(old).id
    )


@pytest.mark.container
@pytest.mark.release
def test_a_resumed_run_keeps_to_its_build_of_a_dockerfile_while_that_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")
    files = {
        "instruction.md": "Do it.",
        "task.toml": "",
        "environment/Dockerfile": f"FROM {images.bare()}\nRUN echo 1 >/built # {uuid.uuid4()}\n",
        "tests/test.sh": "cp /built /logs/verifier/reward.txt",
    }
    for path, text in files.items():
        (file := tmp_path / "a" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    api, out = images.engine().api, tmp_path / "run"
    command = ("run", tmp_path / "a", "--out", out, replay(tmp_path, "true"))
    succeed(*command)
    (pin,) = read_pins(out).values()
    try:
        api.tag(images.derive(images.bare(), files={"/built": "0"}), *pin.name.rsplit(":", 1), force=True)
        assert "keeps to the old one" in succeed(*command, "--rollouts=2").stderr
        (out / "images.jsonl").write_text(json.dumps({"name": pin.name, "id": "sha256:" + "0" * 64}))
        assert "goes on with this build" in succeed(*command, "--rollouts=3").stderr
    finally:
        api.remove_image(pin.name)
        api.remove_image(pin.id)
    assert rewards(out) == {"a.0": 1, "a.1": 1, "a.2": 0}


def test_one_image_is_known_on_another_engine():
    docker = PinnedImage("a", "sha256:11", "docker.io/a@sha256:22")
    assert docker.is_same(PinnedImage("a", "11")) and docker.is_same(PinnedImage("a", "x-3", "m/a@sha256:22"))
    assert not PinnedImage("a", "sha256:11").is_same(PinnedImage("a", "sha256:33"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pin_is_added_to_a_file_that_an_editor_saved(tmp_path, encoding):
    (tmp_path / "images.jsonl").write_text('{"name": "a", "id": "1"}', encoding)
    add_pin(tmp_path, PinnedImage("b", "2"))
    assert {name: pin.id for name, pin in read_pins(tmp_path).items()} == {"a": "1", "b": "2"}


def test_a_damaged_pin_is_named(tmp_path):
    (tmp_path / "images.jsonl").write_text('\ufeff{"name": "a", "id": "1"}\r\n\r\n{"name": "b"}\r\n')
    with pytest.raises(SetupError, match="line 3"):
        read_pins(tmp_path)
