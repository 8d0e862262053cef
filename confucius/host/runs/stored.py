"""A run's own tasks and limits, for commands that come back to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from confucius.errors import SetupError
from confucius.host.rewards.function import Reward
from confucius.host.runs.folder import Contents
from confucius.host.runs.reconcile import with_reward
from confucius.host.schedule.options import Options
from confucius.host.store.run import RunInfo
from confucius.host.store.task import Task
from confucius.host.tasks import make_gradable
from confucius.host.tasks.selection import Only, TaskSelection
from confucius.settings import Settings, refuse_file_name


def select(run: Contents, only: Only) -> list[Task]:
    """The run's tasks of these ids, or all of them."""
    return [run.tasks[name] for name in TaskSelection.of(only).among(run.run.path, run.tasks)]


def gradable(run: Contents, ids: set[str]) -> list[Task]:
    """These tasks of an open run, with the test scripts that --no-grade left out, and their files as they are now."""
    if missing := sorted(ids - run.tasks.keys()):
        raise SetupError(f"{run.run.tasks_file} lacks {missing[0]}. Repeat the `confucius run` command.")
    return make_gradable([task for task in run.tasks.values() if task.id in ids])


def with_any_reward(run: Contents, reward: Reward | None) -> Contents:
    """A run's function may have been a part of a trainer's program. Without it, new grades await their rewards."""
    return with_reward(run, reward) if reward else run


def with_limits_of(info: RunInfo, options: Options) -> Options:
    """`options`, with the run's own sandbox wherever they say nothing else."""
    default = Options().sandbox
    unsaid = [key for key, value in options.sandbox.items() if value == default[key] and key in info.sandbox]
    return replace(options, **{key: info.sandbox[key] for key in unsaid})


def settings_from(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """A run's stored settings, with those that a command's flags give laid over them."""
    before = Settings.from_stored(stored)
    if changes.get("prompt", before.prompt) != before.prompt:
        refuse_file_name(changes["prompt"])
    return replace(before.for_model(changes.get("model", before.model)), **changes)
