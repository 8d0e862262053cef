"""A batch: a fixed list of jobs for the scheduler. It counts their results, and knows when to stop."""

import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import reduce
from queue import SimpleQueue
from typing import Self

from confucius.errors import InfrastructureError, SetupError
from confucius.host.gateway.sampling import NO_IDS
from confucius.host.rewards.function import Reward
from confucius.host.schedule.job import Executor, Job
from confucius.host.schedule.options import Options
from confucius.host.schedule.scheduler import Scheduler
from confucius.host.store.results import CANNOT_GRADE, GRADING_FAILED, RolloutResult
from confucius.host.store.run import RunFolder, rollout_name

# When this many tasks in a row are lost, and nothing else that runs succeeds, the fault is everyone's.
LOST_IN_A_ROW = 3


@dataclass(frozen=True)
class Progress:
    """Of the whole run: `done` starts at what earlier launches finished."""

    total: int
    done: int = 0
    running: int = 0
    graded: int = 0
    resolved: int = 0
    lost: int = 0
    unsupported: int = 0
    unrewarded: int = 0  # graded, with no answer from the reward function
    cost: float = 0.0
    unknown_costs: int = 0
    seconds_left: float | None = None

    def after(self, result: RolloutResult) -> "Progress":
        return replace(
            self,
            done=self.done + 1,
            graded=self.graded + result.graded,
            resolved=self.resolved + bool(result.resolved),
            lost=self.lost + (result.lost and not result.unsupported),
            unsupported=self.unsupported + result.unsupported,
            unrewarded=self.unrewarded + result.awaits_reward,
            unknown_costs=self.unknown_costs + (result.cost is None or result.reward_cost is None),
        )


class Batch:
    """Iterate over it for each result as it is recorded. Work goes on whether or not anyone does.

    Leaving the `with` block cancels what is left. If a fault ended the batch early, the iterator raises it
    after the last result.
    """

    def __init__(
        self,
        run: RunFolder,
        jobs: Sequence[Job],
        executor: Executor,
        options: Options,
        *,
        finished: Sequence[RolloutResult] = (),
        spent: float = 0.0,
        unstored: Collection[str] = (),
        reward: Reward | None = None,
        unrewarded: Sequence[Job] = (),
    ) -> None:
        """The jobs in `unrewarded` have their grades, and only go to `reward`."""
        self.run, self.created = run, time.time()
        # The results that were asked for, and that earlier launches already gave.
        self.finished = finished
        self.scheduler = Scheduler(run, executor, options, self._may_start, reward)
        self.scheduler.unstored.update(unstored)
        self.cancel = self.scheduler.cancel
        self.jobs, self._executor, self._spent_before = jobs, executor, spent
        self.unrewarded = unrewarded
        self._lost: dict[str, RolloutResult] = {}
        self._fault: BaseException | None = None
        self._stopped_early = False
        # None tells the iterator that nothing follows.
        self._results: SimpleQueue[RolloutResult | None] = SimpleQueue()
        self._progress = reduce(
            Progress.after, finished, Progress(len(finished) + len(jobs) + len(unrewarded))
        )

    def __enter__(self) -> Self:
        self.scheduler.submit(self.jobs, self._take)
        for job in self.unrewarded:
            self.scheduler.submit_for_reward(job, self._take)
        self._over = self.scheduler.start(self.jobs, self._spent_before, until_idle=True)
        self._over.add_done_callback(lambda _: self._results.put(None))
        self._began = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._over.done():
            self.cancel()
        self._over.exception()

    def __iter__(self) -> Iterator[RolloutResult]:
        yield from iter(self._results.get, None)
        self._results.put(None)
        self._over.result()
        fault = self._fault or self.scheduler.unpriced or self._common_fault()
        if fault and not self.scheduler.cancelled:
            raise fault

    @property
    def progress(self) -> Progress:
        now, running = self._progress, len(self.scheduler.running)
        left = None
        if (done_here := now.done - len(self.finished) - len(self.unrewarded)) > 0:
            # On average, what is running is half done.
            pace = (time.monotonic() - self._began) / (done_here + running / 2)
            left = pace * max(0.0, now.total - now.done - running / 2)
        return replace(now, running=running, cost=self._executor.spent, seconds_left=left)

    def _may_start(self, job: Job) -> bool:
        # Passing over tasks that cannot be graded costs nothing when only grades are left to make.
        lost = [each for each in self._lost.values() if not (job.ungraded and each.verdict == CANNOT_GRADE)]
        return not (self._fault or self.scheduler.unpriced) and len(lost) < LOST_IN_A_ROW

    def _take(self, future: Future[RolloutResult | None]) -> None:
        if future.cancelled():
            self._stopped_early = True
        elif future.exception():  # the others are left to finish, since they are paid for
            self._fault = self._fault or future.exception()
        elif result := future.result():
            if result.lost and NO_IDS in result.detail and self._progress.lost == self._progress.done:
                self._fault = self._fault or SetupError(result.detail)
            if not result.lost:
                self._lost.clear()
            elif result.reason != "budget" and not result.unsupported:
                # A mistake in the set-up that shows only after the model has answered is not the task's.
                of_the_server = result.reason == "setup" and result.tokens.output
                self._lost[rollout_name(*result.key) if of_the_server else result.task_id] = result
            self._progress = self._progress.after(result)
            self._results.put(result)

    def _common_fault(self) -> Exception | None:
        """The error to end with if the batch stopped early, or if all that it ran was lost."""
        now, early = self._progress, self._stopped_early
        if not self._lost or not (early or now.lost + now.unsupported == now.done):
            return None
        last = list(self._lost.values())[-1]
        what = "Stopped early, since one task after another failed" if early else "Every rollout failed"
        ours = last.reason == "infrastructure" or last.verdict == GRADING_FAILED
        kind = InfrastructureError if ours else SetupError
        return kind(f"{what}. {last.task_id}: {last.verdict_detail or last.detail}")
