"""Variants of the settings, each an ordinary run of the same tasks, and how they differ."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args, get_type_hints

from confucius.errors import SetupError
from confucius.host.agents.choice import agent_named
from confucius.host.analysis.paired import Comparison, Score, compare_all, score
from confucius.host.analysis.report import Redone, Report, remarks_on
from confucius.host.analysis.stats import summarize
from confucius.host.runs.folder import new_or_existing
from confucius.host.runs.launch import executor_for
from confucius.host.schedule.options import Options
from confucius.host.store.run import RunFolder
from confucius.settings import Settings, convert, parse

ABLATION_VERSION = 1

PRESETS = {
    "team": ("single agent=single", "team agent=team"),
    "compaction": ("raw compaction=off", "compacted compaction=summarize"),
}
# The options that can change a score, and the type of each without its None.
_TYPES = get_type_hints(Options)
_OPTIONS = {key: (*get_args(_TYPES[key]), _TYPES[key])[0] for key in ("agent", *Options().sandbox)}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_FORM = "Write a name and then settings, as in --variant 'short max_steps=50 effort=low'."


@dataclass(frozen=True)
class Variant:
    name: str
    settings: Settings
    options: Options


@dataclass(frozen=True)
class Ablation:
    """`ablation.json`."""

    variants: dict[str, Score]
    comparisons: list[Comparison]
    remarks: list[str]
    version: int = ABLATION_VERSION


def variants(preset: str | None, texts: Sequence[str], settings: Settings, options: Options) -> list[Variant]:
    if preset is not None and preset not in PRESETS:
        raise SetupError(f"--preset cannot be {preset!r}. Use one of: {', '.join(PRESETS)}.")
    found = [_variant(text, settings, options) for text in (*PRESETS.get(preset or "", ()), *texts)]
    if len(found) < 2:
        raise SetupError(f"An ablation needs a --preset, or two variants. {_FORM}")
    # Names become folders, and some file systems ignore case.
    names = [each.name.lower() for each in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise SetupError(f"Two variants are called {twice[0]}. Rename one.")
    return found


def check(variants: Sequence[Variant], out: Path) -> None:
    """A mistake in the last variant must show before the first is paid for."""
    if RunFolder(out).exists:
        raise SetupError(f"{out} is a run, and an ablation holds several. Give another --out.")
    for each in variants:
        try:
            executor_for(new_or_existing(out / each.name), each.options).check(
                each.settings, agent_named(each.options.agent)
            )
        except SetupError as error:
            raise SetupError(f"Variant {each.name}: {error}") from None


def measure(variants: Sequence[Variant], out: Path, tasks: Collection[str]) -> Ablation:
    """Of these tasks alone, whatever else the runs hold."""
    results, remarks, wanted = {}, {}, set(tasks)
    for each in variants:
        run = RunFolder.open(out / each.name)
        results[each.name] = own = [
            result for result in run.results() if result.task_id in wanted and result.parent is None
        ]
        info = replace(run.info(), tasks=len(wanted), planned=None)
        remarks[each.name] = remarks_on(
            Report(each.name, info, summarize(own, info), redone=Redone.of([run], own, info))
        )
    return Ablation(
        {name: score(own) for name, own in results.items()},
        compare_all(results),
        [
            f"{', '.join(name for name in remarks if remark in remarks[name])}: {remark}"
            for remark in dict.fromkeys(remark for own in remarks.values() for remark in own)
        ],
    )


def _variant(text: str, settings: Settings, options: Options) -> Variant:
    try:
        name, *pairs = shlex.split(text)
    except ValueError:
        raise SetupError(f"Cannot read --variant {text!r}. {_FORM}") from None
    if not _NAME.fullmatch(name):
        raise SetupError(
            f"A variant cannot be called {name!r}. Use up to 40 letters, digits, - and _. {_FORM}"
        )
    changes = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise SetupError(f"Variant {name}: {pair!r} has no value. {_FORM}")
        key, where = key.lstrip("-").replace("-", "_"), f"Variant {name}"
        changes[key] = (
            convert(key, value, _OPTIONS[key], where) if key in _OPTIONS else parse(key, value, where)
        )
    return Variant(
        name,
        replace(settings, **{key: value for key, value in changes.items() if key not in _OPTIONS}),
        replace(options, **{key: value for key, value in changes.items() if key in _OPTIONS}),
    )
