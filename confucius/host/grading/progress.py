"""How far a patch got: the tests that it fixed and broke, beside those of the unchanged code."""

from dataclasses import dataclass, replace

from confucius.host import diffs
from confucius.host.grading import outcomes
from confucius.host.grading.reference import Reference
from confucius.host.grading.runs import Run
from confucius.host.store.task import Grade


@dataclass(frozen=True)
class Goal:
    """The tests that a task wants fixed, and those that it wants kept. They are the same for all its rollouts."""

    reference: Reference
    to_fix: frozenset[str]
    to_keep: frozenset[str]

    @classmethod
    def of(cls, reference: Reference) -> "Goal":
        grading = reference.task.grading
        theirs = outcomes.statuses(reference.run, grading)
        if grading.fail_to_pass:
            kept = (name for name in grading.pass_to_pass if theirs[name] == "PASSED")
            return cls(reference, frozenset(grading.fail_to_pass), frozenset(kept))
        # A verifier that gives the reward may count its tests in any way.
        if not reference.run.statuses or reference.run.result.reward is not None:
            return cls(reference, frozenset(), frozenset())
        before = outcomes.statuses(reference.baseline, grading)
        if not reference.has_answer:
            failed = frozenset(name for name, status in before.items() if status in outcomes.FAILED)
            return cls(reference, failed, _passed(before))
        golds_own = diffs.touched(grading.gold_patch)
        wanted = {
            name for name in _passed(theirs) if name in before or name.partition("::")[0] not in golds_own
        }
        return cls(reference, frozenset(wanted - _passed(before)), _passed(before) & wanted)

    def unmet(self, grade: Grade) -> Grade:
        """With the counts of a patch that changed nothing, or that cheated."""
        return self._with(grade, 0, 0)

    def counted(self, grade: Grade, run: Run) -> Grade:
        grading = self.reference.task.grading
        passed = _passed(outcomes.statuses(run, grading))
        if grade.reward >= 1 and (grading.fail_to_pass or self.reference.has_answer):
            return self._with(
                grade, len(self.to_fix), 0
            )  # a test may pass under another name, or by its absence
        if fixed := self.to_fix & passed:  # a row can list a test that never failed
            fixed -= _passed(outcomes.statuses(self.reference.baseline, grading))
        return self._with(grade, len(fixed), 0 if grade.reward >= 1 else len(self.to_keep - passed))

    def _with(self, grade: Grade, fixed: int, broken: int) -> Grade:
        if not self.to_fix:
            return grade
        return replace(grade, tests_fixed=fixed, tests_to_fix=len(self.to_fix), tests_broken=broken)


def _passed(statuses: dict[str, str]) -> frozenset[str]:
    return frozenset(name for name, status in statuses.items() if status == "PASSED")
