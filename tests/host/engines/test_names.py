from pathlib import Path

import pytest

from confucius.errors import SetupError
from confucius.host.engines import choose
from confucius.host.engines.names import Reference, anchored
from confucius.host.engines.registries import from_hub, pull_failure

DIGEST = "@sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("name", "whole", "mirrored"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest", "example.com/hub/library/ubuntu:latest"),
        ("index.docker.io/lab/x:1", "docker.io/lab/x:1", "example.com/hub/lab/x:1"),
        ("localhost:5000/x", "localhost:5000/x:latest", "localhost:5000/x:latest"),
        (f"lab/x:1{DIGEST}", f"docker.io/lab/x{DIGEST}", f"docker.io/lab/x{DIGEST}"),
    ],
)
def test_a_mirror_stands_in_only_for_docker_hubs_tags(name, whole, mirrored):
    reference = Reference.parse(name)
    assert (str(reference), str(reference.through("https://example.com/hub/"))) == (whole, mirrored)


def test_only_paths_are_anchored():
    names = ["docker-archive:a.tar", "images/a.sif", "../folder", "/whole", "lab/x"]
    assert [anchored(name, Path("/my/tasks")) for name in names] == [
        *("docker-archive:/my/tasks/a.tar", "/my/tasks/images/a.sif", "/my/folder", "/whole", "lab/x")
    ]


def test_files_other_registries_and_mirrors_use_up_no_pulls():
    names = ["lab/x", "example.com/x", "docker-archive:/x.tar"]
    assert (from_hub(names, ""), from_hub(names, "example.com")) == ({"lab/x"}, set())


def test_rootless_dockers_words_for_a_large_owner_get_the_fix():
    said = 'failed to register layer: failed to Lchown "/a" for UID 197609, GID 197121: lchown /a: invalid argument'
    assert isinstance(failure := pull_failure("x", said, "docker login"), SetupError)
    assert "/etc/subuid" in str(failure)


def test_a_name_goes_before_the_variable_and_changes_no_later_choice(monkeypatch):
    monkeypatch.setenv("CONFUCIUS_ENGINE", "apptainer")
    assert [choose(name).name for name in ("podman", "", "docker")] == ["podman", "apptainer", "docker"]
    with pytest.raises(SetupError, match="Use one of: docker, podman, apptainer"):
        choose("singularity")
