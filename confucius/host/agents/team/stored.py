"""A team's log as its rollout's folder has it: the embedded bus itself, or a copy of what another bus carried."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from confucius.events import codec
from confucius.events.types import Event
from confucius.host.agents.team.bus import FileLog
from confucius.host.agents.team.entries import Entry, Relayed
from confucius.host.agents.team.state import TeamState
from confucius.host.store.rollout import RolloutFolder


class TeamLog(FileLog):
    """Anyone may read it at any time."""

    def __init__(self, folder: RolloutFolder) -> None:
        super().__init__(folder.team_file)
        self.folder = folder

    def entries(self) -> list[Entry]:
        return self.reader().poll()

    def state(self) -> TeamState:
        return TeamState(self.entries())

    def events(self) -> dict[str, list[Event]]:
        """Each model turn's own events, by the turn's name, wherever it ran."""
        events = defaultdict(list)
        for entry in self.entries():
            if isinstance(entry, Relayed):
                with suppress(ValueError):
                    events[entry.turn].append(codec.decode(entry.event))
        return dict(events)

    def records(self) -> list[tuple[str, Path]]:
        """The role and the gateway's record of each model turn that counted and that ran on this machine."""
        return [
            (turn.assigned.role, record)
            for name, turn in self.state().turns.items()
            if turn.answer and turn.answer.status != "failed"
            if (record := RolloutFolder(self.folder.turns_folder / name).record_file).is_file()
        ]
