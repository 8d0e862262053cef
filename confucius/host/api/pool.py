"""A pool of workers that lasts as long as a training run. `docs/training.md` shows it in use."""

import asyncio
import atexit
import shutil
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.base import Agent
from confucius.host.agents.choice import agent_named
from confucius.host.analysis import trend
from confucius.host.api.episode import Episode, EpisodeModel
from confucius.host.api.rollouts import GradedRollout, checked_options, checked_settings
from confucius.host.api.sampler import Sampler, SamplerModel
from confucius.host.gateway.callers import ADDRESS, EPISODE, OpenModel, is_callers
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.sampling import NO_IDS
from confucius.host.rewards.function import GivenReward
from confucius.host.runs.folder import new_or_existing, open_run
from confucius.host.runs.launch import executor_for, reward_of, settled
from confucius.host.runs.submissions import Submissions
from confucius.host.schedule.job import Attempt, Job, rollout_of
from confucius.host.schedule.scheduler import Scheduler
from confucius.host.schedule.task_rules import refuse_steps
from confucius.host.store.results import ResultsReader, RolloutResult
from confucius.host.store.task import Task
from confucius.host.tasks.loading import task_of_row
from confucius.host.threads import in_background
from confucius.models.base import Model
from confucius.settings import Settings, refuse_file_name

AnyTask = Task | Mapping[str, Any]
Given = Mapping[str, Any] | None
AgentName = str | PathLike[str]

# Every container mounts the same bundle, and a Ray node gets it once.
_SHARED = ("bundle", "extensions")
# The trainer keeps an episode's history, and nobody is there to write notes.
_IN_EPISODES = {"model": EPISODE, "compaction": "off", "notes": False, "max_slips": 0}


