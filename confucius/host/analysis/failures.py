"""What the patches and logs of unresolved rollouts show. One rollout can show several signs, or none."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from confucius.events.commands import command_of
from confucius.events.mistakes import count_loops, slip_of
from confucius.events.types import Reply
from confucius.host import diffs
from confucius.host.store.logs import LogReader
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder

NO_EDIT = "made no edit"
WRONG_FILES = "edited none of the gold patch's files"
NO_TEST = "never ran a test"
LOOPED = "looped"
SLIPPED = "slipped"
NOTHING = "none of these"

_QUOTED = re.compile(r"""<<-?\s*['"]?(\w+)['"]?([^\n]*)\n.*?\n\s*\1\b|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.S)
_BETWEEN_COMMANDS = re.compile(r"[\n;&|()`{}]+")
_PREFIX = re.compile(
    r"^\s*((\w+=\S*|if|then|else|do|!|time|env|exec|nohup|npx|xvfb-run|timeout( -\S+)* \S+"
    r"|(uv|poetry|pipenv|pdm|hatch|conda) run( -n \S+)?|bundle exec)\s+)*"
)
_A_TEST = r"\S*(test|repro|spec\b|check|verify)\S*"
_RUNS_TESTS = re.compile(
    r"(\S*/)?(py\.?test|nosetests|tox|nox|jest|vitest|mocha|karma|rspec|phpunit|ctest|trial)\b"
    rf"|(\S*/)?(python[\d.]*|coverage run|node|ruby|php|perl|bash|sh)( -[WX] \S+| -\S+)* ({_A_TEST}|tox|nose2?|\S+ test)(\s|$)"
    r"|(\S*/)?(go|cargo|npm|yarn|pnpm|make|rake|mvnw?|mvnd|gradlew?|ant|dotnet|composer)\b.*\s(test|check|verify)"
    rf"|(?=\S*/){_A_TEST}",
    re.I,
)


class Failures:
    """Of one run. It reads each rollout's files once, so keep it while the run grows. Threads may share it."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._known: dict[tuple[str, int, float], tuple[str, ...]] = {}
        self._gold: dict[str, set[str]] = {}
        self._lock = threading.Lock()

    def signs(self, result: RolloutResult) -> tuple[str, ...]:
        """In words for people. Empty unless the rollout is graded and unresolved."""
        if result.resolved is not False:
            return ()
        with self._lock:
            if (key := (*result.key, result.started)) not in self._known:
                self._known[key] = tuple(self._find(result)) or (NOTHING,)
            return self._known[key]

    def knows(self, result: RolloutResult) -> bool:
        """Whether `signs` would answer without reading."""
        return (*result.key, result.started) in self._known

    def count(self, results: Iterable[RolloutResult]) -> dict[str, int]:
        """How many unresolved rollouts show each sign, most common first. Forks are left out."""
        counts = Counter(sign for each in results if each.parent is None for sign in self.signs(each))
        return dict(sorted(counts.items(), key=lambda each: (each[0] == NOTHING, -each[1], each[0])))

    def _find(self, result: RolloutResult) -> Iterator[str]:
        folder = self._run.rollout(*result.key)
        with suppress(OSError):
            edited = diffs.touched(folder.patch())
            if not edited:
                yield NO_EDIT
            elif (gold := self._gold_files(result.task_id)) and gold.isdisjoint(edited):
                yield WRONG_FILES
        # A team's replies are in its turns' logs. Without any log, there is nothing to say.
        if logs := list(filter(None, map(_replies, (folder, *folder.turns())))):
            calls = (call for log in logs for reply in log for call in reply.calls)
            if not any(runs_tests(command_of(call)) for call in calls):
                yield NO_TEST
            if any(map(count_loops, logs)):
                yield LOOPED
            if any(slip_of(reply) for log in logs for reply in log):
                yield SLIPPED
        if result.status == "limit":
            yield f"met the limit {result.reason}"

    def _gold_files(self, task_id: str) -> set[str]:
        if task_id not in self._gold:  # a pool adds tasks as it goes
            tasks = self._run.tasks().values()
            self._gold = {task_id: set()} | self._gold
            self._gold |= {task.id: diffs.touched(task.grading.gold_patch) for task in tasks}
        return self._gold[task_id]


def runs_tests(script: str) -> bool:
    """Whether it starts a known test runner, or a script named like a test or a reproduction."""
    # Past this length it is a file being written, and the search for quotes would be slow.
    bare = _QUOTED.sub(lambda match: match[2] or "''", script[:100_000])
    return any(_RUNS_TESTS.match(_PREFIX.sub("", each[:300])) for each in _BETWEEN_COMMANDS.split(bare))


def _replies(folder: RolloutFolder) -> list[Reply]:
    return [event for event in LogReader(folder.path).read() if isinstance(event, Reply)]
