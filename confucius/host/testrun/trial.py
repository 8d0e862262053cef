"""One patch in one fresh container: the steps that every dataset's rules are made of."""

import hashlib
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine, Executed
from confucius.host.engines.full_disk import FullDisk
from confucius.host.store.task import Reason, Task
from confucius.host.store.variables import masked
from confucius.host.testrun import hook, inside, lent_git, witness
from confucius.host.testrun.folders import contents
from confucius.host.testrun.hook import NO_HOOK, Hook
from confucius.host.testrun.witness import Witnessed
from confucius.host.testrun.writing import NO_SPACE, printing
from confucius.host.threads import cached_property
from confucius.text import printable, well_formed

LOG_LIMIT = 32 << 20
# Tests that had this much free, and still ran out of space, have themselves to blame.
ROOM = 1 << 30
START, END = ">>>>> Start Test Output", ">>>>> End Test Output"
PATCH = "/tmp/patch.diff"
GIT_APPLY = f"git apply --verbose {PATCH}"
# BusyBox's patch has no long options, and never asks.
FUZZY_APPLY = (
    f"if patch --version 2>&1 | grep -q GNU; then set -- --batch --fuzz=3; fi; patch $@ -N -p1 -i {PATCH}"
)
# A rollout's patch is of the bytes on disk, which git would first put through the repository's filters.
_UNFILTERED_APPLY = (
    "off=$(git config --name-only --get-regexp '^filter[.]' | sed 's/.*/-c &=/') && "
    f'[ -n "$off" ] && git $off apply {PATCH}'
)

_STEP_TIMEOUT = 600
_SCRIPT_LIMIT = 100_000  # bytes; the kernel takes 128 KiB in one argument
_AROUND_A_STEP = 100  # bytes; at least what `flush` adds
# What Docker reports for a command whose container died under it.
_KILLED = (137, 255)
_WITH_GIT = f"PATH=$PATH:{lent_git.FOLDER}; "
_NEXT_ATTEMPT = "Trying another way."
_NOTICE_SECONDS = 30
_SETTLING_SECONDS = 5
_DISK_FULL = "No space left on the engine's disk. Free some space."
# The repository may belong to another user than the one who grades.
_PREPARE = f"""
[ "$(stat -c %u .)" = 0 ] || git config --global --add safe.directory '*' 2>/dev/null
rm -rf {witness.FOLDER}/* {hook.FOLDER}; umask 022; mkdir -p {witness.FOLDER} {hook.FOLDER} && chmod 1777 {witness.FOLDER} &&
: >{hook.BEGUN} && : >>{hook.FIRST_BEGUN}"""
_FIND_REPOSITORY = """
for folder in /repo /testbed /app "$PWD"; do
    if [ -e "$folder/.git" ]; then echo "$folder"; exit; fi
done
git rev-parse --show-toplevel 2>/dev/null
"""


@dataclass(frozen=True)
class TrialResult:
    reason: Reason
    detail: str = ""
    failing: tuple[str, ...] = ()
    # The evidence, where the format has it.
    tests: dict[str, str] = field(default_factory=dict)  # each test's status, such as PASSED or XFAIL
    contradicted: tuple[str, ...] = ()  # tests reported as both failed and passed
    restored: tuple[str, ...] = ()  # files whose changes were overwritten before the tests ran
    reward: float | None = None  # where the task's own verifier gives a number
    rewards: dict[str, float] = field(default_factory=dict)  # all that it gives, by name
    private: bool = False  # whether it went to a folder that only the tests knew
    claimed: float | None = None  # the reward that Harbor would read, if /logs/verifier was used too

    @classmethod
    def of(cls, failing: Sequence[str], resolved: bool, **evidence: Any) -> Self:
        others = f" and {len(failing) - 1} more" if failing[1:] else ""
        detail = "" if resolved else f"Did not pass: {''.join(failing[:1])}{others}."
        return cls("resolved" if resolved else "tests_failed", detail, tuple(failing), **evidence)

    @classmethod
    def too_long(cls, limit: int) -> Self:
        return cls("output_too_long", f"The tests printed more than {limit >> 20} MiB.")

    @property
    def passed(self) -> bool:
        return self.reason == "resolved"

    @property
    def passed_officially(self) -> bool:
        return self.passed if self.claimed is None else self.claimed >= 1

    @property
    def score(self) -> float:
        return int(self.passed) if self.reward is None else self.reward


