"""Dividing the tasks into those that the tuner reads, those that rank its candidates, and those that are held out."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.store.task import Task
from confucius.host.tuning.phrases import words_of

Part = Literal["training", "validation", "held-out"]
Split = dict[str, list[str]]

_HELD_OUT, _VALIDATION = 0.4, 0.25
# That holds out six. With five, not even a win on every one has an interval that excludes zero.
FEWEST_TASKS = 15
# What more tasks than this share is a template's text.
_MOST_ALIKE = 50


def divide(tasks: Sequence[Task], depths: Mapping[str, int]) -> Split:
    """`depths` gives the number of commits that lead to a task's start, where that is known.

    A task's repository holds the fixes and the tests of all earlier tasks, so the latest are the ones held out.
    """
    place = _places(tasks, depths)
    groups = [sorted(group, key=place.__getitem__) for group in near_duplicates(tasks)]
    if len(groups) < FEWEST_TASKS:
        alike = f", counting near duplicates among the {len(tasks)} as one" * (len(groups) < len(tasks))
        raise SetupError(
            f"Tuning needs at least {FEWEST_TASKS} tasks that can be run, and there are {len(groups)}{alike}. "
            "With fewer, no gain could be told from noise. Give more tasks."
        )
    groups.sort(key=lambda group: place[group[-1]])
    last = len(groups) - round(len(groups) * _HELD_OUT)
    first = last - round(len(groups) * _VALIDATION)
    # Where tasks are scored, a second of a kind would count as new evidence, so it is not run.
    return {
        "training": [name for group in groups[:first] for name in group],
        "validation": [group[-1] for group in groups[first:last]],
        "held-out": [group[-1] for group in groups[last:]],
    }


def near_duplicates(tasks: Sequence[Task]) -> list[list[str]]:
    """The ids in groups. Two tasks are in one if they share half of their statements or of their fixes."""
    groups = [[task.id] for task in tasks]
    first: dict[Hashable, int] = {}
    copies = [
        (first.setdefault((task.prompt, task.image, task.start.commit, task.start.setup), number), number)
        for number, task in enumerate(tasks)
    ]
    group_of = dict(enumerate(groups))
    numbers = {task.id: number for number, task in enumerate(tasks)}
    for one, other in (*copies, *_alike(list(map(_wording, tasks))), *_alike(list(map(_fix, tasks)))):
        if (kept := group_of[one]) is not (merged := group_of[other]):
            group_of |= {numbers[name]: kept for name in merged}
            kept += merged
            merged.clear()
    return [group for group in groups if group]


def _wording(task: Task) -> set[Hashable]:
    words = words_of(task.prompt)
    return {words[at : at + 3] for at in range(max(1, len(words) - 2))}


def _fix(task: Task) -> set[Hashable]:
    """Removed lines count too, so that a change and its revert are alike."""
    return {
        (change.paths, words)
        for change in diffs.split(task.grading.gold_patch)
        for line in (*change.added, *change.removed)
        if len(words := words_of(line)) > 1
    }


def _alike(features: Sequence[set[Hashable]]) -> Iterator[tuple[int, int]]:
    holders = defaultdict(list)
    for number, own in enumerate(features):
        for feature in own:
            holders[feature].append(number)
    most = min(_MOST_ALIKE, len(features) // 2)
    rare = [{feature for feature in own if len(holders[feature]) <= most} for own in features]
    for number, own in enumerate(rare):
        for other, shared in Counter(other for feature in own for other in holders[feature]).items():
            if other < number and 2 * shared >= len(own) + len(rare[other]) - shared:
                yield other, number


def _places(tasks: Sequence[Task], depths: Mapping[str, int]) -> dict[str, float]:
    """From 0 to 1: by its age in its image's history, or else by its id's hash."""
    places = {
        task.id: int.from_bytes(hashlib.sha256(task.id.encode()).digest()[:6]) / 2**48 for task in tasks
    }
    dated = sorted(
        (task.image, depths[task.id], places[task.id], task.id) for task in tasks if task.id in depths
    )
    for _, rows in groupby(dated, key=lambda row: row[0]):
        names = [row[-1] for row in rows]
        places |= {name: (rank + 0.5) / len(names) for rank, name in enumerate(names)}
    return places
