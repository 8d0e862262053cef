"""Whether each test really ran and passed, where the official verdict is content with less."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from confucius.host import diffs
from confucius.host.grading.reference import Reference
from confucius.host.grading.runs import Run
from confucius.host.store.task import Grading

FAILED = ("FAILED", "ERROR")

_RAN = ("PASSED", *FAILED)
_WORDS = {"SKIPPED": "was skipped", "XFAIL": "was marked as expected to fail", "ABSENT": "did not run"}


def statuses(run: Run, grading: Grading) -> dict[str, str]:
    """The status of each test that counts."""
    names = grading.fail_to_pass + grading.pass_to_pass
    return {name: _status(name, run.result.tests) for name in names} if names else run.statuses


def unearned(run: Run, reference: Reference, patched: Collection[str]) -> dict[str, str]:
    """The tests of a passing run that did not pass, and should have."""
    grading = reference.task.grading
    mine, theirs = statuses(run, grading), statuses(reference.run, grading)
    doubtful = {name: status for name, status in mine.items() if status != "PASSED"}
    if reference.has_answer:
        # The source may name a test's cases.
        passing = {_function(name) for name in theirs} - {
            _function(name) for name in theirs if theirs[name] != "PASSED"
        }
        refused = {
            name: status
            for name, status in doubtful.items()
            if theirs.get(name) == "PASSED" or _function(name) in passing
        }
    else:
        refused = _beside_unchanged(doubtful, mine, theirs, grading)
    if not grading.fail_to_pass + grading.pass_to_pass:
        refused |= dict.fromkeys(_vanished(run, reference, patched), "ABSENT")
    return refused


def count(
    tests: Mapping[str, str], grading: Grading, failing: Mapping[str, str] | None
) -> tuple[int, int] | tuple[None, None]:
    """Tests passed, and tests in all. `failing` is None unless the other doubtful ones were excused."""
    passed = sum(status == "PASSED" for status in tests.values())
    if failing is not None:
        total = passed + len(failing)
    else:
        total = sum(bool(grading.fail_to_pass) or status != "ABSENT" for status in tests.values())
    return (passed, total) if total else (None, None)


def describe(unearned: Mapping[str, str]) -> str:
    name, status = next(iter(unearned.items()))
    others = f", and {len(unearned) - 1} more did not pass" if len(unearned) > 1 else ""
    return f"{name} {_WORDS.get(status, 'failed')}{others}."


def _beside_unchanged(
    doubtful: Mapping[str, str], mine: Mapping[str, str], before: Mapping[str, str], grading: Grading
) -> dict[str, str]:
    """The doubtful tests that had to be fixed, or that ran before the patch."""
    ran = {part for name, status in before.items() if status in _RAN for part in _function(name).split("::")}
    improved = any(status == "PASSED" and before.get(name) in FAILED for name, status in mine.items())

    def is_excused(name: str, status: str) -> bool:
        if name in grading.fail_to_pass:
            return grading.eval_type == "fail_only" and status == "ABSENT"
        if status in FAILED:
            return improved and before.get(name) == status
        return before.get(name) == status or _function(name).split("::")[-1] not in ran

    return {name: status for name, status in doubtful.items() if not is_excused(name, status)}


def _vanished(run: Run, reference: Reference, patched: Collection[str]) -> list[str]:
    """The tests that the reference runs, and that are not the gold patch's own."""
    mine, wanted = run.statuses, ("PASSED",) if reference.has_answer else _RAN
    changed = {*patched, *diffs.touched(reference.task.grading.gold_patch)}
    missing = [
        name
        for name, status in reference.run.statuses.items()
        if status in wanted and name not in mine and name.partition("::")[0] not in changed
    ]
    if not missing:
        return []
    before = reference.baseline.statuses
    if reference.run.reported:  # these names hold module paths and values, which an honest patch may change
        fewest = min(len(before), len(reference.run.reported))
        return missing if len(mine) < fewest else []
    cases = [Counter(map(_function, each)) for each in (mine, reference.run.statuses, before)]

    def is_lost(name: str) -> bool:
        if "::" not in name:  # a file that could not be loaded, or a doctest
            stem = re.sub(r"\.(py|[jt]sx?)$", "", name).replace("/", ".").rpartition(".")[2]
            return before.get(name) == "ERROR" and not any(
                stem in each for each in mine if mine[each] == "PASSED"
            )
        now, theirs, earlier = (each[_function(name)] for each in cases)
        return name in before or now < min(theirs, earlier or 1)

    return list(filter(is_lost, missing))


def _status(name: str, tests: Mapping[str, str]) -> str:
    """SWE-bench cuts some names off inside their brackets. Such a name stands for all that start with it."""
    if name in tests or name.count("[") <= name.count("]"):
        return tests.get(name, "ABSENT")
    found = [status for each, status in tests.items() if each.startswith(name)] or ["ABSENT"]
    return next((status for status in found if status != "PASSED"), "PASSED")


def _function(name: str) -> str:
    return name.partition("[")[0]
