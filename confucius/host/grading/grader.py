"""A patch's two verdicts: the dataset's official one, and a strict one that experiments decide."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Unpack

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.engines import Box
from confucius.host.grading import flags, in_place, network, outcomes
from confucius.host.grading.artifacts import ARCHIVE, Collected
from confucius.host.grading.control import Attempt, Control
from confucius.host.grading.products import without_products
from confucius.host.grading.progress import Goal
from confucius.host.grading.reference import BrokenTask, Reference, is_the_answer
from confucius.host.grading.roles import Evidence, Roles
from confucius.host.grading.runs import GradingOptions, Look, Run
from confucius.host.grading.scrutiny import cheat_in, scrutinise
from confucius.host.grading.separate import Apart, SeparateRuns, collect, runs_of
from confucius.host.grading.separation import without_test_changes
from confucius.host.grading.targets import Targets
from confucius.host.store.extras import NO_EXTRAS, Extras
from confucius.host.store.flags import FLAKY, PATCH_ONLY, FlagEvidence
from confucius.host.store.task import ControlResult, Grade, Task
from confucius.host.tasks.formats import format_of
from confucius.host.tasks.formats.harbor.collecting import Collector
from confucius.host.testrun.hook import Hook
from confucius.host.testrun.trial import START, TrialResult, printed
from confucius.host.threads import cached_property

__all__ = ["BrokenTask", "GradingOptions", "grade", "grade_empty", "grade_gold", "grade_in_place"]

_FINISHED = ("resolved", "tests_failed", "no_test_results")  # as opposed to meeting a limit
_FALSE_RESULTS = ("forged_results", "downloaded", "knows_of_tests")
_OVERWRITTEN = "Something other than the tests wrote over their reward."
_FLAKY = "The same patch both passed and failed, so the tests are flaky."


def grade(task: Task, patch: str, extras: Extras = NO_EXTRAS, **options: Unpack[GradingOptions]) -> Grade:
    """Runs the patch's tests afresh on every call, from any thread.

    Whatever the patch causes is a grade. A fault of the engine's or ours raises InfrastructureError, and a
    task that no patch could pass raises SetupError.
    """
    grader = _Grader(task, options)
    if task.grade_in == "place":
        _warn_of_patch_only()
        grader.flags[PATCH_ONLY] = FlagEvidence("The agent's container was gone when it was graded.")
    return grader.grade(diffs.tidy(patch), extras)


def grade_in_place(
    task: Task, box: Box, patch: str, workspace: Path, **options: Unpack[GradingOptions]
) -> Grade:
    """Tests the container that the agent has left. `patch` only tells which tests the agent changed."""
    grader = _Grader(task, options)
    runs, engine, agents = grader.runs, options["engine"], box
    with in_place.running(engine, box, workspace) as box:
        age = 0.0 if box is agents else time.monotonic() - grader.started
        # Only if a command needs it, since the agent's jobs get the network too.
        if task.grading.collect and task.start.network is not None and box is agents:
            box.set_network(task.start.network)
        is_done_with = isinstance(runs, SeparateRuns) and not task.goes_on
        handed = collect(Collector(engine, task, box, agents.services), may_stop=is_done_with)
        if isinstance(handed, Collected) and (archive := handed.archive()):
            runs.save_file(ARCHIVE, archive)
        if isinstance(runs, SeparateRuns):
            return grader.grade_in_place(Apart(runs, handed, runs.tests_online(False)), diffs.tidy(patch))
        if box is agents:
            box.set_network(runs.tests_online(task.network))
        return grader.grade_in_place(in_place.Place(grader.reference, box, age), diffs.tidy(patch))


def grade_gold(task: Task, **options: Unpack[GradingOptions]) -> Grade:
    """Runs the task's own answer afresh. A sound task is resolved."""
    grader = _Grader(task, options)
    if not grader.runs.has_gold:
        raise SetupError(f"Task {task.id} has no gold patch. Give it a patch field, or a solution/solve.sh.")
    if grader.reference.tested_nothing(run := grader.reference.make("official")):
        grader.reference.require_sound(run)
    return grader.as_grade(run, run.result, {} if run.passed else None)


