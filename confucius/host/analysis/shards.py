"""Telling which run folders are the shards of one run."""

import json
from collections.abc import Sequence
from dataclasses import replace

from confucius.errors import SetupError
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, RunInfo
from confucius.settings import MAY_CHANGE, Settings


def grouped(runs: Sequence[RunFolder]) -> list[list[RunFolder]]:
    """In the order given. Shards belong together if they split the same tasks and ran with the same settings."""
    groups: list[tuple[str, dict[int, RunFolder]]] = []
    for run in runs:
        info = run.info()
        own, shard = _identity(info), info.origin.shard
        group = next((each for key, each in groups if key == own and shard not in each), None)
        if group is None:
            groups.append((own, group := {}))
        group[shard] = run
    return [list(group.values()) for _, group in groups]


def joined_info(runs: Sequence[RunFolder], results: Sequence[Sequence[RolloutResult]]) -> RunInfo:
    """What `run.json` would say had the shards been one run. A shard that is missing counts as not yet run."""
    first, *others = infos = [run.info() for run in runs]
    if not others:
        return first
    ids = [name for own in results for name in {result.task_id for result in own}]
    if len(set(ids)) < len(ids):
        raise SetupError(
            f"The shards {', '.join(str(run.path) for run in runs)} share tasks, so they were cut from "
            "different lists. Report them one at a time."
        )
    missing = first.origin.whole - sum(info.tasks for info in infos)
    rollouts = max(info.rollouts for info in infos)
    planned = sum(info.expected for info in infos) + missing * rollouts
    return replace(
        first,
        tasks=first.origin.whole,
        rollouts=rollouts,
        planned=None if planned == first.origin.whole * rollouts else planned,
        launches=[launch for info in infos for launch in info.launches],
    )


def _identity(info: RunInfo) -> str:
    own = Settings.from_stored(info.settings).changed()
    # Each machine has the extensions at a path of its own.
    settings = {key: value for key, value in own.items() if key not in (*MAY_CHANGE, "extensions")}
    tasks = vars(replace(info.origin, shard=0, flags=""))
    return json.dumps([tasks, info.agent, settings, info.sandbox], sort_keys=True)
