"""Checking tasks: a batch in which each gets its own answer, and no answer, several times."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.answer import MODELS, Answer, Answering
from confucius.host.runs.findings import finding
from confucius.host.runs.folder import Contents, new_or_existing, open_run, store
from confucius.host.runs.launch import absolute, executor_for
from confucius.host.runs.reconcile import has_other_tests, start_changes, with_info, with_redone, with_tasks
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.job import Attempt, Job
from confucius.host.schedule.options import Options
from confucius.host.store.checks import CHECK, read_leaks, write_findings
from confucius.host.store.results import CANNOT_GRADE, RULES, RolloutResult
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.task import Task
from confucius.host.tasks.formats import has_answer
from confucius.settings import Settings

_SEARCHING = 1  # the rollout that looks for the answer, and changes nothing either


class CheckBatch(Batch):
    """Broken tasks are what it looks for, so no run of them stops it. A fault of the machine still does."""

    def _take(self, future: Future[RolloutResult | None]) -> None:
        super()._take(future)
        self._lost = {
            key: each
            for key, each in self._lost.items()
            if each.reason != "setup" and each.verdict != CANNOT_GRADE
        }


@contextmanager
def check_tasks(
    tasks: Sequence[Task], settings: Settings, out: Path, options: Options, *, repeats: int, source: str = ""
) -> Iterator[Batch]:
    """Runs the rollouts that the folder `out` still lacks. However that ends, it then writes the findings."""
    if repeats < 1:
        raise SetupError(f"--repeats cannot be {repeats}. Give 1 or more.")
    run, settings = new_or_existing(out), absolute(settings)
    if run.exists and run.info().agent != CHECK:
        raise SetupError(f"{out} holds a run, and not a check. Give another --out.")
    executor = executor_for(run, options)
    own = {"model": CHECK} | {key: getattr(settings, key) for key in ("repo", "timeout", "timeout_given")}
    with open_run(run) as before:
        after = _reconciled(before, tasks, RunInfo(source, CHECK, own, options.sandbox, rollouts=2 * repeats))
        planned = sum(len(_answers(task, repeats)) for task in after.tasks.values())
        store(before, replace(after, info=replace(after.info, planned=planned)))
        jobs, finished = [], []
        for task in tasks:
            for number, answer in _answers(task, repeats).items():
                if (result := after.results.get((task.id, number))) and result.graded:
                    finished.append(result)
                else:
                    agent = Answering(answer, searches=number == _SEARCHING and bool(task.grading.gold_patch))
                    jobs.append(
                        Job(task, run.rollout(task.id, number), agent.settings(settings), agent, Attempt())
                    )
        try:
            with CheckBatch(run, jobs, executor, options, finished=finished) as batch:
                yield batch
        finally:
            _conclude(run, after.tasks, repeats)


def _answers(task: Task, repeats: int) -> dict[int, Answer]:
    """By the rollout's number. They alternate, so that a later launch with more repeats keeps the numbers."""
    answers: tuple[Answer, ...] = ("gold", "none")
    return {
        number: each for number, each in enumerate(answers * repeats) if each == "none" or has_answer(task)
    }


def _reconciled(run: Contents, tasks: Sequence[Task], info: RunInfo) -> Contents:
    """An answer costs nothing, so a task that was edited, or checked by older rules, is checked afresh."""
    pairs = [(run.tasks[task.id], task) for task in tasks if task.id in run.tasks]
    edited = {new.id for old, new in pairs if start_changes(old, new) or has_other_tests(old, new)}
    asked = {task.id for task in tasks}
    edited |= asked & {
        each.task_id for each in run.results.values() if each.graded and each.grading_rules < RULES
    }
    stale = [each for each in run.results.values() if each.task_id in edited]
    return with_tasks(with_redone(with_info(run, info), stale), tasks)


def _conclude(run: RunFolder, tasks: Mapping[str, Task], repeats: int) -> None:
    """Every grade in the folder is evidence, also those of an earlier launch with more repeats."""
    tries: dict[tuple[str, str], dict[int, RolloutResult | None]] = defaultdict(dict)  # by task and answer
    for task in tasks.values():
        for number, answer in _answers(task, repeats).items():
            tries[task.id, MODELS[answer]][number] = None
    for result in run.results():
        if result.graded or result.rollout in tries[result.task_id, result.model]:
            tries[result.task_id, result.model][result.rollout] = result
    findings = []
    for name in tasks:
        gold, empty = (tries[name, model] for model in MODELS.values())
        leaks = read_leaks(run.rollout(name, _SEARCHING)) if empty[_SEARCHING] else []
        findings.append(finding(name, list(gold.values()), list(empty.values()), leaks))
    write_findings(run, findings)
