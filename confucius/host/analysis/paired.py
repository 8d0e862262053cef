"""Differences between two runs, paired by task. Tasks are the sample: a task's rollouts are averaged first."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist, fmean, pvariance, variance
from typing import Literal

from confucius.host.analysis.measures import cost_of, seconds_of, total_tokens_of
from confucius.host.analysis.stats import Estimate, pass_at_1, student, task_tallies
from confucius.host.store.results import RolloutResult

Results = Sequence[RolloutResult]

# The smallest difference in pass@1 that is worth knowing of.
MARGIN = 0.05
_RISK = 0.05
_POWER = 0.8
_MEASURES: dict[str, Callable[[RolloutResult], float | None]] = {
    "cost": cost_of,
    "tokens": total_tokens_of,
    "seconds": seconds_of,
}


@dataclass(frozen=True)
class Score:
    """Over graded rollouts. The last three are a rollout's mean, or None where any is unknown."""

    tasks: int
    pass_at_1: Estimate | None
    cost: float | None
    tokens: float | None
    seconds: float | None

    def spending(self) -> list[str]:
        forms = ((self.cost, "${:,.3f}"), (self.tokens, "{:,.0f}"), (self.seconds, "{:,.1f} s"))
        return ["unknown" if value is None else form.format(value) for value, form in forms]


@dataclass(frozen=True)
class Comparison:
    """`second` minus `first`, over the tasks that both have a grade for. An unsupported one is unresolved."""

    first: str
    second: str
    tasks: int
    wins: int
    losses: int
    # "same": any difference is below MARGIN. "too_few": the tasks can neither show one nor rule it out.
    finding: Literal["better", "worse", "same", "too_few"]
    # About how many tasks would show a difference of MARGIN four times in five.
    tasks_needed: int | None
    pass_at_1: Estimate | None
    cost: Estimate | None
    tokens: Estimate | None
    seconds: Estimate | None


def score(results: Results) -> Score:
    tallies = task_tallies(results)
    means = {name: _by_task(results, measure) for name, measure in _MEASURES.items()}
    return Score(
        len(tallies),
        pass_at_1(list(tallies.values())),
        **{name: fmean(each.values()) if each else None for name, each in means.items()},
    )


def compare(first: str, before: Results, second: str, after: Results, among: int = 1) -> Comparison:
    """The intervals are widened so that `among` comparisons of one measure hold together (Bonferroni)."""
    risk = _RISK / among

    def differences(measure: Callable[[RolloutResult], float | None]) -> list[float]:
        old, new = _by_task(before, measure), _by_task(after, measure)
        return [new[task] - old[task] for task in old if task in new]

    was, now = task_tallies(before), task_tallies(after)
    gains = [now[task].rate - was[task].rate for task in was if task in now]
    gain = rate_difference(gains, risk) if gains else None
    z = NormalDist().inv_cdf(1 - risk / 2) + NormalDist().inv_cdf(_POWER)
    return Comparison(
        first,
        second,
        tasks=len(gains),
        wins=sum(each > 0 for each in gains),
        losses=sum(each < 0 for each in gains),
        finding=_finding(gain),
        tasks_needed=math.ceil(pvariance([*gains, -1, 1]) * (z / MARGIN) ** 2) if gains else None,
        pass_at_1=gain,
        **{name: mean_difference(differences(measure), risk) for name, measure in _MEASURES.items()},
    )


def compare_all(runs: Mapping[str, Results]) -> list[Comparison]:
    """Each run against each earlier one."""
    pairs = list(combinations(runs, 2))
    return [compare(first, runs[first], second, runs[second], among=len(pairs)) for first, second in pairs]


def rate_difference(gains: Sequence[float], risk: float = _RISK) -> Estimate:
    """From each task's difference in pass rate, between -1 and 1.

    One imagined win and one imagined loss are added (Bonett and Price), or a few tasks that happen to agree
    would give an interval of no width. Student's t in place of the normal keeps it honest for very few.
    """
    mean, padded = fmean(gains), [*gains, -1.0, 1.0]
    reach = student(len(gains) - 1, risk) * math.sqrt(pvariance(padded) / len(padded))
    centre = fmean(padded)
    return Estimate(mean, max(-1.0, min(mean, centre - reach)), min(1.0, max(mean, centre + reach)))


def mean_difference(differences: Sequence[float], risk: float = _RISK) -> Estimate | None:
    if len(differences) < 2:
        return None
    reach = student(len(differences) - 1, risk) * math.sqrt(variance(differences) / len(differences))
    return Estimate(mean := fmean(differences), mean - reach, mean + reach)


def _finding(gain: Estimate | None) -> Literal["better", "worse", "same", "too_few"]:
    if gain and (gain.low > 0 or gain.high < 0):
        return "better" if gain.low > 0 else "worse"
    return "same" if gain and max(-gain.low, gain.high) < MARGIN else "too_few"


def _by_task(results: Results, measure: Callable[[RolloutResult], float | None]) -> dict[str, float]:
    """Empty if any value is unknown: the known ones would be no fair sample."""
    values: dict[str, list[float]] = defaultdict(list)
    for result in results:
        if result.graded and result.parent is None:
            if (value := measure(result)) is None:
                return {}
            values[result.task_id].append(value)
    return {task: fmean(each) for task, each in values.items()}
