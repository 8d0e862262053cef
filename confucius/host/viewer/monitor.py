"""A run as it is now: its results, and what each rollout without one is doing."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from confucius.events.types import Compaction, End, Event, Notice, Reply, Result, ToolCall
from confucius.host.store.logs import LogReader, Restart
from confucius.host.store.results import ResultsReader, RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder, rollout_name
from confucius.host.viewer.transcript import headline

# One log that is flooded must not hold up the others.
READ_BUDGET = 16 << 20


class LogProgress:
    """What one log amounts to so far. It keeps no history."""

    def __init__(self, folder: Path) -> None:
        self.log = LogReader(folder)
        self._reset()

    def _reset(self) -> None:
        self.steps = 0
        self.cost: float | None = 0.0
        self.doing = "starting"
        self.ended = False
        self._pending: list[ToolCall] = []

    def update(self) -> None:
        for event in self.log.read(READ_BUDGET):
            if isinstance(event, Restart):
                self._reset()
            else:
                self._add(event)

    def _add(self, event: Event) -> None:
        if isinstance(event, Reply | Compaction | Notice):
            self.cost = None if self.cost is None or event.cost is None else self.cost + event.cost
        if isinstance(event, Reply):
            self.steps += 1
            self._pending = list(event.calls)
        elif isinstance(event, Result):
            del self._pending[:1]
        self.ended = isinstance(event, End)
        if isinstance(event, End):
            self.doing = f"ended: {event.reason[:100]}"
        elif isinstance(event, Notice):
            self.doing = f"{event.kind}: {event.text}"[:300]
        else:
            self.doing = headline(self._pending[0]) if self._pending else "waiting for the model"


@dataclass(frozen=True)
class Activity:
    """A rollout that has begun and has no result yet. Its figures are its log's, so the container's word."""

    rollout: RolloutFolder
    # running, grading, or stopped: no launcher is left to finish it.
    state: str
    steps: int
    cost: float | None
    doing: str
    # Seconds since it last wrote anything.
    silent: float


@dataclass(frozen=True)
class RunState:
    live: bool
    # By rollout name, in the order in which they were recorded.
    results: dict[str, RolloutResult]
    active: list[Activity]
    problems: list[str]


class Monitor:
    """Each `poll` reads only what changed since the last."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._reader = ResultsReader(run.results_file)
        self._results: dict[str, RolloutResult] = {}
        self._progress: dict[Path, LogProgress] = {}

    def poll(self) -> RunState:
        # Asked first: once the launcher is gone, all that is read after is final.
        live = self.run.launcher_alive
        self._results = {rollout_name(*each.key): each for each in self._reader.read(skip_damaged=True)}
        known, self._progress = self._progress, {}
        active = [self._activity(rollout, live, known) for rollout in self._unfinished(live)]
        again = {each.rollout.name for each in active}
        results = {name: result for name, result in self._results.items() if name not in again}
        return RunState(live, results, active, [self._reader.damage] if self._reader.damage else [])

    def _unfinished(self, live: bool) -> list[RolloutFolder]:
        folders, rollouts = self.run.path / "rollouts", []
        for name in sorted(os.listdir(folders)) if folders.is_dir() else ():
            result = self._results.get(name)
            if result is None or (live and result.status == "failed" and _redone(folders / name, result)):
                rollout = self.run.rollout_in(folders / name)
                if rollout and rollout.name == name:
                    rollouts.append(rollout)
        return rollouts

    def _activity(self, rollout: RolloutFolder, live: bool, known: dict[Path, LogProgress]) -> Activity:
        def follow(folder: Path) -> LogProgress:
            progress = self._progress[folder] = known.get(folder) or LogProgress(folder)
            progress.update()
            return progress

        own = follow(rollout.path)
        turns = {turn.name: follow(turn.path) for turn in rollout.turns()}
        steps = sum(each.steps for each in (own, *turns.values()))
        heard = max(each.log.modified or 0 for each in (own, *turns.values())) or _begun(rollout.path)
        doing = (
            "; ".join(f"{name}: {each.doing}" for name, each in turns.items() if not each.ended) or own.doing
        )
        state = "running" if live else "stopped"
        if live and rollout.ungraded_file.exists():
            state, doing = "grading", "running the tests"
        return Activity(rollout, state, steps, own.cost, doing, max(0.0, time.time() - heard))


def _redone(folder: Path, result: RolloutResult) -> bool:
    """Whether a failed rollout was begun again. Its old result stands until the new one replaces it."""
    if result.started:
        return _begun(folder) > result.started + result.seconds
    return RolloutFolder(folder).live.exists()


def _begun(folder: Path) -> float:
    try:
        return RolloutFolder(folder).info_file.stat().st_mtime
    except OSError:
        return 0.0
