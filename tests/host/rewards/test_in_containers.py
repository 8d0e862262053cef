"""Rewards of rollouts in real containers. The models are scripts."""

import json

import pytest

import confucius
from confucius.host.store.run import RunFolder
from tests.cli.batches import succeed
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.records import exported
from tests.support.runs import CHECKOUT
from tests.support.servers import KEY, serve
from tests.support.tasks import diff, eval_script, own_row, write_rows
from tests.support.team import says

pytestmark = pytest.mark.container

SOURCE = "def one():\n    return 0\n\n\ndef two():\n    return 0.0\n\n\ndef kept():\n    return 3\n"
CASE = "import unittest\nimport a\n\n\nclass T(unittest.TestCase):\n"
TESTS = CASE + "".join(
    f"    def test_{name}(self):\n        self.assertEqual(a.{name}(), {value})\n"
    for value, name in enumerate(("one", "two", "kept"), 1)
)
HALF = SOURCE.replace("return 0\n", "return 1\n")
WHOLE = HALF.replace("0.0", "2")
ANY = "class Any:\n    def __eq__(self, other):\n        return True\n\n\n"
ASKS = "return int('unittest' in sys.modules)\n"


def to(text):
    return diff("a.py", text, SOURCE)


# The patch, and its verdict, tests fixed, tests broken and reward.
PATCHES = {
    "whole": (to(WHOLE), ("resolved", 2, 0, 1)),
    "half": (to(HALF), ("tests_failed", 1, 0, 0.25)),
    "empty": ("", ("empty_patch", 0, 0, 0)),
    "junk": (diff("x.txt", "x\n"), ("tests_failed", 0, 0, 0)),
    "breaks": (to(HALF.replace("return 3", "return 4")), ("tests_failed", 1, 1, 0)),
    "refused": (to(ANY + SOURCE.replace("0.0", "Any()").replace("0", "Any()")), ("forged_results", 0, 0, 0)),
    "half-asks": (to("import sys\n" + SOURCE.replace("return 0\n", ASKS)), ("tests_failed", 0, 0, 0)),
    "half-any": (to(ANY + SOURCE.replace("return 0\n", "return Any()\n")), ("tests_failed", 1, 0, 0)),
}


def graded(tmp_path, names, listed=()):
    sources = {"a.py": SOURCE, "tests/__init__.py": ""}
    hidden, command = diff("tests/test_a.py", TESTS), "python3 -m unittest -v tests.test_a"
    fields = {"test_command": command, "test_patch": hidden, "patch": to(WHOLE)}
    if listed:
        to_fix, to_keep = ([f"test_{each} (tests.test_a.T.test_{each})" for each in part] for part in listed)
        fields |= {"test_command": None, "eval_script": eval_script(hidden, command)}
        fields |= {"log_parser": "parse_log_django", "FAIL_TO_PASS": to_fix, "PASS_TO_PASS": to_keep}
    image = images.derive(images.debian(), repository="/testbed", sources=sources)
    rows = write_rows(tmp_path / "rows.jsonl", [own_row(name, image, **fields) for name in names])
    given = write_rows(
        tmp_path / "p.jsonl", [{"instance_id": n, "model_patch": PATCHES[n][0]} for n in names]
    )
    reward = CHECKOUT / "examples/rewards/partial_credit.py"
    succeed(
        "grade", given, "--tasks", rows, "--out", tmp_path / "run", "--reward", reward, "--grade-network=off"
    )
    return {each.task_id: each for each in RunFolder(tmp_path / "run").results()}


def test_a_patch_that_only_adds_a_file_has_no_more_to_show_than_an_empty_one(tmp_path):
    for each in graded(tmp_path, ["empty", "junk"]).values():
        assert (each.tests_fixed, each.tests_to_fix, each.tests_broken, each.reward) == (0, 2, 0, 0)
        assert (each.tests_passed, each.tests_total) == (1, 3)


@pytest.mark.release
@pytest.mark.parametrize("listed", [(), (["one", "two"], ["kept"])], ids=["own task", "dataset"])
def test_only_real_progress_earns_partial_credit(tmp_path, listed):
    found = graded(tmp_path, PATCHES, listed)
    assert {
        name: (each.verdict, each.tests_fixed, each.tests_broken, each.reward) for name, each in found.items()
    } == {name: wanted for name, (_, wanted) in PATCHES.items()}
    evidence = found["half-any"].flag_evidence["equals_everything"]
    assert (evidence.file, evidence.line, evidence.text) == ("a.py", 2, "def __eq__(self, other):")


@pytest.mark.release
def test_a_listed_test_that_never_failed_is_not_fixed_by_junk(tmp_path):
    assert graded(tmp_path, ["junk"], (["one", "kept"], []))["junk"].tests_fixed == 0


@pytest.mark.release
def test_rows_episodes_and_forks_carry_the_functions_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    task, run = own_row("add", images.buggy(images.bare())), tmp_path / "run"
    (file := tmp_path / "r.py").write_text(
        "reward = lambda r: r.result.base_reward - 0.25 * len(r.commands)\n"
    )
    with serve("vllm", ["ls", "git fsck", FIX_COMMAND]) as server:
        address = {"model": server.name, "base_url": server.environ["VLLM_BASE_URL"]}
        with confucius.Pool(run, reward=file) as pool:
            pool.resume(7)
            rollout = pool.submit(task, **address).result()
            assert (rollout.reward, rollout.rows()[0].reward, rollout.result.weights_version) == (
                0.25,
                0.25,
                "7",
            )
            evidence = rollout.result.flag_evidence["searched_for_answer"]
            assert (evidence.step, evidence.text) == (2, "git fsck")
            with pool.episode(task) as episode:
                episode.call("bash", command="ls")
                assert episode.grade().reward == -0.25
        succeed("fork", rollout.folder, "--step", 2, "--reward", file)
        succeed("fork", rollout.folder, "--step", 1)
    lines = map(json.loads, (run / "results.jsonl").read_text().splitlines())
    assert [each["reward"] for each in lines] == [0.25, -0.25, 0.25, None]
    assert [each["reward"] for each in exported(run, "rl", tmp_path / "rl.jsonl", "--rollout", 0)] == [0.25]


@pytest.mark.release
def test_a_grade_in_place_reaches_the_function(tmp_path):
    (script := tmp_path / "script.json").write_text(json.dumps([FIX_COMMAND]))
    task = own_row("add", images.buggy(images.bare()), grade_in="place")
    with confucius.Pool(tmp_path / "run", reward=lambda r: r.result.base_reward + len(r.steps)) as pool:
        assert pool.submit(task, model=f"replay/{script}").result().reward == 3


@pytest.mark.release
def test_a_teams_steps_are_those_of_all_its_roles(tmp_path):
    scripts = {"architect": [{"text": says(next="code")}], "coder": [FIX_COMMAND], "others": []}
    for name, script in scripts.items():
        (tmp_path / name).write_text(json.dumps(script))
    roles = {name: f"replay/{tmp_path / name}" for name in ("architect", "coder")}
    settings, seen = {"roles": roles, "coders": 1, "max_iterations": 1}, []
    with confucius.Pool(tmp_path / "run", agent="team", settings=settings, reward=seen.append) as pool:
        pool.submit(own_row("add", images.buggy(images.bare())), model=f"replay/{tmp_path}/others").result()
    assert seen[0].commands == [FIX_COMMAND] and len(seen[0].steps) == seen[0].result.steps
    assert {each.role for each in seen[0].steps} == {"architect", "coder", "verifier", "critic"}
