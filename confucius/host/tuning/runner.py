"""The search's rollouts. Each evaluation and each proposal is an ordinary run folder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.agents.base import Agent
from confucius.host.agents.single import Single
from confucius.host.gateway.record import read_calls
from confucius.host.runs.launch import launch
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import is_in_place
from confucius.host.store.files import write_whole
from confucius.host.store.images import PINS, read_pins
from confucius.host.store.records import as_lines
from confucius.host.store.results import GRADING_FAILED, RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.tasks.formats.own import Own
from confucius.host.tuning import brief, evidence
from confucius.host.tuning.agents import CRASH, OnTrial, Tuner
from confucius.host.tuning.candidate import EXTENSION, Candidate, Rejected, diff, from_patch
from confucius.host.tuning.folder import TuningFolder, spent_by
from confucius.host.tuning.images import WORK
from confucius.host.tuning.leaks import particular, withheld
from confucius.host.tuning.phrases import Finder, words_of
from confucius.host.tuning.scores import Scores
from confucius.host.tuning.search import OutOfBudget
from confucius.host.tuning.split import Part, Split
from confucius.host.tuning.state import State
from confucius.settings import Settings
from confucius.text import one_line
from confucius.tools.catalog import check_tool_names


@dataclass
class Rollouts:
    folder: TuningFolder
    source: str
    tasks: dict[str, Task]
    split: Split
    baseline: Settings
    options: Options
    tuner: Settings
    tuners_image: str
    # Takes a batch to its end.
    follow: Callable[[Batch], object]

    def save(self, state: State) -> None:
        self.folder.save(state, self.baseline)

    def evaluate(self, candidate: Candidate, part: Part, limit: float) -> Scores:
        run, first = self.folder.run(candidate, part), self.folder.run(Candidate(), part)
        if not run.exists and (pins := read_pins(first.path)):  # a tag may have moved since
            run.path.mkdir(exist_ok=True)
            write_whole(run.path / PINS, as_lines(pins.values()))
        settings = candidate.applied_to(self.baseline, self.folder.home(candidate))
        has_code = bool(candidate.extension or settings.finish_check)
        agent = OnTrial(has_code) if candidate.number else Single()
        tasks = [self.tasks[name] for name in self.split[part]]
        results = self._complete(run, tasks, settings, self.options, agent, limit)
        costs = [each.cost for own in results.values() for each in own if each.status != "failed"]
        return Scores(
            {task: list(map(_reward, own)) for task, own in results.items()},
            fmean(each or 0.0 for each in costs) if costs and None not in costs else None,
            any(_is_worth_retrying(each) for own in results.values() for each in own),
        )

    def propose(self, state: State, limit: float) -> Candidate:
        best, number = state.best, len(state.candidates)
        for each in state.candidates:
            run = self.folder.run(each, "training")
            evidence.write_candidate(self.folder.evidence, each, state, run, self._withheld)
        evidence.write_summary(self.folder.evidence, state)
        write_whole(start := self.folder.evidence / "start.diff", diff({}, best.files))
        statement = brief.task_for(best.name, self._allows_code)
        task = Task(
            "tuner",
            statement,
            self.tuners_image,
            Grading(Own.kind),
            repo_path=WORK,
            start=TaskStart(history="all"),
        )
        kept = {
            key: getattr(self.options, key) for key in ("engine", "attempts", "retry_wait", "min_free_disk")
        }
        run, agent = self.folder.tuners_run(number), Tuner(self.folder.evidence, start)
        self._complete(run, [task], self.tuner, Options(grade=False, **kept), agent, limit)
        rollout, candidate = run.rollout(task.id, 0), Candidate()
        said = [call.reply.text for call in read_calls(rollout.record_file) if call.request.purpose == "step"]
        try:
            candidate = from_patch(rollout.patch())
            self.refuse_unfit(candidate, state)
        except Rejected as why:
            candidate = replace(candidate, verdict="rejected", why=one_line(str(why), 400))
        return replace(candidate, number=number, parent=best.number, idea=one_line("".join(said[-1:]), 600))

    @cached_property
    def _withheld(self) -> Finder:
        return withheld(list(self.tasks.values()), set(self.split["training"]))

    @cached_property
    def _allows_code(self) -> bool:
        """An extension, or a job of a finish check, would still be running when the hidden tests came into its container."""
        return not any(
            task.steps or is_in_place(task, self.options, Single()) for task in self.tasks.values()
        )

    def refuse_unfit(self, new: Candidate, state: State) -> None:
        """Raises Rejected for a proposal that is not to be run."""
        settings = new.applied_to(self.baseline, self.folder.home(new))
        has_own_check = settings.finish_check not in ("", self.baseline.finish_check)
        if (new.extension or has_own_check) and not self._allows_code:
            raise Rejected(f"It has an {EXTENSION} or a new finish_check, which these tasks do not allow.")
        if not settings.extensions:  # their tools are known only in the container
            try:
                check_tool_names(settings)
            except SetupError as error:
                raise Rejected(str(error)) from None
        for each in state.candidates:
            is_same = (each.settings, each.extension) == (new.settings, new.extension)
            if is_same and each.verdict != "rejected":
                raise Rejected(f"It is the same as {each.name}.")
        lines = {name: self.tasks[name].prompt.splitlines() for name in self.split["training"]}
        for run in (self.folder.run(each, "training") for each in state.candidates):
            for result in run.results():
                if result.task_id in lines and (rollout := run.rollout(*result.key)).patch_file.exists():
                    lines[result.task_id] += [
                        line for each in diffs.split(rollout.patch()) for line in each.added
                    ]
        finder, text = particular(lines), "\n".join(new.texts())
        inherited = " ".join(words_of("\n".join(state.best.texts())))
        for start, end in finder.spans(text):
            if " ".join(words_of(text[start:end])) not in inherited:
                raise Rejected(
                    f"It memorises a training task, whose statement or patch has {text[start:end]!r}."
                )

    def _complete(
        self,
        run: RunFolder,
        tasks: Sequence[Task],
        settings: Settings,
        options: Options,
        agent: Agent,
        limit: float,
    ) -> dict[str, list[RolloutResult]]:
        """Each task's results. Raises OutOfBudget if any is lacking."""
        budget = 0.0
        if limit < math.inf:
            # With nothing left, a run that has begun can still be graded and read.
            budget = spent_by(run) + max(0.0, limit - sum(map(spent_by, self.folder.runs())))
            if not budget:
                raise OutOfBudget
        options = replace(options, budget=budget)
        with launch(tasks, settings, run.path, options, source=self.source, agent=agent) as batch:
            self.follow(batch)
        results = {task.id: list[RolloutResult]() for task in tasks}
        for result in sorted(run.results(), key=lambda each: each.rollout):
            if result.task_id in results and result.parent is None and result.reason != "budget":
                results[result.task_id].append(result)
        unfinished = batch.progress.done < batch.progress.total
        if unfinished or any(len(own) < options.rollouts for own in results.values()):
            raise OutOfBudget
        return {task: own[: options.rollouts] for task, own in results.items()}


def _reward(result: RolloutResult) -> float | None:
    """Tests that run in place would still find the work of a rollout that crashed."""
    return 0.0 if result.reason == CRASH else result.base_reward


def _is_worth_retrying(result: RolloutResult) -> bool:
    return result.reason == "infrastructure" or result.verdict == GRADING_FAILED
