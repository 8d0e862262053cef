"""What a rollout took, or None where nobody knows. A result stores a zero for some of that."""

from collections.abc import Iterable
from statistics import fmean

from confucius.events.types import Usage
from confucius.host.gateway.callers import EPISODE
from confucius.host.store.results import RolloutResult


def cost_of(result: RolloutResult) -> float | None:
    """In an episode the trainer calls its model by itself."""
    return None if result.model == EPISODE else result.cost


def tokens_of(result: RolloutResult) -> Usage | None:
    """A reply takes tokens, so replies without any were not counted."""
    counted = result.tokens.prompt or result.tokens.output
    return result.tokens if counted or steps_of(result) == 0 else None


def total_tokens_of(result: RolloutResult) -> int | None:
    return tokens.prompt + tokens.output if (tokens := tokens_of(result)) else None


def steps_of(result: RolloutResult) -> int | None:
    return None if _made_elsewhere(result) else result.steps


def seconds_of(result: RolloutResult) -> float | None:
    return None if _made_elsewhere(result) else result.seconds


def mean(values: Iterable[float | None]) -> float | None:
    """Of those that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_parts(results: Iterable[RolloutResult]) -> dict[str, float]:
    """Over the rollouts that have a reward, so that the parts add up to its mean. A part left out is 0."""
    tables = [result.reward_parts for result in results if result.reward is not None]
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: fmean(table.get(name, 0.0) for table in tables) for name in names}


def _made_elsewhere(result: RolloutResult) -> bool:
    return result.reason == "given"
