"""Confucius installed outside the checkout."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest

from tests.cli.batches import replay, rewards, rows
from tests.support.checkout import call, copy_checkout
from tests.support.images import FIX_COMMAND

pytestmark = pytest.mark.container


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.release_cases("git")
def test_an_installed_confucius_builds_its_bundle_and_grades_a_task(tmp_path, source):
    repository = copy_checkout(tmp_path / "source")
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
