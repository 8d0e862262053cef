"""One log and one patch for a rollout of several steps, made of those that each step's agent wrote."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from confucius.events.atif import trajectory
from confucius.events.codec import dumps
from confucius.events.readable import Narrator
from confucius.events.types import Changes, Compaction, End, Event, Notice, Reply, Start
from confucius.host.store.ending import Ending
from confucius.host.store.logs import LogReader
from confucius.host.store.rollout import RolloutFolder

KIND = "task step"


class StepLog:
    def __init__(self, folder: RolloutFolder) -> None:
        self._folder, self._patch = folder, b""
        self._events: list[Event] = []
        self._starts: set[float] = set()

    def note(self, text: str) -> None:
        self._events.append(Notice(text, KIND))

    def add_turn(self, title: str) -> None:
        """Once its files are collected. An agent that could not start has left those of the turn before."""
        events = [each for each in LogReader(self._folder.path).read() if isinstance(each, Event)]
        if not events or events[0].time in self._starts:
            return self.note(title)
        self._starts.add(events[0].time)
        self._events.append(Notice(title, KIND, time=events[0].time))
        self._events += list(self._renumbered(events))
        with suppress(FileNotFoundError):
            self._patch += self._folder.patch_file.read_bytes()

    def write(self, ending: Ending) -> None:
        """In place of the last turn's files."""
        folder, narrate = self._folder, Narrator()
        if not (start := next((each for each in self._events if isinstance(each, Start)), None)):
            return
        rest = (each for each in self._events if not isinstance(each, Start))
        events = [start, *rest, End(ending.status, ending.reason, ending.detail)]
        folder.events_file.write_bytes("".join(f"{dumps(each)}\n" for each in events).encode())
        folder.log_file.write_bytes("".join(map(narrate, events)).encode())
        folder.patch_file.write_bytes(self._patch)
        folder.extras_file.unlink(missing_ok=True)
        with suppress(StopIteration):  # the model's commands can write a log that answers no call
            folder.trajectory_file.write_text(json.dumps(trajectory(events)))

    def _renumbered(self, events: list[Event]) -> Iterator[Event]:
        before = sum(isinstance(each, Reply) for each in self._events)
        for event in events:
            if isinstance(event, End):
                yield Notice(
                    f"The agent ended: {event.reason}. {event.detail}".strip(), KIND, time=event.time
                )
            elif isinstance(event, Changes):
                yield replace(event, step=before + event.step)
            elif isinstance(event, Compaction) and event.through_step:
                yield replace(event, through_step=before + event.through_step)
            else:
                yield event
