"""Checking tasks: a batch in which each gets its own answer, and no answer, several times."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.answer import Answer, answer_job, has_answer
from confucius.host.runs.findings import finding
from confucius.host.runs.launch import absolute, executor_for, new_or_existing
from confucius.host.runs.plan import refuse_other_settings
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.options import Options
from confucius.host.store.checks import CHECK, read_leaks, write_findings
from confucius.host.store.files import write_whole
from confucius.host.store.results import CANNOT_GRADE, RolloutResult, as_text
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.task import Task
from confucius.settings import Settings

# By turns, so that more repeats only add rollouts.
_ANSWERS: tuple[Answer, Answer] = ("gold", "none")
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
    with run.lock():
        stored = _store(run, tasks, settings, options, repeats, source)
        results = {result.key: result for result in run.results() if result.graded}
        jobs, finished = [], []
        for task in tasks:
            for number in _numbers(task, repeats):
                if result := results.get((task.id, number)):
                    finished.append(result)
                else:
                    job = answer_job(task, run.rollout(task.id, number), _ANSWERS[number % 2], settings)
                    jobs.append(replace(job, searches=number == _SEARCHING and bool(task.grading.gold_patch)))
        try:
            with CheckBatch(run, jobs, executor, options, finished=finished) as batch:
                yield batch
        finally:
            _conclude(run, stored, repeats)


def _numbers(task: Task, repeats: int) -> range:
    return range(2 * repeats) if has_answer(task) else range(1, 2 * repeats, 2)


def _store(
    run: RunFolder, tasks: Sequence[Task], settings: Settings, options: Options, repeats: int, source: str
) -> dict[str, Task]:
    """Brings the folder up to date, and returns all its tasks. One that was edited is checked afresh."""
    own = {"model": CHECK} | {key: getattr(settings, key) for key in ("repo", "timeout", "timeout_given")}
    info, stored, results = RunInfo(source, CHECK, own, options.sandbox), run.tasks(), run.results()
    if any(result.graded for result in results):
        refuse_other_settings(run, info)
        info = replace(run.info(), source=source)
    edited = {
        task.id for task in tasks if task.id in stored and stored[task.id].fingerprint != task.fingerprint
    }
    if edited:
        write_whole(run.results_file, as_text(each for each in results if each.task_id not in edited))
        for result in results:
            if result.task_id in edited:
                shutil.rmtree(run.rollout(*result.key).path, ignore_errors=True)
    stored |= {task.id: task for task in tasks}
    planned = sum(len(_numbers(task, repeats)) for task in stored.values())
    run.write_info(replace(info, tasks=len(stored), rollouts=2 * repeats, planned=planned))
    run.write_tasks(stored.values())
    return stored


def _conclude(run: RunFolder, tasks: Mapping[str, Task], repeats: int) -> None:
    """Every grade in the folder is evidence, also those of an earlier launch with more repeats."""
    results: dict[str, dict[int, RolloutResult | None]] = {
        task.id: dict.fromkeys(_numbers(task, repeats)) for task in tasks.values()
    }
    for result in run.results():
        if (own := results.get(result.task_id)) and (result.graded or result.rollout in own):
            own[result.rollout] = result
    findings = [
        finding(
            name,
            [each for number, each in own.items() if number % 2 == 0],
            [each for number, each in own.items() if number % 2 == 1],
            read_leaks(run.rollout(name, _SEARCHING)) if own[_SEARCHING] else [],
        )
        for name, own in results.items()
    ]
    write_findings(run, findings)
