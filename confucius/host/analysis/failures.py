"""What the patches and logs of unresolved rollouts show: their signs, and what they share."""

import hashlib
import json
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from confucius.events.commands import SHELLS, command_of
from confucius.events.mistakes import count_loops, slip_of
from confucius.events.types import Changes, Reply, Result, ToolCall
from confucius.host import diffs
from confucius.host.analysis.error_lines import error_lines, pattern_of
from confucius.host.analysis.scripts import runs_tests
from confucius.host.analysis.shared import Kind, Sighting, Sightings
from confucius.host.analysis.steps import numbered_events
from confucius.host.store.growing import GrowingFile
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.text import one_line, well_formed

NO_EDIT = "made no edit"
WRONG_FILES = "edited none of the gold patch's files"
NO_TEST = "never ran a test"
LOOPED = "looped"
SLIPPED = "slipped"
NOTHING = "none of these"

# Of one rollout's error lines, and of its failing tests.
_MOST_KEPT = 200
_NOWHERE = Sighting("")


@dataclass(frozen=True)
class _Reading:
    signs: tuple[str, ...]
    sightings: Sightings
    last_edit: Sighting


class Failures:
    """Of one run. It reads each rollout's files once, so keep it while the run grows. Threads may share it."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._known: dict[object, _Reading] = {}
        self._tasks = GrowingFile(run.tasks_file)
        self._gold: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    def signs(self, result: RolloutResult) -> tuple[str, ...]:
        """In words for people. Empty unless the rollout is graded and unresolved."""
        return self._read(result).signs if result.resolved is False else ()

    def knows(self, result: RolloutResult) -> bool:
        """Whether `signs` and `sightings` would answer without reading."""
        return not result.graded or _identity(result) in self._known

    def read(self, results: Iterable[RolloutResult], deadline: float = math.inf) -> list[RolloutResult]:
        """Reads their files until `time.monotonic` is past `deadline`. Returns those that it then knows."""
        known = []
        for result in results:
            if not self.knows(result):
                if time.monotonic() > deadline:
                    continue
                self._read(result)
            known.append(result)
        return known

    def count(self, results: Iterable[RolloutResult]) -> dict[str, int]:
        """How many unresolved rollouts show each sign, most common first. Forks are left out."""
        counts = Counter(sign for each in results if each.parent is None for sign in self.signs(each))
        return dict(sorted(counts.items(), key=lambda each: (each[0] == NOTHING, -each[1], each[0])))

    def sightings(self, result: RolloutResult) -> Sightings:
        """What it could share with others. It must be graded, or lost to a fault."""
        if not result.graded:
            text = one_line(result.verdict_detail or result.detail or result.reason, 240)
            return {("fault", pattern_of(text.replace(result.task_id, "0"))): Sighting(text)}
        reading = self._read(result)
        _, step, turn = reading.last_edit
        tests: Sightings = {
            ("test", name): Sighting(name, step, turn) for name in result.failing_tests[:_MOST_KEPT]
        }
        return {**reading.sightings, **tests} if tests else reading.sightings

    def _read(self, result: RolloutResult) -> _Reading:
        with self._lock:
            if (key := _identity(result)) not in self._known:
                self._known[key] = self._reading(result)
            return self._known[key]

    def _reading(self, result: RolloutResult) -> _Reading:
        folder = self._run.rollout(*result.key)
        log, changes = _Log.of(folder), None
        with suppress(OSError):
            changes = diffs.split(folder.patch())
        if changes:
            log.sightings["patch", _essence(changes)] = log.last_edit._replace(text=_described(changes))
        signs = () if result.resolved else tuple(self._signs(result, changes, log)) or (NOTHING,)
        return _Reading(signs, log.sightings, log.last_edit)

    def _signs(self, result: RolloutResult, changes: list[diffs.Change] | None, log: "_Log") -> Iterator[str]:
        edited, gold = (
            {path for each in changes or () for path in each.paths},
            self._gold_files(result.task_id),
        )
        if changes == []:
            yield NO_EDIT
        elif edited and gold and gold.isdisjoint(edited):
            yield WRONG_FILES
        # Without any log, there is nothing to say.
        if logs := log.replies.values():
            if not any(runs_tests(command_of(call), answer) for call, answer in log.calls):
                yield NO_TEST
            if any(map(count_loops, logs)):
                yield LOOPED
            if any(slip_of(reply) for replies in logs for reply in replies):
                yield SLIPPED
        if result.status == "limit":
            yield f"met the limit {result.reason}"

    def _gold_files(self, task_id: str) -> set[str]:
        for line in self._tasks.read().lines:  # a pool adds tasks as it goes
            # Whole tasks are slow to build, and a report does without one that is damaged.
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                task = json.loads(line)
                self._gold[task["id"]] = diffs.touched(task["grading"]["gold_patch"])
        return self._gold.get(task_id, set())


@dataclass
class _Log:
    """What one pass over a rollout's events finds. A team's are in its turns' logs."""

    replies: dict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    calls: list[tuple[ToolCall, Result]] = field(default_factory=list)
    sightings: dict[tuple[Kind, str], Sighting] = field(default_factory=dict)
    # The last step, if none changed a file.
    last_edit: Sighting = _NOWHERE

    @classmethod
    def of(cls, folder: RolloutFolder) -> "_Log":
        log, asked, edited = cls(), dict[str, ToolCall](), False
        for turn, step, event in numbered_events(folder):
            if isinstance(event, Reply):
                log.replies[turn].append(event)
                asked = {call.id: call for call in event.calls}
                if not edited:
                    log.last_edit = Sighting("", step, turn)
            elif isinstance(event, Changes) and event.diff:
                log.last_edit, edited = Sighting("", step, turn), True
            elif isinstance(event, Result) and (call := asked.get(event.call_id)):
                log.calls.append((call, event))
                for line in error_lines(command_of(call) if call.name in SHELLS else "", event):
                    if len(log.sightings) < _MOST_KEPT:
                        log.sightings.setdefault(("error", pattern_of(line)), Sighting(line, step, turn))
        return log


def _identity(result: RolloutResult) -> object:
    return result.task_id, result.rollout, result.started, result.resolved


def _essence(changes: list[diffs.Change]) -> str:
    """The same for patches that add and remove the same lines, wherever in their files."""
    parts = sorted(
        (each.paths, [line.rstrip() for line in each.removed], [line.rstrip() for line in each.added])
        if not each.binary
        else (each.paths, [], [each.text])
        for each in changes
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _described(changes: list[diffs.Change]) -> str:
    first = changes[0]
    lines = [f"+{line.strip()}" for line in first.added] + [f"-{line.strip()}" for line in first.removed]
    others = f" and {len(changes) - 1} more" if changes[1:] else ""
    shown = next((f": {line}" for line in lines if line[1:]), "")
    return well_formed(one_line("".join(first.paths[-1:]) + others + shown, 240))
