"""Saying where a run's tasks came from."""

import hashlib
import json
import shlex
from collections.abc import Collection
from dataclasses import replace

from confucius.host.store.provenance import Origin
from confucius.host.tasks.loading import Loaded
from confucius.host.tasks.selection import TaskSelection

_MOST_SHOWN = 5


def origin_of(loaded: Loaded, selection: TaskSelection) -> Origin:
    words = []
    for flag, patterns in (("--only", selection.only), ("--skip", selection.skip)):
        many = len(patterns) > _MOST_SHOWN
        words += [f"{flag} ({len(patterns)} ids)"] if many else [f"{flag} {shlex.quote(p)}" for p in patterns]
    if selection.sample:
        words.append(f"--sample {selection.sample} --seed {selection.seed}")
    whole = json.dumps([sorted(selection.only), sorted(selection.skip), selection.sample, selection.seed])
    key = hashlib.sha256(whole.encode()).hexdigest()[:16]
    return Origin(loaded.revision, " ".join(words), key, *selection.shard, loaded.whole)


def origin_after(before: Origin, held: Collection[str], now: Origin, asked: Collection[str]) -> Origin:
    """What describes a run that `held` some tasks, once it has been `asked` for these too."""
    if set(held) <= set(asked):
        return now
    if set(asked) <= set(held):
        return replace(before, revision=now.revision or before.revision)
    return Origin(now.revision, "(several selections)")