class PatchFailed(Exception):
    """The patch lost before any test result could be read."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.result = TrialResult(reason, detail)


@dataclass(frozen=True)
class _Step:
    script: str
    # Called with its output and whether it succeeded. It raises after a failure, which ends the steps.
    ended: Callable[[str, bool], None]


class Trial:
    """Steps wait in a queue and run as one command, since each command costs a good part of a container."""

    def __init__(
        self, engine: Engine, task: Task, box: Box, timeout: float, hook: Hook = NO_HOOK, watched: bool = True
    ) -> None:
        self.engine, self.task, self.grading, self.timeout = engine, task, task.grading, timeout
        self.log: list[str] = []
        self.has_patch = False  # from here on, a fault may be the patch's doing
        self._watched, self.hides_reward = watched, False
        self.uploaded: dict[str, str] = {}  # each file's digest, by its path
        self.renamed: tuple[str, str] | None = (
            None  # a folder that uploaded text names, and what it names instead
        )
        self._box, self._hook = box, hook
        self._steps: list[_Step] = []
        self._has_tested, self._guarding = False, ""
        self._full_disk = FullDisk(engine)
        self.set_up(_PREPARE, "make a folder for the grader")
        if watched:  # before the patch, whose links could lead these files anywhere
            self.set_up(witness.installation(), "take the witness")

    @property
    def box(self) -> Box:
        """The container, once every step so far has run."""
        self.flush()
        return self._box

    @cached_property
    def repo(self) -> str:
        return self.task.repo_path or self._run(f"{self._enter}\npwd", _STEP_TIMEOUT).output.strip()

    def broken(self, cause: str, fix: str = "Correct the task or its image.") -> SetupError:
        return SetupError(f"Task {self.task.id} cannot be graded: {cause}. {fix}")

    def set_up(self, script: str, purpose: str) -> None:
        """A step as root, whose failure is the task's."""

        def ended(output: str, succeeded: bool) -> None:
            if not succeeded and NO_SPACE in output.lower():
                raise InfrastructureError(_DISK_FULL)
            if not succeeded:
                raise self.broken(f"it failed to {purpose} ({last_line(output) or 'no output'})")

        self._queue(script, ended)

    def look(self, script: str, take: Callable[[str], None]) -> None:
        """A step that only reads. `take` gets its output."""
        self._queue(f"{_WITH_GIT}({script}\n) 2>/dev/null; true", lambda output, _: take(output))

    def require(self, *programs: str) -> None:
        """Any one of them."""
        self.set_up(" || ".join(f"command -v {name}" for name in programs), f"find {' or '.join(programs)}")

    def write(self, path: str, text: str) -> None:
        """A file that everyone may read, in a folder that exists."""
        script = f"umask 022; rm -f {path}; {printing(text)} >{path}"
        if _fits_a_command(script):
            self.set_up(script, f"write {path}")
        else:
            self.box.put(path, text)

    def apply(self, patch: str, *attempts: str, own: str = "") -> None:
        """Tries each script until one applies PATCH. `own` is the task's field that holds it, if one does."""

        def begun(*_: object) -> None:
            self.has_patch |= not own

        def applied(output: str, succeeded: bool) -> None:
            if succeeded:
                return
            self.log.append(output)
            cause = last_line(output.partition(_NEXT_ATTEMPT)[0])
            if own:
                raise self.broken(f"its {own} does not apply ({cause})")
            raise PatchFailed("patch_does_not_apply", f"The patch does not apply: {cause}")

        if patch:
            self.write(PATCH, patch)
            self._queue("true", begun)
            attempts = (attempts[0], _UNFILTERED_APPLY, *attempts[1:])
            between = f" && exit\necho '{_NEXT_ATTEMPT}'\n"
            self._queue(_WITH_GIT + between.join(f"({attempt}\n)" for attempt in attempts), applied)

    def upload(self, folder: Path, target: str) -> None:
        """Each file becomes one that everyone may run, in place of whatever was there."""
        for name, data in self.files_of(folder):
            if name.endswith("/"):
                self.set_up(f"umask 022; mkdir -p {shlex.quote(f'{target}/{name}')}", "make a folder")
                continue
            if self.renamed and b"\0" not in data:
                data = self._renaming(data.decode("latin-1")).encode("latin-1")
            path, start = f"{target}/{name}", data[:_SCRIPT_LIMIT]  # a longer one will not fit anyway
            self.uploaded[path] = hashlib.sha256(data).hexdigest()
            content = printing(start.decode(errors="surrogateescape"))
            script = f'set -- {shlex.quote(path)}; umask 022; mkdir -p "${{1%/*}}" && rm -rf "$1" && '
            script += f'{content} >"$1" && chmod 755 "$1"'
            if _fits_a_command(script):
                self.set_up(script, f"write {printable(path)}")
            else:
                self.box.put(path, data, 0o755)

    def files_of(self, folder: Path) -> Iterator[tuple[str, bytes]]:
        try:
            yield from script_files(folder)
        except OSError as error:
            raise self.broken(f"{error.filename} cannot be read ({error.strerror})") from None

    def hook(self) -> str:
        """A command for root, to run once the hidden tests are in place and before any of them runs."""
        if self._hook.before:
            self._hook.before(self)
        for number, text in enumerate(self._hook.files.values()):
            self.write(f"{hook.FOLDER}/{number}", self._renaming(text))
        self.write(f"{hook.FOLDER}/run", f"{self._enter}\n{_WITH_GIT}\n{self._hook.script()}")
        return f"/bin/sh {hook.FOLDER}/run </dev/null >/dev/null 2>&1 || true"

    def hooked(self, script: str) -> str:
        """The script, with the hook before the line that marks the start of its tests."""
        before, mark, _ = script.rpartition(START)
        at = before.rfind("\n") + 1
        return f"{script[:at]}{self.hook()}\n{script[at:]}" if mark else script

    def run_hook(self) -> None:
        self.set_up(self.hook(), "run the grader's hook")

    def guard(self, folder: str) -> None:
        """Has the witness note what happens to this uploaded folder during the next `run_tests`."""
        digests = {path: each for path, each in self.uploaded.items() if path.startswith(f"{folder}/")}
        if self._watched and digests:
            how = {"record": witness.RECORD, "begun": hook.BEGUN, "probe": witness.PROBE}
            self.write(*inside.call("watch", "start", folder=folder, digests=digests, **how))
            self._guarding = f"{inside.COMMAND} >/dev/null"

    def run_tests(
        self, script: str, as_agent: bool = False, user: str = "", env: Mapping[str, str] = {}
    ) -> Executed:
        """Must be the last command: the patch's code may leave the container unable to run another.

        They run as `user`, the task's verifier or root. With `as_agent` they get the agent's user and variables.
        """
        self.set_up(witness.BEGIN, "start the witness's record")
        if self._guarding:
            self.look(self._guarding, lambda _: None)
        self.flush()
        self._has_tested = True
        user = user or self.grading.user or (self.task.user if as_agent else "0")
        script = f"""{self._enter}
            (\n{script}\n)
            status=$?
            {{ {hook.AFTERWARDS}{witness.COUNT_LOST_PACKETS}{witness.TELL_OF_A_FULL_DISK} }} 2>/dev/null
            exit $status"""
        env = {**(self.task.env if as_agent else {}), **env}
        with self._full_disk.watched():
            done = self._run(script, self.timeout, user, LOG_LIMIT, env)
        done = replace(done, output=masked(self._as_written(done.output), env | self.grading.env))
        self.log.append(done.output)
        if done.timed_out:
            raise PatchFailed("timeout", f"The tests did not end within {self.timeout:g} s.")
        return done

    def witnessed(self) -> Witnessed:
        """What the runners did in the last `run_tests`."""
        record, deadline = b"", time.monotonic() + _SETTLING_SECONDS
        while self._has_tested:
            record = self._box.get(witness.RECORD) or b""
            if b"watching\n" not in record or b"settled\n" in record or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        return Witnessed.parse(record)

    def texts(self) -> dict[str, str]:
        """The files that the hook read."""
        wanted = self._has_tested and self._hook.read
        shown = (self._box.get(hook.TEXTS) or b"").decode(errors="surrogateescape") if wanted else ""
        return hook.texts(self._as_written(shown))

    def ran_out_of_memory(self) -> bool:
        """Stops the container, since some engines tell only then."""
        self._box.kill()
        self._box.wait()
        return self._box.state().oom_killed

    def check_for_shortage(self) -> None:
        self._box.check_for_shortage()

    @property
    def was_stopped_from_outside(self) -> bool:
        with suppress(InfrastructureError):
            self._box.state()  # it raises once the box is removed
            return self._box.was_signalled()
        return True

    @property
    def met_a_full_disk(self) -> bool:
        """Or says so: the patch's code can print anything."""
        return self._full_disk.seen or any(NO_SPACE in text.lower() for text in self.log)

    @property
    def may_lack_evidence(self) -> bool:
        """Whether the disk was full for the witness, or just after the tests. Their code can claim that too."""
        return any(witness.DISK_WAS_FULL in text for text in self.log)

    def require_room(self) -> None:
        def check(table: str) -> None:
            if (free := "".join(table.split()[-3:-2])).isdecimal() and int(free) << 10 < ROOM:
                raise InfrastructureError(_DISK_FULL)

        self.look("df -Pk .", check)

    def _renaming(self, text: str) -> str:
        return (
            re.sub(rf"(?<![\w.]){self.renamed[0]}(?![\w-])", self.renamed[1], text) if self.renamed else text
        )

    def _as_written(self, text: str) -> str:
        return text.replace(self.renamed[1], self.renamed[0]) if self.renamed else text

    @property
    def _enter(self) -> str:
        if self.task.repo_path:
            return f"cd {shlex.quote(self.task.repo_path)} || exit"
        return f'repository=$({_FIND_REPOSITORY}) && cd "$repository" || exit'

    def _queue(self, script: str, ended: Callable[[str, bool], None]) -> None:
        if sum(_size(step.script) + _AROUND_A_STEP for step in self._steps) + _size(script) > _SCRIPT_LIMIT:
            self.flush()
        self._steps.append(_Step(script, ended))

    def flush(self) -> None:
        """Runs the steps that wait."""
        steps, self._steps = self._steps, []
        if not steps:
            return
        mark = secrets.token_hex(16)
        script = "".join(f"(\n{step.script}\n) </dev/null || exit\nprintf {mark}\n" for step in steps)
        done = self._run(f"{self._enter}\nprintf {mark}\n{script}", _STEP_TIMEOUT)
        entering, *outputs = done.output.split(mark)
        if not outputs and not self.task.repo_path:
            raise self.broken("its image has no git repository at /repo, /testbed or /app", "Set repo_path.")
        if not outputs:
            raise self.broken(f"it failed to enter {self.task.repo_path} ({last_line(entering)})")
        if done.cut:
            raise self.broken("its set-up printed too much to read")
        for number, (step, output) in enumerate(zip(steps, outputs, strict=False), 1):
            step.ended(output, number < len(outputs))
        if len(outputs) <= len(steps):
            raise InfrastructureError(f"A step before the tests of {self.task.id} was cut short.")

    def _run(
        self, script: str, timeout: float, user: str = "0", limit: int = 32 << 20, env: Mapping[str, str] = {}
    ) -> Executed:
        environment = {**env, **self.grading.env}
        done = self._box.exec(script, timeout=timeout, user=user, environment=environment, output_limit=limit)
        return self._checked(done)

    def _checked(self, done: Executed) -> Executed:
        """Nothing inside can end PID 1, except by using up the memory."""
        if done.exit_code == 0:
            return done
        # The engine notes a container's end some time after its commands', and a busy one long after.
        deadline = time.monotonic() + _NOTICE_SECONDS
        while (state := self._box.state()).running and done.exit_code in _KILLED and not self._answers():
            if time.monotonic() > deadline:
                break  # the tests have left it no room for a process
            time.sleep(0.2)
        if not state.running and not state.oom_killed:
            raise InfrastructureError(f"The container that graded {self.task.id} was stopped from outside.")
        return done

    def _answers(self) -> bool:
        with suppress(InfrastructureError):
            return self._box.exec("true", timeout=_NOTICE_SECONDS).exit_code == 0
        return False


