"""The run folder.

run.json                  what was run, and with which settings
tasks.jsonl               the tasks, so that grading and forking need no dataset
results.jsonl             one line a rollout
rollouts/<task>.<n>/      each rollout's files
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host.store.files import append_whole, ends_whole, replacing, write_whole
from confucius.host.store.provenance import Origin
from confucius.host.store.records import Record, as_lines
from confucius.host.store.results import RolloutResult, read_results
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.spill import TaskSpill
from confucius.host.store.task import Task
from confucius.versions import __version__

# All that Confucius keeps in a run folder, but for copies of a damaged results.jsonl. It is a run while it has the last.
PARTS = """
    rollouts results.jsonl tasks.jsonl images.jsonl notes redone redone.jsonl best best.jsonl check.jsonl usable.txt
    references superseded .lock run.json
""".split()  # noqa: SIM905
# `RunInfo.agent` of a run whose patches came from elsewhere.
NO_AGENT = "none"

_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,149}")
# Pro's ids name the commit that holds the fix, and a container can read its folder's name in /proc.
_COMMIT = re.compile(r"[0-9a-f]{40}")


def safe_name(text: str) -> str:
    """A file name that no other text gets. A plain id is its own."""
    if _PLAIN_ID.fullmatch(text) and not _COMMIT.search(text):
        return text
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", _COMMIT.split(text)[0]).strip("_-")[:60]
    return f"{readable}+{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:12]}"


def rollout_name(task_id: str, number: int) -> str:
    return f"{safe_name(task_id)}.{number}"


@dataclass(frozen=True)
class RunInfo(Record):
    """`run.json`."""

    source: str = ""
    agent: str = "single"
    # Every setting's value, so that a later release's defaults do not change a resumed run.
    settings: dict[str, Any] = field(default_factory=dict)
    # How containers are run: network, limits and so on.
    sandbox: dict[str, Any] = field(default_factory=dict)
    tasks: int = 0
    rollouts: int = 1
    # How many results to expect, if the latest launch left some tasks out.
    planned: int | None = None
    created: float = field(default_factory=time.time)
    agent_version: str = __version__
    version: int = Record.VERSION
    origin: Origin = field(default_factory=Origin)
    # The versions, the bundle and the engine that were used: one entry for each launch that changed any.
    launches: list[dict[str, Any]] = field(default_factory=list)
    # As --engine names it: the one that the latest launch on a single machine used.
    engine: str = ""
    # The name and digest of the run's reward function, if it has one.
    reward: str = ""

    @property
    def expected(self) -> int:
        return self.planned or self.tasks * self.rollouts


@dataclass(frozen=True)
class RunFolder:
    """Anyone may read it at any time. Only the holder of `lock` writes."""

    path: Path

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        """An existing run."""
        run = cls(Path(path))
        run.info()
        return run

    @classmethod
    def of(cls, rollout: RolloutFolder) -> "RunFolder":
        return cls(rollout.path.parent.parent)

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def results_file(self) -> Path:
        return self.path / "results.jsonl"

    @property
    def tasks_file(self) -> Path:
        return self.path / "tasks.jsonl"

    def info(self) -> RunInfo:
        file = self.path / "run.json"
        if not self.exists:
            raise SetupError(
                f"{self.path} is not a run: it has no run.json. Name the --out folder of `confucius run`."
            )
        try:
            return RunInfo.from_json(json.loads(file.read_bytes()), file)
        except ValueError as error:
            raise SetupError(f"{file} is damaged ({error}). Restore it, or start a new run.") from None

    def results(self) -> list[RolloutResult]:
        """Each rollout's result, forks included."""
        return read_results(self.results_file)

    def tasks(self) -> dict[str, Task]:
        """The stored tasks, by id."""
        if not self.tasks_file.exists():
            return {}
        with self.tasks_file.open("rb") as file:
            try:
                tasks = (
                    Task.from_json(json.loads(line), self.tasks_file) for line in file if not _is_torn(line)
                )
                return {task.id: task for task in map(TaskSpill().keep, tasks)}
            except ValueError as error:
                raise SetupError(
                    f"{self.tasks_file} is damaged ({error}). Delete it, and repeat `confucius run`."
                ) from None

    def rollout(self, task_id: str, number: int) -> RolloutFolder:
        return RolloutFolder(self.path.joinpath("rollouts", rollout_name(task_id, number)), task_id, number)

    def started(self) -> Iterator[RolloutFolder]:
        """Every rollout that has a folder, with or without a result."""
        return filter(None, map(self.rollout_in, sorted(self.path.glob("rollouts/*"))))

    def rollout_in(self, folder: Path) -> RolloutFolder | None:
        info = RolloutFolder(folder, number=-1).info()
        return self.rollout(info.task_id, info.rollout) if info.rollout >= 0 else None

    @property
    def launcher_alive(self) -> bool:
        try:
            with (self.path / ".lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def label(self) -> str:
        """Marks this run's containers. It survives a move of the folder, and a copy gets its own."""
        lock = (self.path / ".lock").stat()
        return hashlib.sha256(f"{socket.gethostname()} {lock.st_dev} {lock.st_ino}".encode()).hexdigest()[:16]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The right to write. Taking it and giving it up both leave one whole line a result."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file = (self.path / ".lock").open("a+")
        except OSError as error:
            raise SetupError(f"Cannot write to {self.path}: {error.strerror}. Name another folder.") from None
        with file:
            if not _acquire(file.fileno()):
                file.seek(0)
                raise SetupError(
                    f"Another launcher (process {file.read().strip()}) is using {self.path}. "
                    "Wait for it to end, or stop it."
                )
            file.truncate(0)
            print(os.getpid(), file=file, flush=True)
            self._tidy_results()
            try:
                yield
            finally:
                self._tidy_results()

    def write_info(self, info: RunInfo) -> None:
        write_whole(self.path / "run.json", json.dumps(info.to_json(), indent=2) + "\n", durable=True)

    def write_tasks(self, tasks: Iterable[Task]) -> None:
        with replacing(self.tasks_file) as file:
            file.writelines(task.to_line() for task in tasks)

    def add_task(self, task: Task) -> None:
        """Stores one more, whose id must be new."""
        if self.tasks_file.exists() and not ends_whole(self.tasks_file):
            self.write_tasks(self.tasks().values())
        append_whole(self.tasks_file, task.to_line())

    def add_result(self, *results: RolloutResult) -> None:
        """Records results, each in place of any earlier one of the same rollout."""
        append_whole(self.results_file, as_lines(results))

    def collect_abandoned(self) -> None:
        """Keeps the logs of the rollouts that a kill left, and removes what their containers wrote. Those must be gone."""
        for live in (*self.path.glob("rollouts/*/live"), *self.path.glob("rollouts/*/turns/*/live")):
            with suppress(OSError):
                RolloutFolder(live.parent).collect()

    def _tidy_results(self) -> None:
        if self.exists and self.results_file.exists():
            text = as_lines(read_results(self.results_file, skip_damaged=True))
            if text.encode() != self.results_file.read_bytes():
                try:
                    self.results()
                except SetupError:
                    # More than a crash leaves: someone edited it, and may want it back.
                    shutil.copyfile(self.results_file, self.path / f"results.damaged-{time.time_ns()}.jsonl")
                write_whole(self.results_file, text, durable=True)


def find_rollout(argument: str | Path) -> RolloutFolder:
    """The rollout that a ROLLOUT argument names: its folder or a file in it, `RUN/<task>.<n>`,
    `RUN/<task>` for the task's first rollout, or a `RUN` that has only one."""
    path = Path(os.path.abspath(argument))
    root = next((each for each in (path, *path.parents) if RunFolder(each).exists), None)
    if root is None:
        raise SetupError(f"{argument} is not in a run. Name a rollout as RUN/<task id> or RUN/<task id>.<n>.")
    run, parts = RunFolder.open(root), path.relative_to(root).parts
    typed = "/".join(parts)
    task_id, _, number = typed.rpartition(".")
    names = [rollout_name(task_id, int(number))] if number.isdecimal() else []
    names += [rollout_name(typed, 0), parts[1] if len(parts) > 1 and parts[0] == "rollouts" else typed]
    for name in names:
        if found := run.rollout_in(root / "rollouts" / name):
            return found
    known = list(run.started())
    if not typed and len(known) == 1:
        return known[0]
    from difflib import get_close_matches

    names = [rollout.name for rollout in known]
    near = get_close_matches(typed, names, n=1) or names
    fix = f"Name one, such as {root / near[0]}." if near else "None has started yet."
    raise SetupError(f"{argument} names no rollout. {fix}")


def _is_torn(line: bytes) -> bool:
    """Whether a pool is still appending it, or was killed while it did."""
    if line.endswith(b"\n") or not line.startswith(b"{"):
        return False
    with suppress(ValueError):
        return not json.loads(line)
    return True


def _acquire(descriptor: int) -> bool:
    # A reader that asks whether a launcher is alive holds the lock for an instant.
    for _ in range(10):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.02)
    return False


def references_of(rollout: RolloutFolder) -> Path:
    """Where its run keeps the reference runs of its task."""
    return rollout.path.parent.parent / "references" / safe_name(rollout.task_id)
