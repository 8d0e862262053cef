import errno
import os
import subprocess

import pytest

from confucius.host.store.rollout import RolloutFolder


@pytest.fixture
def folder(tmp_path):
    prepared = RolloutFolder(tmp_path / "rollout")
    prepared.prepare("image", {"statement": b"Fix it."}, "docker")
    return prepared


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("ln -s $SECRET/task.diff solutions/task.diff", "not a regular file"),
        ("rmdir solutions; ln -s $SECRET solutions", "not a regular file"),
        ("mkfifo solutions/task.diff logs/task.events.jsonl", "not a regular file"),
        ("rmdir solutions; mkfifo solutions", "not a regular file"),
        ("mkdir solutions/task.diff", "not a regular file"),
        ("truncate -s 1T solutions/task.diff logs/task.log", "over the limit of 64 MiB"),
        ("seq 2000 | xargs touch; mkdir -p $(seq 1500 | sed 's/.*/d/' | tr '\\n' /)", "missing"),
    ],
)
def test_nothing_that_a_container_leaves_harms_the_host(folder, tmp_path, script, problem):
    (tmp_path / "task.diff").write_text("secret")
    subprocess.run(
        ["sh", "-ec", script], cwd=folder.outputs, env={**os.environ, "SECRET": tmp_path}, check=True
    )
    assert folder.open_events() is None
    assert problem in folder.collect()[folder.patch_file]
    assert list(folder.path.iterdir()) == []
    assert (tmp_path / "task.diff").read_text() == "secret"


def test_a_killed_launchers_log_is_there_to_go_on_from(folder):
    (folder.outputs / "logs/task.events.jsonl").write_text("steps\n")
    (folder.outputs / "solutions/task.diff").write_text("stale")
    folder.prepare("image", {"history": folder.events_file}, "docker")
    assert (folder.inputs / "history").read_text() == folder.events_file.read_text() == "steps\n"
    assert not folder.patch_file.exists()


@pytest.mark.parametrize("last", ["", "{", "[]", '{"type":"end","status":[],"reason":""}', "[" * 100_000])
def test_a_log_that_ends_badly_claims_nothing(folder, last):
    folder.events_file.write_text(last)
    assert folder.claimed_end() is None


def test_a_host_out_of_descriptors_is_not_a_lost_patch(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    (folder.outputs / "solutions/task.diff").write_text("patch")
    with monkeypatch.context() as patched, pytest.raises(OSError, match="Too many"):
        patched.setattr(os, "open", refuse)
        folder.collect()
    assert folder.patch_file not in folder.collect() and folder.patch_file.read_text() == "patch"
