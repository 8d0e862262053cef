"""One job from start to result: the image, the agent, the grade, and retries of each."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from confucius.agent.prompts import DO_A_TASK
from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine, Limits
from confucius.host.engines.disk import GIGABYTE, DiskFull
from confucius.host.engines.limit_watcher import soft_limits
from confucius.host.gateway.gateway import Gateway
from confucius.host.grading import flags, grader
from confucius.host.grading.grader import BrokenTask, GradingOptions
from confucius.host.grading.runs import memory_for
from confucius.host.grading.steps import Steps
from confucius.host.rollout.spec import RolloutSpec, Turn
from confucius.host.schedule.attempts import begin_attempt, with_past
from confucius.host.schedule.image_store import ImageStore
from confucius.host.schedule.job import Job
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import check_in_place, check_steps, with_options
from confucius.host.schedule.unsupported import why_unsupported
from confucius.host.store import notes
from confucius.host.store.extras import Extras
from confucius.host.store.files import write_whole
from confucius.host.store.flags import FLAKY, FlagEvidence
from confucius.host.store.results import CANNOT_GRADE, GRADING_FAILED, RULES, UNSUPPORTED, RolloutResult
from confucius.host.store.run import references_of
from confucius.host.store.task import Grade, Task
from confucius.host.store.variables import masked, with_values
from confucius.host.tasks.start import repo_of
from confucius.settings import Settings
from confucius.text import printable

log = logging.getLogger(__name__)

RUN_LABEL = "confucius.run"
ROLLOUT_LABEL = "confucius.rollout"
ROLE_LABEL = "confucius.role"
GRADING_LABEL = {ROLE_LABEL: "grading"}
# A result's line stays short. The rollout's grade.json names them all.
MOST_FAILING_TESTS = 20


@dataclass(frozen=True)
class Worker:
    """What the jobs on one machine share. Threads may call `run` at once."""

    engine: Engine
    options: Options
    labels: Mapping[str, str]
    workspace: Path | None  # None when only grades are left to make
    gateway: Gateway
    images: ImageStore
    cancellation: Cancellation

    def run(self, job: Job) -> RolloutResult:
        if not job.ungraded and (cause := why_unsupported(job.task, self.options, self.engine)):
            return job.result("failed", UNSUPPORTED, cause)
        job = replace(job, task=with_options(with_values(job.task, job.host_values), self.options, job.agent))
        with self.images.holding(job.task):
            result = job.ungraded or self._roll_out(job)
            if result.status != "failed" and job.grades and (job.ungraded or not result.graded):
                result = self._grade(job, result.without_grade())
            if not result.engine:  # grading it again elsewhere does not change where it ran
                result = replace(result, engine=self.engine.name, soft_limits=soft_limits(self.engine.title))
            went_well = result.base_reward == 1 if job.grades else result.status == "finished"
            if result.container and went_well:  # until the grade, nobody knew whether it was worth keeping
                with suppress(InfrastructureError):
                    self.engine.reap({**self.labels, ROLLOUT_LABEL: job.rollout.name})
                return replace(result, container=None)
            return result

    def _roll_out(self, job: Job) -> RolloutResult:
        for attempt, _ in enumerate(self._attempts()):
            if attempt and self.options.keep:
                with suppress(InfrastructureError):
                    self.engine.reap({**self.labels, ROLLOUT_LABEL: job.rollout.name})
            begin_attempt(job)
            result = self._attempt(job)
            result = replace(result, detail=masked(result.detail, job.task.env))  # it may quote a command
            if result.status != "failed":
                # From here on, a launcher that dies loses only the grade.
                with suppress(OSError):  # the disk may have room again by the end of the grade
                    write_whole(job.rollout.ungraded_file, result.to_line())
                return result
            if result.reason != "infrastructure" or self.cancellation.cancelled or not job.attempt.retry:
                break
            log.warning(
                "%s: attempt %d failed: %s", job.rollout.name, result.attempts, printable(result.detail)
            )
            job = with_past(job, result)
        return replace(result, reason="cancelled") if self.cancellation.cancelled else result

    def _attempt(self, job: Job) -> RolloutResult:
        grades: list[Grade | BrokenTask] = []
        # For a rollout whose replies name none: an episode, or one that a fault ends early.
        version = self.gateway.weights.state.version or job.settings.weights_version
        try:
            check_steps(job.task, self.options, job.agent)
            job = self._with_image(job)
            spec = self._spec(job)
            if job.task.steps:
                steps = Steps(
                    job.task,
                    self._grading_options(job),
                    partial(self._test_step, job) if job.grades else None,
                )
                spec = replace(spec, steps=partial(_turns, job, steps, grades))
            elif job.task.grade_in == "place" and job.grades:
                check_in_place(job.task, self.options, goes_on=bool(spec.history))
                spec = replace(spec, afterwards=lambda box: grades.append(self._test_in_place(job, box)))
            outcome = job.agent.run(spec, self.gateway, self.cancellation)
        except DiskFull:
            raise
        except SetupError as error:
            return job.result("failed", "setup", str(error), weights_version=version)
        except InfrastructureError as error:
            return job.result("failed", "infrastructure", str(error), weights_version=version)
        rollout, attempt = job.rollout, job.attempt
        result = job.result(
            outcome.status,
            outcome.reason,
            outcome.detail,
            patch_file=rollout.patch_name if outcome.patch_file else None,
            steps=(attempt.history_steps or 0) + outcome.totals.steps,
            slips=outcome.totals.slips,
            servers=list(outcome.totals.servers),
            weights_version=",".join(outcome.totals.weights) or version,
            tokens=outcome.totals.usage,
            cost=outcome.totals.cost,
            retry_cost=max(0.0, attempt.retry_cost - outcome.carried),
            started=outcome.started,
            seconds=round(
                outcome.seconds - sum(each.seconds for each in grades if isinstance(each, Grade)), 3
            ),
            steered=attempt.steered or outcome.steered or bool(rollout.shell_marks()),
            container=outcome.container,
            digests=rollout.digests(job.agent.records(rollout)),
        )
        return _recorded(job, result, grades[0]) if grades and result.status != "failed" else result

    def _with_image(self, job: Job) -> Job:
        self.images.fetch(job.task, self.cancellation)
        return self.images.pins.hold(job)

    def _spec(self, job: Job) -> RolloutSpec:
        task, settings, rollout = job.task, job.settings, job.rollout
        assert self.workspace
        if task.timeout and not settings.timeout_given:
            settings = replace(settings, timeout=_timeout(task, settings))
        repo = settings.repo or repo_of(self.engine, task)
        # Harbor's tasks are of all kinds. Only one in SWE-bench's place is taken for an issue to fix.
        if task.start.services and repo != "/testbed":
            settings = replace(settings, prompt=settings.prompt or DO_A_TASK)
        limits = limits_for(self.options, Limits(task.memory_mb << 20 or Limits.memory, task.cpus))
        return RolloutSpec(
            engine=self.engine,
            image=task.image,
            statement=task.prompt,
            settings=settings,
            workspace=self.workspace,
            out=rollout.path,
            repo=repo,
            start=task.start,
            limits=replace(limits, network=task.network),
            labels={**self.labels, ROLLOUT_LABEL: rollout.name, ROLE_LABEL: "agent"},
            environment=task.env,
            user=task.user,
            task_id=task.id,
            task=task,
            history=None if job.attempt.history_steps is None else rollout.history_file,
            notes=notes.lay_out(job.attempt.notes, rollout.notes_folder) if job.attempt.notes else None,
            keep=self.options.keep,
            agent_outside=self.options.agent_outside,
        )

    def _grade(self, job: Job, result: RolloutResult) -> RolloutResult:
        grade: Grade | BrokenTask
        for _ in self._attempts():
            try:
                job.rollout.require_whole(result, records=False)
                pinned = self._with_image(job)
                grade = job.agent.grade(pinned.task, job.rollout, self._grading_options(job))
            except DiskFull:
                raise
            except BrokenTask as broken:
                grade = broken
            except (SetupError, InfrastructureError) as error:
                failure = error
                if isinstance(error, SetupError) or self.cancellation.cancelled:
                    break
                log.warning("%s: grading failed: %s", job.rollout.name, error)
                continue
            # Tests that were killed from outside say nothing about the patch.
            if self.cancellation.cancelled:
                break
            return _recorded(job, result, grade)
        if self.cancellation.cancelled:
            return result
        verdict = CANNOT_GRADE if isinstance(failure, SetupError) else GRADING_FAILED
        return replace(result, verdict=verdict, verdict_detail=str(failure))

    def _grading_options(self, job: Job) -> GradingOptions:
        rollout = job.rollout
        return {
            **grading_options(self.engine, self.options, job.task),
            "logs": rollout.regrading_folder
            if job.ungraded and job.ungraded.graded
            else rollout.grading_folder,
            "references": references_of(rollout),
            "bundle": Path(job.settings.bundle) if job.settings.bundle else self.workspace,
            "labels": {**self.labels, ROLLOUT_LABEL: rollout.name, **GRADING_LABEL},
        }

    def _test_in_place(self, job: Job, box: Box) -> Grade | BrokenTask:
        """A fault here fails the attempt, since the container cannot be had again."""
        try:
            return self._test_step(job, job.task, box, self._grading_options(job))
        except BrokenTask as broken:
            if broken.resolved is None:
                raise
            return broken

    def _test_step(self, job: Job, task: Task, box: Box, how: GradingOptions) -> Grade:
        assert self.workspace
        patch = job.rollout.patch() + Extras.of(job.rollout).diff  # an ignored file can be a test too
        return grader.grade_in_place(task, box, patch, self.workspace, **how)

    def _attempts(self) -> Iterator[None]:
        """Yields once an attempt, after a pause that triples. Cancelling ends the pause and the attempts."""
        yield
        for retry in range(self.options.attempts - 1):
            if self.cancellation.wait(min(self.options.retry_wait * 3**retry, 600)):
                return
            yield


def _turns(job: Job, steps: Steps, grades: list[Grade | BrokenTask], box: Box) -> Iterator[Turn | str]:
    for each in steps.taken_in(box):
        yield (
            each
            if isinstance(each, str)
            else Turn(each.grading.step, each.prompt, _timeout(each, job.settings))
        )
    if job.grades:
        grades.append(steps.whole())


def _timeout(task: Task, settings: Settings) -> float:
    return float(task.timeout) if task.timeout and not settings.timeout_given else settings.timeout


def grading_options(engine: Engine, options: Options, task: Task) -> GradingOptions:
    """Those that can change a verdict."""
    return {
        "engine": engine,
        "limits": limits_for(options, Limits(memory_for(task))),
        "timeout": options.grade_timeout,
        "network": {"on": True, "off": False}.get(options.grade_network),
    }


def limits_for(options: Options, asked: Limits) -> Limits:
    """What the user said, else what the task asks for."""
    return Limits(
        memory=asked.memory if options.memory is None else int(options.memory * GIGABYTE),
        cpus=asked.cpus if options.cpus is None else options.cpus,
        pids=asked.pids if options.pids is None else options.pids,
        network=options.network,
    )


def _recorded(job: Job, result: RolloutResult, grade: Grade | BrokenTask) -> RolloutResult:
    """Stores the grade in place of any earlier one, and gives the result with it."""
    earlier, result = job.ungraded, replace(result, grading_rules=RULES)
    if isinstance(grade, BrokenTask) and earlier and earlier.is_settled(in_place=False):
        # Its answer passed under these same rules, so the trouble may be this machine's.
        return replace(result.without_grade(), verdict=CANNOT_GRADE, verdict_detail=str(grade))
    job.rollout.set_grade_aside(earlier)
    if isinstance(grade, BrokenTask):
        return replace(result, resolved=grade.resolved, verdict=CANNOT_GRADE, verdict_detail=str(grade))
    found = job.agent.suspicions(job.rollout)
    # Other rules may give another verdict, with no fault of the tests.
    flipped = earlier and earlier.grading_rules == RULES and earlier.resolved == (not grade.resolved)
    if flipped or (earlier and FLAKY in earlier.flags):
        found[FLAKY] = FlagEvidence("Its grades disagree. The earlier ones are in its folder's superseded/.")
    placed = {
        flag: flags.placed_in(job.rollout.patch(), each)
        for flag, each in grade.flag_evidence.items()
        if each.file
    }
    grade = replace(grade, flag_evidence=grade.flag_evidence | placed).flagged(found)
    write_whole(job.rollout.grade_file, json.dumps(grade.to_json(), indent=2) + "\n")
    result = replace(
        result,
        resolved=grade.resolved,
        reward=grade.reward,
        base_reward=grade.reward,
        verdict=grade.reason,
        verdict_detail=grade.disagreement or grade.detail,
        failing_tests=list(grade.failing_tests[:MOST_FAILING_TESTS]),
        tests_passed=grade.tests_passed,
        tests_total=grade.tests_total,
        tests_fixed=grade.tests_fixed,
        tests_to_fix=grade.tests_to_fix,
        tests_broken=grade.tests_broken,
        flags=list(grade.flags),
        flag_evidence=grade.flag_evidence,
        control=grade.control,
        disagreement=bool(grade.disagreement),
        grade_seconds=round(grade.seconds, 3),
    )
    return result.awaiting_reward() if job.shaped else result
