"""Picking tasks, and seeing what a run would do. No test here may start a container or call a model."""

import os
import re

import pytest

from confucius.host.runs.reconcile import storable
from confucius.host.schedule.options import Options
from confucius.settings import Settings
from tests.cli.installed import installed, words
from tests.support import images
from tests.support.runs import make_run, result
from tests.support.servers import serve
from tests.support.tasks import own_row, write_rows

pytestmark = pytest.mark.slow

MODEL = "anthropic/claude-sonnet-5-5"
IDS = [f"{repo}__{repo}-{number}" for repo in ("django", "sympy") for number in range(4)]


@pytest.fixture
def source(tmp_path):
    rows = [own_row(name, f"example/{name}", repo=name[:-2].replace("__", "/")) for name in IDS]
    return write_rows(tmp_path / "rows.jsonl", rows)


@pytest.fixture
def dry(source, tmp_path):
    def run(*flags, command="run", status=0, **env):
        no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
        common = (source, "--out", tmp_path / "run", "--dry-run", "--model", MODEL)
        return installed(command, *common, *flags, status=status, env=no_engine | env)

    return run


def listed(shown):
    return re.findall(r"^  (\w+-\d)\b", shown, re.M)


def test_the_same_flags_pick_the_same_tasks_in_every_command(source, tmp_path, dry):
    (skipped := tmp_path / "skip.txt").write_text("sympy__sympy-0\r\n")
    flags = ("--only", "*-[012]", "--skip", f"@{skipped}", "--sample", 4, "--seed", 7, "--shard", "2/2")
    picked = listed(dry(*flags))
    assert len(picked) == 2 and set(picked) < set(IDS[:3] + IDS[5:7])
    assert listed(dry(*flags, "--preset=compaction", command="ablate")) == picked * 2
    installed("prepare", source, tmp_path / "space", *flags)
    assert sorted(file.stem for file in tmp_path.glob("space/problem_statements/*")) == picked


def test_a_repository_given_as_a_filter_gets_the_flag_that_was_meant(dry):
    assert "--only 'django__django-*'" in dry("--repo", "django/django", status=1)
    assert len(listed(dry("--repo", "/django/django"))) == 8


def test_a_dry_run_names_the_server_and_the_most_that_it_can_cost_and_starts_nothing(tmp_path, dry):
    with serve("anthropic") as server:
        url = server.url.replace("://", "://me:hunter2secret@")
        shown = dry("--rollouts=2", "--max-cost=3", "--base-url", url, **server.environ)
        assert not server.requests
    assert f"Model: {MODEL}, at {server.url}\n" in shown and "hunter2" not in shown
    assert (
        "at most $48.00 (16 x --max-cost $3.00). If faults make every rollout start again, $144.00" in shown
    )
    assert not (tmp_path / "run").exists()
    assert "at most $20.00, which is what --budget leaves" in dry("--budget=20")
    assert "without limit" in dry("--max-cost=0")
    assert "vllm/mine has no price" in dry("--model=vllm/mine", "--base-url=http://127.0.0.1:1")


def test_a_dry_run_counts_only_what_is_left(tmp_path, dry):
    ended = [result(IDS[0]), result(IDS[1]), result(IDS[2], resolved=None, status="failed")]
    run = make_run(
        tmp_path / "run", ended, settings=storable(Settings(model=MODEL)), sandbox=Options().sandbox
    )
    before = {file: file.read_bytes() for file in run.path.iterdir()}
    shown = dry("--redo", IDS[1], "--budget=4")
    assert f"{IDS[0]}  (done)" in shown and "Rollouts to run: 7 (1 more are done)" in shown
    assert "at most $2.50" in shown
    assert "max_steps was 250 and is now 5" in dry("--max-steps=5", status=1)
    assert {file: file.read_bytes() for file in run.path.iterdir()} == before


@pytest.mark.container
def test_a_dry_run_lists_the_images_that_are_not_here(tmp_path):
    source = write_rows(
        tmp_path / "rows.jsonl", [own_row("a", images.bare()), own_row("b", "example/absent:1")]
    )
    shown = installed("run", source, "--out", tmp_path / "run", "--dry-run", "--model", MODEL)
    assert "Images to pull: 1 example/absent:1 Images already here: 1" in words(shown)
    assert os.listdir(tmp_path) == ["rows.jsonl"]
