"""Scores and their uncertainty, from results alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, fmean, variance

from confucius.events.types import Usage
from confucius.host.analysis.measures import cost_of, mean, mean_parts, seconds_of, steps_of, tokens_of
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunInfo

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Tally:
    resolved: int
    graded: int

    @property
    def rate(self) -> float:
        return self.resolved / self.graded


@dataclass(frozen=True)
class Summary:
    """Forks are left out of every figure but `forks` and `fork_cost`: they did not start from the task."""

    tasks: int
    rollouts: int
    graded: int
    resolved: int
    # Over the tasks that have a graded rollout, or are unsupported. None where there is none.
    pass_at_1: Estimate | None
    strict_pass_at_1: Estimate | None
    # What pass@1 would be if every rollout without a grade were unresolved.
    pass_at_1_floor: float | None
    pass_at_k: dict[int, float]
    # Rollouts that a fault left without a grade, and those that wait for one.
    failed: int
    ungraded: int
    disagreements: int
    flags: dict[str, int]  # how many rollouts have each
    steered: int
    notes: int
    # The sum of the costs that are known, with the judges', and the number of rollouts whose cost is not.
    cost: float
    unknown_costs: int
    # The sum of those that were counted. None if no rollout's were.
    tokens: Usage | None
    unknown_tokens: int
    cache_hit_rate: float | None
    mean_steps: float | None
    mean_seconds: float | None
    causes: dict[str, int]
    repos: dict[str, Tally]
    forks: int
    fork_cost: float
    unknown_fork_costs: int
    # As a leaderboard counts: over all the tasks that were selected, with whatever lacks a grade unresolved.
    selected_tasks: int
    graded_tasks: int
    score: float | None
    # Those that answered the model's calls.
    servers: list[str]
    # The tasks that could not be run.
    unsupported: list[str]
    # Means over the rollouts that have a reward: what training uses, its named parts, and the strict verdict.
    reward: float | None
    reward_parts: dict[str, float]
    base_reward: float | None
    # The rollouts that a reward function answered for, and those that it left without a reward.
    shaped: int
    unrewarded: int
    # The judges' part of `cost`.
    reward_cost: float
    unknown_reward_costs: int


def summarize(results: Iterable[RolloutResult], info: RunInfo | None = None) -> Summary:
    """`info` tells of the rollouts that have no result yet."""
    everything = list(results)
    own = [result for result in everything if result.parent is None]
    forks = [result for result in everything if result.parent is not None]
    ran = [result for result in own if not result.unsupported]
    tallies = task_tallies(own)
    sizes = Counter(result.task_id for result in own)
    fewest = min((tally.graded for tally in tallies.values()), default=0)
    counted = list(filter(None, map(tokens_of, own)))
    tokens = sum(counted, Usage())
    floors = [tallies[task].resolved / size if task in tallies else 0.0 for task, size in sizes.items()]
    selected = max(len(sizes), info.tasks if info else 0)
    # Once launches have asked for different tasks, how many rollouts each should have is not known.
    due = info.rollouts if info and not info.planned else 0
    solved = sum(tally.resolved / max(sizes[task], due) for task, tally in tallies.items())
    return Summary(
        tasks=len(sizes),
        rollouts=len(own),
        graded=sum(result.graded for result in own),
        resolved=sum(bool(result.resolved) for result in own),
        pass_at_1=pass_at_1(list(tallies.values())),
        strict_pass_at_1=pass_at_1(list(task_tallies(own, strict=True).values())),
        pass_at_1_floor=fmean(floors) if floors else None,
        pass_at_k={k: fmean(pass_at_k(tally, k) for tally in tallies.values()) for k in _ks(fewest)},
        failed=sum(result.lost for result in ran),
        ungraded=sum(not result.lost and not result.graded for result in own),
        disagreements=sum(result.disagreement for result in own),
        flags=dict(Counter(flag for result in own for flag in result.flags).most_common()),
        steered=sum(result.steered for result in own),
        notes=sum(result.notes for result in own),
        cost=sum(result.spent for result in own),
        unknown_costs=sum(map(_has_unknown_cost, own)),
        tokens=None if len(counted) < len(own) and tokens == Usage() else tokens,
        unknown_tokens=len(own) - len(counted),
        cache_hit_rate=tokens.cache_read / tokens.prompt if tokens.prompt else None,
        mean_steps=mean(map(steps_of, ran)),
        mean_seconds=mean(map(seconds_of, ran)),
        causes=dict(Counter(filter(None, map(cause, own))).most_common()),
        repos=dict(sorted(_tallies((result.repo, result.resolved) for result in own).items())),
        forks=len(forks),
        fork_cost=sum(result.spent for result in forks),
        unknown_fork_costs=sum(map(_has_unknown_cost, forks)),
        selected_tasks=selected,
        graded_tasks=len({result.task_id for result in own if result.graded}),
        score=solved / selected if selected else None,
        servers=sorted({server for result in own for server in result.servers}),
        unsupported=sorted({result.task_id for result in own if result.unsupported}),
        reward=mean(result.reward for result in own),
        reward_parts=mean_parts(own),
        base_reward=mean(result.base_reward for result in own),
        shaped=sum(bool(result.reward_function) or result.reward != result.base_reward for result in own),
        unrewarded=sum(result.reward is None and result.base_reward is not None for result in own),
        reward_cost=sum(result.reward_cost or 0.0 for result in own),
        unknown_reward_costs=sum(result.reward_cost is None for result in own),
    )


def cause(result: RolloutResult) -> str:
    """In a few words, why a rollout did not resolve its task. Empty if it did, or waits for its grade."""
    if result.status == "failed":
        return f"no reward: {result.reason}"
    if result.lost:
        return f"no reward: {result.verdict.replace('_', ' ')}"
    if result.resolved or not result.graded:
        return ""
    if result.status == "limit":
        return f"limit: {result.reason}"
    if result.reason == "gave_up":
        return "gave up"
    # The verdict is the strict one's, which may have passed.
    return "unresolved" if passed_strictly(result) or not result.verdict else result.verdict.replace("_", " ")


def outcome(result: RolloutResult) -> str:
    if result.graded:
        return "resolved" if result.resolved else "unresolved"
    return "no reward" if cause(result) else "not graded"


def task_tallies(results: Iterable[RolloutResult], *, strict: bool = False) -> dict[str, Tally]:
    """For each task that has a graded rollout or is unsupported, how many resolved it. Forks are left out."""
    return _tallies(
        (
            result.task_id,
            False if result.unsupported else passed_strictly(result) if strict else result.resolved,
        )
        for result in results
        if result.parent is None
    )


def pass_at_k(tally: Tally, k: int) -> float:
    """The chance that k of a task's rollouts, drawn without replacement, hold one that resolved it."""
    return 1 - math.comb(tally.graded - tally.resolved, k) / math.comb(tally.graded, k)