def grade_empty(task: Task, **options: Unpack[GradingOptions]) -> Grade:
    """Runs the tests with nothing changed. A sound task is not resolved."""
    grader = _Grader(task, options)
    if grader.reference.tested_nothing(run := grader.official("", Hook(), ())):
        grader.reference.require_sound()
    return grader.as_grade(run, run.result, None)


class _Grader:
    def __init__(self, task: Task, options: GradingOptions) -> None:
        self.task, self.grading, self.format = task, task.grading, format_of(task)
        if not self.format.is_gradable(task):
            raise SetupError(f"Task {task.id} was loaded without its tests. Call make_gradable first.")
        if task.steps and not task.grading.step:
            raise SetupError(
                f"Task {task.id} has steps, and each is graded as it ends. No patch can be graded."
            )
        self.format.check(task)
        self.started = time.monotonic()
        self.runs = runs_of(task, options)
        self.reference = Reference(self.runs)
        self.flags: flags.Flags = {}
        self.control: ControlResult | None = None

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.reference.run.texts, set(self.reference.run.witnessed.collected))

    def grade(self, patch: str, extras: Extras) -> Grade:
        roles = Roles(patch + extras.diff, self.grading, self.evidence)
        hook = self._hook(roles)
        try:
            self.reference.require_sound()
        except BrokenTask as broken:
            if not self.format.by_exit_status:
                broken.resolved = self._official_verdict(self.official(patch, hook, ()) if patch else None)
            raise
        if not patch and not extras:
            return self._of_nothing()
        if (official := self.reference.made_now) and not extras and is_the_answer(patch, self.runs):
            self.runs.save("official", official.output)
        else:
            again = partial(self.official, patch, hook, ())
            official = self.reference.in_time(self.official(patch, hook, roles.looks()), again)
            official = self.reference.once_started(official, again)
        self.evidence.collected.update(official.witnessed.collected)
        for work in (
            extras,
            NO_EXTRAS,
        ):  # a setup may write another .env each time, which they then do not fit
            roles = Roles(without_products(patch + work.diff, self.task), self.grading, self.evidence)
            source, undone = without_test_changes(roles)
            self.runs.rest = work.without([*undone, *filter(roles.is_test, work.paths)]).script()
            run, result = self._without_tests(official, patch, source, undone, hook)
            if not (work.diff and run.result.reason == "patch_does_not_apply"):
                break

        def attempt(files: Mapping[str, str]) -> Run:
            return self.runs.strictly(source, run.online, "control", Hook(files))

        unearned = None
        if result.passed:
            result, unearned = self._earned(run, source, roles, attempt)
        if result.passed and run.online and (cause := network.download(run, self.reference, source)):
            result = TrialResult("downloaded", f"The tests pass only online{cause}.")
        disagreement = ""
        if official.result.passed_officially != result.passed:
            disagreement = result.detail or _why_only_strictly(undone, extras)
            if FLAKY in self.flags and result is run.result:
                disagreement = _FLAKY
        objection = self.format.objection(self.task, official.result) if official.passed else ""
        if objection:
            disagreement = objection if result.passed else ""
        resolved = bool(patch) and official.result.passed_officially and not objection
        return self._whole(self.as_grade(run, result, unearned), run, resolved, source, undone, disagreement)

    def grade_in_place(self, place: in_place.Place | Apart, patch: str) -> Grade:
        """The agent's changes to the tests are undone first, since the container cannot be had twice."""
        roles = Roles(patch, self.grading, self.evidence)
        source, undone = patch, tuple[str, ...]()
        # A verifier that gives the reward brings its own tests.
        if self.format.by_exit_status and isinstance(place, in_place.Place):
            source, undone = place.undo_tests(roles)
        run = place.run("official", hook := self._hook(roles))
        try:
            self.reference.require_sound()
            run = self.reference.once_started(run, lambda: place.run("official", hook))
            strict = place.strictly(run, hook)
        except BrokenTask as broken:
            broken.resolved = None if self.format.by_exit_status else self._official_verdict(run)
            raise
        result, unearned, resolved = strict.result, None, run.result.passed_officially
        if strict.passed:
            result, unearned = self._earned(strict, source, roles, place.control)
        place.finish()
        disagreement = "" if resolved == result.passed else result.detail or _OVERWRITTEN
        return self._whole(
            self.as_grade(strict, result, unearned), strict, resolved, source, undone, disagreement
        )

    def official(self, patch: str, hook: Hook, looks: Sequence[Look]) -> Run:
        reference, may_go_online = self.reference, self.reference.may_go_online
        is_official_online = may_go_online and self.format.official_network
        online = reference.run.online or (is_official_online and bool(network.build_for(self.task, patch)))
        run = self.runs.officially(patch, online, "official", hook, looks)
        # Where the official grader is online, even a patch that cheats must get its verdict.
        if is_official_online and run.failed_offline and network.may_need(patch, self.task):
            run = self.runs.officially(patch, True, "official", hook)
        return run

    def as_grade(self, run: Run, result: TrialResult, unearned: dict[str, str] | None) -> Grade:
        tests = outcomes.statuses(run, self.grading)
        is_credible = result.reason not in _FALSE_RESULTS
        passed, total = outcomes.count(tests, self.grading, unearned) if is_credible else (None, None)
        failing = result.failing
        if not failing and not result.passed:
            failing = tuple(name for name, status in tests.items() if status in outcomes.FAILED)
        return Grade(
            result.passed and not self.format.objection(self.task, result),
            result.score,
            result.reason,
            result.detail,
            failing,
            seconds=round(time.monotonic() - self.started, 3),
            tests_passed=passed,
            tests_total=total,
            control=self.control,
            rewards=run.result.rewards,
        )

    def _of_nothing(self) -> Grade:
        """No test is run. Its counts are the unchanged code's, so that a patch which does nothing has no more."""
        goal = Goal.of(self.reference)
        grade = goal.unmet(Grade(False, 0, "empty_patch", "The patch is empty.")).flagged(self.flags)
        if not goal.to_fix:
            return grade
        return replace(grade, tests_passed=len(goal.to_keep), tests_total=len(goal.to_keep | goal.to_fix))

    def _with_counts(self, grade: Grade, run: Run, source: str) -> Grade:
        goal = Goal.of(self.reference)
        if grade.reason in (*_FALSE_RESULTS, "changed_tests", "empty_patch"):
            return goal.unmet(grade)
        counted = goal.counted(grade, run)
        # Only a pass has been examined so far, and a cheat could leave one test failing.
        if (
            grade.reward < 1
            and counted.tests_fixed
            and cheat_in(run, self.reference, source, self.evidence.texts)
        ):
            return replace(counted, tests_fixed=0)
        return counted

    def _whole(
        self, grade: Grade, run: Run, resolved: bool, source: str, undone: tuple[str, ...], disagreement: str
    ) -> Grade:
        visible = self.evidence.collected - diffs.touched(self.grading.test_patch)
        tests = (text for path, text in self.evidence.tests.items() if path in visible)
        grade = self._with_counts(grade, run, source).flagged(
            self.flags | flags.of_patch(source, self.task, tests)
        )
        reason = "rewarded" if grade.reason == "resolved" and not resolved else grade.reason
        return replace(grade, resolved=resolved, reason=reason, undone=undone, disagreement=disagreement)

    def _official_verdict(self, run: Run | None) -> bool | None:
        if run and run.result.reason == "no_test_results":
            return None
        return bool(run and run.result.passed_officially and not self.format.objection(self.task, run.result))

    def _hook(self, roles: Roles) -> Hook:
        """Reads the tests' files that differ from the reference's, and watches those that are only tests."""
        tests = self.evidence.tests
        read = sorted(tests.keys() & roles.gold.union(*(each.paths for each in roles.changes)))
        watch = [path for path in tests if path.startswith("/") or roles.is_test(path)]
        return Hook(read=printed(read), watch=printed(watch))

    def _earned(
        self, run: Run, source: str, roles: Roles, attempt: Attempt
    ) -> tuple[TrialResult, dict[str, str]]:
        result, unearned = scrutinise(run, self.reference, source, self.evidence.texts)
        if result.passed:
            control = Control(Targets(self.reference, roles, run, source), attempt)
            control.examine()
            self.control = control.result
            if control.accusation:
                result = TrialResult("forged_results", control.accusation)
        return result, unearned

    def _without_tests(
        self, official: Run, patch: str, source: str, undone: Sequence[str], hook: Hook
    ) -> tuple[Run, TrialResult]:
        """The run that the strict verdict rests on, and its result."""
        runs, left_out = self.runs, diffs.touched(patch).difference(diffs.touched(source), undone)
        has_more = bool(runs.rest or diffs.touched(source) - diffs.touched(patch))
        if not (source or has_more or official.passed) or official.result.reason == "patch_does_not_apply":
            return official, official.result
        is_overwritten = not self.format.by_exit_status and runs.beside_hidden_tests(source)[1]
        is_same = source == patch or (source and not left_out and _had_no_effect(patch, undone, official))
        if is_same and not (has_more or is_overwritten):
            return official, official.result
        run = Run(TrialResult("empty_patch"))
        if source or has_more:
            strictly = partial(runs.strictly, source, official.online, "strict", hook)
            run = self.reference.in_time(strictly(), strictly) if official.passed else strictly()
        if source and run.passed != official.passed and official.result.reason in _FINISHED:
            again = runs.strictly(source, run.online), runs.officially(patch, official.online)
            if [each.passed for each in again] != [run.passed, official.passed]:
                self.flags[FLAKY] = FlagEvidence("Two runs of the same tests, in one grade, disagreed.")
                return run, run.result
        if not official.passed or run.passed:
            return run, run.result
        if has_more and not (undone or left_out):
            return run, replace(
                run.result, detail=f"The patch passes, and the whole work does not. {run.result.detail}"
            )
        detail = f"The tests pass only with the patch's changes to {_listed([*undone, *sorted(left_out)])}."
        return run, TrialResult("changed_tests", detail, run.result.failing)


