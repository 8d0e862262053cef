"""One module for each kind of task. To add a dataset, write a `TaskFormat` and list it here."""

from confucius.host.store.task import Task
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.harbor import Harbor
from confucius.host.tasks.formats.multi_swe import MultiSwe
from confucius.host.tasks.formats.own import Own
from confucius.host.tasks.formats.pro import Pro
from confucius.host.tasks.formats.r2e_gym import R2EGym
from confucius.host.tasks.formats.swe_bench import SweBench
from confucius.host.tasks.formats.swe_bench_live import SweBenchLive
from confucius.host.tasks.formats.swe_gym import SweGym
from confucius.host.tasks.formats.swe_rebench import SweRebench
from confucius.host.tasks.formats.swe_rebench_v2 import SweRebenchV2
from confucius.host.tasks.formats.swe_smith import SweSmith

# A row belongs to the first that recognises it.
_IN_ORDER = (
    Own,
    SweSmith,
    R2EGym,
    MultiSwe,
    SweRebenchV2,
    SweRebench,
    SweBenchLive,
    Pro,
    SweGym,
    SweBench,
    Harbor,
)
FORMATS: dict[str, TaskFormat] = {each.kind: each() for each in _IN_ORDER}
DATASETS = {name: path for each in reversed(FORMATS.values()) for name, path in each.datasets.items()}


def format_of(task: Task) -> TaskFormat:
    return FORMATS[task.grading.kind]


def has_answer(task: Task) -> bool:
    return bool(task.grading.gold_patch or format_of(task).solution(task))
