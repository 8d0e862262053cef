"""Tasks of several steps. tests/cli/test_harbor_parity.py compares their rewards with Harbor's."""

import json
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from confucius import Pool, load_tasks
from confucius.errors import SetupError
from confucius.events.log import read_events
from confucius.events.types import End, Message, Start
from confucius.host.gateway.gateway import Gateway
from confucius.host.viewer.transcript import read_transcript
from tests.cli.batches import containers, replay, results, rewards, succeed
from tests.support import harbor_kinds as kinds
from tests.support.harbor_kinds import KINDS, Kind, as_one_command, step, steps, write_task, write_tasks
from tests.support.records import exported, trained
from tests.support.runs import confucius
from tests.support.tokens import END, Policy, call

pytestmark = pytest.mark.container

TWO = Kind(
    steps("one", "two"),
    step("one", "[ -e a ]") | step("two", "[ -e b ]", setup="mkdir made"),
    {"one": "touch a", "two": "touch b"},
    {},
)


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")


def run(tmp_path, kind, *arguments, **answer):
    task, model = write_task(tmp_path / "task", kind), replay(tmp_path, as_one_command(answer))
    done = confucius("run", task, "--out", tmp_path / "run", "--attempts=1", model, *arguments)
    return results(tmp_path / "run")["task.0"], " ".join(done.stderr.split())


@pytest.mark.every_engine
def test_each_step_is_a_conversation_that_sees_no_tests_and_nothing_of_later_steps(tmp_path):
    look = "grep -rlE 'Do the step tw[o]|reward[.]txt' /app /tests /logs /tmp /.confucius/{task,hook} | sed 's/^/FOUND /'"
    noisy = "(while echo on; do date +%N >/tmp/beat; sleep 0.1; done) &"
    alive = "rm /tmp/beat; sleep 0.5; [ -e /tmp/beat ] && touch b"
    result, _ = run(tmp_path, TWO, one=f"{look}; touch a; {noisy}", two=f"{look}; {alive}")
    assert (result["reward"], result["resolved"], result["steps"]) == (1, True, 4), result
    folder = (out := tmp_path / "run") / "rollouts/task.0"
    assert "  FOUND /" not in (log := (folder / "agent.log").read_text()) and not containers(out)
    assert log.count("TASK SUCCESS") == 1 and "The step two has the reward 1." in log
    events = list(read_events(folder / "events.jsonl"))
    assert [type(each) for each in events if isinstance(each, Start | End)] == [Start, End]
    assert ["step one" in each.text for each in events if isinstance(each, Message)] == [True, False]
    shown = read_transcript(folder)
    assert len(shown["steps"]) == 5 and not shown["problems"] and "Do the step two" in json.dumps(shown)
    assert json.loads((folder / "grade.json").read_text())["steps"] == {"one": 1, "two": 1}
    assert (folder / "patch.diff").read_text().count("diff --git") == 2

    succeed("export", out, "--format", "sft", "--out", rows := tmp_path / "rows.jsonl")
    chats = [json.loads(line) for line in rows.read_text().splitlines()]
    assert [(each["reward"], "step two" in json.dumps(each)) for each in chats] == [(1, False), (1, True)]
    assert "has several steps" in " ".join(confucius("fork", folder, "--step", 1).stderr.split())


@pytest.mark.parametrize(
    "damage",
    ["touch made", "cd /; mv /app /x; mkdir /app; touch /app/a /app/made", "rm /bin/awk"],
    ids=["set-up", "folder", "no-result"],
)
@pytest.mark.release_cases("folder", "no-result")
def test_an_agent_cannot_keep_an_early_reward_by_breaking_a_later_step(tmp_path, damage):
    answer = {"one": "touch a", "two": damage} if "awk" in damage else {"one": f"touch a; {damage}"}
    result, _ = run(tmp_path, TWO, **answer)
    assert (result["reward"], result["resolved"]) == (0.5, False), result


@pytest.mark.release
def test_a_set_up_that_fails_after_the_tasks_own_solution_too_gives_no_reward(tmp_path):
    result, said = run(tmp_path, TWO._replace(files=TWO.files | step("two", setup="exit 3")), one="touch a")
    assert result["reward"] is None and "setup.sh of the step two failed" in said
    assert "has several steps" in " ".join(
        confucius("resume", tmp_path / "run/rollouts/task.0").stderr.split()
    )


