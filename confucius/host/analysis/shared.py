"""Failures grouped by what they share: an error line, a failing test, a patch or a fault."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from confucius.events.types import Json
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import rollout_name

Kind = Literal["error", "test", "patch", "fault"]

MOST_OF_A_KIND = 10
# To count, a thing must be this many times as common among failures as among passes, and by so many standard errors.
_RATIO, _ERRORS = 1.25, 2.5
# Two groups are one if this share of their rollouts is in both.
_OVERLAP = 0.9


class Sighting(NamedTuple):
    text: str
    # From 1, in the log of the team's `turn` if there is one. None if no step shows it.
    step: int | None = None
    turn: str = ""


# What one rollout shows, by its kind and by what makes two of them the same.
Sightings = Mapping[tuple[Kind, str], Sighting]


@dataclass(frozen=True)
class Place:
    # Its folder's name.
    rollout: str
    step: int | None
    turn: str = ""

    def __str__(self) -> str:
        return self.rollout + f" {self.turn}" * bool(self.turn) + f" step {self.step}" * bool(self.step)


@dataclass(frozen=True)
class Shared:
    kind: Kind
    # As the first of `places` has it. The others may differ in numbers, paths and ids.
    text: str
    # So many of the `among` unresolved rollouts have it, in so many tasks. For a fault, `among` counts the lost.
    count: int
    among: int
    tasks: int
    # So many of the `passed_among` resolved rollouts have it too.
    passed: int
    passed_among: int
    # One for each of `count`: the first step with the error, or the last that changed a file.
    places: list[Place]
    # How many further lines or tests go with it, in the same rollouts.
    alike: int = 0

    @property
    def excess(self) -> float:
        """How many more failures have it than would if it had nothing to do with failing."""
        return self.count - self.among * self.passed / (self.passed_among or 1)

    def to_json(self) -> Json:
        return vars(self) | {"places": list(map(vars, self.places))}


def shared_by_failures(seen: Iterable[tuple[RolloutResult, Sightings]]) -> list[Shared]:
    """The largest groups of each kind, the most telling first. Give passing rollouts too, and no forks."""
    members: dict[tuple[Kind, str], list[tuple[RolloutResult, Sighting]]] = defaultdict(list)
    passing, totals = Counter[tuple[Kind, str]](), Counter[bool | None]()
    for result, sightings in seen:
        totals[result.resolved] += 1
        if result.resolved:
            passing.update(sightings.keys())
        else:
            for key, sighting in sightings.items():
                members[key].append((result, sighting))
    groups = []
    for key, own in members.items():
        among = totals[None if key[0] == "fault" else False]
        if len(own) > 1 and _stands_out(len(own), among, passing[key], totals[True]):
            tasks = len({result.task_id for result, _ in own})
            group = Shared(key[0], own[0][1].text, len(own), among, tasks, passing[key], totals[True], [])
            groups.append((group, own))
    # Of lines that come together, the one with the most words names the cause best.
    groups.sort(key=lambda each: (-each[0].excess, -sum(map(str.isalpha, each[0].text)), each[0].text))
    return _distinct(groups)


def _stands_out(failed: int, failures: int, passed: int, passes: int) -> bool:
    if not passed:
        return True
    one, other, both = failed / failures, passed / passes, (failed + passed) / (failures + passes)
    error = math.sqrt(both * (1 - both) * (1 / failures + 1 / passes))
    return one > _RATIO * other and one - other > _ERRORS * error


def _distinct(groups: Sequence[tuple[Shared, list[tuple[RolloutResult, Sighting]]]]) -> list[Shared]:
    kept: list[Shared] = []
    marks: dict[Kind, dict[int, set[object]]] = defaultdict(dict)
    for group, own in groups:
        mine: set[object] = {(result.key, sighting.step, sighting.turn) for result, sighting in own}
        others = marks[group.kind]
        same = (
            at
            for at, theirs in others.items()
            if len(mine & theirs) >= _OVERLAP * max(len(mine), len(theirs))
        )
        if (at := next(same, None)) is not None:
            kept[at] = replace(kept[at], alike=kept[at].alike + 1)
        elif len(others) < MOST_OF_A_KIND:
            others[len(kept)] = mine
            places = [Place(rollout_name(*result.key), each.step, each.turn) for result, each in own]
            kept.append(replace(group, places=places))
    return kept
