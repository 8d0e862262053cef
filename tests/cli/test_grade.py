import json

import pytest

from tests.cli.batches import replay, results, rewards, rows, succeed
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius
from tests.support.tasks import FIX_PATCH

pytestmark = pytest.mark.container


@pytest.mark.release
def test_a_run_is_graded_later_then_afresh_and_its_export_grades_the_same(tmp_path):
    tasks, out = rows(tmp_path, "a", "b"), tmp_path / "run"
    assert (
        "2 not graded"
        in succeed("run", tasks, "--out", out, replay(tmp_path, FIX_COMMAND), "--no-grade").stdout
    )
    assert rewards(out) == {"a.0": None, "b.0": None}
    succeed("grade", out, "--only=a")
    assert rewards(out) == {"a.0": 1, "b.0": None}

    first = results(out)["a.0"]
    succeed("grade", out, "--ungraded")
    assert rewards(out) == {"a.0": 1, "b.0": 1} and results(out)["a.0"] == first
    assert "more time" in confucius("grade", out, "--grade-timeout=0.001").stderr
    assert results(out)["a.0"] == first

    succeed("export", out, "--format=predictions", "--out", predictions := tmp_path / "p.json")
    assert "--tasks" in confucius("grade", predictions).stderr
    assert "an agent's rollouts" in confucius("grade", predictions, "--tasks", tasks, "--out", out).stderr
    succeed("grade", predictions, "--tasks", tasks, "--out", tmp_path / "again")
    assert rewards(tmp_path / "again") == rewards(out)


def test_a_prepared_workspace_is_graded_without_naming_its_tasks(tmp_path, monkeypatch):
    tasks = rows(tmp_path, "a", "b")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("confucius.host.tasks.workspace.cache_root", lambda: tmp_path / "cache")
    succeed("prepare", tasks.name, "space")
    assert [file.name for file in sorted((tmp_path / "space").rglob("*.*"))] == ["a.txt", "b.txt"]
    (tmp_path / "space/solutions").mkdir()
    (tmp_path / "space/solutions/a.diff").write_text(FIX_PATCH)
    assert "1 of 2 tasks have no patch" in succeed("grade", "space").stderr
    assert rewards(tmp_path / "runs/grade-space") == {"a.0": 1}


@pytest.mark.release
def test_gold_and_empty_patches_find_broken_tasks(tmp_path):
    tasks = rows(
        tmp_path, "sound", "never", "always", never={"test_command": "false"}, always={"test_command": "true"}
    )
    gold, empty = (
        confucius("grade", tasks, flag, "--out", tmp_path / "out") for flag in ("--gold", "--empty")
    )
    assert (
        gold.returncode == 1
        and "1 of 3 tasks are broken: the gold patch does not resolve never." in gold.stderr
    )
    assert empty.returncode == 1 and "no patch is needed to resolve always." in empty.stderr
    succeed("grade", tasks, "--gold", "--only=sound", "--out", tmp_path / "out")
    assert json.loads(succeed("report", tmp_path / "out", "--json").stdout)[0]["resolved"] == 1
