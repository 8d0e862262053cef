"""Reward functions in runs and pools. Only the containers are left out: a task's id says how it goes."""

import asyncio
import json
import sys
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import replace

import pytest

import confucius
from confucius.errors import SetupError
from confucius.host.runs.folder import read
from confucius.host.schedule.worker import _recorded
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grade
from confucius.host.threads import in_background
from tests.support.runs import CHECKOUT
from tests.support.runs import confucius as command
from tests.support.tasks import FIX_PATCH, own_row, write_rows

MODEL = "replay/unused.json"
LESS = "def reward(rollout):\n    return {'tests': rollout.result.reward, 'steps': -0.25 * rollout.result.steps}\n"


class WithoutContainers:
    spent, ran, grade = 0.0, None, None

    def __init__(self, *_):
        pass

    def check(self, settings, agent):
        return settings.model

    def pick(self, waiting):
        return 0

    def submit(self, job):
        return in_background(lambda: self._run(job))

    def _run(self, job):
        self.ran.append(job.rollout.name)
        job.rollout.begin(attempts=1)
        if job.task.id == "lost":
            return job.result("failed", "infrastructure", "The engine went away.")
        job.rollout.patch_file.write_text(FIX_PATCH)
        result = job.ungraded or job.result("finished", "done", steps=2, started=time.time())
        passes = job.task.id != "wrong"
        grade = self.grade or Grade(passes, int(passes), "resolved" if passes else "tests_failed")
        result = _recorded(job, result.without_grade(), grade)
        job.rollout.ungraded_file.write_text(result.to_line())  # as after a grade in place
        return result

    start = cancel = stop = close = __init__


