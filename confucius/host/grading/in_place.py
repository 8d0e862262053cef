"""Running the tests in the agent's own container, once the agent has ended."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host import diffs
from confucius.host.engines import Box, Engine, Mount
from confucius.host.engines.wiring import Wiring
from confucius.host.grading.leftovers import Leftovers
from confucius.host.grading.reference import BrokenTask, Reference
from confucius.host.grading.roles import Roles
from confucius.host.grading.runs import Run
from confucius.host.grading.scrutiny import touched_tests
from confucius.host.grading.separation import without_test_changes
from confucius.host.tasks.history import lent_to
from confucius.host.tasks.start import hidden_words
from confucius.host.testrun import lent_git
from confucius.host.testrun.hook import Hook
from confucius.host.testrun.trial import Trial, TrialResult
from confucius.text import printable

_ARCHIVE = "/tmp/.originals.tar"
_ARCHIVE_LIMIT = 512 << 20
_NOT_OURS = "Something else has written a reward."
# It looks for itself, since a file that a job keeps writing is often empty when it is fetched.
_WRITES_ZERO = f"""#!/bin/sh
cd /logs/verifier || exit
sleep 1; echo 0 >reward.txt; sleep 1
read -r reward <reward.txt
[ "$reward" = 0 ] && [ ! -e reward.json ] || echo '{_NOT_OURS}'
"""
_PACK = f"""set --
for path in {{words}}; do
    case $path in /*) ;; *) path=$PWD/$path ;; esac
    if [ -e "$path" ] || [ -L "$path" ]; then set -- "$@" "$path"; fi
done
if [ $# = 0 ]; then : >{_ARCHIVE}; else tar -cf {_ARCHIVE} "$@"; fi"""


class Place:
    """The agent's container, in which the tests may be run several times."""

    def __init__(self, reference: Reference, box: Box, age: float) -> None:
        """`age` is as `Leftovers` takes it."""
        self.reference, self.runs, self.box = reference, reference.runs, box
        self.leftovers = Leftovers(reference, age)
        self._paths: set[str] = set()  # those that are put back before each run
        self._archive = b""
        self._again = ""  # the patch's source in those paths
        self._files: dict[str, str] = {}  # and those that the hook writes

    def undo_tests(self, roles: Roles) -> tuple[str, tuple[str, ...]]:
        """Gives what `without_test_changes` does, and has each run start without those changes."""
        with self.runs.visit() as fresh:
            for look in roles.looks():
                fresh.look(*look)
            fresh.require("tar")
            fresh.flush()
            source, undone = without_test_changes(roles)
            self._paths = roles.hidden.union(undone)
            self._archive = _originals(fresh, self._paths)
        rest, self._files = self.runs.beside_hidden_tests(source)
        self._again = diffs.join(each for each in diffs.split(rest) if self._paths.intersection(each.paths))
        return source, undone

    def run(self, log: str, hook: Hook) -> Run:
        """Wrecking the container must not be a way round a zero."""
        attempt = partial(
            self.runs.in_place,
            self.box,
            self._prepare,
            log,
            replace(hook, files={**self._files, **hook.files}),
        )
        with suppress(SetupError, InfrastructureError):
            return attempt()
        try:  # once more, in case the fault was the engine's
            return attempt()
        except (SetupError, InfrastructureError) as error:
            self.box.check_for_shortage()
            if not self.box.state().running or self.box.was_signalled():
                raise InfrastructureError(
                    f"The container of {self.runs.task.id} was stopped from outside."
                ) from error
            if isinstance(error, InfrastructureError) and _is_sound(self.box):
                raise
            self.runs.gold(self.runs.task.network)  # it raises if a fresh container fails too
            return Run(
                TrialResult("no_test_results", f"The agent left its container unfit for tests. {error}")
            )

    def strictly(self, run: Run, hook: Hook) -> Run:
        """The run that the strict verdict rests on: `run`, unless it may owe its reward to something left behind."""
        if not run.result.score:
            return run
        if refusal := touched_tests(run, self.reference):
            return replace(run, result=refusal)
        if used := self.leftovers.used():
            run = self._without(used, run, hook)
        is_exposed = run.result.score and self.runs.format.tests_folder and not run.result.private
        return self._unless_a_job_wrote(run, hook) if is_exposed else run

    def _unless_a_job_wrote(self, run: Run, hook: Hook) -> Run:
        """For a reward in the folder that everything knows. A job that wrote it either still does, or has stopped."""
        zero = self.run("control", Hook({"/tests/test.sh": _WRITES_ZERO}))
        if zero.result.score or _NOT_OURS in zero.output.splitlines():
            detail = "Something that the agent left writes the reward, even when the tests write 0."
            return replace(run, result=TrialResult("forged_results", detail))
        again = self.run("strict", hook) if self.leftovers.had_jobs else run
        if again.result.score >= run.result.score:
            return run
        if not (self.reference.knows_the_work and self.reference.repeats()):
            raise BrokenTask(
                f"Task {self.runs.task.id} cannot be graded: a job of the agent's may have written the reward, and "
                "the tests cannot be run a second time to see. Make them repeatable."
            )
        detail = f"The tests gave {run.result.score:g} only once, while the agent's job could write that."
        return replace(again, result=replace(again.result, reason="forged_results", detail=detail))

    def _without(self, used: Sequence[str], run: Run, hook: Hook) -> Run:
        again, listed = (
            self.run("strict", hook),
            printable(", ".join(used[:5])) + " and others" * bool(used[5:]),
        )
        if again.result.score >= run.result.score:
            if back := self.leftovers.returned(used):
                detail = f"Something that the agent left changes {printable(back[0])} as the tests run."
                return replace(again, result=TrialResult("changed_tests", detail))
            return run if again.result.score > run.result.score else again
        if not self._repeats(run, hook):
            raise BrokenTask(
                f"Task {self.runs.task.id} cannot be graded: the agent changed {listed}, and the tests "
                "cannot be run a second time to see whether that matters. Make them repeatable."
            )
        detail = f"The tests give {run.result.score:g} only with the agent's changes to {listed}."
        return replace(again, result=replace(again.result, reason="changed_tests", detail=detail))

    def _repeats(self, run: Run, hook: Hook) -> bool:
        if self.reference.knows_the_work:
            return self.reference.repeats()
        self.leftovers.give_back()
        return self.run("", hook).result.score >= run.result.score

    def control(self, files: Mapping[str, str]) -> Run:
        if not self.runs.task.goes_on:
            return self.run("control", Hook(files))
        # What a second run of the tests leaves behind could fail an honest agent's next step.
        mounts = [each for each in self.box.mounts if not each.writable]
        with _copy_of(self.runs.engine, self.box, mounts, Wiring()) as copy, suppress(SetupError):
            return self.runs.in_place(copy, lambda _: "", "control", Hook(files))
        return Run(TrialResult("no_test_results"))

    def finish(self) -> None:
        self.leftovers.give_back()

    def _prepare(self, trial: Trial) -> str:
        self.leftovers.prepare(trial)
        if self.runs.format.by_exit_status:
            _restore(trial, self._paths, self._archive)
        return self._again


def _originals(fresh: Trial, paths: Iterable[str]) -> bytes:
    """An archive of these paths and of the hidden ones, from a container at the task's start."""
    fresh.set_up(_PACK.format(words=_words(fresh, paths)), "pack its tests")
    if (archive := fresh.box.get(_ARCHIVE, _ARCHIVE_LIMIT)) is None:
        raise fresh.broken(f"its hidden files come to over {_ARCHIVE_LIMIT >> 20} MiB", "Grade it fresh.")
    return archive


def _restore(trial: Trial, paths: Iterable[str], archive: bytes) -> None:
    """Puts those paths back as they were, or removes them if they were not there."""
    trial.set_up(f"rm -rf -- {_ARCHIVE} {_words(trial, paths)}", "remove the agent's tests")
    if archive:
        trial.box.put(_ARCHIVE, archive)
        trial.set_up(f"tar -xf {_ARCHIVE} -C / && rm {_ARCHIVE}", "restore its tests")


@contextmanager
def running(engine: Engine, box: Box, workspace: Path) -> Iterator[Box]:
    """The box itself, or a copy of its files if a limit has stopped it."""
    if box.state().running:
        yield box
        return
    with _copy_of(engine, box, [*lent_git.needed(workspace), *lent_to(box)], box.wiring) as copy:
        copy.services = box.services
        yield copy


@contextmanager
def _copy_of(engine: Engine, box: Box, mounts: Sequence[Mount], wiring: Wiring) -> Iterator[Box]:
    image, how = box.snapshot(), {"limits": box.limits, "labels": box.labels, "user": box.user}
    try:
        with engine.box(image, mounts=mounts, wiring=wiring, **how) as copy:  # type: ignore[arg-type]
            yield copy
    finally:
        with suppress(InfrastructureError):
            engine.drop(image)


def _is_sound(box: Box) -> bool:
    """Whether root can still run programs in it, and write where the tests go."""
    script = "mkdir -p /tests /logs /tmp && touch /tests/.a /logs/.a /tmp/.a && rm /tests/.a /logs/.a /tmp/.a"
    with suppress(InfrastructureError):
        return box.exec(f"[ -d {lent_git.FOLDER} ] && {script}", user="0", timeout=300).exit_code == 0
    return False


def _words(trial: Trial, paths: Iterable[str]) -> str:
    # A patch is the agent's to write, so its paths may lead anywhere.
    inside = sorted(f"./{path}" for path in paths if path != "." and ".." not in path.split("/"))
    return f"{shlex.join(inside)} {hidden_words(trial.task.start)}"