def script_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each file's path in the folder, and its bytes. A shell script that was saved on Windows is made to run.

    An empty folder's path ends in a slash.
    """
    for path in contents(folder):
        if path.is_dir():
            yield f"{path.relative_to(folder)}/", b""
            continue
        data = path.read_bytes()
        if path.suffix == ".sh" and data.partition(b"\n")[0].endswith(b"\r"):
            data = data.replace(b"\r\n", b"\n")
        yield str(path.relative_to(folder)), data


def last_line(output: str) -> str:
    return printable(output.strip().rpartition("\n")[2][:300])


def shell_words(words: Iterable[str]) -> str:
    """As many as a step has room for. They may come from a patch, so one that no command can take is left out."""
    quoted = [shlex.quote(word) for word in words if word.isprintable() and len(word) < 1000]
    sizes = accumulate(_size(word) + 1 for word in quoted)
    return " ".join(word for word, size in zip(quoted, sizes, strict=True) if size < _SCRIPT_LIMIT // 5)


def printed(paths: Iterable[str]) -> str:
    """A command that prints each on a line, or nothing if there is none."""
    return (words := shell_words(paths)) and f"printf '%s\\n' {words}"


def _fits_a_command(script: str) -> bool:
    return _size(script) < _SCRIPT_LIMIT and "\0" not in script and well_formed(script) == script


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
