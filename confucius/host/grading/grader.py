"""A patch's two verdicts: the dataset's official one, and a strict one that is harder to cheat."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Unpack

from confucius.errors import InfrastructureError, SetupError
from confucius.host import diffs
from confucius.host.engines import Box
from confucius.host.grading import flags, in_place, network
from confucius.host.grading.runs import GradingOptions, Look, Run, Runs
from confucius.host.grading.scrutiny import outcomes_of, scrutinise
from confucius.host.grading.separation import Evidence, Rules, without_test_changes
from confucius.host.store.task import Grade, Task
from confucius.host.tasks.formats import format_of
from confucius.host.testrun.lent_git import LacksGit
from confucius.host.testrun.trial import Trial, TrialResult

__all__ = ["GradingOptions", "grade", "grade_empty", "grade_gold", "grade_in_place"]


def grade(task: Task, patch: str, **options: Unpack[GradingOptions]) -> Grade:
    """Runs the tests afresh on every call, from any thread.

    Whatever the patch causes is a grade. A fault of the engine's or ours raises InfrastructureError, and a
    task that no patch could pass raises SetupError.
    """
    grader = _Grader(task, options)
    if task.grade_in == "place":
        _warn_of_patch_only()
        grader.flags.add(flags.PATCH_ONLY)
    if not (patch := diffs.tidy(patch)):
        return Grade(False, 0, "empty_patch", "The patch is empty.", flags=tuple(grader.flags))
    return grader.grade(patch)


def grade_in_place(
    task: Task, box: Box, patch: str, workspace: Path, **options: Unpack[GradingOptions]
) -> Grade:
    """Tests the container that the agent has left. `patch` only tells which tests the agent changed."""
    grader = _Grader(task, options)
    with in_place.running(box, workspace) as box:
        return grader.grade_in_place(box, diffs.tidy(patch), workspace)


def grade_gold(task: Task, **options: Unpack[GradingOptions]) -> Grade:
    """Grades the task's own answer. A sound task is resolved."""
    grader = _Grader(task, options)
    if not grader.runs.has_gold:
        raise SetupError(f"Task {task.id} has no gold patch. Give it a patch field, or a solution/solve.sh.")
    run = grader.runs.gold(grader.starts_online(""), "official")
    if grader.may_go_online and run.failed_offline:
        run = grader.runs.gold(True, "official")
    grader.require_results(run, is_reference=True)
    return grader.as_grade(run, run.result, {} if run.passed else None)


def grade_empty(task: Task, **options: Unpack[GradingOptions]) -> Grade:
    """Runs the tests with nothing changed. A sound task is not resolved."""
    grader = _Grader(task, options)
    run = grader.official("")
    return grader.as_grade(run, run.result, None)


_FINISHED = ("resolved", "tests_failed", "no_test_results")  # as opposed to meeting a limit
_RUNNERS = (
    r"(pytest|py\.test|python[\d.]*|nosetests|tox|uv|go|node|npm|npx|yarn|jest|make|cargo|mvn|ruby|php)"
)
_NO_RUNNER = re.compile(rf"\b{_RUNNERS}: (command )?not found|: No module named '?(pytest|nose|tox)\b")
_NO_TESTS = re.compile(
    r": (command )?not found$|file or directory not found|no tests ran|No such file or directory$", re.M
)


