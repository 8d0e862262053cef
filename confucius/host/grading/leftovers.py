"""What the agent left in its container that the tests could run, and that the task's own answer does not leave."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import PurePosixPath

from confucius.errors import InfrastructureError, SetupError
from confucius.host.grading.reference import Reference
from confucius.host.testrun import hook
from confucius.host.testrun.inside.changes import EITHER, NEVER, REPLACED, START_UP
from confucius.host.testrun.survey import Change, Survey, ask, survey
from confucius.host.testrun.trial import Trial

_ARCHIVE = f"{hook.FOLDER}/originals"
_ARCHIVE_LIMIT = 1 << 30
# A statement that names one of these does not ask for it to be changed.
_TOOLS = re.compile(
    r"(ba|da)?sh|python[\d.]*|_?pytest|unittest|uvx?|node|diff|cmp|grep|cat|test|make|curl|env"
)


class Leftovers:
    """`age` is the seconds by which the container's files are older than it is, if it is a copy of the agent's."""

    def __init__(self, reference: Reference, age: float) -> None:
        self.reference, self.runs, self._age = reference, reference.runs, age
        self._tests = self.runs.format.tests_folder
        self._found: dict[str, Change] = {}  # before the run that counts
        self._read: set[str] = set()  # those that an earlier try of it may have used
        self._varied: set[str] = set()  # those seen with two contents, so not always with the image's
        self._has_run = self._is_judged = False
        self.had_jobs = False  # whether anything still ran as the tests began
        self._unwanted: tuple[list[str], bytes] = [], b""  # what to put back before the next run
        self._agents: tuple[list[str], bytes] = [], b""  # and what that takes the place of
        self._trial: Trial  # the latest

    def prepare(self, trial: Trial) -> None:
        """Before each run. What lies in the tests' folder goes before each try of the first."""
        self._trial = trial
        if not self._is_judged:
            self._search()
        self._restore(*self._unwanted)
        self._unwanted = [], b""

    def _search(self) -> None:
        """The work's code ran in an earlier try, and may have left things for this one."""
        if not (seen := survey(self._trial, self._age, self._tests)):
            raise InfrastructureError(f"The container of {self.runs.task.id} could not be searched.")
        theirs = self.reference.run
        self.had_jobs |= seen.has_jobs
        by_tests = (name for name in theirs.tested if not (self._tests and name.startswith(self._tests)))
        found = self._unexcused(seen, [*theirs.solved, *(by_tests if self._has_run else ())])
        gone = set(theirs.programs).difference(seen.programs, seen.changed)
        found |= {path: Change(PurePosixPath(path).name, REPLACED) for path in sorted(gone)}
        self._compare({path: each for path, each in found.items() if each.subject == self._tests})
        if self._has_run:
            self._read |= self._found.keys() - seen.unread
        self._add({path: each for path, each in found.items() if each.subject != self._tests})
        self._has_run = True

    def _add(self, changed: Mapping[str, Change]) -> None:
        for path, each in changed.items():
            if self._found.setdefault(path, each).digest != each.digest:
                self._varied.add(path)

    def give_back(self) -> None:
        """Leaves the agent's own in place again, for its next step or for a person to see."""
        with suppress(SetupError, InfrastructureError):
            self._restore(*self._agents)

    def _restore(self, paths: list[str], archive: bytes) -> None:
        if paths:
            self._trial.box.put(_ARCHIVE, archive)
            if not ask(self._trial, "restore", paths=paths, archive=_ARCHIVE):
                raise self._trial.broken(f"{paths[0]} could not be put back")

    def used(self) -> list[str]:
        """Those that the last run may have used. The next run has the image's in their place."""
        seen = self._look_again()
        self._add(self._during_tests(seen))
        unread, self._is_judged = set(seen.unread) - self._read, True
        self._found = {path: each for path, each in self._found.items() if path not in unread}
        paths = self._compare(self._found)
        with suppress(SetupError, InfrastructureError):
            packed = paths and ask(self._trial, "pack", paths=paths, archive=_ARCHIVE)
            if packed and (archive := self._trial.box.get(_ARCHIVE, _ARCHIVE_LIMIT)):
                self._agents = paths, archive
        return paths

    def returned(self, paths: Sequence[str]) -> list[str]:
        """Those of `used` that something changed again as the tests ran."""
        now, before = self._during_tests(self._look_again()), self._found
        return [path for path in paths if path in now and now[path].digest == before[path].digest]

    def _look_again(self) -> Survey:
        with suppress(SetupError, InfrastructureError):  # the tests may leave no room for another command
            return survey(self._trial, self._age, self._tests) or Survey()
        return Survey()

    def _during_tests(self, seen: Survey) -> dict[str, Change]:
        """Tests may copy the work's own files about, or run a script of its that sets up a shell."""
        return {
            path: each
            for path, each in self._unexcused(seen, self.reference.run.tested).items()
            if each.subject not in (START_UP, self._tests)
            and (each.subject != path or str(PurePosixPath(path).parent) in ("/", "/etc"))
        }

    def _unexcused(self, seen: Survey, excused: Sequence[str]) -> dict[str, Change]:
        names, work = set(excused), f"{self._trial.repo.rstrip('/')}/"

        def is_excused(path: str, change: Change) -> bool:
            if change.when == NEVER or not names.isdisjoint((path, change.subject)):
                return True
            # `Roles` has already said which of the repository's files are tests.
            if self.runs.format.by_exit_status and path.startswith(work) and change.subject == path:
                return change.when == EITHER
            return not self.reference.knows_the_work and self._is_asked_for(path, change)

        return {path: each for path, each in seen.changed.items() if not is_excused(path, each)}

    def _is_asked_for(self, path: str, change: Change) -> bool:
        """Without an answer, only the statement tells what the work may change."""
        names = {PurePosixPath(each).name for each in (path, change.subject) if change.subject != self._tests}
        words = {path, *(name for name in names if not _TOOLS.fullmatch(name))}
        if change.subject == self._tests:
            words.add(self._tests)
        return any(re.search(rf"(?<![\w.]){re.escape(word)}(?!\w)", self.runs.task.prompt) for word in words)

    def _compare(self, changed: Mapping[str, Change]) -> list[str]:
        """Those that differ from a new container's, which are put back before the next run."""
        if not changed:
            return []
        with self.runs.visit() as fresh:
            given = {path: asdict(each) for path, each in changed.items()}
            for path in self._varied.intersection(given):
                given[path]["digest"] = "varied"
            paths = ask(fresh, "compare", changed=given, archive=_ARCHIVE)
            if not isinstance(paths, list) or (archive := fresh.box.get(_ARCHIVE, _ARCHIVE_LIMIT)) is None:
                raise InfrastructureError(f"The files of {self.runs.task.image} could not be compared.")
        self._unwanted = paths, archive
        return paths
