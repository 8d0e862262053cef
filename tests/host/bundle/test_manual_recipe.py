"""The bundle made by hand, with the commands in docs/bundle.md."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rattler

from confucius.host.bundle.cache import cached, digest
from tests.support import images
from tests.support.bundle import run_agent
from tests.support.servers import serve

pytestmark = pytest.mark.container

ROOT = Path(__file__).resolve().parents[3]


def make_env(folder):
    async def create():  # conda create -p env python=3.12 pip
        wanted = ["python=3.12", "pip"]
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=system)
        await rattler.install(records, folder / "env", show_progress=False)

    asyncio.run(create())
    pip = [folder / "env/bin/python", "-m", "pip", "install", "-q", "--no-compile"]
    subprocess.run([*pip, "-r", ROOT / "requirements.txt"], check=True)
    pack = [sys.executable, "-m", "conda_pack.cli", "-q", "-p", "env", "-j", "2", "--compress-level", "1"]
    subprocess.run([*pack, "-o", "cf_env.tar.gz"], cwd=folder, check=True)


@pytest.mark.release
def test_a_hand_made_bundle_runs_on_glibc_and_says_why_not_elsewhere(buggy_image, bare_image, tmp_path):
    made = cached("manual-recipe", digest(ROOT / "requirements.txt"), make_env)
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    shutil.copy(made / "cf_env.tar.gz", workspace)
    shutil.copy(ROOT / "scripts/run_sbp.sh", workspace)
    pex = [sys.executable, "-m", "pex", ".", "-r", "requirements.txt", "-m", "scripts.run_swebench"]
    pex += ["-o", workspace / "app.pex", "--python", made / "env/bin/python"]
    # Without the last option, pex ignores the index and the certificates that pip is set up with.
    pex += ["--use-pip-config"]
    subprocess.run(pex, cwd=ROOT, env={**os.environ, "PEX_ROOT": str(made / "pex")}, check=True)

    refused = run_agent(workspace, images.buggy(bare_image), tmp_path, ["true"])
    assert (refused.exit_code, refused.output.count("\n")) == (1, 1), refused.output
    assert "does not run on this image" in refused.output

    with serve("anthropic", [images.FIX_COMMAND]) as server:
        ran = run_agent(workspace, buggy_image, tmp_path, env=server.environ, network="host", writable=True)
    assert ran.exit_code == 0, ran.output
    assert "+    return a + b\n" in ran.patch