class Pool:
    """Runs and grades sealed rollouts as they are submitted. Any thread may use it.

    Close it, or use it in `with` or `async with`. Closing cancels the rollouts that are left.

    out: the run folder. In one that exists, new rollouts join the old.
    settings: any of `docs/reference.md`. A submission's own are laid over them.
    starts: the most rollouts that may be starting at once, up to their first model call. 0: no limit.
    reward: your own reward function, or a Python file that defines it. See `docs/rewards.md`.
    options: any of `confucius run`, such as `agent`, `workers`, `memory` and `ray`.
    """

    def __init__(
        self,
        out: str | PathLike[str],
        *,
        settings: Given = None,
        starts: int = 0,
        reward: GivenReward = None,
        **options: Any,
    ) -> None:
        if type(starts) is not int or starts < 0:
            raise SetupError(f"starts cannot be {starts!r}. Give a whole number, 0 or more.")
        self._options, self._starts = checked_options("Pool", "starts", options), starts
        self._reward = reward_of(self._options, reward)
        self._agent_named = cache(agent_named)  # so a file is read once, and an edit changes no later rollout
        self._settings, self._agent = dict(settings or {}), self._agent_named(self._options.agent)
        self._run = new_or_existing(Path(out).absolute())
        self._results = ResultsReader(self._run.results_file)
        self._gateway = Gateway(callers=self._open_callers_model, on_first_call=self._note_first_call)
        self._executor = executor_for(self._run, self._options, self._gateway)
        self._scheduler: Scheduler | None = None
        self._settled = lru_cache(maxsize=64)(self._settle)
        # By name, the rollouts that are not over: the caller's own model, if it has one.
        self._open: dict[str, OpenModel | None] = {}
        self._past_start: set[str] = set()
        # By `_server`: why it is of no use, or nothing once a rollout has worked on it.
        self._without_ids: dict[object, str] = {}
        self._deliveries, self._thread = set[Future[None]](), threading.local()
        self._closed, self._lock = False, threading.RLock()
        own, agent = checked_settings(self._settings), self._agent.identity
        with ExitStack() as stack:
            self._submissions = Submissions(
                stack.enter_context(open_run(self._run)), own, self._options, agent, self._reward
            )
            stack.callback(self._submissions.close)
            self._stack = stack.pop_all()
        atexit.register(self.close)

    def submit(
        self,
        task: AnyTask,
        *,
        model: str | Sampler = "",
        base_url: str | Sequence[str] = "",
        settings: Given = None,
        agent: AgentName = "",
    ) -> Future[GradedRollout]:
        """Queues one new rollout of a `Task`, or of a row as a dict. The future's `cancel` stops it.

        `agent` is as for `--agent`, in place of the pool's.
        A mistake in the arguments raises SetupError. A fault gives a rollout whose reward is None.
        """
        return self._submit_to(model, task, base_url, settings, agent, None)

    async def run(
        self,
        task: AnyTask,
        *,
        model: str | Sampler = "",
        base_url: str | Sequence[str] = "",
        settings: Given = None,
        agent: AgentName = "",
    ) -> GradedRollout:
        """As `submit`. An async `generate` runs on the caller's loop. Cancelling stops the rollout."""
        loop = asyncio.get_running_loop()
        submitting = in_background(lambda: self._submit_to(model, task, base_url, settings, agent, loop))
        try:
            future = await asyncio.wrap_future(submitting)
        except asyncio.CancelledError:
            submitting.add_done_callback(lambda done: done.exception() or done.result().cancel())
            raise
        return await asyncio.wrap_future(future)

    def episode(self, task: AnyTask, *, settings: Given = None) -> Episode:
        """Waits for a worker, and starts a rollout in which the caller makes the tool calls."""
        if not self._agent.one_conversation:
            raise SetupError("In an episode the caller is the agent. Make the pool without `agent`.")
        model = EpisodeModel()
        return Episode(model, self._submit(task, {**(settings or {}), **_IN_EPISODES}, model.open))

    def pause(self) -> None:
        """Holds every new model call, and stops every rollout's clock. Calls under way go on.

        A reply that names no version of the weights is delivered after `resume`.
        """
        self._gateway.weights.update(paused=True)

    def resume(self, weights_version: str | int | None = None) -> None:
        """Lets the calls go on. From now on they are recorded with `weights_version`, if it is given."""
        version = None if weights_version is None else str(weights_version)
        self._gateway.weights.update(paused=False, version=version)

    def metrics(self, weights_version: str | int | None = None) -> dict[str, float]:
        """The report's figures for one version, by default the newest with a result. Unknown ones are left out."""
        versions = trend.by_version(self._results.read(skip_damaged=True))
        wanted = next(reversed(versions), "") if weights_version is None else str(weights_version)
        return trend.metrics(versions.get(wanted, ()))

    def close(self) -> None:
        """Cancels what is left, and waits until the containers are gone and the callbacks have run."""
        with self._lock:
            self._closed, stack = True, self._stack.pop_all()
        atexit.unregister(self.close)
        stack.close()
        while self._deliveries and not hasattr(self._thread, "runs_callbacks"):  # it would wait for itself
            wait(self._deliveries.copy())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(in_background(self.close))

    def _submit_to(
        self,
        model: str | Sampler,
        task: AnyTask,
        base_url: str | Sequence[str],
        settings: Given,
        agent: AgentName,
        loop: asyncio.AbstractEventLoop | None,
    ) -> Future[GradedRollout]:
        given = {**(settings or {}), **({"base_url": base_url} if base_url else {})}
        if isinstance(model, Sampler):
            return self._submit(
                task, given | {"model": model.name}, partial(SamplerModel, model, loop), agent
            )
        if not (model := model or given.get("model") or self._settings.get("model", "")):
            raise SetupError("The rollout has no model. Give `model`: <provider>/<name>, or a Sampler.")
        return self._submit(task, given | {"model": model}, None, agent)

    def _submit(
        self, task: AnyTask, given: dict[str, Any], own: OpenModel | None, name: AgentName = ""
    ) -> Future[GradedRollout]:
        agent = self._agent_named(str(name)) if name else self._agent
        if shared := [key for key in _SHARED if given.get(key, same := self._settings.get(key)) != same]:
            raise SetupError(f"{shared[0]} is the same for all of a pool's rollouts. Give it to the Pool.")
        if not isinstance(task, Task):
            task = task_of_row(task, gradable=self._options.grade)
        if given.get("model") == EPISODE:
            refuse_steps(task, "an episode")
        settings = checked_settings(self._settings | given | ({"base_url": ADDRESS} if own else {}))
        if own and settings.summary_model:
            raise SetupError("summary_model does not go with a Sampler or an episode. Leave it out.")
        future: Future[GradedRollout] = Future()
        with self._lock:
            if self._closed:
                raise SetupError("This pool is closed. Make a new one.")
            if self._scheduler and self._over.done():
                raise InfrastructureError(f"The pool's scheduler failed: {self._over.exception()!r}.")
            settings = self._settled(_Key(settings), agent)
            if why := self._without_ids.get(_server(settings)):
                raise SetupError(why)
            attempt = Attempt(self._options.grade, retry=settings.model != EPISODE)
            job = Job(task, self._run.rollout(task.id, 0), settings, agent, attempt)
            scheduler = self._scheduler or self._start(job)
            if scheduler.unpriced:
                raise scheduler.unpriced
            try:
                job = replace(
                    job,
                    rollout=self._submissions.add(task, settings, agent.identity),
                )
            except OSError as error:
                raise SetupError(
                    f"Cannot write to {self._run.path}: {error.strerror}. Free some space."
                ) from None
            if own:
                job = replace(job, settings=replace(settings, base_url=ADDRESS + job.rollout.name))
            self._open[job.rollout.name] = own
            scheduler.submit([job], partial(self._finish, job, future))
        future.add_done_callback(lambda _: scheduler.stop(job) if future.cancelled() else None)
        return future

    def _settle(self, key: "_Key", agent: Agent) -> Settings:
        """Once for equal settings: a check takes a turn among the servers, as a rollout does."""
        if key.settings.prompt:
            refuse_file_name(key.settings.prompt)
        return settled(key.settings, self._executor, agent)

    def _start(self, first: Job) -> Scheduler:
        """At the first submission, whose settings show whether each Ray node can call the model."""
        scheduler = Scheduler(self._run, self._executor, self._options, self._may_start, self._reward)
        try:
            self._over = scheduler.start([first], self._submissions.spent, until_idle=False)
        except BaseException:
            self._executor = executor_for(self._run, self._options, self._gateway)
            raise
        self._stack.callback(self._over.result)
        self._stack.callback(scheduler.cancel)
        self._scheduler = scheduler
        self._run.collect_abandoned()
        return scheduler

    def _may_start(self, job: Job) -> bool:
        if not (self._starts and self._scheduler):
            return True
        names = (each.rollout.name for each in self._scheduler.running.values())
        return sum(name not in self._past_start for name in names) < self._starts

    def _note_first_call(self, record: Path) -> None:
        if self._starts and self._scheduler and (name := rollout_of(record)) in self._open:
            self._past_start.add(name)
            self._scheduler.wake()

    def _open_callers_model(self, settings: Settings, cancel: Cancellation) -> Model:
        if not (open_model := self._open.get(settings.base_url.removeprefix(ADDRESS))):
            raise Cancelled("The rollout is over.")
        return open_model(settings, cancel)

    def _finish(self, job: Job, future: Future[GradedRollout], work: Future[RolloutResult | None]) -> None:
        del self._open[job.rollout.name]
        self._past_start.discard(job.rollout.name)
        if not job.rollout.info().attempts:
            shutil.rmtree(job.rollout.path, ignore_errors=True)
        result = None
        if not work.cancelled():
            error = work.exception()
            result = job.result("failed", "setup", str(error)) if error else work.result()
            if not result and self._scheduler and self._scheduler.over_budget and not self._closed:
                result = job.result("failed", "budget", "The pool's budget is spent.")

        if result and not is_callers(job.settings):
            if result.status != "failed":
                self._without_ids[_server(job.settings)] = ""
            elif NO_IDS in result.detail:
                self._without_ids.setdefault(_server(job.settings), result.detail)

        def deliver() -> None:
            self._thread.runs_callbacks = True
            try:
                future.set_result(GradedRollout(result, self._run)) if result else future.cancel()
            finally:  # also if the caller has cancelled it already
                self._deliveries.remove(delivery)
                delivery.set_result(None)

        # Not on the scheduler's thread: a callback may wait for the pool, as `close` and `episode` do.
        self._deliveries.add(delivery := Future[None]())
        in_background(deliver)
        try:
            future.exception()  # which returns before the callbacks run
        except CancelledError:
            future.set_running_or_notify_cancel()  # wakes `concurrent.futures.wait`


def _server(settings: Settings) -> object:
    return settings.model, settings.base_url, settings.tokenizer, settings.for_training


class _Key:
    """Settings as a cache's key. They hold lists and tables, and so have no hash of their own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __hash__(self) -> int:
        return hash(self.settings.model)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self.settings.changed() == other.settings.changed()
