"""Choosing the best of each task's rollouts without the hidden tests. The team examines their patches."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import GIVE_UP
from confucius.host.agents.chooser import Chooser
from confucius.host.agents.team.stored import TeamLog
from confucius.host.runs.folder import Contents, open_run
from confucius.host.runs.launch import launch, settled
from confucius.host.runs.reconcile import refuse_changes, storable
from confucius.host.runs.stored import select, settings_from, with_limits_of
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.store.choices import Choice, choosing_run, contenders, read_choices, stamp, write_choices
from confucius.host.store.images import PINS
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks.selection import Only


@contextmanager
def choose_best(run: RunFolder, only: Only, changes: Mapping[str, Any], options: Options) -> Iterator[Batch]:
    """The batch has a job for each task with several patches. The choices are stored when the block ends.

    The team has the run's own settings, but for `changes`.
    """
    with open_run(run) as contents:
        results, inner = list(contents.results.values()), choosing_run(run)
        field = contenders(results)
        chooser = Chooser(among={name: [run.rollout(*each.key) for each in field[name]] for name in field})
        tasks = [task for task in select(contents, only) if task.id in field]
        if not any(field[task.id][1:] for task in tasks):
            raise SetupError(
                f"No task of {run.path} has two rollouts to choose from. Repeat its `run` with --rollouts K."
            )
        choices = read_choices(run, results) if inner.exists else {}
        for task in tasks:
            patches, among = chooser.candidates(task.id)[0], field[task.id]
            if len(patches) < 2:
                choices[task.id] = Choice(
                    task.id, int(min(patches, default=among[0].rollout)), stamp(among), "only"
                )
        waiting = {task.id: task for task in tasks if task.id not in choices}
        with _examining(contents, waiting, chooser, changes, options) as batch:
            try:
                yield batch
            finally:
                for result in inner.results():
                    if result.task_id in waiting and result.status != "failed":
                        choices[result.task_id] = _choice(inner, result, field[result.task_id])
                write_choices(run, choices.values())


def _examining(
    contents: Contents,
    tasks: Mapping[str, Task],
    chooser: Chooser,
    changes: Mapping[str, Any],
    options: Options,
) -> AbstractContextManager[Batch]:
    """An ordinary run of the team, inside this one, in which each task comes with its candidates."""
    run, info, inner = contents.run, contents.info, choosing_run(contents.run)
    options = replace(with_limits_of(info, options), agent="team", grade=False)
    stored = settings_from(info.settings, {**changes, "notes": False})
    settings = settled(stored.without_tool(GIVE_UP), LocalExecutor(inner, options), chooser)
    if ended := [each for each in inner.results() if each.status != "failed"]:
        way_out = f"remove {inner.path} to choose afresh"
        refuse_changes(str(inner.path), inner.info().settings, storable(settings), way_out)
    stale = [
        f"{each.task_id}.{each.rollout}"
        for each in ended
        if each.task_id in tasks and (opened := TeamLog(inner.rollout(*each.key)).state().opened)
        if (opened.candidates, opened.extras) != chooser.candidates(each.task_id)
    ]
    if (pins := run.path / PINS).exists():  # the patches are examined in the images that they were made in
        inner.path.mkdir(exist_ok=True)
        shutil.copyfile(pins, inner.path / PINS)
    return launch(list(tasks.values()), settings, inner.path, options, agent=chooser, redo=stale)


def _choice(inner: RunFolder, result: RolloutResult, among: Sequence[RolloutResult]) -> Choice:
    state = TeamLog(inner.rollout(*result.key)).state()
    assert state.opened and state.ended
    # A limit can end the team before it has looked at any patch.
    winner = state.ended.winner or next(iter(state.opened.candidates))
    cost = None if result.cost is None else result.spent
    return Choice(result.task_id, int(winner), stamp(among), state.standing(winner), cost)
