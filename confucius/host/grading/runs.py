"""Runs of a task's tests, each in a fresh container that is sealed as the agent's was."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Required, TypedDict

from confucius.errors import InfrastructureError, SetupError
from confucius.host import diffs
from confucius.host.engines import Box, Engine, Limits
from confucius.host.grading import inline
from confucius.host.grading.starting import may_not_have_started
from confucius.host.store.records import Record
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks import build_image, sealing, start
from confucius.host.tasks.compose.running import with_services
from confucius.host.tasks.formats import format_of, has_answer
from confucius.host.tasks.formats.harbor.collecting import Collector
from confucius.host.tasks.formats.harbor.steps import begin_step, remove_tests
from confucius.host.tasks.formats.listed import LENIENT_APPLY
from confucius.host.testrun import hook, lent_git
from confucius.host.testrun.hook import NO_HOOK, Hook
from confucius.host.testrun.trial import LOG_LIMIT, PatchFailed, Trial, TrialResult, printed
from confucius.host.testrun.witness import Witnessed
from confucius.host.threads import cached_property

Look = tuple[str, Callable[[str], None]]  # a script that reads the repository, and what takes its output
Steps = Callable[[Trial], TrialResult]

# As a path among a hook's files: the task's own test command.
COMMAND = ""

_OFFLINE_ERROR = re.compile(
    r"failure in name resolution|Name or service not known|not resolve host|Network is unreachable|no such host"
    r"|Connection refused|Failed to establish a new connection|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
    r"|UnknownHostException",
    re.I,
)
# TAP, which node --test and bats print, and the lines of Rust's runner. A doctest's name holds a space.
_REPORTED = re.compile(
    r"^ *(?P<tap>(?:not )?ok) \d+(?: -)? ?(?P<title>.{0,300}?)(?: # (?P<note>SKIP|TODO|skip).*)?$"
    r"|^test (?P<name>\S+)(?: - should panic)? \.\.\. (?P<word>ok|FAILED|ignored)",
    re.M,
)
_TO_SOLVE = 3600.0  # seconds, where the task gives its agent no limit
_STATUSES = {"ok": "PASSED", "not ok": "FAILED", "FAILED": "FAILED", "TODO": "XFAIL"}


class GradingOptions(TypedDict, total=False):
    engine: Required[Engine]
    logs: Path | None  # a folder for the output of each run
    references: Path | None  # a folder for the task's reference runs; by default, one of this process
    limits: Limits | None  # whose `network` is not read
    timeout: float | None  # for the tests, in place of the task's
    network: bool | None  # None: only if the tests need it
    labels: Mapping[str, str] | None
    bundle: Path | None  # a built workspace, whose git is used


@dataclass(frozen=True)
class Run(Record):
    result: TrialResult
    witnessed: Witnessed = field(default_factory=Witnessed)
    output: str = ""
    online: bool = False
    watched: bool = True  # by the witness
    failed_offline: bool = False  # the tests failed, and tried to use a network that they did not have
    # Each test's status, if the output has a known form.
    reported: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # the files that its hook read
    # Of a reference that is graded in place: the names that a `Survey` gave before its tests, and after them.
    solved: tuple[str, ...] = ()
    tested: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # those of the image's that its answer left alone

    @property
    def passed(self) -> bool:
        return self.result.passed

    @property
    def statuses(self) -> dict[str, str]:
        return self.result.tests or self.witnessed.tests or self.reported


class _AfterThePatch(Exception):
    """A fault that the patch may have caused."""

    def __init__(self, fault: SetupError | InfrastructureError) -> None:
        self.fault = fault


class Runs:
    def __init__(self, task: Task, options: GradingOptions) -> None:
        self.task, self.options, self.format = task, options, format_of(task)
        self.engine = options["engine"]
        self.limits = options.get("limits") or Limits(memory=memory_for(task))
        self.timeout = options.get("timeout") or task.grading.timeout
        self.has_gold = has_answer(task)
        self.watched = self.hides_reward = True
        self.rest = ""  # a script that makes the folders and modes which no diff holds
        for name in ("official", "strict", "offline", "control", "reference"):
            self.save(name, None)

    def officially(
        self, patch: str, online: bool, log: str = "", hook: Hook = NO_HOOK, looks: Sequence[Look] = ()
    ) -> Run:
        """For a user's own task, the official procedure is ours, and leaves the fix beside the hidden tests."""
        patch, files = self.beside_hidden_tests(patch) if self.format.by_exit_status else (patch, {})
        return self._run(patch, online, log, replace(hook, files=files), looks)

    def strictly(self, source: str, online: bool, log: str = "", hook: Hook = NO_HOOK) -> Run:
        """With the rest of the agent's work, and with the fix left in a file that it shares with hidden tests."""
        patch, files = self.beside_hidden_tests(source)
        return self._run(patch, online, log, replace(hook, files={**files, **hook.files}, then=self.rest), ())

    def _run(self, patch: str, online: bool, log: str, hook: Hook, looks: Sequence[Look]) -> Run:
        def steps(trial: Trial) -> TrialResult:
            for look in looks:
                trial.look(*look)
            return self.format.test(trial, _without_hidden(patch, trial))

        return self._blaming_the_patch(steps, online, log, hook)

    def _blaming_the_patch(self, steps: Steps, online: bool, log: str, hook: Hook) -> Run:
        """A fault that comes with this patch alone is a result."""
        for tries_left in (2, 1, 0):
            try:
                return self._try(steps, online, log, hook)
            except _AfterThePatch as error:
                fault = error.fault
            if tries_left:
                self.gold(online)  # it raises if the fault is the engine's or the task's
        return Run(TrialResult("no_test_results", f"Only with this patch, the tests cannot be run. {fault}"))

    def gold(self, online: bool, log: str = "", hook: Hook = NO_HOOK) -> Run:
        """With the task's own answer, or with no change if it has none."""
        patch, files = self.beside_hidden_tests(self.task.grading.gold_patch)

        def steps(trial: Trial) -> TrialResult:
            self.solve(trial)
            result = self.format.test(trial, _without_hidden(patch, trial))
            return hook.after(trial, result) if hook.after else result

        try:
            return self._try(steps, online, log, replace(hook, files={**files, **hook.files}))
        except _AfterThePatch as error:
            raise error.fault from None

    def solve(self, trial: Trial) -> None:
        """Runs the task's own solution, if its answer is one. That has the agent's time, variables and network."""
        task = trial.task
        if task.grading.gold_patch or not (solution := self.format.solution(task)):
            return
        if not task.start.services:
            return self.format.solve(trial, solution)
        box, as_agent = trial.box, replace(task, grading=replace(task.grading, env=task.env))
        online = box.limits.network
        box.set_network(task.network if task.start.network_varies else online)
        timeout = max(self.timeout, task.timeout or _TO_SOLVE)
        solving = Trial(
            self.engine, as_agent, box, timeout, watched=self.watched
        )  # it lays the witness out anew
        try:
            self.format.solve(solving, solution)
        finally:
            trial.log += solving.log
        box.set_network(online)

    def offline_once_built(self, source: str, build: str) -> Run:
        """The patch gets the network for the script `build`, which ends before the hidden tests come."""
        with self._trial(True, NO_HOOK) as trial, suppress(PatchFailed):
            trial.apply(source, *LENIENT_APPLY)
            trial.write("/build.sh", build)
            trial.run_tests("bash /build.sh")
            built = trial.box.snapshot()
            try:
                return self._try(lambda trial: self.format.test(trial, ""), False, "offline", NO_HOOK, built)
            finally:
                with suppress(InfrastructureError):
                    self.engine.drop(built)
        return Run(TrialResult("tests_failed"))

    @contextmanager
    def visit(self) -> Iterator[Trial]:
        """A container at the task's start, to read from."""
        with self._trial(self.task.network, NO_HOOK) as trial:
            yield trial
            trial.flush()

    def in_place(self, box: Box, prepare: Callable[[Trial], str], log: str, hook: Hook) -> Run:
        """In the agent's container. `prepare` readies it, and gives the part of the patch to apply again."""

        def steps(trial: Trial) -> TrialResult:
            return self.format.test(trial, _without_hidden(prepare(trial), trial))

        runs, is_last = list[Run](), log == "official" and not self.task.goes_on
        for needs_room in (False, True):
            trial = self._begin(box, hook)
            trial.grading = replace(trial.grading, collect=())  # that was done when the agent ended
            if needs_room:
                trial.require_room()
            runs.insert(0, self._test(trial, steps, False, log, may_stop=is_last))
            if not _may_have_lacked_room(trial, runs[0]):
                break
        # Some tests cannot be run twice.
        if (best := max(runs, key=lambda run: run.result.score)) is not runs[0]:
            self.save(log, best.output)
        return best

    def beside_hidden_tests(self, source: str) -> tuple[str, dict[str, str]]:
        """The patch without the source files that hold hidden tests, and the text that each should get."""
        grading, changes = self.task.grading, diffs.split(source)
        files = {}
        for change in changes:
            if len(change.paths) == 1 and inline.holds_hidden_tests(path := change.paths[0], grading):
                files[path] = inline.with_hidden_tests(change, self._originals.get(path, ""), grading)
        texts = {path: text for path, text in files.items() if text is not None}
        rest = (change for change in changes if texts.keys().isdisjoint(change.paths))
        return diffs.join(rest) if texts else source, texts

    @cached_property
    def _originals(self) -> dict[str, str]:
        """The files that the hidden tests change, as they are at the start."""
        paths = printed(sorted(diffs.touched(self.task.grading.test_patch)))
        with self.visit() as trial:
            trial.look(f"{paths} | {hook.SHOW} >{hook.TEXTS}", lambda _: None)
            shown = trial.box.get(hook.TEXTS) or b""
        return hook.texts(shown.decode(errors="surrogateescape"))

    @cached_property
    def image_id(self) -> str:
        build_image(self.engine, self.task)
        return self.engine.required(self.task.image).id

    @property
    def identity(self) -> object:
        """What the tests' results depend on, besides the task and the options."""
        return self.image_id

    @cached_property
    def _repo(self) -> str:
        return start.repo_of(self.engine, replace(self.task, image=self.image_id))

    def _try(self, steps: Steps, online: bool, log: str, hook: Hook, image: str = "") -> Run:
        for needs_room in (False, True):
            with self._trial(online, hook, image) as trial:
                # The first container is gone, so a disk that is still full was not the patch's doing.
                if needs_room:
                    trial.require_room()
                try:
                    run = self._test(trial, steps, online, log)
                except (SetupError, InfrastructureError) as fault:
                    if trial.has_patch and not trial.was_stopped_from_outside:
                        raise _AfterThePatch(fault) from fault
                    raise
            if not _may_have_lacked_room(trial, run):
                break
        return run

    @contextmanager
    def _trial(self, online: bool, hook: Hook, started_image: str = "") -> Iterator[Trial]:
        task, labels, git = self.task, self.options.get("labels"), f"{lent_git.FOLDER}/git"
        # A machine that cannot build the bundle can still grade with the image's own git.
        workspace = lent_git.workspace(self.options.get("bundle"), is_needed=task.start.moves)
        mounts, wanted = lent_git.mounts(workspace) if workspace else [], task.start
        if wanted.history != "all" and (not workspace or self.format.reads_history(task)):
            steps = sealing.all_at_once(wanted.history)
            script = start.with_library(TaskStart(history=wanted.history), self._repo, git, mounts, steps)
            wanted = replace(wanted, history="all")
            # A user's own command has no place for the hook between its checkout and its tests.
            if not (self.format.reads_history(task) and (self.format.by_exit_status or wanted.services)):
                hook = replace(hook, then=f"{hook.then}\n({script}\n)")
        sealed = sealing.Sealed(self.image_id)
        if workspace:
            sealed = sealing.seal(self.engine, self.image_id, self._repo, workspace, labels, wanted)
        image, mounts = started_image or sealed.image, [*mounts, *sealed.loan.mounts]
        limits = replace(self.limits, network=online if wanted.network is None else wanted.network)
        box = self.engine.box(image, limits=limits, labels=labels, mounts=mounts)
        with with_services(self.engine, box, wanted), sealed.loan.watched():
            if not started_image:  # the tests may be among the hidden paths, so those stay
                start.begin(
                    self.engine,
                    box,
                    wanted,
                    self._repo,
                    git,
                    task.env,
                    sealing.removals(replace(wanted, hide=()), sealed.loan),
                )
            if task.steps:
                self._reach_step(box)
            box.set_network(online)
            yield self._begin(box, hook)

    def _reach_step(self, box: Box) -> None:
        """The earlier steps are solved by their own solutions, and tested, since tests can leave things behind."""
        between, reached = box.limits.network, self.task.step_number
        for number, step in enumerate(self.task.at_steps()[: reached + 1]):
            # With no solutions, a later set-up may well lack what it builds on.
            if (failure := begin_step(self.engine, box, step)) and (self.has_gold or not number):
                raise SetupError(f"Task {step.id} cannot be graded. {failure}. Correct the task.")
            if number < reached:
                earlier = Runs(step, self.options | {"logs": None})
                with suppress(PatchFailed):
                    earlier.solve(trial := earlier._begin(box, NO_HOOK))
                    if step.grading.verifier:
                        Collector(self.engine, step, box, box.services).run_commands()
                    else:
                        box.set_network(earlier.tests_online(between))
                        self.format.test(trial, "")
                if not step.grading.verifier:
                    remove_tests(box)
                box.set_network(between)

    def tests_online(self, otherwise: bool) -> bool:
        """Whether the user, or else the task, gives the tests the network."""
        wishes = (self.options.get("network"), self.task.grading.network)
        return next((each for each in wishes if each is not None), otherwise)

    def _begin(self, box: Box, hook: Hook) -> Trial:
        files = dict(hook.files)
        grading = replace(self.task.grading, script=files.pop(COMMAND, self.task.grading.script))
        repo = "/" if self._repo == "none" else self._repo
        task = replace(self.task, image=self.image_id, repo_path=repo, grading=grading)
        trial = Trial(self.engine, task, box, self.timeout, replace(hook, files=files), self.watched)
        trial.hides_reward = self.hides_reward
        return trial

    def _test(self, trial: Trial, steps: Steps, online: bool, log: str, may_stop: bool = True) -> Run:
        try:
            result = steps(trial)
        except PatchFailed as failure:
            result = failure.result
        finally:
            self.save(log, output := "".join(trial.log))
        seen, texts = trial.witnessed(), trial.texts()
        may_stop &= not (may_not_have_started(output) or trial.met_a_full_disk)  # then they are run again
        if not (result.passed or result.reward) and may_stop and trial.ran_out_of_memory():
            detail = f"The tests used up their {self.limits.memory >> 20} MiB of memory."
            result = TrialResult("out_of_memory", detail, result.failing)
        trial.check_for_shortage()
        missed = not (result.passed or online) and bool(seen.missed_network or _OFFLINE_ERROR.search(output))
        reported = {} if result.tests or seen.tests else _reported(output)
        return Run(result, seen, output, online, self.watched, missed, reported, texts)

    def save(self, name: str, text: str | None) -> None:
        if name:
            self.save_file(
                f"{name}.log", None if text is None else text.encode(errors="replace")[-LOG_LIMIT:]
            )

    def save_file(self, name: str, data: bytes | None) -> None:
        if not (folder := self.options.get("logs")):
            return
        path = folder / name
        try:
            path.unlink(missing_ok=True)
            if data is not None:
                folder.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.write(data)
        except OSError as error:
            raise InfrastructureError(f"Cannot write {path}: {error.strerror}") from error


