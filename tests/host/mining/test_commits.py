"""What mining tells from a commit without running anything."""

import json
import subprocess
from functools import partial

import pytest

from confucius.errors import SetupError
from confucius.events.types import Reply
from confucius.host import diffs
from confucius.host.grading import inline
from confucius.host.grading.roles import Evidence
from confucius.host.mining import names, statements
from confucius.host.mining.folder import Mined, MineFolder, PassedOver, Source
from confucius.host.mining.history import Commit, open_history
from confucius.host.mining.miner import fixed_tests
from confucius.host.mining.split import split
from confucius.host.store.task import Grading
from tests.support.repositories import Repository, plus, swap
from tests.support.scripted import Scripted

CALC = 'def add(a, b):\n    return a - b\n\n\ndef load(path):\n    """Reads text."""\n    return open(path).read()\n'
TEST = "import calc\n\n\ndef test_zero():\n    assert calc.add(0, 0) == 0\n"
START = {"calc.py": CALC, "tests/test_calc.py": TEST, "README.md": "Calc\n"}
FIX = {
    "calc.py": swap("a - b", "sum([a, b])"),
    "tests/test_calc.py": plus("\n\ndef test_add():\n    assert calc.add(2, 3) == 5\n"),
}
FEATURE = {
    "calc.py": lambda old: (
        old.replace("load(path)", "load(path, text=True)")
        + "\n\ndef halve(number):\n    remainder = number % 2\n    if remainder:\n"
        + '        raise ValueError(f"cannot halve the odd {number}")\n    return number // 2\n'
    ),
    "tests/test_calc.py": plus(
        "\n\ndef test_halve():\n    remainder = calc.halve(4)\n    assert calc.load('x', text=False)\n"
        "    with pytest.raises(ValueError, match='cannot halve the odd 3'):\n        calc.halve(3)\n"
    ),
}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "my calc")


def mined(repository, files, start=START):
    """The split of one commit, and the names that its tests need."""
    base = repository.commit("Start", start)
    repository.commit("Change", files)
    history = open_history(repository.path)
    parts = split(history.diff(history.commits("HEAD")[0]), partial(history.text, base), "pytest", Evidence())
    return parts, names.needed(parts, partial(history.unheard_of, base))


def why(work, *arguments):
    with pytest.raises(PassedOver) as passed:
        work(*arguments)
    return passed.value.why


def test_an_untidy_commit_is_split_whole_whatever_git_is_set_to(repository):
    for setting in ("diff.noprefix=true", "color.ui=always", "diff.external=false", "diff.context=0"):
        repository.git("config", *setting.split("="))
    old = {"old name.py": "".join(f"x{n} = {n}\n" for n in range(20)), "tests/test_gone.py": "assert 1\n"}
    tests = {
        "tests/test_gone.py": None,
        "tests/data/größe.bin": b"\0\1\2",
        "conftest.py": "import sys\n",
        "samples/sums.csv": "2,3,5\n",
        "tests/test_calc.py": plus("\n\ndef test_table():\n    assert open('samples/sums.csv')\n"),
    }
    fix = {
        "calc.py": FIX["calc.py"],
        "old name.py": None,
        "new name.py": old["old name.py"],
        "latin.py": b"# caf\xe9\r\n",
        "logo.png": b"\x89PNG\0",
        "testing_tools.py": "def helper():\n    return 1\n",
        "README.md": plus("It adds.\n"),
    }
    parts, _ = mined(repository, tests | fix, START | old)
    assert diffs.touched(parts.tests) == set(tests) and diffs.touched(parts.fix) == set(fix)
    whole = repository.git("rev-parse", "HEAD^{tree}")
    repository.git("reset", "-q", "--hard", "HEAD~")
    for patch in json.loads(json.dumps([parts.tests, parts.fix])):
        data = patch.encode(errors="surrogateescape")
        subprocess.run(["git", "apply", "--index"], input=data, cwd=repository.path, check=True)
    assert repository.git("write-tree") == whole


