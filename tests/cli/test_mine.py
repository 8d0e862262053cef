"""`confucius mine`, on small histories, in real containers. A scripted model tests the harness, and no model."""

import json
import subprocess
import time

import pytest

from tests.cli.batches import replay, results
from tests.cli.installed import COMMAND, installed
from tests.support import images, languages
from tests.support.repositories import Repository, plus, swap
from tests.support.servers import Say, serve

pytestmark = [pytest.mark.container, pytest.mark.release]

TESTS = "tests/test_calc.py"
START = {
    "src/calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * a\n",
    "tests/__init__.py": "",
    TESTS: "import unittest\n\nimport calc\n\n\nclass Calc(unittest.TestCase):\n    def test_zero(self):\n"
    "        self.assertEqual(calc.add(0, 0), 0)\n",
    ".gitignore": "__pycache__/\n",
}
UNITTEST = "PYTHONPATH=src python3 -m unittest"
SITE = "/usr/lib/python3/dist-packages"


def case(name, call, expected):
    return plus(f"\n    def test_{name}(self):\n        self.assertEqual({call}, {expected})\n")


ADD = {"src/calc.py": swap("a - b", "sum([a, b], start=0)"), TESTS: case("add", "calc.add(2, 3)", 5)}
DOUBLE = {
    "src/calc.py": swap("a * a", "a + a + 0 * len('twice')"),
    TESTS: case("double", "calc.double(3)", 6),
}
HALVE = {
    "src/calc.py": plus("\n\ndef halve(a):\n    return a // 2\n"),
    "tests/test_halve.py": "import unittest\n\nfrom calc import halve\n\n\nclass Halve(unittest.TestCase):\n"
    "    def test_even(self):\n        self.assertEqual(halve(8), 4)\n",
}


@pytest.fixture
def project(tmp_path):
    (repository := Repository(tmp_path / "my calc")).commit("Start", START)
    return repository


def command(project, *more, test=UNITTEST, image=None):
    where = ("--image", image or images.debian(), "--test", test, "--out", project.path.parent / "out")
    return ["mine", project.path, *where, "--workers=2", "--grade-network=off", *more]


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def whys(out):
    return {each["commit"]: each["why"] for each in lines(out / "commits.jsonl")}


def test_each_commit_gets_a_task_or_a_reason_and_a_kill_loses_nothing(project, tmp_path):
    expected, out = {project.git("rev-parse", "HEAD"): "no_parent"}, tmp_path / "out"

    def commit(why, message, files):
        expected[project.commit(message, files)] = why

    def merge(why, branch, message):
        project.git("checkout", "-q", "main")
        project.git("merge", "-q", "--no-ff", branch, "-m", message)
        expected[project.git("rev-parse", "HEAD")] = why

    old = {"src/calc.py": plus("import a_dependency_of_old\n"), TESTS: case("one", "calc.add(0, 1)", 1)}
    commit("never_passes", "Use a package that is gone now", old)
    commit("no_tests", "Do without it", {"src/calc.py": swap("import a_dependency_of_old\n", "")})
    project.git("checkout", "-qb", "add")
    commit("", "Сложение вычитает", ADD)
    merge("merge", "add", "Merge branch 'add'")
    project.git("checkout", "-qb", "halve")
    commit("no_tests", "Numbers can be cut in two", {"src/calc.py": HALVE["src/calc.py"]})
    commit("no_fix", "Test that", {"tests/test_halve.py": HALVE["tests/test_halve.py"]})
    merge("", "halve", "Merge pull request #7 from me/halve\n\nAdd halving")
    commit("no_tests", "Plan", {"CHANGELOG.md": "Next: return a + a + 0 * len('twice')\n"})
    commit("leaks", "double() squares its argument", DOUBLE)
    tidy = {"src/calc.py": plus("UNUSED = 1\n"), TESTS: case("two", "calc.add(1, 1)", 2)}
    commit("passes_already", "Tidy up and test some more", tidy)
    (project.path / "src/calc.py").write_text("unfinished(")

    arguments = command(project, "--repeats=2")
    with subprocess.Popen([COMMAND, *map(str, arguments)]) as first:
        while not (done := out / "check/results.jsonl").exists() or not done.read_text():
            assert first.poll() is None
            time.sleep(0.1)
        first.kill()
    shown = installed(*arguments)
    assert "Resuming" in shown and "Uncommitted changes are left out" in shown and "2 of 11 commits" in shown
    assert whys(out) == expected and {each["version"] for each in lines(out / "commits.jsonl")} == {1}
    halve, add = rows = lines(out / "tasks.jsonl")
    assert halve["FAIL_TO_PASS"] == ["tests/test_halve.py::Halve::test_even"]
    assert halve["problem_statement"].startswith("Add halving\n\nNumbers can be cut in two")
    assert halve["problem_statement"].endswith("- `halve`")
    assert (add["problem_statement"], add["FAIL_TO_PASS"]) == (
        "Сложение вычитает",
        [f"{TESTS}::Calc::test_{name}" for name in ("add", "one")],
    )

    project.commit("Go on working", {})
    assert "keeps to that" in (shown := installed(*arguments)) and "earns" not in shown
    assert lines(out / "tasks.jsonl") == rows
    assert "2 of 2 tasks are usable" in installed(
        "check", out / "tasks.jsonl", "--repeats=1", "--out", tmp_path / "c"
    )


