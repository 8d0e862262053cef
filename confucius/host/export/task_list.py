"""The ids of a run's tasks, as a file for --only and --skip."""

from collections.abc import Sequence
from pathlib import Path

from confucius.host.store.files import write_whole
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.tasks.selection import as_list


def write_task_list(run: RunFolder, results: Sequence[RolloutResult], out: Path) -> int:
    names = sorted({result.task_id for result in results})
    write_whole(out, as_list(names))
    return len(names)
