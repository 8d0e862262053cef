"""`confucius code` through a terminal. The models are scripts, so this tests the harness alone."""

import json
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from confucius.agent import prompts
from confucius.events.log import read_events
from confucius.events.types import Message, Result, Start
from tests.agent.test_main import wait_for
from tests.support import images
from tests.support.local import ENVIRON, make_repo, sh, tree
from tests.support.runs import confucius
from tests.support.servers import Call, Fault, Say, serve
from tests.support.terminal import ALT_ENTER, CONFUCIUS, CTRL_C, CTRL_D, HOSTILE, UP, terminal

EDITOR, PROMPT, QUESTION = "str_replace_based_edit_tool", "\n>", "what to do instead:"


def edit(path, old, new):
    return {
        "tool": EDITOR,
        "arguments": {"command": "str_replace", "path": path, "old_str": old, "new_str": new},
    }


@pytest.fixture
def repo(tmp_path):
    """With work in progress: a staged file, an unstaged edit and a stash."""
    then = "echo s >>a.txt; git stash -q; echo staged >staged; git add staged; echo mine >>sub/b.txt"
    return make_repo(tmp_path / "repo", then=then)


@contextmanager
def code(repo, *arguments, script=None, env=None):
    if script is not None:
        (repo.parent / "script.json").write_text(json.dumps(script))
        arguments += (f"--model=replay/{repo.parent / 'script.json'}",)
    variables = ENVIRON | {"HOME": str(repo.parent)} | (env or {})
    with terminal(*CONFUCIUS, "code", *arguments, cwd=repo / "sub", env=variables) as person:
        person.expect(PROMPT)
        yield person


def turn(person, typed, until=PROMPT):
    person.press(typed + "\r")
    return person.expect(until)


def logged(repo, kind):
    (log,) = (repo.parent / ".local/state/confucius/code").rglob("code.events.jsonl")
    return [event for event in read_events(log) if isinstance(event, kind)]


@pytest.mark.release
def test_it_reads_agents_md_and_checks_only_a_turn_that_changed_files(repo):
    (repo / "AGENTS.md").write_text("Indent with tabs.")
    script = [
        {"text": "An answer."},
        "mkdir inner; cd inner; touch new",
        {"text": "Done."},
        "touch ../fixed",
        {"text": "Mended."},
    ]
    with code(repo, "--yes", "--finish-check=ls fixed", script=script) as person:
        assert "refused" not in turn(person, "A question?")
        assert "The finish is refused" in turn(person, "Change it.", "Mended.")
        person.expect(PROMPT)
        assert "fixed" in turn(person, "/diff")
    assert logged(repo, Start)[0].system.endswith("Indent with tabs.")


def test_it_asks_shows_and_undoes_and_leaves_git_alone(repo):
    script = [
        {"tool": EDITOR, "arguments": {"command": "view", "path": "a.txt"}},
        edit("a.txt", "two", "three"),
        f"touch refused # {HOSTILE}",
        "git status --short; printf 'new\\033]0;TITLE\\007\\n' | tee new.txt",
        {"text": f"Edited. {HOSTILE}"},
    ]
    git_files, before = tree(repo / ".git"), tree(repo)
    with code(repo, script=script) as person:
        assert "View a.txt" in turn(person, f"Change{ALT_ENTER}the \\\rword.", QUESTION)
        assert (person.colour_of("-two"), person.colour_of("+three")) == ("red", "green")
        assert tree(repo) == before
        assert r"touch refused # \x1b]0;TITLE" in turn(person, "y", QUESTION)
        turn(person, "Not that.", QUESTION)
        assert "Edited." in turn(person, "y")
        assert (repo / "a.txt").read_text() == "one\nthree\n" and not (repo / "refused").exists()
        assert "They said: Not that." in logged(repo, Result)[2].output
        assert logged(repo, Message)[0].text == "Change\nthe \nword."

        (repo / "sub/b.txt").write_text("edited meanwhile\n")
        shown = turn(person, "/diff")
        assert "+three" in shown and "new.txt" in shown and "b.txt" not in shown
        assert "for 5 steps" in turn(person, "/cost")
        assert "There is no command /nope" in turn(person, "/nope")

        (repo / "a.txt").write_text("one\nfour\n")
        assert "Nothing was undone" in turn(person, "/undo") and (repo / "new.txt").exists()
        (repo / "a.txt").write_text("one\nthree\n")
        assert "Undid" in turn(person, UP)
        assert "nothing to undo" in turn(person, "/undo")
        person.press(CTRL_D)
        assert person.wait() == 0
    assert tree(repo) == before | {"sub/b.txt": (b"edited meanwhile\n", False)}
    assert tree(repo / ".git") == git_files
    assert not person.was_attacked


