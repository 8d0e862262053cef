"""A team's progress in the files that any rollout leaves, for the tools that know nothing of teams."""

import json
from contextlib import suppress

from confucius.events.atif import trajectory
from confucius.events.log import EventLog
from confucius.events.readable import Narrator
from confucius.events.types import Changes, End, Event, Json, Message, Notice, Start
from confucius.host.agents.team.entries import (
    Answered,
    Assigned,
    Charged,
    Entry,
    Judged,
    Opened,
    Proposed,
    Resumed,
)
from confucius.host.agents.team.state import TeamState
from confucius.host.agents.team.stored import TeamLog
from confucius.host.store.extras import write_log
from confucius.host.store.rollout import RolloutFolder
from confucius.versions import __version__


class Journal:
    """Written afresh from the log by each coordinator."""

    def __init__(self, folder: RolloutFolder) -> None:
        self._folder = folder
        self._folder.patch_file.unlink(missing_ok=True)
        self._folder.extras_file.unlink(missing_ok=True)
        self._folder.log_file.write_bytes(b"")
        self._narrate = Narrator()
        self._events: list[Event] = []
        self._log = EventLog(self._folder.events_file, [self._events.append, self._tell])

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Opened):
            model, now = entry.settings.get("model", ""), entry.time
            self._log.append(Start(entry.task_id, model, "", [], None, entry.settings, __version__, time=now))
            self._log.append(Message(entry.statement, "task", time=now))
        elif isinstance(entry, Charged):
            text = f"{entry.turn} called its model."
            self._log.append(Notice(text, "team", entry.usage, entry.cost, time=entry.time))
        elif text := _describe(entry):
            self._log.append(Notice(text, "team", time=entry.time))

    def close(self, state: TeamState, end: End) -> None:
        if end.status != "failed":
            self._folder.patch_file.write_bytes(state.patch.encode(errors="surrogateescape"))
            write_log(self._folder.extras_file, state.extras)
            self._log.append(Changes(0, state.patch))
        self._log.append(end)
        if state.opened:
            whole = {**trajectory(self._events), "subagent_trajectories": self._turns(state)}
            self._folder.trajectory_file.write_text(json.dumps(whole))

    def _turns(self, state: TeamState) -> list[Json]:
        turns = []
        for name, events in TeamLog(self._folder).events().items():
            # The model's commands may have written anything in a turn's log.
            with suppress(Exception):
                role = state.turns[name].assigned.role
                turns.append({**trajectory(events, {"role": role}), "trajectory_id": name})
        return turns

    def _tell(self, event: Event) -> None:
        with self._folder.log_file.open("a", encoding="utf-8") as file:
            file.write(self._narrate(event))


def _describe(entry: Entry) -> str:
    match entry:
        case Resumed():
            return "The team was resumed."
        case Assigned():
            return f"{entry.turn} begins."
        case Answered():
            checks = [f"{'passed' if check.passed else 'failed'}: {check.command}" for check in entry.checks]
            return "\n".join(
                [f"{entry.turn} ended: {entry.reason}.", *filter(None, [entry.detail, entry.text]), *checks]
            )
        case Proposed():
            return f"Candidate {entry.candidate} is proposed" + (
                f", after {entry.parent}." if entry.parent else "."
            )
        case Judged():
            return f"Candidate {entry.candidate} is {entry.standing}. {entry.detail}"
    return ""
