"""What a training loop calls. `docs/training.md` shows it in use."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.host.export.rl import Row, no_ids, rl_rows
from confucius.host.rewards.function import GivenReward
from confucius.host.runs.launch import launch, reward_of
from confucius.host.runs.origin import origin_of
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.options import Options
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks.loading import load
from confucius.host.tasks.selection import TaskSelection
from confucius.host.threads import in_background
from confucius.settings import Settings, parse


def roll_out(
    tasks: str | PathLike[str] | Sequence[Task],
    *,
    model: str,
    out: str | PathLike[str],
    base_url: str | Sequence[str] = "",
    k: int = 1,
    settings: Mapping[str, Any] | None = None,
    reward: GivenReward = None,
    **options: Any,
) -> "Rollouts":
    """Runs `k` sealed rollouts of each task, and grades them. Use the result in `with` or `async with`.

    tasks: what `confucius run` takes, or some of what `load_tasks` returned.
    model: `<provider>/<name>`. Only `vllm` and `sglang` give token ids.
    out: the run's folder. Give each training step its own, since one that exists is resumed.
    base_url: the model's server, or several. Each rollout stays on one.
    settings: any of `docs/reference.md`, such as `sampling`, `max_steps` and `weights_version`.
    reward: your own reward function, or a Python file that defines it. See `docs/rewards.md`.
    options: any of `confucius run`, such as `workers` and `memory`.
    """
    if type(k) is not int or k < 1:
        raise SetupError(f"k cannot be {k!r}. Give a whole number, 1 or more.")
    how, source = replace(checked_options("roll_out", "k", options), rollouts=k), ""
    checked = checked_settings(
        {**(settings or {}), "model": model, **({"base_url": base_url} if base_url else {})}
    )
    origin, function = None, reward_of(how, reward)
    if isinstance(tasks, str | PathLike):
        source = str(tasks)
        loaded = load(source, TaskSelection(), gradable=how.grade)
        tasks, origin = loaded.tasks, origin_of(loaded, TaskSelection())
    _check_tasks(tasks := list(tasks))
    return Rollouts(launch(tasks, checked, Path(out), how, source=source, origin=origin, reward=function))


@dataclass(frozen=True)
class GradedRollout:
    """One rollout that is over. `result` is its line of `results.jsonl`."""

    result: RolloutResult
    _run: RunFolder = field(repr=False)

    @property
    def task_id(self) -> str:
        return self.result.task_id

    @property
    def reward(self) -> float | None:
        """Your function's answer, or else the strict verdict. None after a fault: keep that out of any average."""
        return None if self.result.reward is None else float(self.result.reward)

    @property
    def folder(self) -> Path:
        """Where its patch and its logs are."""
        return self._run.rollout(*self.result.key).path

    def rows(self) -> list[Row]:
        """Its rows of `--format rl`, read from the disk. One that a fault cut short has none."""
        if self.result.status == "failed":
            return []
        self._run.rollout(*self.result.key).require_whole(self.result, records=True)
        gaps: list[str] = []
        if not (rows := list(rl_rows(self._run, self.result, gaps))) and gaps:
            raise no_ids(self.folder.name, gaps[0] or self.result.model)
        return rows


class Rollouts:
    """Iterate over it, with `for` or `async for`, to get each rollout as it ends.

    Entering the block starts the work, which goes on in other threads. Leaving it cancels what is left,
    and waits until the containers are gone. A fault that stops them all is raised after the last rollout.
    """

    def __init__(self, launching: AbstractContextManager[Batch]) -> None:
        self._launching: AbstractContextManager[Batch] | None = launching
        self._stack = ExitStack()
        self._ended: Iterator[GradedRollout] | None = None
        self._next: Future[GradedRollout | None] | None = None
        self._cancellation = Cancellation()

    def cancel(self) -> None:
        """Stops the stragglers, from any thread. Iteration ends after the rollouts that are over."""
        self._cancellation.cancel()

    def __enter__(self) -> Self:
        launching, self._launching = self._launching, None
        if not launching:
            raise RuntimeError("These rollouts have been started before. Call roll_out again.")
        batch = self._stack.enter_context(launching)
        self._ended = (GradedRollout(result, batch.run) for result in chain(batch.finished, batch))
        self._stack.enter_context(self._cancellation.calling(batch.cancel))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> GradedRollout:
        self._awaited().exception()
        return self._take(StopIteration)

    async def __aenter__(self) -> Self:
        starting = in_background(self.__enter__)
        try:
            return await asyncio.wrap_future(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(lambda _: in_background(self.__exit__))
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(in_background(self.__exit__))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> GradedRollout:
        await asyncio.wrap_future(self._awaited())
        return self._take(StopAsyncIteration)

    def _awaited(self) -> Future[GradedRollout | None]:
        """It outlasts a wait that is given up, so that no rollout is lost."""
        if not (ended := self._ended):
            raise RuntimeError("These rollouts have not started. Iterate inside `with` or `async with`.")
        self._next = self._next or in_background(lambda: next(ended, None))
        return self._next

    def _take(self, stop: type[Exception]) -> GradedRollout:
        ready, self._next = self._awaited(), None
        if rollout := ready.result():
            return rollout
        raise stop


def checked_options(function: str, own: str, options: Mapping[str, Any]) -> Options:
    """`own` is a further argument of `function`, for the message."""
    if unknown := sorted(options.keys() - (known := vars(Options()).keys() - {"rollouts"})):
        raise SetupError(
            f"{function} has no option {unknown[0]!r}. Put a setting in `settings`, "
            f"or use one of: {own}, {', '.join(sorted(known))}."
        )
    return Options(**options)


def checked_settings(given: Mapping[str, Any]) -> Settings:
    """`base_url` may be a list of servers."""
    given = {"for_training": True, **given}
    if isinstance(servers := given.get("base_url"), Sequence) and not isinstance(servers, str):
        given = {**given, "base_url": ",".join(servers)}
    return Settings(**{key: parse(key, value, "settings") for key, value in given.items()})


def _check_tasks(tasks: Sequence[Task]) -> None:
    seen = set()
    for task in tasks:
        if not isinstance(task, Task):
            raise SetupError(
                f"A task cannot be a {type(task).__name__}. Get tasks from confucius.load_tasks."
            )
        if task.id in seen:
            raise SetupError(f"The task {task.id} is given twice. Give it once, and raise k.")
        seen.add(task.id)
