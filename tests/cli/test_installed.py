"""Confucius installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.cli.batches import replay, rewards, rows
from tests.support.images import FIX_COMMAND
from tests.support.runs import CHECKOUT

pytestmark = pytest.mark.container


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree as it is."""
    copy = tmp_path / "source"
    for name in call(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    ).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    git = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm All"
    call("sh", "-c", git, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.release_cases("git")
def test_an_installed_confucius_builds_its_bundle_and_grades_a_task(tmp_path, repository, source):
    wanted = f"git+file://{repository}"
    uv = [sys.executable, "-m", "uv"]
    if source == "wheel":
        call(*uv, "build", "--wheel", "--out-dir", tmp_path / "dist", repository)
        (wanted,) = (tmp_path / "dist").glob("*.whl")
    venv.create(home := tmp_path / "venv")
    call(*uv, "pip", "install", "--python", home / "bin/python", "--no-deps", wanted)
    shutil.rmtree(repository)
    # The dependencies are borrowed from this environment, which saves a download of 700 MB.
    (site,) = home.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    elsewhere = {
        "cwd": tmp_path,
        "env": {key: value for key, value in os.environ.items() if key != "PYTHONPATH"},
    }

    call(home / "bin/confucius", "build", "space", **elsewhere)
    call(
        home / "bin/confucius",
        "run",
        rows(tmp_path, "a"),
        "--out=run",
        replay(tmp_path, FIX_COMMAND),
        **elsewhere,
    )
    assert rewards(tmp_path / "run") == {"a.0": 1} and (tmp_path / "space/app.pex").is_file()
    assert call(
        home / "bin/python", "-c", "import confucius; print(confucius.__file__)", **elsewhere
    ).startswith(str(site))
