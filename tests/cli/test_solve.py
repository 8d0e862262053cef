"""`confucius solve`, with replayed or scripted models. That tests the harness, and no model."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from confucius.host.store.run import RunFolder
from tests.cli.batches import replay, results
from tests.cli.installed import installed
from tests.support import images
from tests.support.boxes import engine
from tests.support.runs import CHECKOUT
from tests.support.servers import serve
from tests.support.team import scripted_team

pytestmark = pytest.mark.container

EXAMPLE = CHECKOUT / "examples/durations"


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "run"
    for task in RunFolder(tmp_path / "run").tasks().values():
        engine().drop(task.image)


@pytest.fixture
def project(tmp_path):
    for name, text in images.BUGGY_REPOSITORY.items():
        (file := tmp_path / "my project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    # Equal folders share an image, which one test would drop while another uses it.
    (tmp_path / "my project/whose.txt").write_text(str(tmp_path))
    return tmp_path / "my project"


def state(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def sh(script, folder):
    identity = {f"GIT_{who}_{key}": "t@t" for who in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    return subprocess.run(script, shell=True, cwd=folder, env=os.environ | identity).returncode


def apply(shown):
    assert sh(re.search(r"^To apply it: (.*)", shown, re.M)[1], "/") == 0


def test_the_readmes_example_is_fixed_from_a_plain_folder_and_a_base_image(tmp_path, out):
    shutil.copytree(EXAMPLE, tmp_path / "examples/durations", ignore=shutil.ignore_patterns("__pycache__"))
    first_screen = "\n".join((CHECKOUT / "README.md").read_text().splitlines()[:32]).replace("\\\n", "")
    _, *arguments = shlex.split(re.search(r"^confucius solve .*", first_screen, re.M)[0])
    arguments[arguments.index("--image") + 1] = images.debian()
    folder = tmp_path / "examples/durations/repo"
    before = state(folder)
    shown = installed(*arguments, f"--model=replay/{EXAMPLE}/commands.json", "--out", out, cwd=tmp_path)
    assert "+        total += int(count) * SECONDS[unit]\n" in shown and "It passes --test." in shown
    assert state(folder) == before and results(out)["repo.0"]["reward"] == 1
    assert sh("python3 -B -m unittest", folder) == 1
    apply(shown)
    assert sh("python3 -B -m unittest", folder) == 0


@pytest.mark.release
def test_agents_md_is_read_unless_the_run_began_without(tmp_path, project, out):
    (project / "AGENTS.md").write_text("Indent with tabs.")
    command = ["solve", project, "--issue=Fix it.", "--image", images.debian(), replay(tmp_path, "touch new")]
    for folder, flags in {out: [], tmp_path / "earlier": ["--no-agents-md"]}.items():
        installed(*command, "--out", folder, *flags)
        (log,) = folder.glob("rollouts/*/events.jsonl")
        assert ("Indent with tabs." in log.read_text()) == (not flags)
        installed(*command, "--out", folder)


@pytest.mark.release
def test_uncommitted_work_is_there_and_only_the_setup_has_the_network(tmp_path, project, out):
    script = """git init -q && git add -A && git commit -qm 'First words' && rm run_tests.sh
        echo '# mine' >> calc.py && echo new > new.txt && echo secret.txt >> .gitignore && touch secret.txt .env"""
    assert sh(script, project) == 0
    before, image = state(project), images.derive(images.debian(), user="nobody")
    look = "ls -A; git log --format=%s; cat /tools/*"
    with serve("anthropic") as server:  # only something to connect to
        reach = f"python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {server.url.split(':')[2]}))'"
        setup = f"mkdir /tools; {reach}; echo installed in $PWD > /tools/mark"
        model = replay(tmp_path, look, reach, images.FIX_COMMAND)
        command = ("solve", project, "--issue=Add.", "--image", image, "--setup", setup, model, "--out", out)
        shown = installed(*command, env={"CONFUCIUS_DOCKER_NETWORK": "host"})
    events = map(json.loads, (out / "rollouts/my-project.0/events.jsonl").read_text().splitlines())
    looked, reached, _ = (event for event in events if event["type"] == "result")
    assert {"new.txt", "First words", "installed in /repo"} <= set(seen := looked["output"].splitlines())
    assert {"run_tests.sh", "secret.txt", ".env"}.isdisjoint(seen) and reached["exit_code"] == 1
    assert "+# mine" not in shown and "--test was not given" in shown
    assert results(out)["my-project.0"]["reward"] is None and state(project) == before
    apply(shown)
    assert sh("sh check.sh && grep -q mine calc.py", project) == 0


@pytest.mark.every_engine
@pytest.mark.release
def test_of_several_rollouts_one_that_passes_is_shown(tmp_path, project, out):
    assert sh("git init -q", tmp_path) == 0  # the folder is now below a repository's root
    tries = iter(["echo wrong > calc.py", "echo wrong > calc.py", images.FIX_COMMAND])
    with serve("anthropic", lambda seen: None if seen.step else next(tries)) as server:
        flags = ("--test=sh check.sh", "--rollouts=3", "--workers=1", "--out", out)
        shown = installed(
            "solve", project, "--issue=Add.", "--image", images.bare(), *flags, env=server.environ
        )
    assert "This is rollout 2's, of 2 different patches" in shown
    apply(shown)
    assert sh("sh check.sh", project) == 0


@pytest.mark.release
def test_the_team_solves_it_too(project, out):
    with serve("anthropic", scripted_team()) as server:
        flags = ("--agent=team", "--coders=2", "--test=sh check.sh", "--out", out)
        shown = installed(
            "solve", project, "--issue=Add.", "--image", images.bare(), *flags, env=server.environ
        )
    assert "+    return a + b" in shown and "2b.coder step 1: $ sed" in shown and "It passes --test" in shown


@pytest.mark.parametrize(
    "command", ["echo wrong > calc.py", "echo wrong=1 > check.sh"], ids=["fails", "empties it"]
)
@pytest.mark.release_cases("fails")
def test_a_patch_that_does_not_earn_the_test_is_shown_with_status_1(tmp_path, project, out, command):
    flags = ("--test=sh check.sh", replay(tmp_path, command), "--out", out)
    shown = installed("solve", project, "--issue=Add.", "--image", images.bare(), *flags, status=1)
    assert "+wrong" in shown and "It FAILS --test" in shown


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--setup=echo no such package; false; true", "no such package\n.*--setup exited with 1"),
        ("--out=my project/runs", "never written to"),
        ("--issue=@absent.md", "Cannot read absent.md"),
        ("--issue= ", "--issue is empty"),
        ("--repo=app", "such as /app"),
        ("--model=nobody/x", "no known provider"),
    ],
)
def test_a_mistake_is_named_before_any_rollout(tmp_path, project, out, flag, message):
    common = ("--issue=Add.", "--image", images.bare(), replay(tmp_path), "--out", out)
    assert re.search(message, installed("solve", project, *common, flag, status=1, cwd=tmp_path))
    assert not out.exists()


@pytest.mark.release
def test_work_that_a_patch_does_not_hold_is_applied_with_it(tmp_path, project, out):
    (project / ".gitignore").write_text("local.ini\n")
    model = replay(tmp_path, "echo on >local.ini; chmod 600 local.ini; mkdir uploads")
    apply(installed("solve", project, "--issue=Set it up.", "--image", images.bare(), "--out", out, model))
    assert (project / "local.ini").read_text() == "on\n" and (project / "uploads").is_dir()
    assert (project / "local.ini").stat().st_mode & 0o777 == 0o600


def test_it_says_which_secrets_it_leaves_out(tmp_path):
    for name in ("calc.py", ".env.local"):
        (tmp_path / name).write_text("A = 1")
    shown = installed("solve", tmp_path, "--issue=Add.", "--image=calc:1", "--dry-run")
    assert "look like secrets: .env.local" in shown and "Files to copy to /repo: 1" in shown
