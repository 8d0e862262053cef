"""Opening a run folder, and bringing it up to date.

Every command does so here, under one policy: a stored result is never deleted or replaced by less. What is
superseded moves aside.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.choice import agent_of
from confucius.host.store import redone
from confucius.host.store.judgements import cost_of_judges
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, RunInfo, rollout_name
from confucius.host.store.spill import SpilledTask
from confucius.host.store.task import Task

Results = dict[tuple[str, int], RolloutResult]


@dataclass(frozen=True)
class Contents:
    """What a run folder holds, or is about to."""

    run: RunFolder
    info: RunInfo
    tasks: dict[str, Task]
    results: Results

    @property
    def spent(self) -> float:
        """All that the run's own rollouts have paid."""
        results = self.results.values()
        return sum(each.spent for each in results if each.parent is None) + cut_off_cost(self.run, results)


def cut_off_cost(run: RunFolder, results: Iterable[RolloutResult]) -> float:
    """What no result shows. A rollout that was cancelled or killed has only its records."""
    known, cost = {rollout_name(*each.key): each for each in results}, 0.0
    for path in run.path.glob("rollouts/*"):
        result = known.get(path.name)
        if result and result.awaits_reward and result.parent is None:
            cost += max(0.0, (cost_of_judges(run.rollout(*result.key)) or 0.0) - (result.reward_cost or 0.0))
        rollout = None if result and result.status != "failed" else run.rollout_in(path)
        if rollout and rollout.info().parent is None:
            cost += max(0.0, agent_of(rollout).spent(rollout) - (result.spent if result else 0.0))
    return cost


def new_or_existing(out: Path) -> RunFolder:
    """A run folder that holds nobody else's files."""
    run = RunFolder(out)
    for name in () if run.exists else ("results.jsonl", "tasks.jsonl", "rollouts", "notes"):
        if (out / name).exists():
            raise SetupError(f"{out} is not a run, yet holds {name}. Give another --out.")
    return run


def read(run: RunFolder) -> Contents:
    """Writes nothing. It has the results of rollouts whose launcher died before it could record them."""
    results = {result.key: result for result in run.results()}
    results |= {result.key: result for result in _unrecorded(run, results)}
    return Contents(run, run.info() if run.exists else RunInfo(), run.tasks(), results)


@contextmanager
def open_run(run: RunFolder) -> Iterator[Contents]:
    """Holds the right to write."""
    with run.lock():
        recover(run)
        redone.finish_moves(run)
        yield read(run)


def recover(run: RunFolder) -> None:
    """Records the results that a kill or a full disk kept out of a locked run."""
    if files := list(run.path.glob("rollouts/*/ungraded.json")):
        run.add_result(*_unrecorded(run, {result.key: result for result in run.results()}))
    for file in files:
        file.unlink()


def store(before: Contents, after: Contents, lazily: bool = False) -> set[str]:
    """Makes an open run hold `after`, and gives the ids of the tasks that it left out.

    With `lazily`, a large dataset's tasks wait until each begins, since copying them all takes long.
    """
    run = before.run
    # Grades come off before new tests go in, so that a crash between the two leaves none that is stale.
    for key, old in before.results.items():
        if (new := after.results[key]) is not old:
            redone.set_aside(run, old, new)
    changed = [task for task in before.tasks.values() if after.tasks[task.id] is not task]
    redone.keep_tasks(run, [task for task in changed if task.fingerprint != after.tasks[task.id].fingerprint])
    run.write_info(replace(after.info, tasks=len(after.tasks)))
    added = after.tasks.keys() - before.tasks.keys()
    unstored = {name for name in added if lazily and isinstance(after.tasks[name], SpilledTask)}
    if changed or added != unstored:
        run.write_tasks(task for name, task in after.tasks.items() if name not in unstored)
    return unstored


def _unrecorded(run: RunFolder, results: Results) -> Iterator[RolloutResult]:
    for file in run.path.glob("rollouts/*/ungraded.json"):
        if (rollout := run.rollout_in(file.parent)) and (found := rollout.ungraded()):
            known = results.get(found.key)
            if not known or known.started != found.started:
                yield found
