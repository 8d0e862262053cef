"""The run folder of a pool, whose tasks and rollouts are not known ahead."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from confucius.errors import SetupError
from confucius.host.rewards.function import Reward
from confucius.host.runs.folder import Contents, recover
from confucius.host.runs.reconcile import refuse_changes, storable, with_reward
from confucius.host.schedule.options import Options
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunInfo
from confucius.host.store.task import Task
from confucius.settings import Settings


class Submissions:
    """Gives each submission a new rollout in an open run. It serves one thread at a time."""

    def __init__(
        self, contents: Contents, settings: Settings, options: Options, agent: str, reward: Reward | None
    ) -> None:
        self._run = run = contents.run
        results, self.spent = contents.results.values(), contents.spent
        self._next: Counter[str] = Counter()
        for result in results:
            self._next[result.task_id] = max(self._next[result.task_id], result.rollout + 1)
        self._fingerprints = {task.id: task.fingerprint for task in contents.tasks.values()}
        if results:
            info = contents.info
            before, now = {**info.sandbox, "agent": info.agent}, {**options.sandbox, "agent": agent}
            refuse_changes(str(run.path), before, now, "give another `out`")
            if not reward:
                with_reward(contents, None)  # which refuses to drop one
        else:
            # With no number of rollouts a task, no report calls the run incomplete.
            info = RunInfo("pool", agent, storable(settings), options.sandbox, rollouts=0)
        # Training may go on with another function. Each result names its own.
        run.write_info(replace(info, reward=reward.identity if reward else ""))
        self._names_model = bool(info.settings.get("model"))

    def add(self, task: Task, settings: Settings, agent: str) -> RolloutFolder:
        """Stores the task, and makes the folder of its next rollout."""
        fingerprint = task.fingerprint
        if task.id not in self._fingerprints:
            self._run.add_task(task)
            self._fingerprints[task.id] = fingerprint
        # Tasks of 0.2.0 have no digest of their files.
        elif (known := self._fingerprints[task.id]) != fingerprint and known != replace(
            task, files=""
        ).fingerprint:
            raise SetupError(
                f"{self._run.path} already has another task with the id {task.id}. "
                "Give this one its own id, or use another `out`."
            )
        if not self._names_model:
            self._save(settings={**self._run.info().settings, "model": settings.model})
            self._names_model = True
        while (rollout := self._run.rollout(task.id, self._next[task.id])).path.exists():
            self._next[task.id] += 1
        self._next[task.id] += 1
        rollout.begin(settings=storable(settings), agent=agent)
        return rollout

    def close(self) -> None:
        """Records the results that a full disk kept out. If it is still full, the next pool does."""
        with suppress(OSError):
            recover(self._run)
            self._save()

    def _save(self, **changes: Any) -> None:
        self._run.write_info(replace(self._run.info(), tasks=len(self._fingerprints), **changes))
