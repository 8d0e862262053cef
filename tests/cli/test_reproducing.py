"""From shards to a comparison, with replayed or scripted models. That tests the harness, and no model."""

import hashlib
import json
import re
import subprocess
import time

import pytest

from confucius import __version__
from confucius.host.bundle import ensure_bundle
from tests.cli.batches import replay, results, rows
from tests.cli.installed import COMMAND, installed, reports, words
from tests.support import images
from tests.support.boxes import engine
from tests.support.images import FIX_COMMAND
from tests.support.servers import serve

pytestmark = pytest.mark.container


def scripts(folder, fixed, tasks):
    folder.mkdir(exist_ok=True)
    for name in tasks:
        (folder / f"{name}.json").write_text(json.dumps([FIX_COMMAND] if name in fixed else []))
    return f"--model=replay/{folder}"


@pytest.mark.release
def test_shards_are_joined_and_a_paired_report_finds_only_the_difference_that_is_there(tmp_path):
    source, strong = (
        rows(tmp_path, *(tasks := "abcdefgh")),
        scripts(tmp_path / "strong", "abcdefg", "abcdefgh"),
    )
    weak = scripts(tmp_path / "weak", "a", tasks)
    first, again, *shards = (tmp_path / name for name in ("first", "again", "one", "two"))
    for out in (first, again):
        installed("run", source, "--out", out, weak)
    for number, out in enumerate(shards, 1):
        installed("run", source, "--out", out, strong, f"--shard={number}/2")

    assert "This is shard 2/2 of 8 tasks" in installed("report", shards[1])
    before, joined = reports(first, *shards)
    assert (before["score"], joined["score"], joined["selected_tasks"]) == (1 / 8, 7 / 8, 8)
    (compared,) = joined["comparisons"]
    assert (compared["finding"], compared["wins"], compared["losses"]) == ("better", 6, 0)
    assert 0 < compared["pass_at_1"]["low"] < compared["pass_at_1"]["value"] == 0.75
    shown = words(installed("report", first, *shards))
    assert f"(2 shards) is better than {first}, by 75.0 points" in shown
    assert "made no edit 7 1 never ran a test 7 1" in shown
    installed(
        "export", first, "--only=[a-c]", "--skip=b", "--format=predictions", "--out", tmp_path / "p.json"
    )
    assert [row["instance_id"] for row in json.loads((tmp_path / "p.json").read_text())] == ["a", "c"]
    assert "No difference was found" in installed("report", first, again)
    assert reports(first, again)[1]["comparisons"][0]["pass_at_1"]["value"] == 0


def test_a_run_records_what_it_used_and_who_really_answered(tmp_path):
    source, out = rows(tmp_path, "a", "b"), tmp_path / "run"
    with serve("anthropic", [FIX_COMMAND]) as server:
        server.authorized = lambda seen: "authorization" in seen.headers  # a relay with a login
        relay = {"ANTHROPIC_BASE_URL": server.url.replace("://", "://me:hunter2secret@")}
        shown = installed("run", source, "--out", out, "--sample=1", "--seed=3", env=server.environ | relay)
    assert f"The replies came from {server.url}, which is not the vendor's own server" in shown
    (report,) = reports(out)
    facts, image = report["provenance"], images.buggy(images.bare())
    (launch,) = facts["launches"]
    assert facts["revision"] == f"sha256:{hashlib.sha256(source.read_bytes()).hexdigest()}"
    assert (facts["servers"], facts["selection"]) == ([server.url], "--sample 1 --seed 3")
    bundle = b"".join((ensure_bundle() / name).read_bytes() for name in ("app.pex", "cf_env.tar.gz"))
    assert (launch["confucius"], launch["bundle"]) == (__version__, hashlib.sha256(bundle).hexdigest()[:16])
    assert launch["engine"] == engine().describe()
    assert facts["images"][image]["id"] == engine().required(image).id
    assert not [file for file in out.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.release
def test_a_chosen_rollout_is_redone_and_the_report_says_so(tmp_path):
    out, prices = tmp_path / "run", '--prices={"input": 1000, "output": 1000}'
    command = ("run", rows(tmp_path, "a", "b"), "--out", out, "--rollouts=2", prices, replay(tmp_path, "ls"))
    installed(*command)
    before = results(out)
    replay(tmp_path, FIX_COMMAND)
    assert "has no task 'c'" in installed(*command, "--redo=c", status=1)
    assert "Cannot resume" in installed(*command, "--redo=*", "--max-steps=9", status=1)
    assert results(out) == before

    shown = installed(*command, "--redo=a.1")
    after = results(out)
    assert after.pop("a.1")["retry_cost"] == before.pop("a.1")["cost"] > 0 and after == before
    assert "done again with --redo: 1. With their first results, the score would be 0.0%" in shown
    assert (out / "redone/a.1.1/patch.diff").read_text() == ""
    installed(*command, "--redo=a")
    (report,) = reports(out)
    assert (report["score"], report["redone"]) == (0.5, {"rollouts": 2, "first_score": 0.0})


@pytest.mark.release
def test_one_rollout_shows_its_steps_as_they_happen_and_is_never_silent_for_a_minute(tmp_path):
    model = replay(tmp_path, "printf '\x1b[2Jno such file'; false", FIX_COMMAND, "sleep 36")
    command = [COMMAND, "run", rows(tmp_path, "a"), "--out", tmp_path / "run", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        heard = [(time.monotonic(), line) for line in process.stdout]
    shown = "".join(line for _, line in heard)

    def when(pattern):
        return next(moment for moment, line in heard if re.search(pattern, line))

    assert process.returncode == 0 and "\x1b" not in shown
    assert when("step 1: ") <= when("exit 1") <= when(r"changed calc.py \(\+1 -1\)")
    assert when(r"step 3: \$ sleep 36") + 20 < when(r"\[1/1\] a.0: resolved")
    assert re.search(r"sleep 36\n(.*\n)?0/1 done, 1 running, .* so far", shown)