@pytest.mark.slow
@pytest.mark.release
def test_ctrl_c_keeps_a_conversation_that_the_provider_accepts_and_that_resumes(repo):
    pid_file = repo.parent / "pid"
    waits = Call("bash", {"command": f"echo half >half; sh -c 'echo $$ >{pid_file}; exec sleep 999'"})
    replies = [
        Fault("half_silence", say=Say("Streamed so far. " * 8)),
        Say(calls=[waits, Call("bash", {"command": "touch never"})]),
        Fault("bad_key"),
        Say("Still here."),
        Say("Welcome back."),
    ]
    with serve("anthropic", lambda seen: replies.pop(0)) as server:
        with code(repo, "--yes", env=server.environ) as person:
            turn(person, "First.", "Streamed so far.")
            person.press(CTRL_C)
            assert "The conversation is kept" in person.expect(PROMPT)
            turn(person, "Second.", "sleep 999")
            wait_for(lambda: pid_file.exists() and pid_file.read_text())
            person.press(CTRL_C)
            assert "+half" in person.expect(PROMPT)
            assert not Path("/proc", pid_file.read_text().strip(), "cwd").exists()
            assert [result.output for result in logged(repo, Result)] == [prompts.INTERRUPTED] * 2
            assert "ANTHROPIC_API_KEY" in turn(person, "Third.")
            assert "Still here." in turn(person, "Fourth.")
        assert not (repo / "never").exists()

        # That terminal was closed under it.
        with code(repo, "--yes", env=server.environ) as person:
            assert "First." in turn(person, "/resume")
            assert "Still here." in turn(person, "/resume 1")
            assert "Welcome back." in turn(person, "Fifth.")
            assert "Undid" in turn(person, "/undo") and not (repo / "half").exists()
        assert not server.rejections
    said = [message.text for message in logged(repo, Message) if message.source != "harness"]
    assert said == ["First.", "Second.", "Third.", "Fourth.", "Fifth."]


@pytest.mark.slow
def test_it_asks_before_reading_outside_and_takes_no_answer_typed_ahead(repo):
    gate, outside = repo.parent / "gate", repo.parent / "outside"
    outside.write_text("private\n")
    sh(repo, "ln -s ../outside link")
    view = {"tool": EDITOR, "arguments": {"command": "view", "path": "link"}}
    script = [
        f"until [ -e {gate} ]; do sleep 0.1; done",
        view,
        "touch a",
        "touch b",
        "touch c",
        {"text": "End."},
    ]
    with code(repo, "--max-steps=4", script=script) as person:
        turn(person, "Go.", QUESTION)
        turn(person, "y", "Running...")
        turn(person, "", "\n")
        turn(person, "y", "y")
        gate.touch()
        assert "View link" in person.expect(QUESTION)
        turn(person, "n", QUESTION)
        assert "reached max_steps" in turn(person, "a")
        assert "private" not in str(logged(repo, Result)) and (repo / "b").exists()
    with code(repo, "--resume", "--max-steps=4", script=script) as person:
        assert "Resumed after step 4" in person.text
        turn(person, "Go on.", QUESTION)
        person.press(CTRL_C)
        person.expect(PROMPT)
        assert "End." in turn(person, "Leave it.") and not (repo / "c").exists()


def test_it_needs_a_terminal():
    done = confucius("code")
    assert done.returncode == 1 and "needs a terminal" in done.stderr


@pytest.mark.container
def test_in_a_container_it_finds_the_repository_and_does_not_ask(bundle, buggy_image, tmp_path):
    (tmp_path / "script.json").write_text(json.dumps([images.FIX_COMMAND, "sleep 999", {"text": "Fixed."}]))
    name = f"confucius-test-{uuid.uuid4().hex[:12]}"
    line = [
        *("docker", "run", "--rm", "-it", "--name", name, "--network=none", "--entrypoint=/data/run_sbp.sh"),
        *("-v", f"{bundle}:/data:ro", "-v", f"{tmp_path}/script.json:/script.json:ro"),
        *(buggy_image, "code", "--model", "replay//script.json"),
    ]
    try:
        with terminal(*line) as person:
            assert "Confucius in /testbed" in person.expect(PROMPT)
            turn(person, "Fix add.", "sleep 999")
            assert person.colour_of("+    return a + b") == "green"
            person.press(CTRL_C)
            person.expect(PROMPT)
            assert "Fixed." in turn(person, "Go on.")
            person.press("/quit\r")
            assert person.wait() == 0
    finally:
        subprocess.run(["docker", "rm", "--force", name], capture_output=True)
