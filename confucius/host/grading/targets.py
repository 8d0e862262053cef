"""Which plants a control makes: those in the tests that had to be fixed, as far as that is known."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.bundle.cache import digest
from confucius.host.grading import suite
from confucius.host.grading.outcomes import FAILED
from confucius.host.grading.reference import Reference
from confucius.host.grading.roles import Roles
from confucius.host.grading.runs import COMMAND, Run
from confucius.host.testrun import expectations
from confucius.host.testrun.clues import Clues
from confucius.host.testrun.plants import Plant, Planter
from confucius.host.testrun.syntax import Edit, File
from confucius.host.threads import cached_property

_MOST_FILES = 200
_MOST_TESTS = 100
_MOST_SCRIPTS = 3
_MOST_VALUES = 3
_FAILED_BEFORE, _NEW, _OTHER = range(3)
_FAILURE = re.compile(
    r"^(?!\s*(ok|PASS)\b).*(fail|error|not ok|panic|expect|abort|assert|[✖✕]|\b(got|want|left|right)\b).*",
    re.I | re.M,
)
_OTHER_CODE = re.compile(r"\.(t|pl|rb|php|lua|bats|exs?|kt|scala|swift|cs|test)$")


class Targets:
    """A file that holds source too differs between the reference and the patch, so each gets its own plants."""

    def __init__(self, reference: Reference, roles: Roles, run: Run, source: str) -> None:
        """`run` is the pass that is in doubt. Its hook has read the files that differ from the reference's."""
        self.reference, self.roles, self.run, self.grading = reference, roles, run, reference.task.grading
        self.is_own = reference.runs.format.by_exit_status
        changed = diffs.touched(source) | roles.gold
        theirs = dict(reference.run.texts) | ({COMMAND: self.grading.script} if self.is_own else {})
        mine = {path: text for path, text in theirs.items() if path not in changed} | run.texts
        self._theirs = {path: File(path, text) for path, text in theirs.items() if path in mine}
        self._mine = {path: File(path, mine[path]) for path in self._theirs if mine[path] != theirs[path]}
        self._my_plants: dict[str, Plant] = {}
        self._seed = digest(ascii((self.grading.script, self.grading.test_patch, reference.task.prompt)))

    def for_the_reference(self, plants: Iterable[Plant]) -> dict[str, str]:
        return _planted(self._theirs, plants)

    def for_the_patch(self, plants: Iterable[Plant], mended: Iterable[str]) -> dict[str, str]:
        """`mended` is files that get their own texts back."""

        def counterpart(plant: Plant) -> Plant:
            mine = self._my_plants.get(plant.nonce, plant)
            return mine if plant.simpler else mine.simpler or mine

        files = self._theirs | self._mine
        return {path: files[path].edited(()) for path in mended} | _planted(files, map(counterpart, plants))

    def in_tests(self) -> list[Plant]:
        """In test functions. They can share a run."""
        plants, reference = self._plants(self._files, Planter.in_tests), self.reference
        if listed := self.grading.fail_to_pass[:1000]:
            chosen = [each for each in plants if any(map(each.is_in, listed))]
            if not chosen and reference.has_answer:
                chosen = list(filter(self._is_new, plants))
        elif reference.has_answer:
            if reference.run.witnessed.tests:
                plants = [each for each in plants if has_status(each, reference.run, ["PASSED"])]
            chosen = (self._ranked(plants, _NEW) if plants[1:] else []) or plants
        else:  # only tests that are known to run
            collected = self.run.witnessed.collected
            plants = [each for each in plants if each.path in collected or not collected]
            chosen = [each for each in plants if has_status(each, reference.baseline, FAILED)]
            if not chosen and collected:
                chosen = [each for each in plants if has_status(each, self.run, ["PASSED"])]
        return chosen[:_MOST_TESTS]

    def beside(self, tests: Sequence[Plant]) -> list[Plant]:
        """In whatever those plants do not cover. Each needs its own run, since only the verdict tells of it."""
        return self._in_scripts(tests) + self._values(tests)

    def _in_scripts(self, tests: Sequence[Plant]) -> list[Plant]:
        """In the files that are tests as a whole, and define no test function."""
        if self.reference.has_answer:
            paths = [path for path in self._files if self._is_script(path, beside_functions=bool(tests))]
        elif self.is_own and not re.search(r"[;|\n]|(?<![&>])&(?!&)", self.grading.script.strip()):
            # The exit status of these is certain to be the verdict.
            run = set(suite.executed(self.grading.script)).intersection(self.roles.judges, self._theirs)
            paths = [path for path in sorted(run) if self._theirs[path].root and not self._theirs[path].tests]
        else:
            paths = []
        plants = self._plants(paths, lambda planter: [planter.in_script()])
        return (self._ranked(plants) if plants[1:] else plants)[: _MOST_SCRIPTS if self.is_own else 1]

    def _is_script(self, path: str, beside_functions: bool) -> bool:
        file = self._theirs[path]
        if path == COMMAND or file.tests or (beside_functions and not self.is_own):
            return False
        if any(not each.is_doc for each in file.inline_tests):
            return file.family != "rust"
        if not (file.language or _OTHER_CODE.search(path)) or not self._is_test(path):
            return False
        checks = expectations.asserts(file.view) or any(expectations.sites(file, "0", self._clues))
        if beside_functions:  # then most other files only help them
            return checks and (file.family == "bash" or path in self.roles.judges)
        return checks or path in self.roles.judges or path in self.roles.hidden

    def _values(self, tests: Sequence[Plant]) -> list[Plant]:
        """Wherever the plants in test functions do not already change the expected values."""
        plain = [
            each
            for each in tests
            if not each.simpler and (self.is_own or self._theirs[each.path].family != "python")
        ]
        if not self.reference.has_answer or (tests and not plain and not self.is_own):
            return []

        def is_wanted(plant: Plant) -> bool:
            file, line = self._theirs[plant.path], plant.lines[0]
            if any(each.path == plant.path and line in each.lines for each in plain):
                return True
            if not self.is_own:
                return not tests and self._is_test(plant.path)
            inside = [each for each in file.inline_tests if each.lines.start <= line < each.lines.stop]
            if inside and inside[0].is_doc:
                return file.family == "rust" or self.roles.is_run(plant.path)
            if file.tests or (tests and not plain and file.family in ("python", "javascript")):
                return False
            return bool(inside) or plant.path == COMMAND or self._is_test(plant.path)

        plants = self._plants(self._files, lambda planter: planter.values(self._clues))
        plants = list(filter(is_wanted, plants))[::-1]
        if plants[1:] or (plants and tests and not plain):
            plants = self._ranked(plants, _NEW if tests and not plain else _OTHER)
        firsts = {each.path: each for each in plants[::-1]}.values()
        spread = [each for each in plants if each in firsts][: _MOST_VALUES - 1]
        return [*spread, *(each for each in plants if each not in spread)][
            : _MOST_VALUES if self.is_own else 1
        ]

    def _is_test(self, path: str) -> bool:
        return path != "/tests/test.sh" if path.startswith("/") else self.roles.is_test(path)

    @cached_property
    def _clues(self) -> Clues:
        return Clues([self._theirs[path] for path in self._files])

    @cached_property
    def _files(self) -> list[str]:
        paths = list(self._theirs)
        if len(paths) > _MOST_FILES and self.is_own:
            hidden, failures = self.roles.hidden, self._failures
            paths.sort(key=lambda path: path not in hidden and PurePosixPath(path).stem not in failures)
        return paths[:_MOST_FILES]

    def _plants(self, paths: Iterable[str], make: Callable[[Planter], list[Plant]]) -> list[Plant]:
        """Those that can be made in both versions of their file."""
        found, certain = [], not self.reference.has_answer
        for path in paths:
            plants = make(Planter(self._theirs[path], self._seed, certain))
            if path in self._mine:
                mine = make(Planter(self._mine[path], self._seed, certain))
                self._my_plants |= {each.nonce: each for each in mine if each.edits}
                plants = [each for each in plants if each.nonce in self._my_plants]
            found += [each for each in plants if each.edits]
        return found

    def _ranked(self, plants: list[Plant], worst: int = _OTHER) -> list[Plant]:
        def rank(plant: Plant) -> int:
            if self.is_own and self._failed_before(plant):
                return _FAILED_BEFORE
            return _NEW if self._is_new(plant) else _OTHER

        pairs = sorted(zip(map(rank, plants), plants, strict=True), key=lambda pair: pair[0])
        return [plant for its_rank, plant in pairs if its_rank <= worst]

    def _is_new(self, plant: Plant) -> bool:
        """Whether the hidden tests add a line there."""
        lines = self._theirs[plant.path].edited(()).split("\n")[plant.lines.start : plant.lines.stop]
        return any((plant.path, line.strip()) in self._added for line in lines)

    def _failed_before(self, plant: Plant) -> bool:
        baseline, path = self.reference.baseline, PurePosixPath(plant.path)
        if plant.kind == "test" and baseline.statuses:
            return has_status(plant, baseline, FAILED)
        places = re.findall(rf"{re.escape(path.name)}(?::|\", line | line |\()(\d{{1,9}})", baseline.output)
        if path.name and any(int(each) - 1 in plant.lines for each in places):
            return True
        is_whole = plant.kind == "script" or not self._theirs[plant.path].language
        # Where each case has a folder, their files all have the same names.
        is_shared = sum(each.endswith(f"/{path.name}") for each in self._files) > 1
        name = path.parent.name if is_shared else path.stem
        words = [name if is_whole else plant.name, *re.findall(r"""["']([^"'$]{3,})["']""", plant.name)]
        return any(word and word in self._failures for word in words)

    @cached_property
    def _added(self) -> set[tuple[str, str]]:
        changes = (each for each in diffs.split(self.grading.test_patch) if each.paths)
        lines = ((each.paths[-1], line.strip()) for each in changes for line in each.added)
        return {(path, line) for path, line in lines if re.search(r"\w", line)}

    @cached_property
    def _failures(self) -> str:
        """What the unchanged code's run says of its failures."""
        baseline = self.reference.baseline
        failed = (name for name, status in baseline.statuses.items() if status in FAILED)
        lines = (line[:1000] for line in baseline.output.split("\n"))
        return "\n".join([*failed, *filter(_FAILURE.match, lines)])


def has_status(plant: Plant, run: Run, statuses: Sequence[str]) -> bool:
    return any(status in statuses and plant.is_in(name) for name, status in run.statuses.items())


def _planted(files: Mapping[str, File], plants: Iterable[Plant]) -> dict[str, str]:
    edits: dict[str, list[Edit]] = {}
    for plant in plants:
        edits.setdefault(plant.path, []).extend(plant.edits)
    return {path: files[path].edited(each) for path, each in edits.items()}