@cache
def _warn_of_patch_only() -> None:
    logging.getLogger(__name__).warning(
        "Some of these tasks are meant to be graded in the agent's own container. "
        "Only their patches are graded now, so the verdict can differ."
    )


def _had_no_effect(patch: str, undone: Sequence[str], official: Run) -> bool:
    """Whether every change that was left out was overwritten, or is a Python test that nothing loaded."""
    seen, output = official.witnessed, official.output.split(START, 1)[-1]

    def was_unused(path: PurePosixPath) -> bool:
        is_test_module = path.match("test*.py") or path.match("*_test.py")
        is_named = re.search(rf"\b{re.escape(path.stem)}\b", output)
        return bool(is_test_module and seen.loaded and str(path) not in seen.loaded and not is_named)

    changes = diffs.split(patch)
    # Text outside the hunks may have been applied too, and a deleted test is not loaded either.
    if diffs.join(changes) != patch:
        return False
    new = {path for change in changes if change.new for path in change.paths}
    return all(
        path in official.result.restored or (path in new and was_unused(PurePosixPath(path)))
        for path in undone
    )


def _why_only_strictly(undone: Sequence[str], extras: Extras) -> str:
    if extras:
        return (
            f"The tests pass only with the work that the patch does not hold: {_listed(list(extras.paths))}."
        )
    if undone:
        return f"The tests pass only without the patch's changes to {_listed(undone)}."
    return "The official procedure fails it for a build product, or overwrites a file of the fix."


def _listed(paths: Sequence[str]) -> str:
    listed = ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if paths[5:] else "")
    return listed or "text outside the patch's hunks"