def test_a_fix_that_was_taken_back_and_made_again_gives_one_task_the_first(project, tmp_path):
    """The second time, the history has the answer, though no earlier file is the same as the fixed one."""
    first = project.commit("add() subtracts its arguments", ADD)
    project.git("revert", "--no-edit", first)
    project.commit("Say what it is", {"src/calc.py": plus("\n\nNAME = 'calc'\n")})
    again = project.commit("add() subtracts once more", ADD)
    installed(*command(project, "--repeats=1"))
    found = whys(tmp_path / "out")
    assert (found[first], found[again]) == ("", "leaks")


def test_a_fix_is_a_repeat_only_of_one_that_gave_a_task(project, tmp_path):
    start, branches = project.git("rev-parse", "HEAD"), {}
    for name, files in (("one", ADD), ("two", ADD), ("untested", ADD | {TESTS: plus("# To do\n")})):
        project.git("checkout", "-qb", name, start)
        branches[name] = project.commit(f"add() subtracts, on the branch {name}", files)
    project.git("merge", "-q", "--no-edit", "-s", "ours", "one", "two")
    installed(*command(project, "--repeats=1"))
    found = whys(tmp_path / "out")
    assert found[branches["untested"]] == "passes_already"
    assert {found[branches["one"]], found[branches["two"]]} == {"", "repeat"}


def test_nothing_of_the_newest_commit_reaches_a_rollout(project, tmp_path):
    project.commit("add() subtracts its arguments", ADD)
    setup = f"""mkdir -p {SITE}/old && cp src/calc.py {SITE} && cp -r tests {SITE}/old
        python3 -m compileall -q . {SITE}; cc -g -o /opt/sum sum.c; cc -o sum sum.c; echo kept >/opt/mark"""
    project.commit(
        "Later words", {"sum.c": 'char *s = "start=0"; int main(void) {}\n', ".gitignore": plus("/sum\n")}
    )
    installed(*command(project, "--setup", setup, "--repeats=1", image=languages.gcc()))
    look = f"grep -rlsE 'start=0|test_add' /repo /opt {SITE}; git log --all --format=%s; cat /opt/mark"
    model = replay(tmp_path, look, "sed -i 's/a - b/b + a/' src/calc.py")
    installed("run", tmp_path / "out/tasks.jsonl", model, "--out", run := tmp_path / "run")
    [(name, result)] = results(run).items()
    looked = next(
        each for each in lines(run / "rollouts" / name / "events.jsonl") if each["type"] == "result"
    )
    assert looked["output"].split() == ["Start", "kept"] and result["reward"] == 1


def test_tests_that_run_an_installed_copy_give_no_task_and_the_cause(project, tmp_path):
    project.commit("add() subtracts its arguments", ADD)
    shown = installed(*command(project, test="python3 -m unittest"), status=1)
    assert "--test fails on the newest commit" in shown and "No module named 'calc'" in shown
    setup = f"mkdir -p {SITE} && cp src/calc.py {SITE}"
    shown = installed(*command(project, "--setup", setup, test="python3 -m unittest"), status=1)
    assert "did not load src/calc.py" in shown and not (tmp_path / "out/tasks.jsonl").exists()


def test_a_commit_whose_tests_only_need_a_name_to_load_gives_no_task(project, tmp_path):
    helper = plus("\n\nfrom calc import halve\n\n\ndef benchmark():\n    halve(8)\n")
    commit = project.commit("Add a way to halve a number", HALVE | {"tests/test_halve.py": "", TESTS: helper})
    installed(*command(project, "--repeats=1"), status=1)
    [mined] = (each for each in lines(tmp_path / "out/commits.jsonl") if each["commit"] == commit)
    assert mined["why"] == "no_tests" and "only fail to load" in mined["detail"]


def test_a_test_that_passes_by_chance_gives_no_task(project, tmp_path):
    """Its answer passes each of 12 tries once in 4,096 checks."""
    coin = case("coin", "calc.add(2, 3) + __import__('random').randrange(2)", 5)
    project.commit("add() subtracts its arguments", ADD | {TESTS: coin})
    project.commit("Drop that test", {TESTS: START[TESTS]})
    installed(*command(project, "--repeats=12"), status=1)
    assert {"flaky", "never_passes"} & set(whys(tmp_path / "out").values())


def test_a_model_writes_the_statements_and_one_that_leaks_is_left_out(project, tmp_path):
    leaky = project.commit("wip", ADD)
    project.commit("wip", HALVE)
    drafts = iter(["Numbers cannot be cut in two.", "Add halve(), so that halve(8) is 4."])

    def script(seen):
        request = json.dumps(seen.body)
        if "<issue>" in request:
            return Say("FAIR")
        return Say(next(drafts) if "test_even" in request else "It should return sum([a, b], start=0).")

    with serve("anthropic", script) as server:
        arguments = command(project, "--repeats=1", "--model=anthropic/claude-sonnet-5-5")
        shown = installed(*arguments, env=server.environ)
        assert not server.rejections
    [row] = lines(tmp_path / "out/tasks.jsonl")
    assert row["problem_statement"] == "Add halve(), so that halve(8) is 4." and "statements cost" in shown
    assert whys(tmp_path / "out")[leaky] == "leaks"
