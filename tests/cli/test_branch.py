import json
import signal

import pytest

from confucius.events.log import read_events
from confucius.events.types import Message, Reply, Result
from confucius.host.store.rollout import RolloutFolder
from tests.cli.batches import containers, replay, results, rewards, rows, succeed, wait_until
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius, start_confucius

pytestmark = pytest.mark.container

BEGINNING = ["mkdir sub && cd sub && echo one > one.txt", "export WORD=kept; touch /outside"]


def events(out, name, kind):
    return [
        event for event in read_events(out / "rollouts" / name / "events.jsonl") if isinstance(event, kind)
    ]


def test_a_rollout_killed_halfway_and_resumed_gives_the_patch_of_an_unbroken_one(tmp_path):
    tasks, whole, broken = rows(tmp_path, "a"), tmp_path / "whole", tmp_path / "broken"
    ending = ['echo "$WORD" > two.txt', f"cd .. && {FIX_COMMAND}"]
    succeed("run", tasks, "--out", whole, replay(tmp_path, *BEGINNING, "true", *ending))
    # Only the first container has that file, so only there does the command wait.
    model = replay(tmp_path, *BEGINNING, "[ ! -e /outside ] || sleep 600", *ending)

    def waiting():
        if log := RolloutFolder(broken / "rollouts/a.0").open_events():
            with log:
                return b"sleep 600" in log.read()

    with start_confucius("run", tasks, "--out", broken, model) as launcher:
        try:
            wait_until(waiting, launcher)
        finally:
            launcher.send_signal(signal.SIGKILL)
    (config := tmp_path / "short.toml").write_text("max_steps = 3")
    assert "max_steps was 250 and is now 3" in confucius("resume", broken / "a", "--config", config).stderr
    assert "installed dependencies are not" in succeed("resume", broken / "a").stdout

    patch = (broken / "rollouts/a.0/patch.diff").read_text()
    assert (
        patch == (whole / "rollouts/a.0/patch.diff").read_text()
        and "b/sub/two.txt\n@@ -0,0 +1 @@\n+kept" in patch
    )
    line = results(broken)["a.0"]
    assert (line["reward"], line["resumed_step"], line["steps"]) == (1, 2, results(whole)["a.0"]["steps"])
    assert not containers(broken)
    assert "nothing to resume" in confucius("resume", broken / "a").stderr


@pytest.mark.release
def test_two_forks_share_a_prefix_and_diverge_and_leave_the_score_alone(tmp_path):
    out = tmp_path / "run"
    command = ["run", rows(tmp_path, "a"), "--out", out, replay(tmp_path, *BEGINNING, "echo late > late.txt")]
    succeed(*command, '--prices={"input": 1, "output": 1}')
    parents_files = {file: file.read_bytes() for file in (out / "rollouts/a.0").glob("*.*")}
    (other := tmp_path / "other").mkdir()
    model = replay(other, f"echo $WORD $(cat /proc/sys/kernel/random/uuid) > own.txt; cd ..; {FIX_COMMAND}")
    succeed("fork", out / "a.0", "--step=2", "--rollouts=2", model, "--hint=Look at add().")

    patches = [(out / f"rollouts/a.{n}/patch.diff").read_text() for n in (1, 2)]
    assert patches[0] != patches[1]
    for name, patch in zip(("a.1", "a.2"), patches, strict=True):
        assert all(events(out, name, kind)[:2] == events(out, "a.0", kind)[:2] for kind in (Reply, Result))
        assert Message("Look at add().", "user") in events(out, name, Message)
        assert "sub/one.txt" in patch and "sub/own.txt" in patch and "+kept " in patch and "late" not in patch
        line = results(out)[name]
        assert (line["parent"], line["fork_step"], line["steered"], line["reward"]) == (0, 2, True, 1)
        assert line["cost"] == 0 < results(out)["a.0"]["cost"]
    assert parents_files == {file: file.read_bytes() for file in parents_files}
    (report,) = json.loads(succeed("report", out, "--json").stdout)
    assert (report["pass_at_1"]["value"], report["rollouts"], report["forks"]) == (0.0, 1, 2)

    assert "no whole step 9" in confucius("fork", out / "a.0", "--step=9").stderr
    succeed(*command, "--rollouts=2")
    assert rewards(out) == {"a.0": 0, "a.1": 1, "a.2": 1, "a.3": 0}
    assert results(out)["a.3"]["parent"] is None
