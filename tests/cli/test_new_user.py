"""First contact, by a user whom these tests add to the machine: no root, no engine, no git, an empty cache."""

import json
import os
import pwd
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from scripts.demo_image import demo_image
from tests.cli.batches import rewards
from tests.support.checkout import call, copy_checkout
from tests.support.images import unavailable

pytestmark = [pytest.mark.release, pytest.mark.slow, pytest.mark.timeout(1800)]

HIDDEN = re.compile("git.*|dockerd|podman|apptainer|singularity|(mk|un)squashfs")
# How this machine reaches its package indexes.
KEPT = re.compile(r"(PIP|UV)_.*|SSL_CERT_.*|.*_CA_BUNDLE|(?i:.*_proxy)|CONFUCIUS_CONDA_MIRROR")


class User:
    def __init__(self, name):
        self.entry = pwd.getpwnam(name)
        self.home = Path(self.entry.pw_dir)
        self.checkout = copy_checkout(self.home / "confucius")
        (self.home / "bin").mkdir()
        for program in Path("/usr/bin").iterdir():
            if not HIDDEN.fullmatch(program.name):
                (self.home / "bin" / program.name).symlink_to(program)
        call("chown", "-hR", f"{name}:", self.home)

    def run(self, *command, **variables):
        """What it printed, on both streams."""
        environment = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)}
        environment |= {"HOME": str(self.home), "PATH": str(self.home / "bin"), **variables}
        identity = {"user": self.entry.pw_uid, "group": self.entry.pw_gid, "extra_groups": []}
        return call("sh", "-c", '"$@" 2>&1', "sh", *command, cwd=self.home, env=environment, **identity)


@pytest.fixture(scope="module")
def user():
    if os.geteuid() or os.path.lexists("/var/run/docker.sock"):
        unavailable("It takes root to add a user, and a machine with no Docker socket in the usual place.")
    name, home = f"confucius-new-{os.getpid()}", tempfile.mkdtemp(prefix="new-user-", dir="/tmp")
    call("useradd", "--no-create-home", "--home-dir", home, name)
    try:
        yield User(name)
    finally:
        call("userdel", "--force", name)
        shutil.rmtree(home)


def assert_sealed_with_reward_1(run):
    info = json.loads((run / "run.json").read_text())
    assert (info["engine"], info["sandbox"]["network"], rewards(run)) == ("apptainer", False, {"repo.0": 1})


def test_the_demo_installs_an_engine_once_and_also_works_with_a_stopped_docker(user):
    said = user.run("confucius/scripts/demo.sh", "first")
    assert said.count("Installing the container engine") == 1 and said.endswith("Apptainer: reward 1\n")
    assert_sealed_with_reward_1(user.home / "first")

    said = user.run("confucius/scripts/demo.sh", "second", DOCKER_HOST=f"unix://{user.home}/stopped.sock")
    assert "so the demo uses Apptainer" in said and "Installing" not in said and "Setting up" not in said
    assert_sealed_with_reward_1(user.home / "second")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_solve_works_when_installed_outside_the_checkout(user, source):
    home, with_git = user.home / source, {"PATH": "/usr/bin:/bin", "UV_SYSTEM_CERTS": "1"}
    pins, example = user.checkout / "constraints.txt", user.checkout / "examples/durations"
    user.run("python3", "-m", "venv", home)
    user.run(home / "bin/pip", "install", "--constraint", pins, "uv")
    wanted = f"git+file://{user.checkout}"
    if source == "wheel":
        user.run(home / "bin/uv", "build", "--wheel", "--out-dir", home / "dist", user.checkout, **with_git)
        wanted = next((home / "dist").glob("*.whl")).as_uri()
    install = ["pip", "install", "--python", home, "--constraint", pins, f"confucius-agent[host] @ {wanted}"]
    user.run(home / "bin/uv", *install, **with_git)
    image = shutil.copy(demo_image().partition(":")[2], home)

    said = user.run(
        *(home / "bin/confucius", "solve", example / "repo", "--issue", f"@{example}/statement.txt"),
        *("--image", f"docker-archive:{image}", "--test", "python3 -m unittest"),
        *("--model", f"replay/{example}/commands.json", "--out", home / "run"),
        XDG_CACHE_HOME=str(home / "an empty cache"),
    )
    assert said.count("Installing the container engine") == 1 and "It passes --test" in said
    assert_sealed_with_reward_1(home / "run")
