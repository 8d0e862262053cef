"""Recording what each launch of a run used."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.application import PEX
from confucius.host.bundle.environment import ARCHIVE
from confucius.host.engines import Engine
from confucius.host.schedule.job import Job
from confucius.host.store.run import RunFolder
from confucius.host.store.spill import alike
from confucius.host.tasks.formats import format_of
from confucius.versions import __version__


def record_launch(run: RunFolder, jobs: Sequence[Job], workspace: Path | None, engine: Engine | None) -> None:
    """Adds this launch to a locked run's `run.json`, unless it is like an earlier one. Ray gives no `engine`."""
    if not run.exists:  # a Ray node's scratch folder
        return
    info, graded = run.info(), alike(job.task for job in jobs if job.grades)
    used = {
        "confucius": __version__,
        "revision": info.origin.revision,
        "bundle": _hash_of(workspace) if workspace else "",
        "graders": sorted({format_of(task).grader(task) for task, *_ in graded} - {""}),
        "engine": _described(engine) if engine else "that of each Ray node",
    }
    known = any(used.items() <= launch.items() for launch in info.launches)
    launches = info.launches if known else [*info.launches, {**used, "time": time.time()}]
    if (now := replace(info, launches=launches, engine=engine.name if engine else info.engine)) != info:
        run.write_info(now)


def _hash_of(workspace: Path) -> str:
    """As run_sbp.sh names the unpacked bundle. That name is taken on trust only while the files are as built."""
    files = [workspace / name for name in (PEX, ARCHIVE)]
    with suppress(OSError, ValueError):
        name, *stamps = (workspace / ".runtime/current").read_text().split()
        if stamps == [f"{file.stat().st_size}-{int(file.stat().st_mtime)}" for file in files]:
            return name
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


def _described(engine: Engine) -> str:
    with suppress(SetupError):  # `doctor` objects to some engines that can still run a rollout
        return engine.describe()
    return engine.title