def pass_at_1(tallies: Sequence[Tally]) -> Estimate | None:
    """The mean of the tasks' rates, with a Wilson interval that takes tasks, not rollouts, as the sample.

    Rollouts of one task are alike, so K of them are worth between one and K independent ones. The spread of
    the rates says how many (Kish's effective sample size). With K = 1 this is the plain Wilson interval.
    """
    if not tallies:
        return None
    rates = [tally.rate for tally in tallies]
    mean, size = fmean(rates), float(len(rates))
    if len(rates) > 1 and 0 < mean < 1:
        most = size**2 / sum(1 / tally.graded for tally in tallies)
        spread = variance(rates) / size
        # The spread is itself estimated, from few tasks perhaps (Korn and Graubard's correction).
        effective = mean * (1 - mean) / spread * (_Z / student(len(rates) - 1, 0.05)) ** 2 if spread else most
        size = max(size, min(effective, most))
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return Estimate(mean, max(0.0, min(mean, centre - reach)), min(1.0, max(mean, centre + reach)))


@cache
def student(freedom: int, risk: float) -> float:
    """The t that Student's distribution exceeds, either way, with probability `risk`."""
    if not freedom:
        return math.inf
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 1 - risk else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < t), where t = sqrt(freedom) tan(angle): a finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


def _has_unknown_cost(result: RolloutResult) -> bool:
    return cost_of(result) is None or result.reward_cost is None


def passed_strictly(result: RolloutResult) -> bool | None:
    """A task's own verifier can give part of the reward, and that is no pass."""
    return None if result.base_reward is None else result.base_reward >= 1


def _tallies(scores: Iterable[tuple[str, float | None]]) -> dict[str, Tally]:
    groups: dict[str, list[float]] = defaultdict(list)
    for group, score in scores:
        if score is not None:
            groups[group].append(score)
    return {group: Tally(sum(map(bool, each)), len(each)) for group, each in groups.items()}


def _ks(most: int) -> list[int]:
    """2, 4, 8 and so on, up to the number of rollouts that every task has."""
    return sorted({2**power for power in range(1, most.bit_length())} | {most} - {0, 1})