class _Grader:
    def __init__(self, task: Task, options: GradingOptions) -> None:
        self.task, self.grading, self.format = task, task.grading, format_of(task)
        if not self.format.is_gradable(task):
            raise SetupError(f"Task {task.id} was loaded without its tests. Call make_gradable first.")
        self.format.check(task)
        self.started = time.monotonic()
        self.runs = Runs(task, options)
        self.flags: set[str] = set()
        self.network = options.get("network")
        may_choose = self.grading.network is None or (
            self.format.official_network and not self.grading.offline
        )
        self.may_go_online = self.network is None and may_choose

    def grade(self, patch: str) -> Grade:
        evidence = Evidence()
        official = self.official(patch, self._looks(patch, evidence))
        evidence.collected = official.witnessed.collected
        source, undone = without_test_changes(patch, self.grading, evidence)
        run, result = self._without_tests(official, patch, source, undone)
        unearned = None
        if result.passed:
            result, unearned = scrutinise(self.runs, run, source)
        if self.runs.changed_its_verdict(patch, official):
            self.flags.add(flags.FLAKY)
        tests = (evidence.texts[path] for path in evidence.collected & evidence.texts.keys())
        self.flags |= flags.of_patch(source, self.task, tests)
        disagreement = ""
        if official.passed != result.passed:
            disagreement = (
                result.detail or f"The tests pass only without the patch's changes to {_listed(undone)}."
            )
            if flags.FLAKY in self.flags and result is run.result:
                disagreement = _FLAKY
        objection = self.format.objection(self.task, official.result) if official.passed else ""
        if objection:
            disagreement = objection if result.passed else ""
        grade, resolved = self.as_grade(run, result, unearned), official.passed and not objection
        return replace(grade, resolved=resolved, undone=undone, disagreement=disagreement)

    def grade_in_place(self, box: Box, patch: str, workspace: Path) -> Grade:
        """The tests can run only once there, so the agent's changes to them are undone first."""
        evidence, archive, source, undone = Evidence(), b"", patch, tuple[str, ...]()
        paths = diffs.touched(self.grading.test_patch)
        strict = self.format.by_exit_status  # a verifier that gives the reward itself has the last word

        def take_originals(fresh: Trial) -> None:
            nonlocal archive, source, undone
            for look in self._looks(patch, evidence):
                fresh.look(*look)
            fresh.require("tar")
            _ = fresh.box  # which runs those steps
            source, undone = without_test_changes(patch, self.grading, evidence)
            paths.update(undone)
            archive = in_place.originals(fresh, paths)

        def prepare(trial: Trial) -> str:
            if not strict:
                return ""
            in_place.lend_git(trial, workspace)
            in_place.restore(trial, paths, archive)
            return diffs.join(each for each in diffs.split(source) if paths.intersection(each.paths))

        if strict:
            self.runs.visit(take_originals)
        run = self._in_place(box, prepare)
        self.require_results(replace(run, online=self.task.network), is_reference=False)
        result, unearned = scrutinise(self.runs, run, source) if strict and run.passed else (run.result, None)
        self.flags |= flags.of_patch(source, self.task)
        disagreement = "" if run.passed == result.passed else result.detail
        grade = self.as_grade(run, result, unearned)
        return replace(grade, resolved=run.passed, undone=undone, disagreement=disagreement)

    def _in_place(self, box: Box, prepare: Callable[[Trial], str]) -> Run:
        """Wrecking the container must not be a way round a zero."""
        with suppress(SetupError, InfrastructureError, LacksGit):
            return self.runs.in_place(box, prepare)
        try:  # once more, in case the fault was the engine's
            return self.runs.in_place(box, prepare)
        except (SetupError, InfrastructureError, LacksGit) as error:
            if not box.state().running or box.was_signalled():
                raise InfrastructureError(
                    f"The container of {self.task.id} was stopped from outside."
                ) from error
            if isinstance(error, InfrastructureError) and in_place.is_sound(box):
                raise
            self.runs.gold(self.task.network)  # it raises if a fresh container fails too
            return Run(
                TrialResult("no_test_results", f"The agent left its container unfit for tests. {error}")
            )

    def as_grade(self, run: Run, result: TrialResult, unearned: dict[str, str] | None) -> Grade:
        tests = outcomes_of(self.runs, run)
        is_credible = result.reason not in ("forged_results", "downloaded")
        passed, total = tests.count(unearned) if is_credible else (None, None)
        failing = result.failing
        if not failing and not result.passed:
            failing = tuple(name for name, status in tests.statuses.items() if status in ("FAILED", "ERROR"))
        return Grade(
            result.passed and not self.format.objection(self.task, result),
            int(result.passed) if result.reward is None else result.reward,
            result.reason,
            result.detail,
            failing,
            seconds=round(time.monotonic() - self.started, 3),
            tests_passed=passed,
            tests_total=total,
            flags=tuple(sorted(self.flags)),
        )

    def starts_online(self, patch: str) -> bool:
        if self.network is not None:
            return self.network
        if self.grading.network or not self.may_go_online:
            return bool(self.grading.network)
        if self.format.official_network and network.rebuilds(self.task, patch):
            return True
        known = self.runs.known_reference(False)
        return bool(known and known.failed_offline)

    def official(self, patch: str, looks: Sequence[Look] = ()) -> Run:
        run = self.runs.run(patch, self.starts_online(patch), "official", looks)
        if self.may_go_online and run.failed_offline:
            # Where the official grader is online, even a patch that cheats must get its verdict.
            for_the_patch = self.format.official_network and network.may_need(patch, self.task)
            if for_the_patch or self.runs.reference(False).failed_offline:
                run = self.runs.run(patch, True, "official")
        self.require_results(run, is_reference=not patch and not self.runs.has_gold)
        return run

    def require_results(self, run: Run, is_reference: bool) -> None:
        """Raises SetupError if no test ran, and the patch is not to blame."""
        if not self._tested_nothing(run):
            return
        reference = run if is_reference else self.runs.reference(run.online)
        if self._tested_nothing(reference):
            raise SetupError(
                f"Task {self.task.id} cannot be graded: no test runs, even "
                f"{'with its own answer' if self.runs.has_gold else 'without the patch'}. "
                f"{reference.result.detail.rstrip('.')}. Correct the task or its image."
            )

    def _tested_nothing(self, run: Run) -> bool:
        """Without a gold patch, a missing file or result may be the very thing to fix."""
        if run.result.reason == "no_test_results":
            return self.format.must_give_results or self.runs.has_gold or bool(_NO_RUNNER.search(run.output))
        if run.result.reason != "tests_failed" or not self.format.by_exit_status or run.witnessed.tests:
            return False
        return bool(_NO_RUNNER.search(run.output) or (self.runs.has_gold and _NO_TESTS.search(run.output)))

    def _looks(self, patch: str, evidence: Evidence) -> list[Look]:
        rules = Rules(patch, self.grading, evidence)
        looks = [
            (rules.script_for_texts(), evidence.take_texts),
            (rules.script_for_mentions(), evidence.take_mentions),
        ]
        return [look for look in looks if look[0]]

    def _without_tests(
        self, official: Run, patch: str, source: str, undone: Sequence[str]
    ) -> tuple[Run, TrialResult]:
        """The run that the strict verdict rests on, and its result."""
        worth_it = official.passed or (source and official.result.reason != "patch_does_not_apply")
        if source == patch or not worth_it or (source and _had_no_effect(patch, undone, official)):
            return official, official.result
        run = self.runs.run(source, official.online, "strict") if source else Run(TrialResult("empty_patch"))
        if source and run.passed != official.passed and official.result.reason in _FINISHED:
            repeats = ((source, run), (patch, official))
            if any(self.runs.run(each, was.online).passed != was.passed for each, was in repeats):
                self.flags.add(flags.FLAKY)
                return run, run.result
        if official.passed and not run.passed:
            detail = f"The tests pass only with the patch's changes to {_listed(undone)}."
            return run, TrialResult("changed_tests", detail, run.result.failing)
        return run, run.result