@pytest.fixture(autouse=True)
def ran(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(WithoutContainers, "ran", [])
    for module in ("launch", "regrade"):
        monkeypatch.setattr(f"confucius.host.runs.{module}.LocalExecutor", WithoutContainers)
    write_rows(tmp_path / "rows.jsonl", [row("right"), row("wrong")])
    (tmp_path / "less.py").write_text(LESS)
    return WithoutContainers.ran


def row(name):
    return own_row(name, "some/image")


def run(*flags):
    return command("run", "rows.jsonl", "--out", "run", "--model", MODEL, *flags)


def stored():
    return {each.task_id: each for each in RunFolder.open("run").results()}


def rewards():
    return {name: each.reward for name, each in stored().items()}


def rolled_out(reward, **options):
    with confucius.roll_out("rows.jsonl", model=MODEL, out="run", reward=reward, **options) as rollouts:
        return {each.task_id: each.reward for each in rollouts}


def test_the_answer_and_its_parts_are_stored_and_the_verdicts_stay():
    done = run("--reward", "less.py")
    assert "right.0: resolved, reward 0.5" in done.stdout, done.stderr
    right, wrong = stored()["right"], stored()["wrong"]
    assert (right.reward, right.base_reward, right.reward_parts) == (0.5, 1, {"tests": 1, "steps": -0.5})
    assert (wrong.reward, wrong.base_reward, wrong.resolved) == (-0.5, 0, False)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return float('nan')", "returned nan"),
        ("return {'a': 1e308, 'b': 1e308}", "finite"),
        ("return 10**400", "finite"),
        ("return True", "type bool"),
        ("return '1'", "type str"),
        ("return [1]", "type list"),
        ("return {}", "at least one part"),
        ("return {1: 1}", "a string as"),
        ("return {'a': {'b': 1}}", "part 'a'"),
        ("return 1 / 0", "ZeroDivisionError: division by zero (bad.py, line 2)"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise TimeoutError('its own')", "TimeoutError: its own"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_function_that_fails_gives_no_reward_and_is_tried_again(tmp_path, ran, kind, body, said):
    (tmp_path / "bad.py").write_text(f"{kind} reward(rollout):\n    {body}\n")
    assert rolled_out("bad.py") == {"right": None, "wrong": None}
    assert said in stored()["right"].reward_detail and stored()["right"].resolved
    assert rolled_out("less.py") == rewards() == {"right": 0.5, "wrong": -0.5} and len(ran) == 2


@pytest.mark.parametrize("answer", ["None", "{'a': 1, 'b': None}"])
def test_none_is_an_answer(tmp_path, answer):
    (tmp_path / "none.py").write_text(f"def reward(rollout):\n    return {answer}\n")
    run("--reward", "none.py")
    assert rewards() == {"right": None, "wrong": None}
    assert "2 of 2 rollouts are done" in run("--reward", "none.py").stdout


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "Cannot read"),
        ("def reward(:", "SyntaxError"),
        ("import nothing_of_the_kind", "No module named"),
        ("def score(rollout): ...", "defines no `reward`"),
        ("reward = 1", "function of one argument"),
        ("def reward(task, result): ...", "function of one argument"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_starts(tmp_path, text, said):
    if text:
        (tmp_path / "bad.py").write_text(text)
    for flags in ([], ["--dry-run"]):
        done = run("--reward", "bad.py", *flags)
        assert done.returncode and said in done.stderr and not (tmp_path / "run").exists()


def test_a_lost_rollout_has_no_reward_whatever_the_function_says():
    with confucius.Pool("run", reward=lambda rollout: 7) as pool:
        assert [pool.submit(row(name), model=MODEL).result().reward for name in ("lost", "wrong")] == [
            None,
            7,
        ]
    assert command("reward", "run", "less.py").returncode == 0
    assert rewards() == {"lost": None, "wrong": -0.5}


def test_a_function_changes_only_its_own_copy():
    def meddles(rollout):
        seen = (rollout.result.flags.copy(), rollout.task.env.copy(), rollout.patch)
        rollout.result.flags.append("mine")
        rollout.task.env["X"] = "1"
        object.__setattr__(rollout.result, "base_reward", 9)
        return float(seen == ([], {}, FIX_PATCH))

    assert rolled_out(meddles, k=3) == {"right": 1, "wrong": 1}
    assert (stored()["wrong"].flags, stored()["wrong"].base_reward) == ([], 0)


@pytest.mark.parametrize("kind", ["sync", "async", "async that blocks"])
def test_a_slow_function_holds_no_worker_and_its_rollout_has_no_reward_meanwhile(ran, kind):
    begun, go_on = threading.Event(), threading.Event()

    def waits(rollout):
        begun.set()
        return 3.0 * go_on.wait(20)

    async def awaits(rollout):
        return await asyncio.to_thread(waits, rollout) if kind == "async" else waits(rollout)

    with confucius.Pool("run", workers=1, reward=waits if kind == "sync" else awaits) as pool:
        slow = [pool.submit(row(name), model=MODEL) for name in ("right", "wrong")]
        assert begun.wait(20) and pool.submit(row("lost"), model=MODEL).result(20).reward is None
        assert rewards() == dict.fromkeys(["right", "wrong", "lost"]) and stored()["right"].base_reward == 1
        go_on.set()
        assert [each.result().reward for each in slow] == [3, 3]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_function_that_hangs_is_given_up(kind):
    never = threading.Event()
    hangs = (lambda rollout: never.wait()) if kind == "sync" else (lambda rollout: asyncio.sleep(1e6))
    assert rolled_out(hangs, reward_timeout=0.05) == {"right": None, "wrong": None}
    assert "no answer in 0.05 s" in stored()["right"].reward_detail
    never.set()


def test_closing_a_pool_or_cancelling_a_rollout_does_not_wait_for_the_function():
    begun, never = threading.Semaphore(0), threading.Event()
    with confucius.Pool("run", reward=lambda rollout: begun.release() or never.wait()) as pool:
        cancelled, left = (pool.submit(row(name), model=MODEL) for name in ("right", "wrong"))
        assert begun.acquire(timeout=20) and begun.acquire(timeout=20) and cancelled.cancel()
    never.set()
    with pytest.raises(CancelledError):
        cancelled.result()
    assert left.result().reward is None and rewards() == {"right": None, "wrong": None}


def test_a_grade_that_a_kill_left_unrecorded_is_no_reward(monkeypatch, ran):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "add_result", full)
        assert run("--reward", "less.py", "--only", "right").returncode
    (found,) = read(RunFolder.open("run")).results.values()
    assert (found.base_reward, found.reward) == (1, None)
    assert "without its reward function" in run().stderr
    run("--reward", "less.py")
    assert rewards() == {"right": 0.5, "wrong": -0.5} and ran == ["right.0", "wrong.0"]


def test_a_run_never_mixes_functions_and_can_be_given_another(tmp_path, ran):
    run()
    assert "are the strict verdicts" in run("--reward", "less.py").stderr
    for _ in range(2):  # the second time, the function does not see its own answer
        assert command("reward", "run", "less.py").returncode == 0
        assert rewards() == {"right": 0.5, "wrong": -0.5}
    assert "without its reward function" in run().stderr
    (tmp_path / "moved.py").write_text(LESS, encoding="utf-8-sig", newline="\r\n")
    assert "2 of 2 rollouts are done" in run("--reward", "moved.py").stdout
    (tmp_path / "moved.py").write_text(LESS.replace("0.25", "0.5"))
    assert "confucius reward run FILE.py" in run("--reward", "moved.py", "--rollouts", "2").stderr
    kept = map(json.loads, (tmp_path / "run/superseded/rewards.jsonl").read_text().splitlines())
    assert [each["reward"] for each in kept if each["task_id"] == "right"] == [1, 0.5] and len(ran) == 2


def test_a_change_to_a_module_that_the_file_imports_is_noticed(tmp_path):
    (tmp_path / "our_terms").mkdir()
    (tmp_path / "our_terms/scale.py").write_text("from our_base import ONE\n")
    (tmp_path / "our_base.py").write_text("ONE = 1\n")
    (tmp_path / "scaled.py").write_text("import our_terms.scale\nreward = lambda r: our_terms.scale.ONE\n")
    run("--reward", "scaled.py")
    (tmp_path / "unrelated.py").write_text("ONE = 3\n")
    assert "2 of 2 rollouts are done" in run("--reward", "scaled.py").stdout
    (tmp_path / "our_base.py").write_text("ONE = 2\n")
    assert "confucius reward run FILE.py" in run("--reward", "scaled.py").stderr


@pytest.mark.parametrize(
    "holder", ["judge = JUDGE", "judges = {'style': [(0.5, JUDGE)]}", "import our_judges"]
)
def test_a_change_to_a_judges_rubric_or_model_is_noticed(tmp_path, monkeypatch, holder):
    made = "confucius.Judge(open('rubric.md').read(), model=os.environ['JUDGE_MODEL'])"
    (tmp_path / "our_judges.py").write_text(f"import confucius, os\njudge = {made}\n")
    (tmp_path / "judged.py").write_text(f"import confucius, os\n{holder.replace('JUDGE', made)}\n{LESS}")

    def resumed(rubric, model):
        (tmp_path / "rubric.md").write_text(rubric)
        monkeypatch.setenv("JUDGE_MODEL", model)
        sys.modules.pop("our_judges", None)
        return run("--reward", "judged.py")

    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    assert resumed("Is it tidy?", "anthropic/one").returncode == 0
    assert "2 of 2 rollouts are done" in resumed("Is it tidy?\n", "anthropic/one").stdout
    assert "confucius reward run FILE.py" in resumed("Is it short?", "anthropic/one").stderr
    assert "confucius reward run FILE.py" in resumed("Is it tidy?", "anthropic/another").stderr


def test_working_rewards_out_again_leaves_no_old_one_where_the_function_fails(tmp_path):
    run("--reward", "less.py")
    (tmp_path / "helper_of_half.py").write_text("TWO = 2\n")
    (tmp_path / "half.py").write_text(
        "from helper_of_half import TWO\nreward = lambda r: TWO / r.result.base_reward\n"
    )
    done = command("reward", "run", "half.py")
    assert (
        done.returncode == 1 and "failed for 1 of 2" in done.stderr and "wrong.0 has no reward" in done.stderr
    )
    assert rewards() == {"right": 2, "wrong": None} and not stored()["right"].reward_parts


def test_resuming_with_a_function_whose_variables_changed_gives_its_new_answers(ran):
    for scale in (2, 3):
        assert rolled_out(lambda rollout, scale=scale: scale * rollout.result.base_reward)["right"] == scale
    assert rewards()["right"] == 3 and len(ran) == 2


@pytest.mark.parametrize("read", ["Path('scale.txt').read_text()", "os.environ['SCALE']"])
def test_resuming_with_a_file_whose_inputs_changed_mixes_no_rewards(tmp_path, monkeypatch, ran, read):
    (tmp_path / "scaled.py").write_text(
        f"import os\nfrom pathlib import Path\nreward = lambda r: int({read}) * r.result.base_reward\n"
    )

    def resumed(scale, rollouts):
        (tmp_path / "scale.txt").write_text(scale)
        monkeypatch.setenv("SCALE", scale)
        return run("--reward", "scaled.py", "--rollouts", rollouts).stdout

    resumed("2", 1)
    said = resumed("3", 2)
    assert "2 of 4 rollouts are done" in said and "right.0: resolved, reward 3" in said
    assert "wrong.0" not in said  # its reward is as it was
    assert sorted(each.reward for each in RunFolder.open("run").results()) == [0, 0, 3, 3] and len(ran) == 4
    assert json.loads((tmp_path / "run/superseded/rewards.jsonl").read_text())["reward"] == 2


def test_grading_again_keeps_a_reward_only_with_its_grade(monkeypatch):
    run("--reward", "less.py")
    monkeypatch.setattr(WithoutContainers, "grade", Grade(True, 1, "resolved"))
    done = command("grade", "run")
    assert rewards() == {"right": 0.5, "wrong": None} and "confucius reward run FILE.py" in done.stdout
    command("grade", "run", "--reward", "less.py")
    assert rewards() == {"right": 0.5, "wrong": 0.5}


def test_a_pool_may_go_on_with_another_function_but_not_with_none():
    for reward, name in ((lambda rollout: 2, "right"), ("less.py", "wrong")):
        with confucius.Pool("run", reward=reward) as pool:
            pool.submit(row(name), model=MODEL).result()
    assert rewards() == {"right": 2, "wrong": -0.5}
    assert [each.reward_function.partition("@")[0] for each in stored().values()] == ["<lambda>", "reward"]
    with pytest.raises(SetupError, match="without its reward function"):
        confucius.Pool("run")
    with pytest.raises(SetupError, match="needs a grade"):
        confucius.Pool("other", reward="less.py", grade=False)


def test_the_length_penalty_ranks_successes_and_never_pays_for_giving_up(tmp_path):
    run()
    folder, (right, wrong) = RunFolder.open("run"), (stored()[name] for name in ("right", "wrong"))
    lengths = [(right, 100), (right, 20_000), (right, 10**7), (wrong, 1), (wrong, 10**7)]
    folder.add_result(
        *(
            replace(each, rollout=n, tokens=replace(each.tokens, output=size))
            for n, (each, size) in enumerate(lengths)
        )
    )
    command("reward", "run", CHECKOUT / "examples/rewards/length_penalty.py")
    found = {each.key: each.reward for each in folder.results()}
    assert [found[each.task_id, n] for n, (each, _) in enumerate(lengths)] == pytest.approx(
        [0.9996, 0.92, 0.8, 0, 0]
    )
