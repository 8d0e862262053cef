"""A candidate's strict rewards on some tasks, and whether they are better than another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from confucius.host.analysis.paired import rate_difference
from confucius.host.analysis.stats import Estimate


@dataclass(frozen=True)
class Scores:
    # By task, one for each rollout. None where a fault left no reward.
    rewards: dict[str, list[float | None]]
    # USD for a rollout on average, or None where the price is unknown.
    cost: float | None = None
    # Whether another try may give a reward that is lacking.
    worth_retrying: bool = False

    @property
    def by_task(self) -> dict[str, float]:
        known = {task: [each for each in own if each is not None] for task, own in self.rewards.items()}
        return {task: fmean(own) for task, own in known.items() if own}

    @property
    def mean(self) -> float | None:
        return fmean(means.values()) if (means := self.by_task) else None

    @property
    def lost(self) -> int:
        return sum(own.count(None) for own in self.rewards.values())


def least_gains(old: Scores, new: Scores) -> list[float]:
    """For each task that `old` has a reward for, the gain if all of `new`'s lost rollouts would have failed.

    Every choice goes by these. A candidate may be able to bring a fault about, and must gain nothing by that.
    """
    return [fmean(each or 0.0 for each in new.rewards[task]) - was for task, was in old.by_task.items()]


@dataclass(frozen=True)
class Finding:
    """The finalist minus the baseline, over the held-out tasks that both have a reward for."""

    tasks: int
    wins: int
    losses: int
    gain: Estimate | None
    better: bool


def decide(baseline: Scores, finalist: Scores) -> Finding:
    old, new = baseline.by_task, finalist.by_task
    gains = [new[task] - old[task] for task in old if task in new]
    return Finding(
        tasks=len(gains),
        wins=sum(each > 0 for each in gains),
        losses=sum(each < 0 for each in gains),
        gain=rate_difference(gains) if gains else None,
        better=_is_shown(gains) and _is_shown(least_gains(baseline, finalist)),
    )


def fewest_wins(tasks: int) -> int:
    """How many of so many tasks a finalist must win, if it loses none."""
    return next(wins for wins in range(tasks + 1) if _is_shown([1.0] * wins + [0.0] * (tasks - wins)))


def _is_shown(gains: Sequence[float]) -> bool:
    return bool(gains) and rate_difference(gains).low > 0