@cache
def _warn_of_patch_only() -> None:
    logging.getLogger(__name__).warning(
        "Some of these tasks are meant to be graded in the agent's own container. "
        "Only their patches are graded now, so the verdict can differ."
    )


_FLAKY = "The same patch both passed and failed, so the tests are flaky."


def _had_no_effect(patch: str, undone: Sequence[str], official: Run) -> bool:
    """Whether every change that was left out was overwritten, or is a Python test that nothing loaded."""
    seen = official.witnessed

    def was_unused(path: PurePosixPath) -> bool:
        is_test_module = path.match("test*.py") or path.match("*_test.py")
        watched = seen.loaded and not seen.unfinished
        return bool(is_test_module and watched and str(path) not in seen.loaded and not is_run(path))

    def is_run(path: PurePosixPath) -> bool:
        output = official.output.split(">>>>> Start Test Output", 1)[-1]
        return bool(re.search(rf"\b{re.escape(path.stem)}\b", output))

    changes = diffs.split(patch)
    # Text outside the hunks may have been applied too, and a deleted test is not loaded either.
    if diffs.join(changes) != patch:
        return False
    new = {path for change in changes if change.new for path in change.paths}
    return all(
        path in official.result.restored or (path in new and was_unused(PurePosixPath(path)))
        for path in undone
    )


def _listed(paths: Sequence[str]) -> str:
    listed = ", ".join(paths[:5]) + (f" and {len(paths) - 5} more" if paths[5:] else "")
    return listed or "text outside the patch's hunks"
