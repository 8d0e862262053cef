"""Tasks in Harbor's folder format, which SWE-bench Pro V2 uses."""

from confucius.host.tasks.formats.harbor.format import Harbor
from confucius.host.tasks.formats.harbor.reading import read_task, task_folders

__all__ = ["Harbor", "read_task", "task_folders"]
