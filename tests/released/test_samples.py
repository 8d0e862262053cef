"""What a release stored opens whole in every later one. A format may gain fields, and lose none."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from confucius import Pool, load_tasks
from confucius.events.atif import trajectory
from confucius.events.codec import dumps
from confucius.events.history import History
from confucius.events.log import read_events
from confucius.host.agents.team import entries
from confucius.host.agents.team.stored import TeamLog
from confucius.host.gateway.record import read_calls
from confucius.host.mining.folder import MineFolder
from confucius.host.store.checks import read_findings
from confucius.host.store.choices import read_choices
from confucius.host.store.extras import Extras
from confucius.host.store.images import read_pins
from confucius.host.store.judgements import read_judgements
from confucius.host.store.notes import Notebook
from confucius.host.store.redone import first_results
from confucius.host.store.results import RULES
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grade
from confucius.host.tuning import state
from confucius.host.viewer.source import Source
from confucius.settings import load
from tests.cli.batches import succeed
from tests.support import images
from tests.support.servers import serve
from tests.support.tasks import own_row

RELEASES = sorted(Path(__file__).with_name("samples").iterdir())
# For what the first release did not store.
since_0_2 = pytest.mark.parametrize("stored", RELEASES[1:], ids=lambda path: path.name, indirect=True)
since_0_3 = pytest.mark.parametrize("stored", RELEASES[2:], ids=lambda path: path.name, indirect=True)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def files(pattern):
    found = sorted(Path().glob(pattern))
    assert found
    return found


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_holds(today, then, where="it"):
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in today, f"{where} has lost {key}"
            if key != "agent_version":
                assert_holds(today[key], value, f"{where}.{key}")
    elif isinstance(then, list):
        for number, pair in enumerate(zip(today, then, strict=True)):
            assert_holds(*pair, f"{where}[{number}]")
    else:
        assert today == (pytest.approx(then) if isinstance(then, float) else then), where


def plain(value):
    return json.loads(dumps(value))


def test_config():
    then = tomllib.loads(Path("config.toml").read_text())
    del then["version"]
    assert_holds(plain(load(Path("config.toml"))), then)


def test_event_logs():
    kinds = set()
    for path in files("**/*events.jsonl") + files("**/history.jsonl"):
        events = list(read_events(path))
        assert_holds(plain(events), lines(path), str(path))
        assert History(events).turns
        kinds |= {line["type"] for line in lines(path)}
    assert kinds >= {"start", "message", "reply", "result", "changes", "compaction", "notice", "end"}


def test_a_workspaces_trajectory_follows_from_its_log():
    then = json.loads(Path("workspace/logs/task.traj.json").read_text())
    assert_holds(plain(trajectory(list(read_events(Path("workspace/logs/task.events.jsonl"))))), then)


def test_gateway_records():
    for path in files("**/gateway.jsonl"):
        assert [call.reply.text for call in read_calls(path)] == [
            each["reply"]["text"] for each in lines(path)[1:]
        ]


def test_team_log():
    (path,) = files("team/rollouts/*/team.jsonl")
    team = TeamLog(RolloutFolder(path.parent))
    assert_holds([json.loads(entries.encode(each)) for each in team.entries()], lines(path))
    assert team.state().patch == path.with_name("patch.diff").read_text()


def test_notes():
    run = RunFolder.open("run")
    assert Notebook(run).read(run.tasks()["calc"]) == tuple(
        each.read_text() for each in files("run/notes/*/*")
    )


@pytest.mark.parametrize("name", ["run", "team"])
def test_run_folders(name):
    assert_opens(name)


@since_0_2
@pytest.mark.parametrize("name", ["best", "pool"])
def test_later_run_folders(name):
    assert_opens(name)
    for path in files(f"{name}/rollouts/*/rollout.json"):
        assert_holds(plain(RolloutFolder(path.parent).info().to_json()), json.loads(path.read_text()))


@since_0_2
def test_findings_pins_choices_and_redone_results():
    check, best = RunFolder.open("check"), RunFolder.open("best")
    for path, records in {
        "check/check.jsonl": read_findings(check),
        "check/tasks.jsonl": check.tasks().values(),
        "best/images.jsonl": read_pins(best.path).values(),
        "best/best.jsonl": read_choices(best, best.results()).values(),
        "best/redone.jsonl": first_results(best),
    }.items():
        assert lines(path)
        assert_holds(plain([each.to_json() for each in records]), lines(path), path)


@since_0_2
def test_a_pools_export():
    succeed("export", "pool", "--format=rl", "--out=today.jsonl")
    assert_holds(lines("today.jsonl"), lines("outputs/pool.rl.jsonl"))


@since_0_3
@pytest.mark.parametrize("name", ["judged", "harbor"])
def test_runs_of_another_agent_and_of_harbors_tasks(name):
    assert_opens(name)


@since_0_3
def test_judgements_extras_and_another_agents_rows():
    rollout = RunFolder.open("judged").rollout("calc", 0)
    assert_holds(plain([each.to_json() for each in read_judgements(rollout)]), lines(rollout.judge_file))
    assert list(Extras.of(rollout).paths) == [".env"]
    succeed("export", "judged", "--format=sft", "--out=today.jsonl")
    assert_holds(lines("today.jsonl"), lines("outputs/judged.sft.jsonl"))


@since_0_3
def test_what_mine_and_tune_store():
    mined, tuned = MineFolder(Path("mined")), state.load(Path("tuned"))
    assert_holds(plain(mined.source().to_json()), json.loads(mined.info_file.read_text()))
    assert_holds(plain([each.to_json() for each in mined.commits().values()]), lines(mined.commits_file))
    assert len(load_tasks(mined.tasks_file)) == 1
    assert_holds(plain(tuned.to_json()), json.loads(Path("tuned/tune.json").read_text()))
    assert load(Path("tuned/config.toml")).prompt_extra == tuned.recommended.settings["prompt_extra"]


def assert_opens(name):
    run = RunFolder.open(name)
    assert_holds(plain(run.info()), json.loads(Path(name, "run.json").read_text()))
    assert_holds([json.loads(each.to_line()) for each in run.results()], lines(run.results_file))
    assert_holds(plain([each.to_json() for each in run.tasks().values()]), lines(run.tasks_file))
    for path in files(f"{name}/rollouts/*/grade.json"):
        then = json.loads(path.read_text())
        assert_holds(plain(Grade.from_json(then).to_json()), then)
    report = json.loads(succeed("report", name, "--json").stdout)
    # A remark is for people, and may be reworded. This one called a fork without a price free.
    stored = Path(f"outputs/{name}.report.json").read_text().replace("1 ($0.00).", "1 (cost unknown).")
    assert_holds(report, json.loads(stored))
    (source := Source([run])).index()
    assert "a + b" in json.dumps([source.rollout(key) for key in source.rollouts()])


@pytest.mark.parametrize("form", ["rl", "sft", "atif", "predictions"])
def test_exports(form):
    succeed("export", "run", "--format", form, "--out", "today.jsonl")
    assert_holds(lines("today.jsonl"), lines(f"outputs/run.{form}.jsonl"))


def has_todays_rules(result):
    return result.get("grading_rules") == RULES


@pytest.fixture
def todays_image():
    """The image is built anew on each machine."""
    for path in files("**/*.jsonl"):
        if path.name == "images.jsonl":
            path.unlink()
        elif path.name in ("rows.jsonl", "checked.jsonl", "tasks.jsonl", "results.jsonl"):
            text = re.sub(r"confucius-test/buggy:\w+", images.buggy(images.bare()), path.read_text())
            path.write_text(re.sub(r'"image_id": "[^"]*"', '"image_id": ""', text))


@pytest.mark.container
def test_the_command_that_made_a_run_brings_its_grade_up_to_date_and_keeps_the_old(monkeypatch, todays_image):
    then = lines("run/results.jsonl")
    with serve("vllm") as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        succeed("run", "rows.jsonl", "--config=config.toml", "--context-limit=500", "--out=run")
    assert not server.requests
    now, *forks = lines("run/results.jsonl")
    (kept,) = [now] if has_todays_rules(then[0]) else lines("run/rollouts/calc.0/superseded/1/result.json")
    assert_holds([kept, *forks], then)
    assert (now["reward"], now["control"], now["cost"]) == (1, "held", kept["cost"])


@pytest.mark.container
@pytest.mark.release
def test_the_command_that_made_an_ablation_gives_its_figures_again(monkeypatch, todays_image):
    then = json.loads((file := Path("ablation/ablation.json")).read_text())
    file.unlink()
    with serve("anthropic") as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        succeed(
            "ablate",
            "rows.jsonl",
            "--tools=bash",
            "--variant=usual",
            "--variant=short max_steps=1",
            "--out=ablation",
        )
    assert not server.requests
    assert_holds(json.loads(file.read_text()), then)


@since_0_2
@pytest.mark.container
@pytest.mark.release
def test_the_command_that_made_a_check_gives_its_findings_again(todays_image):
    then = {name: Path("check", name).read_text() for name in ("results.jsonl", "check.jsonl", "usable.txt")}
    Path("check/check.jsonl").unlink(), Path("check/usable.txt").unlink()
    succeed("check", "checked.jsonl", "--repeats=1", "--out=check")
    assert Path("check/usable.txt").read_text() == then.pop("usable.txt") == "set-up\nin-place\n"
    stands = has_todays_rules(json.loads(then["results.jsonl"].splitlines()[0]))
    kept = "results.jsonl" if stands else "redone.jsonl"
    for name, now in {"results.jsonl": kept, "check.jsonl": "check.jsonl"}.items():
        assert_holds(lines(f"check/{now}"), list(map(json.loads, then[name].splitlines())))


@since_0_2
@pytest.mark.container
@pytest.mark.release
def test_a_new_pool_adds_to_a_pools_folder(monkeypatch):
    then = lines("pool/results.jsonl")
    with serve("vllm", [images.FIX_COMMAND]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        Path("pool/images.jsonl").unlink()  # the image is built anew on each machine
        with Pool("pool", settings={"model": server.name, "tools": ["bash"]}) as pool:
            assert pool.submit(own_row("another", images.buggy(images.bare()))).result().reward == 1
    *earlier, added = lines("pool/results.jsonl")
    assert_holds(earlier, then)
    assert added["task_id"] == "another"
