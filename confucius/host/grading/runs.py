"""Runs of a task's tests, each in a fresh container."""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from confucius.errors import InfrastructureError
from confucius.host import diffs
from confucius.host.engines import Box, Limits, engine
from confucius.host.store.task import Task
from confucius.host.tasks import build_image, start
from confucius.host.tasks.formats import format_of
from confucius.host.testrun import lent_git
from confucius.host.testrun.trial import LOG_LIMIT, PatchFailed, Trial, TrialResult
from confucius.host.testrun.witness import Witnessed

Look = tuple[str, Callable[[str], None]]  # a script that reads the repository, and what takes its output

_REFERENCE_MEMORY = 128 << 20
_MOST_VERDICTS = 20_000
_OFFLINE_ERROR = re.compile(
    r"failure in name resolution|Name or service not known|not resolve host|Network is unreachable|no such host"
    r"|Connection refused|Failed to establish a new connection|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED"
    r"|UnknownHostException",
    re.I,
)


class GradingOptions(TypedDict, total=False):
    logs: Path | None  # a folder for official.log and, when the strict verdict needs its own run, strict.log
    image: str | None  # in place of the task's
    limits: Limits | None  # whose `network` is not read
    timeout: float | None  # for the tests, in place of the task's
    network: bool | None  # None: only if the tests need it
    labels: Mapping[str, str] | None
    bundle: Path | None  # a built workspace, whose git is used if the image has none


@dataclass(frozen=True)
class Run:
    result: TrialResult
    witnessed: Witnessed = field(default_factory=Witnessed)
    output: str = ""
    online: bool = False

    @property
    def passed(self) -> bool:
        return self.result.passed

    @cached_property
    def failed_offline(self) -> bool:
        """Whether the tests failed, and tried to use a network that they did not have."""
        if self.passed or self.online:
            return False
        return self.witnessed.missed_network or bool(_OFFLINE_ERROR.search(self.output))

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        names = len(self.result.tests) + len(self.witnessed.tests) + len(self.witnessed.loaded)
        return 10_000 + 2 * len(self.output) + 200 * names


_references: OrderedDict[tuple[object, ...], Run] = OrderedDict()
_verdicts: OrderedDict[int, frozenset[bool]] = OrderedDict()
_remembering = threading.Lock()


