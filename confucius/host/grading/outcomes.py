"""Whether each test really ran and passed, where the official verdict is content with less."""

from collections.abc import Mapping
from dataclasses import dataclass

from confucius.host import diffs
from confucius.host.grading.runs import Run
from confucius.host.grading.separation import is_named_like_a_test
from confucius.host.store.task import Grading

_RAN = ("PASSED", "FAILED", "ERROR")
_WORDS = {"SKIPPED": "was skipped", "XFAIL": "was marked as expected to fail", "ABSENT": "did not run"}


@dataclass(frozen=True)
class Outcomes:
    """The status of each test that counts."""

    statuses: Mapping[str, str]
    must_fix: frozenset[str] = frozenset()
    scripts: frozenset[str] = frozenset()  # and files of tests. They stand in for tests, and are not counted

    @classmethod
    def of(cls, run: Run, grading: Grading, by_exit_status: bool) -> "Outcomes":
        if names := grading.fail_to_pass + grading.pass_to_pass:
            return cls(
                {name: status(name, run.result.tests) for name in names}, frozenset(grading.fail_to_pass)
            )
        if by_exit_status:
            seen = run.witnessed
            paths = filter(is_named_like_a_test, diffs.touched(grading.test_patch) | seen.loaded)
            files = {path: "PASSED" if path in seen.collected else "ABSENT" for path in paths}
            return cls(files | seen.scripts | seen.tests, scripts=frozenset(files | seen.scripts))
        return cls(run.result.tests)

    @property
    def doubtful(self) -> dict[str, str]:
        return {name: status for name, status in self.statuses.items() if status != "PASSED"}

    def unearned_beside_gold(self, gold: "Outcomes") -> dict[str, str]:
        """The doubtful tests that the gold patch does pass."""
        # A script or a file that the gold patch's run never met is no test of the task's.
        excused = set(self.scripts) | {
            name.partition("[")[0] for name in gold.doubtful
        }  # the source may name a test's cases
        return {
            name: status
            for name, status in self.doubtful.items()
            if name not in gold.doubtful and (name in gold.statuses or name.partition("[")[0] not in excused)
        }

    def unearned_beside_nothing(self, unpatched: "Outcomes", silent_passes: bool) -> dict[str, str]:
        """The doubtful tests that had to be fixed, or that ran before the patch."""
        before = unpatched.statuses
        ran = {part for name, status in before.items() if status in _RAN for part in _parts(name)}
        improved = any(
            status == "PASSED" and before.get(name) in _RAN[1:] for name, status in self.statuses.items()
        )

        def is_excused(name: str, status: str) -> bool:
            if name in self.must_fix:
                return silent_passes and status == "ABSENT"
            if status in _RAN:
                return improved and before.get(name) == status
            return before.get(name) == status or _parts(name)[-1] not in ran

        return {name: status for name, status in self.doubtful.items() if not is_excused(name, status)}

    def count(self, failing: Mapping[str, str] | None) -> tuple[int, int] | tuple[None, None]:
        """Tests passed, and tests in all. `failing` is None unless the other doubtful ones were excused."""
        tests = {name: status for name, status in self.statuses.items() if name not in self.scripts}
        passed = sum(status == "PASSED" for status in tests.values())
        if failing is not None:
            total = passed + len(failing.keys() & tests.keys())
        else:
            total = sum(bool(self.must_fix) or status != "ABSENT" for status in tests.values())
        return (passed, total) if total else (None, None)


def status(name: str, tests: Mapping[str, str]) -> str:
    """SWE-bench cuts some names off inside their brackets. Such a name stands for all that start with it."""
    if name in tests or name.count("[") <= name.count("]"):
        return tests.get(name, "ABSENT")
    found = [status for each, status in tests.items() if each.startswith(name)] or ["ABSENT"]
    return next((status for status in found if status != "PASSED"), "PASSED")


def describe(unearned: Mapping[str, str]) -> str:
    name, status = next(iter(unearned.items()))
    others = f", and {len(unearned) - 1} more did not pass" if len(unearned) > 1 else ""
    return f"{name} {_WORDS.get(status, 'failed')}{others}."


def _parts(name: str) -> list[str]:
    return name.partition("[")[0].split("::")
