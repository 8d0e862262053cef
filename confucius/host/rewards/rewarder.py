"""Calling the reward function on threads of its own, so that no worker waits for it."""

import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import InfrastructureError, SetupError
from confucius.host.rewards.function import Reward, described, total_and_parts
from confucius.host.rewards.rollout import Account, Judging, RewardInput
from confucius.host.store.judgements import cost_of_judges
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Task
from confucius.host.threads import in_background, private_loop
from confucius.text import printable

log = logging.getLogger(__name__)

AT_ONCE = 64
# A result's line stays short. The rollout's judge.jsonl has the whole text.
_MOST_DETAIL = 2000


class Rewarder:
    """Any thread may use it. It writes no result."""

    def __init__(
        self, reward: Reward, account: Account, *, budget: float, timeout: float, at_once: int
    ) -> None:
        self._reward, self._account, self._budget, self._timeout = reward, account, budget, timeout
        self._free = at_once  # how many more threads may start
        self._queue: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def submit(
        self, task: Task, result: RolloutResult, rollout: RolloutFolder, cancellation: Cancellation
    ) -> Future[RolloutResult]:
        """The result with the function's answer. If that fails or is cancelled, the result still awaits it."""
        assert result.base_reward is not None
        future: Future[RolloutResult] = Future()

        def work() -> None:
            try:
                future.set_result(self._rewarded(task, result.awaiting_reward(), rollout, cancellation))
            except Exception as error:
                future.set_exception(error)

        with self._lock:
            self._queue.append(work)
            if self._free:
                self._free -= 1
                in_background(self._drain)
        return future

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._free += 1
                    return
                work = self._queue.popleft()
            work()

    def _rewarded(
        self, task: Task, result: RolloutResult, rollout: RolloutFolder, cancellation: Cancellation
    ) -> RolloutResult:
        judging = Judging(self._account, self._budget, Cancellation())
        try:
            cancellation.check()
            seen = RewardInput(task, result, rollout, judging)
            answer = in_background(partial(self._call, seen, judging.cancellation))
            total, parts = cancellation.result_of(answer, self._timeout or None)
        except Cancelled:
            pass
        except (TimeoutError, _Failed) as error:
            late = f"It gave no answer in {self._timeout:g} s. Make it quicker, or raise --reward-timeout."
            detail = f"The reward function failed. {error if isinstance(error, _Failed) else late}"
            log.warning("%s has no reward. %s", rollout.name, printable(detail))
            result = replace(result, reward_detail=detail)
        else:
            lowest_first = sorted(judging.used, key=lambda each: each.score or 0)
            detail = "\n\n".join(each.reasons for each in lowest_first)[:_MOST_DETAIL]
            result = replace(
                result,
                reward=total,
                reward_parts=parts,
                reward_function=self._reward.identity,
                reward_detail=detail or ("The reward function gave None." if total is None else ""),
            )
        finally:
            judging.cancellation.cancel()  # no thread can be stopped, but its judges and its coroutine can
        return replace(result, reward_cost=cost_of_judges(rollout))

    def _call(self, seen: RewardInput, over: Cancellation) -> tuple[float | None, dict[str, float]]:
        try:
            answer = self._reward.function(seen)
            return total_and_parts(_awaited(answer, over) if inspect.isawaitable(answer) else answer)
        except (SetupError, InfrastructureError) as error:
            raise _Failed(error) from None
        except BaseException as error:
            raise _Failed(described(error)) from None


class _Failed(Exception):
    """Tells the function's own TimeoutError or Cancelled from ours."""


def _awaited(awaitable: Awaitable[object], over: Cancellation) -> object:
    """On a loop that only rewards use: a function that blocks its loop must not hold up a sampler."""
    import asyncio  # slow to import

    async def guarded() -> tuple[object, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # SystemExit would stop the loop
            return None, error

    future = asyncio.run_coroutine_threadsafe(guarded(), private_loop("rewards"))

    def stop() -> None:
        future.cancel()

    with over.calling(stop):
        answer, error = future.result()
    if error:
        raise error
    return answer