def test_tests_inside_a_source_file_are_hidden_and_the_grader_joins_them_again(repository):
    code = "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n\n"
    tests = "#[cfg(test)]\nmod tests {\n    #[test]\n    fn zero() { assert_eq!(super::add(0, 0), 0); }\n}\n"
    more = "    #[test]\n    fn five() { assert_eq!(super::add(2, 3), 5); }\n}\n"
    after = code.replace("a - b", "a + b") + tests.removesuffix("}\n") + more
    parts, _ = mined(repository, {"src/lib.rs": after}, {"src/lib.rs": code + tests})
    assert "a + b" not in parts.tests and "five" not in parts.fix and parts.changed_tests() == {"five"}
    grading = Grading("command", test_patch=parts.tests, gold_patch=parts.fix)
    assert inline.with_hidden_tests(diffs.split(parts.fix)[0], code + tests, grading) == after


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "no_tests"),
        ({"calc.py": FIX["calc.py"]}, "no_tests"),
        (FIX | {"calc.py": CALC, "README.md": "More\n", "CHANGES": "More\n"}, "no_fix"),
        (FIX | {"table.py": "x = 1\n" * 1001}, "too_large"),
    ],
)
def test_a_commit_without_both_parts_is_passed_over(repository, files, expected):
    assert why(mined, repository, files) == expected


def test_the_names_that_tests_need_are_found_even_if_the_word_is_not_new(repository):
    parts, needed = mined(repository, FEATURE)
    assert needed == ["cannot halve the odd", "halve", "text"]
    statement = statements.from_message("添加halve函数把数字减半", parts, needed)
    assert statement.endswith("written:\n- `cannot halve the odd`\n- `text`")


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("a.go", "func now() {}", "func now(\n\tat *Time, // or nil\n) {}", ["now(at *Time)"]),
        ("a.go", "func now(at int) {}", "func now(at int) { print(at) }", []),
        ("a.go", "func other() {}", "func other(at int) {}", []),
        ("a.py", "def now(): pass", "def now(at): pass", ["now(at)"]),
        ("a.py", "def now(at): pass", "def now(at: int): pass", []),
    ],
)
def test_a_changed_signature_is_given_if_the_tests_call_it(repository, name, old, new, expected):
    test, top = "tests/" + name.replace(".", "_test."), "package a\n" * name.endswith(".go")
    files = {name: f"{top}{new}\n", test: plus("x = now(1)\n")}
    assert mined(repository, files, {name: f"{top}{old}\n", test: f"{top}x = now\n"})[1] == expected


def test_a_new_module_is_named_only_if_the_tests_need_its_place(repository):
    files = {
        "calc_kit/rounding.py": "from calc_kit.inner import *\n",
        "calc_kit/inner.py": "PLACES = 2\n",
        "tests/test_calc.py": plus("\nfrom calc_kit import rounding\n"),
        "units/si.go": "package units\n",
        "units/si_test.go": "package units\n",
    }
    assert mined(repository, files)[1] == ["calc_kit/rounding.py", "units/"]


def test_a_cherry_pick_has_the_fingerprint_of_its_original(tmp_path):
    moved = START | {"calc.py": "import os\n" + CALC}
    other = FIX | {"calc.py": swap("a - b", "b + a")}
    cases = [(FIX, START), (FIX | {"README.md": "News\n"}, moved), (other, START)]
    first, picked, third = (
        mined(Repository(tmp_path / str(number)), *case)[0].fingerprint for number, case in enumerate(cases)
    )
    assert first == picked != third


@pytest.mark.parametrize(
    ("earlier", "fix", "expected"),
    [
        (swap("a - b", "a * b"), swap("a * b", "a - b"), True),
        (swap("a - b", "a * b"), swap("a * b", "a + b"), False),
        (plus("LIMIT = 10\nraise SystemExit(LIMIT)\n"), swap("raise SystemExit(LIMIT)", "X = 1"), False),
        (plus("raise SystemExit\n"), swap("raise SystemExit\n", ""), True),
    ],
)
def test_a_fix_that_an_earlier_commit_shows_in_reverse_is_known(repository, earlier, fix, expected):
    repository.commit("First", START)
    culprit = repository.commit("Earlier", {"calc.py": earlier})
    parts, _ = mined(repository, FIX | {"calc.py": fix}, {"calc.py": lambda old: "import os\n" + old})
    changes = open_history(repository.path).changes_to({"calc.py"}, "HEAD~")
    assert [name for name, patch in changes if parts.undoes(patch)] == [culprit] * expected


