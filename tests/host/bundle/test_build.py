import json
import os
import shutil
import stat
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

from confucius.errors import SetupError
from confucius.host.bundle import build, ensure_bundle, inputs, workspace
from tests.support.bundle import runtime_of

ROOT = Path(__file__).resolve().parents[3]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def change_source(tmp_path, monkeypatch):
    sources = inputs.sources()

    def change(text):
        (tmp_path / "extra.py").write_text(text)
        monkeypatch.setattr(
            inputs, "sources", lambda: sources | {"confucius/extra.py": tmp_path / "extra.py"}
        )

    return change


@pytest.mark.slow
def test_build_sh_needs_only_python_and_suits_any_container_user(bundle, tmp_path):
    venv.create(tmp_path / "empty")
    environment = {**os.environ, "PYTHON": str(tmp_path / "empty/bin/python")}
    call(ROOT / "build.sh", "my space", cwd=tmp_path, env=environment, umask=0o077)
    built = tmp_path / "my space"
    assert sorted(os.listdir(built)) == [
        *(".runtime", "app.pex", "cf_env.tar.gz", "config.toml", "logs"),
        *("problem_statements", "run_sbp.sh", "solutions"),
    ]
    assert (built / "app.pex").read_bytes() == (bundle / "app.pex").read_bytes()
    assert [path for path in (built, *built.rglob("*")) if not path.stat().st_mode & stat.S_IROTH] == []
    assert "max_steps" in call("./my space/run_sbp.sh", "--help", cwd=tmp_path)


@pytest.mark.slow
def test_a_rebuild_keeps_results_and_the_runtimes_still_in_use(bundle, tmp_path, change_source, monkeypatch):
    monkeypatch.setattr(workspace, "EARLIER_RUNTIMES_KEPT", 1)
    built = build(tmp_path / "workspace")
    kept = [built / name for name in ("config.toml", "solutions/a.diff", "logs/a.log")]
    for path in kept:
        path.write_text("mine")
    runtimes, hashes = [runtime_of(built)], set()
    for text in ("value = 1", "value = 2"):
        change_source(text)
        runtimes.append(runtime_of(build(built)))
        assert (runtimes[-1] / "site/confucius/extra.py").read_text() == text
        with ZipFile(built / "app.pex") as pex:
            hashes.add(json.loads(pex.read("PEX-INFO"))["pex_hash"])
    assert [path.read_text() for path in kept] == ["mine"] * 3
    assert [runtime.exists() for runtime in runtimes] == [False, True, True]
    assert len(hashes) == 2


@pytest.mark.slow
def test_ensure_bundle_follows_the_source(bundle, change_source):
    assert ensure_bundle() == bundle
    change_source(f"value = {os.urandom(8)!r}")
    changed = ensure_bundle()
    assert changed != bundle
    assert (runtime_of(changed) / "site/confucius/extra.py").exists()
    shutil.rmtree(changed)


@pytest.mark.slow
@pytest.mark.release
def test_an_installed_wheel_builds_the_same_bundle(bundle, tmp_path):
    site = tmp_path / "site"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, ROOT)
    code = "import confucius.host.bundle as b; print(b.__file__); b.build('built')"
    origin = call(sys.executable, "-c", code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert origin.startswith(str(site))
    for name in ("app.pex", "run_sbp.sh", "config.toml"):
        assert (tmp_path / "built" / name).read_bytes() == (bundle / name).read_bytes(), name


@pytest.mark.slow
@pytest.mark.release
def test_app_pex_is_a_pex_that_any_python_3_12_runs(bundle, tmp_path):
    environment = {"PEX_ROOT": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    assert "max_steps" in call(
        runtime_of(bundle) / "bin/python", bundle / "app.pex", "--help", env=environment
    )


def test_a_file_in_the_workspaces_place_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(SetupError, match="Name a folder that you can write"):
        build(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"


def test_another_kind_of_machine_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(SetupError, match=r"aarch64.*x86-64 container"):
        build(tmp_path)
