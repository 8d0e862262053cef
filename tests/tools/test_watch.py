import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.tools import watching, writers
from tests.support.toolbox import toolbox


@pytest.fixture
def box(tmp_path):
    with toolbox(tmp_path, {"app.log": "starting\n", "src/deep/a.txt": "a\n"}) as box:
        yield box


@pytest.fixture
def watch_while(box, monkeypatch):
    """Calls `watch`, and acts once it is waiting."""
    waiting, wait = threading.Event(), watching._Changes.wait
    monkeypatch.setattr(watching._Changes, "wait", lambda self: (waiting.set(), wait(self)))

    def run(act, **arguments):
        with ThreadPoolExecutor() as pool:
            said = pool.submit(box.says, "watch", **{"timeout": 30, **arguments})
            assert waiting.wait(30)
            act() if callable(act) else box.bash(act)
            return said.result(60)

    return run


@pytest.mark.parametrize(
    ("path", "command", "said"),
    [
        ("app.log", "echo more >>app.log", "app.log was modified"),
        ("app.log", "rm app.log", "app.log was deleted"),
        ("new/er/file", "mkdir -p new/er; touch new/er/file", "file was created"),
        ("src", "cat src/deep/a.txt; touch src/deep/b.txt", "src/deep/b.txt was created"),
    ],
)
def test_a_change_ends_the_wait(watch_while, path, command, said):
    shown = watch_while(command, path=path)
    assert said in shown and "a.txt" not in shown


@pytest.mark.parametrize(
    "command",
    [
        "printf 'is rea' >>app.log; printf 'dy\\n' >>app.log",
        "mv app.log app.log.1; echo is ready >app.log",
        "echo is ready >>app.log; mv app.log app.log.1; touch app.log",
        "echo is ready, and longer than before >app.log",
    ],
)
def test_a_line_is_found_across_writes_rotation_and_truncation(watch_while, command):
    assert "now has:\nis ready" in watch_while(command, path="app.log", until="failed|ready")


def test_a_log_that_does_not_exist_yet(watch_while):
    assert "now has:\nup" in watch_while("mkdir logs; echo up >logs/new", path="logs/new", until="up")


def test_a_line_that_is_there_already(box):
    assert box.says("watch", path="app.log", until="start").endswith("already has:\nstarting")


def test_a_timeout_says_how_things_stand(box):
    said = box.says("watch", path="app.log", until="ready", timeout=0)
    assert "It ends with:\nstarting" in said and "not a regular expression" in said
    assert r"without `\d`" in box.refuses("watch", path="app.log", until=r"port \d+")
    assert "last changed" in box.says("watch", path="app.log", timeout=0)
    assert "does not exist" in box.says("watch", path="none", timeout=0)
    assert "Nothing in" in box.says("watch", path="src", timeout=0)


@pytest.mark.parametrize("path", ["src", "src/deep/a.txt"])
def test_polling_takes_over_when_inotify_is_used_up(watch_while, monkeypatch, path):
    def refuse(self):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(watching.Observer, "start", refuse)
    assert "a.txt was modified" in watch_while("echo more >>src/deep/a.txt", path=path)


def test_the_end_of_the_run_ends_the_wait(box, watch_while):
    assert "did not change" in watch_while(box.workbench.halt, path="app.log", timeout=600)


def test_what_cannot_be_watched(box, monkeypatch):
    os.mkfifo(box.root / "pipe")
    assert "not a regular file" in box.refuses("watch", path="pipe", until="x")
    assert "not a regular file" in box.refuses("watch", path="src", until="x")
    monkeypatch.setattr(watching, "MAX_ENTRIES", 1)
    assert "smaller folder" in box.refuses("watch", path="src")


def test_a_job_that_died_before_the_wait_ends_it(box, monkeypatch):
    monkeypatch.setattr(writers, "GRACE", 0)
    monkeypatch.setattr(writers.processes, "detached", set)  # other tests' servers
    box.bash("(echo crashed; exit 1) >job.log 2>&1 & wait")
    said = box.says("watch", path="job.log", until="ready", timeout=600)
    assert "It ends with:\ncrashed" in said and "no background job is running" in said


def test_a_job_that_dies_during_the_wait_ends_it_though_another_runs(box, monkeypatch):
    monkeypatch.setattr(writers, "GRACE", 0)
    box.bash("sleep 600 & (until [ -e seen ]; do sleep 0.05; done; echo crashed) >job.log &")
    writes_to = writers._writes_to
    monkeypatch.setattr(writers, "_writes_to", lambda *at: writes_to(*at) and not (box.root / "seen").touch())
    said = box.says("watch", path="job.log", until="ready", timeout=600)
    assert "crashed" in said and "was writing to it has ended" in said


def test_a_job_that_has_not_opened_the_file_yet_is_waited_for(box, monkeypatch):
    monkeypatch.setattr(writers, "GRACE", 0)
    monkeypatch.setattr(writers, "_TICK", 0)
    box.bash("(sleep 0.5; echo ready >>job.log; sleep 600) &")
    assert "has:\nready" in box.says("watch", path="job.log", until="ready", timeout=600)
