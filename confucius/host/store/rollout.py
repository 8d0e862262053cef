"""One rollout's folder, or that of one turn of a team."""

import json
import math
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from confucius.errors import SetupError
from confucius.events.log import parse_line
from confucius.events.types import End, Json
from confucius.host.engines.box import HOSTS
from confucius.host.store import untrusted
from confucius.host.store.files import ends_whole, file_digest, first_free, write_whole
from confucius.host.store.records import Record
from confucius.host.store.results import RolloutResult, read_results
from confucius.repo.extras import log_beside

# Every container knows its task by this id, since a real one can be a hint.
TASK_ID = "task"
PATCH_LIMIT = 64 << 20
LOG_LIMIT = 512 << 20

_LAST_LINE_LIMIT = 1 << 16
_PAGE = 4096


@dataclass(frozen=True)
class RolloutInfo(Record):
    """`rollout.json`: whose folder it is, and what is known before there is a result."""

    task_id: str
    rollout: int
    attempts: int = 0
    retry_cost: float = 0.0
    parent: int | None = None
    fork_step: int | None = None
    steered: bool = False
    # A fork's own, in place of the run's.
    settings: Json | None = None
    node: str = ""
    # In a pool, where each submission can name its own.
    agent: str = ""


@dataclass(frozen=True)
class _Inside:
    """A path in the folder, made only when asked for: a run has thousands of folders."""

    name: str

    def __get__(self, folder: "RolloutFolder", _: object) -> Path:
        return folder.path / self.name


