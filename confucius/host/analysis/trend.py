"""A training run over time: its figures for each version of the weights, from results alone."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter

from confucius.host.analysis.measures import cost_of, mean, mean_parts, steps_of, tokens_of
from confucius.host.store.flags import MEANINGS
from confucius.host.store.results import NOT_ANSWERED, RolloutResult

Results = Sequence[RolloutResult]


@dataclass(frozen=True)
class Point:
    """Of the rollouts that began with one version. A figure is None where none of them has it."""

    version: str
    # The same, unless neighbouring versions were merged for a chart.
    last_version: str
    rollouts: int
    # Those that went on under a later version.
    spanning: int
    # Means over the rollouts that have each.
    reward: float | None
    base_reward: float | None
    reward_parts: dict[str, float]
    # Means over the rollouts that came to their end. Costs are USD.
    steps: float | None
    output_tokens: float | None
    cost: float | None
    reward_cost: float | None
    # The share of those that slipped at least once.
    slips: float | None
    # The shares of graded rollouts that have any flag, and each of the run's flags.
    flagged: float | None
    flags: dict[str, float]
    # The share of all rollouts that a fault left without a reward.
    faults: float | None
    # A group is two or more rewards for one task and version. It gives no signal if they are all equal.
    groups: int
    no_signal: float | None

    @classmethod
    def of(cls, versions: dict[str, Results], flags: Iterable[str] = ()) -> "Point":
        """`flags` are listed even if no rollout here has them."""
        results = [result for own in versions.values() for result in own]
        ran = [result for result in results if not result.unsupported]
        ended = [result for result in ran if result.status != "failed"]
        graded = [result for result in ended if result.graded]
        counts = Counter(flag for result in graded for flag in result.flags)
        groups = [group for own in versions.values() for group in _groups(own)]
        return cls(
            version=next(iter(versions)),
            last_version=next(reversed(versions)),
            rollouts=len(results),
            spanning=sum("," in result.weights_version for result in results),
            reward=mean(result.reward for result in results),
            base_reward=mean(result.base_reward for result in results),
            reward_parts=mean_parts(results),
            steps=mean(map(steps_of, ended)),
            output_tokens=mean(tokens.output for tokens in map(tokens_of, ended) if tokens),
            cost=mean(map(cost_of, ended)),
            reward_cost=mean(result.reward_cost for result in ended),
            slips=mean(result.slips > 0 for result in ended if steps_of(result) is not None),
            flagged=mean(bool(result.flags) for result in graded),
            flags={flag: counts[flag] / len(graded) for flag in sorted({*flags, *counts}) if graded},
            faults=mean(map(_faulted, ran)),
            groups=len(groups),
            no_signal=mean(math.isclose(min(group), max(group), abs_tol=1e-12) for group in groups),
        )

    def flat(self) -> dict[str, float]:
        """The figures that are known, as `reward`, `reward_parts/NAME`, `flags/NAME` and so on."""
        numbers: dict[str, float] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                numbers |= {f"{name}/{key}": float(each) for key, each in value.items()}
            elif isinstance(value, int | float):
                numbers[name] = float(value)
        return numbers


def trend(results: Results, most: int | None = None) -> list[Point]:
    """In order of first use, and empty if no version is named. Past `most` points, neighbours are merged."""
    versions = [each for each in by_version(results).items() if each[0]]
    size, flags = math.ceil(len(versions) / most) if most and versions else 1, flags_in(results)
    return [Point.of(dict(versions[at : at + size]), flags) for at in range(0, len(versions), size)]


def by_version(results: Results) -> dict[str, Results]:
    """In order of first use, without forks. If no version is named, all are under "".

    A fault can come before any reply names a version. Such a rollout counts with the one that began nearest to it.
    """
    own = [result for result in results if result.parent is None]
    # One that never began has no time, and takes that of the result recorded before it.
    starts = [result.started for result in own]
    times: Iterable[float] = accumulate(starts, lambda last, started: started or last)
    timed = sorted(zip(times, own, strict=True), key=itemgetter(0))
    named = [(time, _first_version(result)) for time, result in timed if result.weights_version]
    found: dict[str, list[RolloutResult]] = {version: [] for _, version in named}
    for time, result in timed:
        found.setdefault(_first_version(result) or _nearest(named, time), []).append(result)
    return dict(found)


def metrics(results: Results) -> dict[str, float]:
    """For a dashboard, of one version's results. Every flag is listed, so that its curve starts at zero."""
    return Point.of({"": results}, MEANINGS).flat() if results else {}


def flags_in(results: Results) -> set[str]:
    return {flag for result in results if result.parent is None for flag in result.flags}


def _nearest(named: list[tuple[float, str]], time: float) -> str:
    at = bisect_left(named, time, key=itemgetter(0))
    return min(named[max(0, at - 1) : at + 1], key=lambda each: abs(each[0] - time), default=(0, ""))[1]


def _first_version(result: RolloutResult) -> str:
    return result.weights_version.partition(",")[0]


def _faulted(result: RolloutResult) -> bool:
    """The reward function's failure is a fault too, and the wait for its answer is none."""
    return result.lost or (result.graded and result.reward is None and result.reward_detail != NOT_ANSWERED)


def _groups(results: Results) -> list[list[float]]:
    rewards = defaultdict(list)
    for result in results:
        if result.reward is not None:
            rewards[result.task_id].append(result.reward)
    return [group for group in rewards.values() if len(group) > 1]