def memory_for(task: Task) -> int:
    """The bytes that its tests get, unless the user says otherwise."""
    verifiers = (each.grading.verifier.memory_mb for each in task.at_steps() if each.grading.verifier)
    return max(Limits.memory, max(task.memory_mb, format_of(task).memory_mb, *verifiers) << 20)


def _may_have_lacked_room(trial: Trial, run: Run) -> bool:
    return trial.may_lack_evidence or (trial.met_a_full_disk and not run.passed)


def _reported(output: str) -> dict[str, str]:
    statuses, seen = {}, Counter[str]()
    for line in _REPORTED.finditer(output):
        seen[name := line["name"] or line["title"]] += 1
        status = _STATUSES.get(line["note"] or line["tap"] or line["word"], "SKIPPED")
        statuses[name if name and seen[name] == 1 else f"{name}[{seen[name]}]"] = status
    return statuses


def _without_hidden(patch: str, trial: Trial) -> str:
    """The agent never saw the hidden paths, so what it wrote there cannot replace them."""
    if not (wanted := trial.task.start).hide:
        return patch
    changes = diffs.split(patch)
    kept = [
        each for each in changes if not any(start.is_hidden(path, wanted, trial.repo) for path in each.paths)
    ]
    return patch if kept == changes else diffs.join(kept)