class RolloutFolder:
    """It may be still to come, running or over. While it runs, `live/` holds what its container sees."""

    def __init__(self, path: Path, task_id: str = "", number: int = 0) -> None:
        self.path, self.name, self.task_id, self.number = path, path.name, task_id, number

    info_file = _Inside("rollout.json")
    patch_file = _Inside("patch.diff")
    extras_file = _Inside("extras.jsonl")  # only if there is work that the patch does not hold
    events_file = _Inside("events.jsonl")
    log_file = _Inside("agent.log")
    output_file = _Inside("output.log")  # what another agent's program printed
    trajectory_file = _Inside("trajectory.json")
    record_file = _Inside("gateway.jsonl")
    history_file = _Inside("history.jsonl")  # the events that a fork, or a resumed rollout, went on from
    ungraded_file = _Inside("ungraded.json")  # its result, from the agent's end until `results.jsonl` has it
    grade_file = _Inside("grade.json")
    grading_folder = _Inside("grading")
    regrading_folder = _Inside("regrading")  # in its place, until a second grading has given a verdict
    judge_file = _Inside("judge.jsonl")
    notes_folder = _Inside("notes")
    team_file = _Inside("team.jsonl")
    turns_folder = _Inside("turns")
    live = _Inside("live")
    inputs = _Inside("live/task")
    outputs = _Inside("live/out")
    hosts = _Inside("live/hosts")
    _live_events = _Inside(f"live/out/logs/{TASK_ID}.events.jsonl")

    @property
    def patch_name(self) -> str:
        """`patch_file` as a result gives it: relative to the run."""
        return "/".join(self.patch_file.parts[-3:])

    @property
    def is_team(self) -> bool:
        """The single agent may have redone a rollout that a team had begun."""
        return self.team_file.is_file() and not self.record_file.exists()

    @property
    def _sources(self) -> dict[Path, Path]:
        return {
            self.patch_file: self.outputs / f"solutions/{TASK_ID}.diff",
            self.extras_file: log_beside(self.outputs / f"solutions/{TASK_ID}.diff"),
            self.events_file: self._live_events,
            self.log_file: self.outputs / f"logs/{TASK_ID}.log",
            self.output_file: self.outputs / f"logs/{TASK_ID}.output",
            self.trajectory_file: self.outputs / f"logs/{TASK_ID}.traj.json",
        }

    def info(self) -> RolloutInfo:
        """What `begin` stored. A missing or damaged file reads as a rollout that has not begun."""
        with suppress(OSError, ValueError):
            return RolloutInfo.from_json(json.loads(self.info_file.read_bytes()), self.info_file)
        return RolloutInfo(self.task_id, self.number)

    def begin(self, **changes: Any) -> None:
        """Makes the folder, and stores `info` with these changes."""
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.info_file, replace(self.info(), **changes).to_line())

    def set_retry_cost(self, cost: float) -> None:
        """A Ray launcher does this for every step. So it writes in place, which no kill tears within a page."""
        with suppress(OSError, ValueError, TypeError), self.info_file.open("r+b", buffering=0) as file:
            old = file.read()
            new = json.dumps(json.loads(old) | {"retry_cost": cost}).ljust(len(old) - 1) + "\n"
            if len(new) <= _PAGE and os.pwrite(file.fileno(), new.encode(), 0) == len(new):
                return
        self.begin(retry_cost=cost)

    def mark_shell(self, step: int) -> Path:
        """Notes, out of the container's reach, that a person may be changing its files from this step on."""
        (mark := self.path / f"shell.{step}.{os.urandom(4).hex()}").touch()
        return mark

    def shell_marks(self, until: float = math.inf) -> list[Path]:
        return [mark for mark in self.path.glob("shell.*.*") if int(mark.name.split(".")[1]) <= until]

    def ungraded(self) -> RolloutResult | None:
        return next(iter(read_results(self.ungraded_file, skip_damaged=True)), None)

    def patch(self) -> str:
        return self.patch_file.read_bytes().decode(errors="surrogateescape")

    def set_grade_aside(self, result: RolloutResult | None) -> None:
        """Moves a grade that is superseded to `superseded/<n>/`, with the result that had it."""
        if not (graded := result if result and result.graded else None) and not self.grade_file.exists():
            return
        (place := first_free(self.path / "superseded")).mkdir(parents=True)
        if graded:
            write_whole(place / "result.json", graded.to_line())
        for path in filter(
            Path.exists, (self.grade_file, self.grading_folder) if graded else (self.grade_file,)
        ):
            path.rename(place / path.name)
        if self.regrading_folder.exists() and graded:
            self.regrading_folder.rename(self.grading_folder)

    def digests(self, records: Iterable[Path] = ()) -> dict[str, str]:
        files = filter(Path.is_file, (self.patch_file, self.extras_file, *records))
        return {str(file.relative_to(self.path)): file_digest(file) for file in files}

    def require_whole(self, result: RolloutResult, records: bool) -> None:
        """Raises SetupError unless its work, and with `records` its model calls, are as the rollout left them."""
        work = (self.patch_file.name, self.extras_file.name)
        wanted = {self.path / name: each for name, each in result.digests.items() if records or name in work}
        damaged = [file for file, each in wanted.items() if not file.is_file() or file_digest(file) != each]
        if (result.patch_file or not records) and not self.patch_file.is_file():
            damaged.append(self.patch_file)
        # Results of 0.2.0 have no digests.
        if records and not wanted and self.record_file.is_file() and not ends_whole(self.record_file):
            damaged.append(self.record_file)
        if damaged:
            raise SetupError(
                f"{damaged[0]} is {'not as the rollout left it' if damaged[0].exists() else 'gone'}. Restore it, "
                f"leave {self.task_id} out with --skip, or run it again with --redo."
            )

    def turns(self) -> list["RolloutFolder"]:
        """Those of a team's turns that ran on this machine."""
        return list(map(RolloutFolder, sorted(self.turns_folder.glob("*"))))

    def earlier_records(self) -> list[Path]:
        """The gateway's records from before each `confucius resume`, oldest first."""
        return sorted(self.path.glob("gateway.[0-9]*.jsonl"), key=lambda file: (len(file.name), file.name))

    def prepare(self, image: str, inputs: dict[str, bytes | Path], engine: str) -> None:
        """Makes `live/` afresh, and removes an earlier attempt's files unless they are among `inputs`."""
        self.collect()
        self.path.mkdir(parents=True, exist_ok=True)
        self.make_mount_points()
        (self.live / "image").write_text(image)
        (self.live / "engine").write_text(engine)  # with these, any later process can unlock the outputs
        for name, content in inputs.items():
            if isinstance(content, bytes):
                (self.inputs / name).write_bytes(content)
            elif content.is_file():
                shutil.copyfile(content, self.inputs / name)
            else:
                raise SetupError(f"There is no file {content} to start from. Check the path.")
            (self.inputs / name).chmod(0o644)
        needed = {content.resolve() for content in inputs.values() if isinstance(content, Path)}
        for old in self._sources:
            if old.resolve() not in needed:
                old.unlink(missing_ok=True)

    def make_mount_points(self) -> None:
        # The container's user is unknown, so all below is open to anyone who gets past this folder.
        self.live.mkdir(mode=0o700)
        for folder in (self.inputs, self.outputs, self.outputs / "logs", self.outputs / "solutions"):
            folder.mkdir()
            folder.chmod(0o755 if folder == self.inputs else 0o777)
        self.hosts.write_text(HOSTS)
        self.hosts.chmod(0o644)

    def open_events(self) -> IO[bytes] | None:
        """The event log, live or collected, if there is one. Trust neither its size nor its content."""
        with suppress(OSError):
            return untrusted.open_regular(self._live_events)
        with suppress(FileNotFoundError):
            return self.events_file.open("rb")
        return None

    def collect(self, keep_events: bool = False, goes_on: bool = False) -> dict[Path, str]:
        """Copies the container's own files here and removes the rest. Returns why any was left out.

        With `keep_events`, an attempt that got nowhere does not replace the log that it went on from. If the
        container `goes_on`, nothing is removed.
        """
        if not self.live.exists():
            return {}
        problems = {}
        for target, source in self._sources.items():
            limit = PATCH_LIMIT if target == self.patch_file else LOG_LIMIT
            kept = keep_events and target == self.events_file and target.exists()
            if not kept and (problem := untrusted.take(source, target, limit, self.live)):
                problems[target] = problem
        if not goes_on:
            untrusted.remove(self.live)
        return problems

    def obstructed(self) -> bool:
        """Whether anything but a plain file stands where the agent writes. Ask before `collect`."""
        try:
            for name in ("logs", "solutions"):
                if not stat.S_ISDIR((self.outputs / name).lstat().st_mode):
                    return True
                with os.scandir(self.outputs / name) as entries:
                    if not all(entry.is_file(follow_symlinks=False) for entry in entries):
                        return True
        except (FileNotFoundError, PermissionError):
            return True
        return False

    def claimed_end(self) -> End | None:
        """The log's last event, if that is an End. The model's commands may have written it."""
        with suppress(OSError, SetupError, IndexError), self.events_file.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_LINE_LIMIT))
            end = parse_line(file.read().splitlines()[-1], "")
            if isinstance(end, End):
                return end
        return None
