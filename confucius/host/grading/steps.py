"""A task's steps, in one container: each is set up, handed to the agent and graded. Their rewards make one."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box
from confucius.host.grading.runs import GradingOptions, Runs
from confucius.host.store.task import ControlResult, Grade, Task
from confucius.host.tasks.formats.harbor.rewards import reward_of
from confucius.host.tasks.formats.harbor.steps import begin_step, remove_tests

Numbers = Mapping[str, float]


@dataclass
class Steps:
    """`grade` tests one step in the agent's container. Without it, every step is taken."""

    task: Task
    options: GradingOptions
    grade: Callable[[Task, Box, GradingOptions], Grade] | None
    grades: dict[str, Grade] = field(default_factory=dict)
    _ran_after_its_turn: bool = False

    def taken_in(self, box: Box) -> Iterator[Task | str]:
        """Yields the task of each step when it is the agent's turn, and lines for the log."""
        steps = self.task.at_steps()
        for number, step in enumerate(steps):
            name, began = step.grading.step, time.monotonic()
            if failure := self._begin(step, box):
                yield self._give_up(steps[number:], failure, time.monotonic() - began)
                return
            box.set_network(step.network)
            yield step
            self._ran_after_its_turn = box.state().running  # if not, the rollout has judged why
            if not self.grade:
                continue
            grade = self.grades[name] = self._graded(step, box)
            yield f"The step {name} has the reward {grade.reward:g}. {grade.disagreement or grade.detail}".strip()
            if not grade.rewards and step.goes_on:
                yield self._give_up(steps[number + 1 :], f"The step {name} had no result")
                return
            if step.goes_on and (missed := _missed(self.task.steps[number].thresholds, _strictly(grade))):
                yield f"{missed}, so the task ends here."
                return

    def whole(self) -> Grade:
        """By Harbor's rule. The first step that falls short gives the reason."""
        grades = list(self.grades.values())
        counted = grades[-1:] if self.task.whole_reward == "final" else grades
        official = _mean(list(map(_officially, counted)))
        reward = reward_of(_mean(list(map(_strictly, counted))) or {"reward": 0.0})
        resolved = bool(official) and reward_of(official) >= 1
        short = [each for each in counted if each.reward < 1]
        worst = (short or counted)[0]
        listed = ", ".join(f"{name} {each.reward:g}" for name, each in self.grades.items())
        reason = "tests_failed" if worst.reason == "resolved" else worst.reason
        detail = f"The steps' rewards: {listed}. {worst.detail * (reason != 'tests_failed')}".strip()
        self._keep_logs()
        return replace(
            worst,
            resolved=resolved,
            reward=int(reward) if reward.is_integer() else reward,
            reason="resolved" if reward >= 1 else reason,
            detail=detail,
            disagreement=detail * (resolved != (reward >= 1)),
            seconds=round(sum(each.seconds for each in grades), 3),
            tests_passed=None,
            tests_total=None,
            tests_fixed=None,
            tests_to_fix=None,
            tests_broken=None,
            control=worst.control if short else _best_control(grades),
            rewards=official,
            steps={name: each.reward for name, each in self.grades.items()},
        ).flagged({flag: each for grade in reversed(grades) for flag, each in grade.flag_evidence.items()})

    def _begin(self, step: Task, box: Box) -> str:
        """Says what failed, if that is the agent's doing. A fault of the task's or the engine's is raised."""
        number, engine = step.step_number, self.options["engine"]
        if number and not box.state().running:
            if box.was_signalled() and self._ran_after_its_turn:
                raise InfrastructureError(f"The container of {step.id} was stopped from outside.")
            return "The agent's container had stopped"
        try:
            has_tests = number and self.grade and not step.steps[number - 1].grading.verifier
            failure = (remove_tests(box) if has_tests else "") or begin_step(engine, box, step)
        except InfrastructureError as error:
            if not (number and _is_wrecked(box, step)):
                raise
            failure = f"The agent left its container unfit for the step {step.grading.step} ({error})"
        if failure and not number:
            raise SetupError(f"Cannot start the task: {failure}. Correct the task or its image.")
        if failure and self.grade:
            with Runs(step, self.options | {"logs": None}).visit():
                pass  # it raises if the set-up fails after the task's own solutions too
        return failure

    def _graded(self, step: Task, box: Box) -> Grade:
        assert self.grade
        logs = self.options.get("logs")
        return self.grade(step, box, self.options | {"logs": logs and logs / "steps" / step.grading.step})

    def _give_up(self, rest: Sequence[Task], cause: str, seconds: float = 0.0) -> str:
        """Harbor would leave these out of the mean, so that an agent could keep an early reward by breaking things."""
        for step in rest:
            self.grades[step.grading.step] = Grade(False, 0, "no_test_results", f"{cause}.", seconds=seconds)
            seconds = 0.0
        return f"{cause}, so the steps from {rest[0].grading.step} on count as 0."

    def _keep_logs(self) -> None:
        """Readers of a grade look for one log of its tests."""
        if logs := self.options.get("logs"):
            files = {name: logs / "steps" / name / "official.log" for name in self.grades}
            texts = (
                f"=== {name}\n{file.read_text(errors='replace')}\n"
                for name, file in files.items()
                if file.exists()
            )
            Runs(self.task, self.options).save("official", "".join(texts))


def _best_control(grades: Sequence[Grade]) -> ControlResult | None:
    return next((each.control for each in grades if each.control == "held"), grades[-1].control)


def _is_wrecked(box: Box, step: Task) -> bool:
    if box.was_signalled():
        return False
    with suppress(InfrastructureError):
        folder = step.repo_path if step.repo_path.startswith("/") else "."
        return box.exec(["/bin/sh", "-c", 'cd "$0"', folder], user="0", timeout=300).exit_code != 0
    box.state()  # it raises if the fault is the engine's
    return True


def _officially(grade: Grade) -> Numbers:
    """Harbor would have believed a reward that was forged."""
    is_forged = grade.resolved and not reward_of(grade.rewards) >= 1
    return dict.fromkeys(grade.rewards or ["reward"], 1.0) if is_forged else grade.rewards


def _strictly(grade: Grade) -> Numbers:
    """A step whose reward was not earned has its strict one under each name."""
    is_earned = grade.rewards and reward_of(grade.rewards) <= grade.reward
    return grade.rewards if is_earned else dict.fromkeys(grade.rewards, grade.reward)


def _mean(steps: Sequence[Numbers]) -> dict[str, float]:
    """A name that a step lacks counts as 0 there."""
    return {name: sum(each.get(name, 0) for each in steps) / len(steps) for step in steps for name in step}


def _missed(thresholds: Numbers, numbers: Numbers) -> str:
    names = (name for name, least in thresholds.items() if name not in numbers or numbers[name] < least)
    return next((f"Its {name} is not at least {thresholds[name]:g}" for name in names), "")