def test_a_moved_submodule_gives_no_task_and_its_files_are_in_the_copy(repository, tmp_path):
    (inner := Repository(repository.path / "vendor/lib")).commit("One", {"lib.py": "1\n"})
    base = repository.commit("Start", START)
    inner.commit("Two", {"lib.py": "2\n"})
    repository.commit("Fix", FIX)
    history = open_history(repository.path)
    patch = history.diff(history.commits("HEAD")[0])
    assert why(split, patch, partial(history.text, base), "pytest", Evidence()) == "submodule"
    history.copy_to(tmp_path / "copy")
    assert (tmp_path / "copy/vendor/lib/lib.py").read_text() == "2\n"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("wip", "no_statement"),
        ("Fix #12345678901234\n\nSigned-off-by: Somebody With A Name <a@b>", "no_statement"),
        ("Make add work\n\n    return  sum( [a,b] )", "leaks"),
        ("Use `sum([a, b])` when adding", "leaks"),
        ("修复加法错误", ""),
        ("add() does `return a - b`, and `calc.add(2, 3) == 5` must hold", ""),
    ],
)
def test_a_message_must_say_something_and_not_the_fix(repository, message, expected):
    parts, needed = mined(repository, FIX)
    message = statements.message_of([Commit("", (), "", message)])
    if expected:
        assert why(statements.from_message, message, parts, needed) == expected
    else:
        assert statements.from_message(message, parts, needed) == message


def test_a_models_draft_goes_back_until_it_has_the_names_and_not_the_fix(repository):
    parts, needed = mined(repository, FEATURE)
    good = "Add halve(). For an odd number it says 'cannot halve the odd 3'. load() should take text."
    code = (
        "\nremainder = number % 2\nreturn number // 2\n"
        + 'raise ValueError(f"cannot halve the odd {number}")'
    )
    texts = ["Add halve().", good + code, good, "FAIR"]
    model, replies = Scripted(*map(Reply, texts)), []
    assert statements.from_model(model, "Halve", parts, needed, replies) == good and len(replies) == 4
    lacks, quotes = (turn.text for turn in model.requests[2].turns[2::2])
    assert "`cannot halve the odd`, `text`" in lacks and "quotes the fix" in quotes
    for script, expected in [
        ([Reply("Add halve().")] * 3, "no_statement"),
        ([Reply(good, stop="length")] * 3, "no_statement"),
        ([Reply(good), Reply("Not FAIR. LEAKS: it says how.")] * 3, "leaks"),
    ]:
        assert why(statements.from_model, Scripted(*script), "Halve", parts, needed, []) == expected


def test_of_tests_that_could_not_be_compiled_only_the_changed_ones_count():
    after = {
        ".::TestOld": "PASSED",
        ".::TestNew": "PASSED",
        ".::TestNew/a": "PASSED",
        ".::TestNewer": "SKIPPED",
    }
    assert fixed_tests({}, after, {"TestNew"}) == [".::TestNew", ".::TestNew/a"]
    assert fixed_tests({}, after, {"BenchmarkNew"}) == []
    assert fixed_tests({".::TestOld": "FAILED", ".::TestNew": "PASSED"}, after, set()) == [".::TestOld"]


def test_a_shallow_and_dirty_clone_is_copied_as_its_commit_has_it(repository, tmp_path):
    repository.commit("Start", START)
    repository.commit("Second", {"README.md": "2\n"})
    repository.git("tag", "v1")
    repository.git("config", "i18n.commitEncoding", "latin1")
    head = repository.commit(b"Gr\xf6\xdfe", FIX)
    repository.git("clone", "-q", "--depth=2", repository.path.as_uri(), clone := tmp_path / "clone")
    (clone / "calc.py").write_text("unfinished")
    (clone / "notes.txt").write_text("private")
    history = open_history(clone)
    assert history.has_uncommitted_work()
    assert [(each.message, len(each.parents)) for each in history.commits(head)] == [
        ("Größe", 1),
        ("Second", 0),
    ]
    assert history.copy_to(copy := tmp_path / "copy") == head
    assert "sum(" in (copy / "calc.py").read_text() and not (copy / "notes.txt").exists()
    assert repository.git("-C", copy, "describe", "--tags").startswith("v1-1-")
    with pytest.raises(SetupError, match="is inside the repository"):
        open_history(clone / "tests")


def test_a_folder_keeps_its_rows_and_refuses_other_values_once_it_has_any(tmp_path):
    folder = MineFolder(tmp_path)
    folder.begin(Source("abc", "python:3", "", "pytset", "/repo"))
    folder.write_commits([Mined("abc", why="never_passes")])
    folder.begin(source := Source("abc", "python:3", "", "pytest", "/repo"))
    assert folder.commits() == {}
    folder.tasks_file.write_text(edited := '{"instance_id":"a", "problem_statement": "Édité"}\n')
    folder.add_rows([{"instance_id": "a"}, {"instance_id": "b"}])
    assert folder.tasks_file.read_text() == edited + '{"instance_id": "b"}\n'
    folder.begin(source)
    with pytest.raises(SetupError, match="mined with --test 'pytest'"):
        folder.begin(Source("abc", "python:3", "", "tox", "/repo"))
    folder.info_file.unlink()
    with pytest.raises(SetupError, match="was not mined"):
        folder.source()
