"""The training guide's program, in real containers. Its model is a script, so this tests the harness alone."""

import json
import re
import runpy
from pathlib import Path

import pytest

from confucius.host.store.run import RunFolder
from confucius.host.viewer.source import Source
from tests.support import images
from tests.support.runs import CHECKOUT
from tests.support.servers import KEY, Say, bash, serve
from tests.support.tasks import own_row


@pytest.mark.release
@pytest.mark.container
def test_the_guides_reward_reaches_the_charts_of_each_version(tmp_path, monkeypatch, capsys):
    def fixes(seen):
        return Say("Done.") if seen.step else Say(calls=[bash(images.FIX_COMMAND)])

    (program,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/guides/train.md").read_text(), re.S)
    (tasks := tmp_path / "examples/durations/tasks.jsonl").parent.mkdir(parents=True)
    tasks.write_text(json.dumps(own_row("add", images.buggy(images.bare()))))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    with serve("vllm", fixes) as server:
        program = program.replace("http://localhost:8000", server.environ["VLLM_BASE_URL"])
        Path("train.py").write_text(program.replace("vllm/policy", server.name))
        runpy.run_path("train.py")
    assert capsys.readouterr().out.count("0.998 [") == 12
    points = Source([RunFolder.open("runs/train")]).index()["runs"][0]["trend"]
    assert [(each["version"], each["rollouts"]) for each in points] == [("1", 4), ("2", 4), ("3", 4)]
    assert all(each["reward_parts"] == pytest.approx({"tests": 1, "length": -0.002}) for each in points)
