"""A rollout's events, each with the place where the viewer shows it."""

from collections.abc import Iterator

from confucius.events.types import Event, Reply
from confucius.host.store.logs import LogReader
from confucius.host.store.rollout import RolloutFolder


def numbered_events(rollout: RolloutFolder) -> Iterator[tuple[str, int, Event]]:
    """Each with the name of its team's turn, or "", and its step. Step 0 is what comes before the first reply."""
    turns = rollout.turns() if rollout.turns_folder.is_dir() else []
    for folder in (rollout, *turns):
        turn, step = "" if folder is rollout else folder.name, 0
        for event in LogReader(folder.path).read():
            if isinstance(event, Event):
                step += isinstance(event, Reply)
                yield turn, step, event