class Runs:
    def __init__(self, task: Task, options: GradingOptions) -> None:
        self.task, self.options, self.format = task, options, format_of(task)
        self.image = options.get("image") or task.image
        self.limits = options.get("limits") or Limits(memory=max(Limits.memory, task.memory_mb << 20))
        self.has_gold = bool(task.grading.gold_patch or self.format.solution(task))
        for name in ("official", "strict"):
            self._save(name, None)

    def run(
        self,
        patch: str,
        online: bool,
        log: str = "",
        looks: Sequence[Look] = (),
        solution: Path | None = None,
    ) -> Run:
        def steps(trial: Trial) -> TrialResult:
            for look in looks:
                trial.look(*look)
            if solution:
                self.format.solve(trial, solution)
            return self.format.test(trial, _without_hidden(patch, trial))

        trial, run = self._try(steps, online, log)
        if trial.may_lack_evidence or (not run.passed and trial.met_a_full_disk):
            # With the first container's files gone, a disk that is still full was not filled by the patch.
            trial, run = self._try(steps, online, log, needs_room=True)
        return run

    def visit(self, look: Callable[[Trial], None]) -> None:
        """Reads from a container at the task's start."""

        def steps(trial: Trial) -> TrialResult:
            look(trial)
            return TrialResult("resolved")

        self._try(steps, self.task.network, "")

    def in_place(self, box: Box, prepare: Callable[[Trial], str]) -> Run:
        """In the agent's container. `prepare` readies it, and gives the part of the patch to apply again."""
        repo = start.repo_of(self.task)
        task = replace(self.task, repo_path="/" if repo == "none" else repo)
        trial = Trial(task, box, self.options.get("timeout") or task.grading.timeout)

        def steps(trial: Trial) -> TrialResult:
            result = self.format.test(trial, _without_hidden(prepare(trial), trial))
            if trial.may_lack_evidence:
                trial.require_room()
                _ = trial.box  # which runs that step
            return result

        return self._test(trial, steps, False, "official")

    def gold(self, online: bool, log: str = "") -> Run:
        """With the task's own answer, or with no change if it has none."""
        patch = self.task.grading.gold_patch
        return self.run(patch, online, log, solution=None if patch else self.format.solution(self.task))

    def reference(self, online: bool) -> Run:
        """As `gold`, but remembered, since every rollout of a task is compared with it."""
        if known := self.known_reference(online):
            return known
        run = self.gold(online)
        # A gold patch may fail by chance, and that must not count against every later patch.
        if run.passed or not self.has_gold or run.failed_offline:
            key = (*self._key, online)
            with _remembering:
                _references[key] = run
                while sum(each.size for each in _references.values()) > _REFERENCE_MEMORY and _references:
                    _references.popitem(last=False)
        return run

    def known_reference(self, online: bool) -> Run | None:
        return _references.get((*self._key, online)) if _references else None

    def changed_its_verdict(self, patch: str, run: Run) -> bool:
        """Whether this process has seen the same patch both pass and fail these tests."""
        if run.result.reason not in ("resolved", "tests_failed"):
            return False
        key = hash((self._key, patch, run.online))
        with _remembering:
            verdicts = _verdicts[key] = _verdicts.get(key, frozenset()) | {run.passed}
            if len(_verdicts) > _MOST_VERDICTS:
                _verdicts.popitem(last=False)
        return len(verdicts) > 1

    @cached_property
    def _key(self) -> tuple[object, ...]:
        if not self.options.get("image"):
            build_image(self.task)
        # A task holds a folder's path, and not its files.
        files = (each for top in self.format.host_files(self.task) for each in (top, *top.rglob("*")))
        stamps = tuple((each, each.stat().st_mtime_ns) for each in files if each.is_file())
        image = engine().required(self.image).id
        task = self.task
        tests = ascii((task.grading, task.start, task.repo_path, task.env, task.user))
        return (
            hashlib.sha256(tests.encode()).digest(),
            image,
            stamps,
            self.limits,
            self.options.get("timeout"),
        )

    def _try(
        self, steps: Callable[[Trial], TrialResult], online: bool, log: str, needs_room: bool = False
    ) -> tuple[Trial, Run]:
        task, options = self.task, self.options
        if not options.get("image"):
            build_image(task)
        task = replace(task, image=self.image)
        repo = start.repo_of(task)
        task = replace(task, repo_path="/" if repo == "none" else repo)
        if task.start.moves:
            lent_git.needy_images.add(self.image)
        limits, mounts = (
            replace(self.limits, network=online),
            lent_git.mounts(self.image, options.get("bundle")),
        )
        try:
            with engine().box(self.image, limits=limits, labels=options.get("labels"), mounts=mounts) as box:
                if task.start.moves or task.start.services:
                    start.begin(box, task.start, repo, f"{lent_git.FOLDER}/git", task.env, _forgetting(task))
                trial = Trial(task, box, options.get("timeout") or task.grading.timeout)
                if needs_room:
                    trial.require_room()
                return trial, self._test(trial, steps, online, log)
        except lent_git.LacksGit:
            if mounts:
                raise InfrastructureError(f"The bundle's git cannot be found in {self.image}.") from None
        lent_git.needy_images.add(self.image)
        return self._try(steps, online, log, needs_room)

    def _test(self, trial: Trial, steps: Callable[[Trial], TrialResult], online: bool, log: str) -> Run:
        try:
            result = steps(trial)
        except PatchFailed as failure:
            result = failure.result
        finally:
            self._save(log, output := "".join(trial.log))
        witnessed = trial.witnessed()
        if not (result.passed or result.reward) and trial.ran_out_of_memory():
            detail = f"The tests used up their {self.limits.memory >> 20} MiB of memory."
            result = TrialResult("out_of_memory", detail, result.failing)
        return Run(result, witnessed, output, online)

    def _save(self, name: str, text: str | None) -> None:
        if not name or not (folder := self.options.get("logs")):
            return
        path = folder / f"{name}.log"
        try:
            path.unlink(missing_ok=True)
            if text is not None:
                folder.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.write(text.encode(errors="replace")[-LOG_LIMIT:])
        except OSError as error:
            raise InfrastructureError(f"Cannot write {path}: {error.strerror}") from error


def _forgetting(task: Task) -> str:
    """Where a setup plants the bug, a patch's code could fetch the clean files from git while the tests run."""
    return f"{start.pruning()}prune none\n" if task.start.setup and task.start.history == "none" else ""


def _without_hidden(patch: str, trial: Trial) -> str:
    """The agent never saw the hidden paths, so what it wrote there cannot replace them."""
    if not (wanted := trial.task.start).hide:
        return patch
    changes = diffs.split(patch)
    kept = [
        each for each in changes if not any(start.is_hidden(path, wanted, trial.repo) for path in each.paths)
    ]
    return patch if kept == changes else diffs.join(kept)
