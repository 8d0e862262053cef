"""The reference: a task's tests, run on its own answer. Each such run is made once, and stored."""

import gzip
import json
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host import diffs
from confucius.host.bundle.cache import digest, locked
from confucius.host.grading.runs import Run, Runs
from confucius.host.grading.starting import NO_RUNNER, lacked_a_download, may_not_have_started
from confucius.host.grading.suite import listing
from confucius.host.tasks.files import digest_of_files
from confucius.host.testrun.hook import FIRST_BEGUN, Hook
from confucius.host.testrun.survey import Survey, survey
from confucius.host.testrun.trial import Trial, TrialResult
from confucius.host.threads import cached_property
from confucius.versions import __version__

_KEPT_OUTPUT = 200_000
# A passing load can make tests this many times slower. A patch that needs still longer is not tried again.
_MOST_SLOWED = 10
_PROCESS = secrets.token_hex(8)


class BrokenTask(SetupError):
    """No rollout of the task gets a reward."""

    resolved: bool | None = None  # a dataset's official verdict, which stands all the same


class Reference:
    """For a task with no answer of its own, the unchanged code stands in."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self.task = runs, runs.task
        grading, given = self.task.grading, runs.options.get("network")
        may_choose = grading.network is None or (runs.format.official_network and not grading.offline)
        self.may_go_online = given is None and may_choose
        self.starts_online = bool(grading.network) if given is None else given
        self.made_now: Run | None = None  # with its whole output

    @cached_property
    def run(self) -> Run:
        run = self._kept("reference", self.make, is_final=lambda run: not self._fault(run))
        self.runs.watched, self.runs.hides_reward = run.watched, run.result.private
        return run

    @property
    def has_answer(self) -> bool:
        return self.runs.has_gold and self.run.passed

    @property
    def knows_the_work(self) -> bool:
        """Whether there is an answer that earns something."""
        return self.runs.has_gold and self.run.result.score > 0

    def repeats(self) -> bool:
        """Whether the tests give the answer as much when they are run again in its container."""

        def again(trial: Trial, _: TrialResult) -> TrialResult:
            trial.grading = replace(trial.grading, test_patch="")
            return self.runs.format.test(trial, "")

        second = self._kept("twice", partial(self.runs.gold, self.run.online, hook=Hook(after=again)))
        return second.result.score >= self.run.result.score

    def once_started(self, run: Run, again: Callable[[], Run]) -> Run:
        """A verifier that fails to fetch its runner may go on, and write a reward that says nothing of the work."""
        if run.passed or run.statuses or not self.runs.format.tests_folder:
            return run
        if not self.knows_the_work:
            if lacked_a_download(run.output) and lacked_a_download(self.run.output):
                cause = "its tests fail to download their runner, even with nothing changed"
                raise BrokenTask(f"Task {self.task.id} cannot be graded: {cause}. Give them the network.")
            return run
        if not may_not_have_started(run.output) or run.result.score >= self.run.result.score:
            return run
        if may_not_have_started(self.run.output) and not (self.run.statuses or NO_RUNNER.search(run.output)):
            return run
        now = self.runs.gold(self.run.online, "reference")
        if now.result.score < self.run.result.score and may_not_have_started(now.output):
            raise InfrastructureError(
                f"The tests of {self.task.id} cannot start just now, even with its own answer. "
                "See grading/reference.log, and check the network."
            )
        return again()

    def in_time(self, run: Run, again: Callable[[], Run]) -> Run:
        """A timeout is the patch's doing only if the machine is quick enough now for the task's own answer."""
        if run.result.reason != "timeout" or self.run.result.reason == "timeout":
            return run
        began = time.monotonic()
        if self.runs.gold(self.run.online).result.reason == "timeout":
            raise InfrastructureError(
                f"The machine is too busy: the tests of {self.task.id} now run out of time without this patch too. "
                "Use fewer --workers, or raise --grade-timeout."
            )
        return again() if (time.monotonic() - began) * _MOST_SLOWED > self.runs.timeout else run

    @cached_property
    def baseline(self) -> Run:
        """With nothing changed."""
        if not self.runs.has_gold:
            return self.run
        return self._kept("baseline", partial(self.runs.officially, "", self.run.online))

    def passes_offline(self) -> bool:
        if not self.has_answer or not self.run.online:
            return self.has_answer
        return self._kept("offline", lambda: self.runs.gold(False)).passed

    def planted(self, files: Mapping[str, str], is_explained: Callable[[Run], bool]) -> Run:
        """Against broken tests. A failure that the plants do not explain could be chance, so it must repeat."""
        attempt = partial(self.runs.gold, self.run.online, hook=Hook(files))

        def make() -> Run:
            run = attempt()
            return run if run.passed or is_explained(run) else attempt()

        return self._kept(_planted_name(files), make)

    def is_known_to_pass(self, files: Mapping[str, str]) -> bool:
        known = self._read(self._folder / f"{_planted_name(files)}.json.gz")
        return bool(known and known.passed)

    def make(self, log: str = "") -> Run:
        """Afresh. An answer that fails is tried once more, without the witness, in case the tests mind it."""
        runs = self.runs
        run = self._surveyed(self.starts_online, log)
        if self.may_go_online and run.failed_offline:
            run = self._surveyed(True, log)
        if (
            run.result.claimed is not None
        ):  # its tests find the reward's folder by a name that is not in their text
            runs.hides_reward = False
            run = self._surveyed(run.online, log)
        if runs.has_gold and not run.result.score:
            runs.watched = runs.hides_reward = False
            if (again := self._surveyed(run.online, "")).result.score:
                runs.save(log, (run := again).output)
        runs.watched, runs.hides_reward = run.watched, run.result.private
        self.made_now = run
        return run

    def _surveyed(self, online: bool, log: str) -> Run:
        paths, seen = listing(self.task), list[Survey]()

        def look(trial: Trial) -> None:
            with suppress(SetupError):  # its tests may have removed the working directory
                seen.append(survey(trial, FIRST_BEGUN, self.runs.format.tests_folder) or Survey())

        def after(trial: Trial, result: TrialResult) -> TrialResult:
            look(trial)
            return result

        hook = Hook(read=paths, watch=paths)
        run = self.runs.gold(
            online, log, replace(hook, before=look, after=after) if self._is_in_place else hook
        )
        if not seen:
            return run
        solved, tested = seen[0].names(), seen[-1].names()
        return replace(
            run, solved=solved, tested=tuple(sorted({*solved, *tested})), programs=seen[0].programs
        )

    @property
    def _is_in_place(self) -> bool:
        return self.task.grade_in == "place"

    def require_sound(self, run: Run | None = None) -> None:
        """`run` is a fresh one of the answer, to go by in place of the stored one."""
        if fault := self._fault(run := run or self.run):
            self.runs.save("reference", run.output)
            raise BrokenTask(f"Task {self.task.id} cannot be graded: {fault}")

    def _fault(self, run: Run) -> str:
        detail, task = run.result.detail.rstrip("."), self.task
        if run.passed or (run.result.reward and (run.statuses or not lacked_a_download(run.output))):
            return ""
        # A diff may be all that is known of an answer that also builds or starts something.
        if self.runs.has_gold and not (task.grade_in == "place" and task.grading.gold_patch):
            advice = "Correct the task or its image."
            if run.result.reason == "timeout":
                advice = "Give its tests more time."
            elif self.runs.format.by_exit_status and task.grade_in == "fresh":
                advice += ' If its tests read what a patch does not carry, such as an ignored dist/, set "grade_in": "place".'
            what = "no test runs" if self.tested_nothing(run) else "its tests fail twice"
            return f"{what}, even with its own answer. {detail}. {advice}"
        # Otherwise a missing file or result may be the very thing to fix.
        if task.grade_in == "fresh" and self.tested_nothing(run):
            return f"no test runs, even without the patch. {detail}. Correct the task or its image."
        return ""

    def tested_nothing(self, run: Run) -> bool:
        if run.result.reason == "no_test_results" and (
            self.runs.has_gold or self.runs.format.must_give_results
        ):
            return True
        return not (run.passed or run.statuses) and bool(NO_RUNNER.search(run.output))

    def _kept(self, name: str, make: Callable[[], Run], is_final: Callable[[Run], bool] = bool) -> Run:
        """One that is not final is made again by the next process."""
        path = self._folder / f"{name}.json.gz"
        with locked(_made(self._folder)):
            run = self._read(path)
            if not run or (not is_final(run) and run.unknown.get("process") != _process()):
                run = make()
                half = _KEPT_OUTPUT // 2
                output = (
                    run.output if len(run.output) < _KEPT_OUTPUT else run.output[:half] + run.output[-half:]
                )
                run = replace(run, output=output, unknown={} if is_final(run) else {"process": _process()})
                _write(path, gzip.compress(json.dumps(run.to_json()).encode(), 3))
        return run

    def _read(self, path: Path) -> Run | None:
        with suppress(OSError, EOFError, ValueError, SetupError):  # it can be made again
            return Run.from_json(json.loads(gzip.decompress(path.read_bytes())))
        return None

    @cached_property
    def _key(self) -> str:
        """Changes with anything that the tests' results depend on."""
        task, runs = self.task, self.runs
        tests = (
            replace(task.grading, folder=""),
            task.start,
            task.repo_path,
            task.env,
            task.user,
            task.grade_in,
        )
        given = replace(runs.limits, network=False), runs.timeout, runs.options.get("network")
        return digest(ascii((__version__, runs.identity, tests, given, digest_of_files(task))))

    @cached_property
    def _folder(self) -> Path:
        return (self.runs.options.get("references") or Path(_own_folder().name)) / self._key


def is_the_answer(patch: str, runs: Runs) -> bool:
    gold = runs.task.grading.gold_patch
    return diffs.is_same(patch, gold) and not diffs.touched(gold) & diffs.touched(
        runs.task.grading.test_patch
    )


def _planted_name(files: Mapping[str, str]) -> str:
    return f"planted-{digest(ascii(sorted(files.items())))}"


def _process() -> str:
    return f"{_PROCESS}-{os.getpid()}"


@cache
def _own_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="confucius-references-", ignore_cleanup_errors=True)


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InfrastructureError(f"Cannot make {folder}: {error.strerror}") from error
    return folder


def _write(path: Path, data: bytes) -> None:
    try:
        (draft := path.with_suffix(".draft")).write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise InfrastructureError(f"Cannot write {path}: {error.strerror}") from error
