import random

import pytest

from confucius.errors import SetupError
from confucius.host.store.task import Grading, Task
from confucius.host.tuning.leaks import particular, withheld
from confucius.host.tuning.split import divide
from tests.support.tasks import diff

TEMPLATE = (
    "Thank you for your report. Please say what you expected, what happened, and which version you have.\n"
)


def task(number, statement=None, **grading):
    words = random.Random(number).choices([f"word{each}" for each in range(500)], k=12)
    return Task(
        f"task-{number}", statement or TEMPLATE + " ".join(words), "image", Grading("command", **grading)
    )


def test_the_latest_tasks_are_held_out_in_whatever_order_they_come():
    tasks, depths = (
        [task(number) for number in range(20)],
        {f"task-{number}": 3 * number for number in range(20)},
    )
    names = list(depths)
    assert divide(tasks[::-1], depths) == {
        "training": names[:7],
        "validation": names[7:12],
        "held-out": names[12:],
    }
    assert divide(tasks[::-1], {}) == divide(tasks, {}) != divide(tasks, depths)


def test_near_duplicates_are_never_on_two_sides():
    before, after = "def f(x):\n    return x + 1\n", "def f(x):\n    return abs(x) + 1\n"
    for seed in range(0, 2000, 100):
        reworded = [task(seed), task(seed + 1, task(seed).prompt.upper() + " Again!")]
        reverted = [
            task(seed + 2, gold_patch=diff("f.py", after, before)),
            task(seed + 3, gold_patch=diff("f.py", before, after)),
        ]
        split = divide([*reworded, *reverted, *map(task, range(seed + 4, seed + 20))], {})
        for pair in (reworded, reverted):
            parts = [part for part, names in split.items() for each in pair if each.id in names]
            assert parts in (["training", "training"], ["validation"], ["held-out"])


def test_copies_do_not_make_up_for_too_few_tasks():
    with pytest.raises(SetupError, match="there are 3, counting near duplicates among the 40 as one"):
        divide([task(0), task(1), *(task(number, "The same.") for number in range(2, 40))], {})


def test_a_trace_loses_fixes_hidden_tests_and_unseen_statements_and_keeps_the_rest(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/check.py").write_text("assert total(basket) == 4711\n")
    tests = "import unittest\nclass A(unittest.TestCase):\n  def test_empty(self):\n    self.assertEqual(parse(''), 0)\n"
    tasks = [
        task(
            0,
            "Please repair the parser.",
            gold_patch=diff("a.py", "total += int(count)\nreturn x\n", "pass\n"),
        ),
        task(
            1,
            "The lexer drops every tab.",
            test_patch=diff("t.py", tests),
            fail_to_pass=("test_all.py::test_ab",),
        ),
        task(2, test_patch=diff("u.py", "import unittest\n"), folder=str(tmp_path)),
    ]
    finder = withheld(tasks, {"task-0"})
    kept = "Please repair the parser.\nimport unittest\nreturn x\npytest test_all.py\n"
    assert finder.replaced(kept, "~") == kept
    trace = (
        "12\ttotal+=int( count )\nPASSED test_all.py::test_ab test_empty\n+ self.assertEqual(parse(''), 0)\n"
    )
    trace += "3f2a The lexer\n drops every tab\nassert total(basket) == 4711"
    assert finder.replaced(trace, "~") == "12\t~ )\nPASSED test_all.py::~ ~\n+ ~)\n3f2a ~\n~"


def test_what_most_tasks_say_is_not_memorising():
    finder = particular({each.id: each.prompt.splitlines() for each in map(task, range(5))})
    assert not list(finder.spans(TEMPLATE))
    assert list(finder.spans("If you read: " + task(3).prompt[-70:]))
