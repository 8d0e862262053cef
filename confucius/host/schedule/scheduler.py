"""Takes one job at a time, runs each as the workers and the budget allow, and records its result."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.host.rewards.function import Reward
from confucius.host.rewards.rewarder import AT_ONCE, Rewarder
from confucius.host.schedule.job import Executor, Job, Regrade
from confucius.host.schedule.options import Options
from confucius.host.store.images import PinnedImage, add_pin, read_pins
from confucius.host.store.notes import Notebook
from confucius.host.store.redone import keep_rewards
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.variables import named_values
from confucius.host.threads import in_background

log = logging.getLogger(__name__)

CANCEL_PATIENCE = 60.0

# It gets the recorded result, or None if the job was stopped or the budget is spent. The future may raise SetupError.
Take = Callable[[Future[RolloutResult | None]], object]


class Scheduler:
    """Its own thread does all the work, and calls `may_start` and each `take`."""

    def __init__(
        self,
        run: RunFolder,
        executor: Executor,
        options: Options,
        may_start: Callable[[Job], bool],
        reward: Reward | None = None,
    ) -> None:
        self._cancellation = Cancellation()
        self.running: dict[Future[RolloutResult], Job] = {}
        # Set once a cost is unknown, so that the budget cannot be kept.
        self.unpriced: SetupError | None = None
        # The ids of tasks that the run folder gets only when their first job starts.
        self.unstored: set[str] = set()
        self._run, self._executor, self._options, self._may_start = run, executor, options, may_start
        self._waiting: deque[Job] = deque()
        self._takers: dict[str, Take] = {}  # by the name of each rollout that has not ended
        self._notebook = Notebook(run)
        self._pins = read_pins(run.path)
        self._host_values = named_values(options.pass_env)
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._shaped = run.exists and bool(run.info().reward)
        self._rewarder = reward and Rewarder(
            reward,
            executor,
            budget=options.budget,
            timeout=options.reward_timeout,
            at_once=max(AT_ONCE, options.workers),
        )
        # By name, the rollouts that are graded and recorded, and wait for the reward function. They hold no worker.
        self._rewarding: dict[str, Cancellation] = {}

    def start(self, expected: Sequence[Job], spent: float, *, until_idle: bool) -> Future[None]:
        """Works until it is cancelled or, with `until_idle`, until nothing runs. The future ends with it."""
        self._executor.start(expected, spent)
        return in_background(partial(self._dispatch, until_idle))

    def submit(self, jobs: Sequence[Job], take: Take) -> None:
        """Calls `take` as each job ends."""
        self._takers.update({job.rollout.name: take for job in jobs})
        self._inbox.put(partial(self._waiting.extend, jobs))

    def submit_for_reward(self, job: Job, take: Take) -> None:
        """As `submit`, for a job whose result keeps its grade, and only goes to the reward function."""
        assert job.ungraded
        self._takers[job.rollout.name] = take
        self._inbox.put(partial(self._ask_for_reward, job, job.ungraded))

    @property
    def cancelled(self) -> bool:
        return self._cancellation.cancelled

    def cancel(self) -> None:
        """Stops what runs and starts nothing more. Any thread or signal handler may call it."""
        self._cancellation.cancel()
        self.wake()

    def stop(self, job: Job) -> None:
        """Stops one job, whether it runs or waits."""
        self._inbox.put(partial(self._stop, job.rollout.name))

    def wake(self) -> None:
        """Says that `may_start` may have changed its mind."""
        self._inbox.put(lambda: None)

    @property
    def over_budget(self) -> bool:
        return 0 < self._options.budget <= self._executor.spent

    def _dispatch(self, until_idle: bool) -> None:
        try:
            while not self.cancelled:
                while not self._inbox.empty():
                    self._inbox.get()()
                self._fill()
                if until_idle and not (self.running or self._rewarding):
                    break
                with suppress(Empty):  # an executor can gain room although no job has ended
                    self._inbox.get(timeout=1)()
        finally:
            try:
                self._wind_down()
            finally:
                self._executor.close()

    def _fill(self) -> None:
        while self._waiting and len(self.running) < self._options.concurrency and not self.cancelled:
            if not self._may_start(self._waiting[0]) or (index := self._executor.pick(self._waiting)) is None:
                break
            job = self._waiting[index]
            del self._waiting[index]
            if not job.ungraded and self.over_budget:
                self._outcome(job.rollout.name).set_result(None)
                continue
            if job.task.id in self.unstored and not self._store_task(job):
                continue
            if not job.ungraded and job.settings.notes:
                job = job.attempting(notes=self._notebook.read(job.task))
            names = (each.image for each in job.task.by_image())
            pins = _images_of(job, job.ungraded) | {
                name: self._pins[name] for name in names if name in self._pins
            }
            job = replace(job, pins=pins, host_values=self._host_values, shaped=self._shaped)
            self.running[work := self._executor.submit(job)] = job
            work.add_done_callback(lambda work: self._inbox.put(partial(self._finish, work)))

    def _outcome(self, name: str) -> Future[RolloutResult | None]:
        return _future_for(self._takers.pop(name))

    def _store_task(self, job: Job) -> bool:
        try:
            self._run.add_task(job.task)
        except OSError as error:
            cause = f"Cannot write {self._run.tasks_file}: {error.strerror}. Free some space there."
            self._outcome(job.rollout.name).set_exception(SetupError(cause))
            return False
        self.unstored.remove(job.task.id)
        return True

    def _stop(self, name: str) -> None:
        if name not in self._takers:
            return
        if waiting := next((job for job in self._waiting if job.rollout.name == name), None):
            self._waiting.remove(waiting)
            self._outcome(name).cancel()
        elif name in self._rewarding:
            self._rewarding[name].cancel()
        else:
            self._executor.stop(name)

    def _wind_down(self) -> None:
        if self.running:
            self._executor.cancel()
        for cancellation in self._rewarding.values():
            cancellation.cancel()
        with suppress(Empty):
            while self.running or self._rewarding:
                self._inbox.get(timeout=CANCEL_PATIENCE)()
        while self._takers:
            _future_for(self._takers.popitem()[1]).cancel()

    def _finish(self, work: Future[RolloutResult]) -> None:
        job = self.running.pop(work)
        try:
            result = self._record(job, _result_of(job, work))
        except SetupError as error:
            return self._outcome(job.rollout.name).set_exception(error)
        if result and result.awaits_reward and self._rewarder and not self.cancelled:
            return self._ask_for_reward(job, result)
        self._outcome(job.rollout.name).set_result(result)

    def _ask_for_reward(self, job: Job, result: RolloutResult) -> None:
        assert self._rewarder
        self._rewarding[job.rollout.name] = cancellation = Cancellation()
        if self.cancelled:
            cancellation.cancel()
        work = self._rewarder.submit(job.task, result, job.rollout, cancellation)
        work.add_done_callback(lambda work: self._inbox.put(partial(self._finish_reward, job, result, work)))

    def _finish_reward(self, job: Job, before: RolloutResult, work: Future[RolloutResult]) -> None:
        cancelled = self._rewarding.pop(job.rollout.name).cancelled
        future = self._outcome(job.rollout.name)
        if cancelled and not before.awaits_reward:
            return future.set_result(None)  # it keeps its earlier reward, which nothing has confirmed
        try:
            if (result := work.result()) != before:
                keep_rewards(self._run, [before])
                self._run.add_result(result)
        except OSError as error:
            return future.set_exception(self._cannot_record(error))
        except SetupError as error:
            return future.set_exception(error)
        future.set_result(result)

    def _cannot_record(self, error: OSError) -> SetupError:
        return SetupError(
            f"Cannot record a result in {self._run.path}: {error.strerror}. "
            "Free some space there, then repeat the command."
        )

    def _record(self, job: Job, result: RolloutResult) -> RolloutResult | None:
        if result.status == "failed" and result.reason == "cancelled":
            return None
        if job.ungraded and job.ungraded.graded and not result.grading_rules:
            if self.cancelled:
                return None
            log.warning("%s could not be graded again, and keeps its earlier grade.", job.rollout.name)
            return result
        if not self._rewarder and job.ungraded and _has_same_grade(job.ungraded, result):
            result = replace(job.ungraded, grade_seconds=result.grade_seconds)  # and so its reward stands
        try:
            if result.notes and not job.ungraded and result.parent is None and result.status != "failed":
                self._notebook.collect(job.task, job.rollout)
            for name, image in _images_of(job, result).items():
                if name not in self._pins:
                    add_pin(self._run.path, self._pins.setdefault(name, image))
            self._run.add_result(result)
        except OSError as error:
            raise self._cannot_record(error) from None
        job.rollout.ungraded_file.unlink(missing_ok=True)
        if self._options.budget and result.cost is None and not job.ungraded:
            self.unpriced = SetupError(
                f"The price of {result.model} is unknown, so --budget cannot be kept. "
                "Set `prices`, or leave --budget out."
            )
        return result


def _future_for(take: Take) -> Future[RolloutResult | None]:
    """Made only when a job ends, since a dataset's worth of them would cost seconds and 100 MB."""
    (future := Future[RolloutResult | None]()).add_done_callback(take)
    return future


def _has_same_grade(earlier: RolloutResult, now: RolloutResult) -> bool:
    return replace(earlier.awaiting_reward(), grade_seconds=now.grade_seconds) == now


def _images_of(job: Job, result: RolloutResult | None) -> dict[str, PinnedImage]:
    """Until a rollout has worked in an image, its owner may still repair it."""
    if not result or not result.image_id or result.status == "failed":
        return {}
    own = PinnedImage(job.task.image, result.image_id, result.image_digest)
    return {each.name: each for each in (own, *result.other_images)}


def _result_of(job: Job, work: Future[RolloutResult]) -> RolloutResult:
    """If the job raised, a patch that was already made is kept."""
    try:
        return work.result()
    except SetupError:
        raise
    except Exception as error:
        log.warning("%s: %r", job.rollout.name, error, exc_info=not isinstance(error, OSError))
        if not job.ungraded:
            ran = job.rollout.ungraded()
            job = (
                replace(job, work=Regrade(ran)) if ran else job.attempting(attempts=job.attempt.attempts + 1)
            )
        return job.given_up("infrastructure", f"{type(error).__name__}: {error}")