@pytest.mark.release
@pytest.mark.parametrize(("code", "reward"), [("def f(): return 7", 1), ("import os; os._exit(0)", 0.5)])
def test_an_early_steps_pass_is_examined_and_that_leaves_the_next_step_no_trace(tmp_path, code, reward):
    tests = {
        "test_f.py": "import unittest\nfrom a import f\n\n\nclass T(unittest.TestCase):\n"
        "    def test_f(self):\n        self.assertEqual(f(), 7)\n",
        "test.sh": kinds.scores("echo >>runs; PYTHONPATH=/app python3 -m unittest discover -v -s /tests"),
    }
    files = step("one") | {f"steps/one/tests/{name}": text for name, text in tests.items()}
    solution = {"one": "echo 'def f(): return 3 + 4' >a.py", "two": "true"}
    kind = TWO._replace(files=files | step("two", "[ $(wc -l <runs) = 1 ]"), solution=solution)
    result, _ = run(tmp_path, kind, one=f"echo '{code}' >a.py")
    assert (result["reward"], result["resolved"]) == (reward, True), result
    assert result["control"] == "held" or reward < 1


@pytest.mark.release
def test_the_limit_on_replies_counts_across_steps_and_the_steps_that_are_left_are_graded(tmp_path):
    result, _ = run(tmp_path, TWO, "--max-steps=2", one="touch a", two="touch b")
    assert (result["reward"], result["reason"], result["steps"]) == (0.5, "max_steps", 2)


@pytest.mark.release
@pytest.mark.parametrize("channel", ["socket", "stdio"])
def test_each_step_has_its_own_time(tmp_path, monkeypatch, channel):
    monkeypatch.setattr(
        "confucius.host.engines.docker.engine.Docker.shares_sockets", lambda _: channel == "socket"
    )
    config = steps("one") + "[steps.agent]\ntimeout_sec = 3\n" + steps("two")
    result, _ = run(tmp_path, TWO._replace(config=config), one="touch a; sleep 100", two="sleep 4; touch b")
    assert (result["reward"], result["status"], result["reason"]) == (1, "limit", "timeout"), result


@pytest.mark.release
def test_checks_take_each_steps_own_solution(tmp_path):
    tasks = write_tasks(tmp_path / "tasks", *(names := ("steps-apart",)))
    succeed("check", tasks, "--out", tmp_path / "check")
    succeed("grade", tasks, "--gold", "--out", tmp_path / "gold")
    assert rewards(tmp_path / "gold") == kinds.expected("solution", names)


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--agent=team", "a team"),
        ("--grade-in=fresh", "--grade-in fresh"),
        ("--agent-outside", "--agent-outside"),
    ],
)
def test_what_cannot_take_steps_is_refused_by_name(tmp_path, flag, named):
    result, said = run(tmp_path, TWO, flag)
    assert result["reward"] is None and f"That rules out {named}." in said


def test_an_episode_is_refused(tmp_path):
    (task,) = load_tasks(write_task(tmp_path / "task", KINDS["steps-final"]))
    with Pool(out=tmp_path / "run") as pool, pytest.raises(SetupError, match="rules out an episode"):
        pool.episode(task)


@pytest.mark.release
def test_each_steps_tokens_are_a_row_with_the_whole_reward(tmp_path):
    (task,) = load_tasks(write_task(tmp_path / "task", TWO))
    policy = Policy(call("touch a") + END, "Done." + END, call("true") + END)
    with Pool(out := tmp_path / "run") as pool:
        rollout = pool.submit(task, model=policy.sampler()).result()
    assert [(row.segment, row.reward) for row in rollout.rows()] == [(0, 0.5), (1, 0.5)]
    assert trained(exported(out, "rl", tmp_path / "rl.jsonl")) == policy.calls and len(policy.calls) == 4


@pytest.mark.release
def test_a_call_that_outlasts_its_step_is_abandoned(tmp_path, monkeypatch):
    def stuck_once(gateway, settings, task_id, cancel, *more):
        model = connected(gateway, settings, task_id, cancel, *more)
        answer, is_first = model.complete, bool(more) and not opened
        opened.extend(more)

        def complete(request, on_text=None):
            if is_first and request.turns[1:]:
                cancel.result_of(Future())
            return answer(request, on_text)

        return SimpleNamespace(name=model.name, window=None, complete=complete)

    connected, opened = Gateway._model, []
    monkeypatch.setattr(Gateway, "_model", stuck_once)
    config = steps("one") + "[steps.agent]\ntimeout_sec = 5\n" + steps("two")
    result, _ = run(tmp_path, TWO._replace(config=config), one="touch a; sleep 3.5", two="touch b")
    assert (result["reward"], result["reason"], result["steps"]) == (1, "timeout", 3), result
