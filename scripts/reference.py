"""python -m scripts.reference: write docs/reference.md from the commands' help."""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import typer

from confucius.cli import help
from confucius.cli.app import COMMANDS, app_for
from confucius.host.schedule.options import Options
from confucius.settings import Settings

PAGE = Path(__file__).parents[1] / "docs/reference.md"
_OPENING = """\
# Flags and settings

This page is generated from the code. Many commands share the settings, the options and the flags that pick tasks.
`confucius COMMAND --help` shows which of those a command takes."""
_SETTINGS = """\
## Settings

Give `max_steps` in [a config file](configuration.md), as `CONFUCIUS_MAX_STEPS` or as `--max-steps`."""
_OPTIONS = """\
## Options

Give `--min-free-disk` also as `CONFUCIUS_MIN_FREE_DISK`, or in Python as `min_free_disk=`. `--history` has no variable."""


def page() -> str:
    commands = typer.main.get_command(app_for(COMMANDS)).commands  # type: ignore[attr-defined]
    shared = {each.name: each for each in commands["run"].params if _is_shared(each)}
    settings = [each for name, each in shared.items() if name in _names(Settings)]
    options = [each for name, each in shared.items() if name in _names(Options)]
    picking = [each for each in shared.values() if each.rich_help_panel == help.TASKS]
    parts = [_OPENING, _SETTINGS, *_by_group(settings, keys=True), _OPTIONS, *_by_group(options)]
    parts += ["## Picking tasks", _table("Flag", picking), "## Commands"]
    for name, command in commands.items():
        parts += _command(name, command)
    return "\n\n".join(parts) + "\n"


def _command(name: str, command: Any) -> Iterator[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join(["confucius", name, *(each.metavar or each.name.upper() for each in arguments)])
    summary = " ".join(inspect.cleandoc(command.help).partition("\n\n")[0].split())
    yield f"### {name}"
    yield f"`{usage}`: {summary}"
    own = [each for each in command.params if each not in arguments and not _is_shared(each)]
    if own := [each for each in own if each.name != "config" and not each.hidden]:
        yield _table("Flag", own)


def _is_shared(flag: Any) -> bool:
    return bool(getattr(flag, "rich_help_panel", None))


def _names(record: type) -> set[str]:
    return {each.name for each in fields(record)}


def _by_group(flags: list[Any], keys: bool = False) -> Iterator[str]:
    for group in dict.fromkeys(each.rich_help_panel for each in flags):
        yield _table(group, (each for each in flags if each.rich_help_panel == group), keys)


def _table(title: str, flags: Iterable[Any], keys: bool = False) -> str:
    rows = [
        (title, "Meaning"),
        *((f"`{each.name if keys else _spelling(each)}`", _meaning(each)) for each in flags),
    ]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join([lines[0], "|---|---|", *lines[1:]])


def _spelling(flag: Any) -> str:
    value = "" if flag.is_flag or not flag.metavar else f" {flag.metavar}"
    return "/".join([max(flag.opts, key=len), *flag.secondary_opts]) + value


def _meaning(flag: Any) -> str:
    text = re.sub(r" \[default: (.*)\]$", r" Default: \1.", flag.help)
    return text + (f" Default: {flag.default}." if flag.default and not flag.is_flag else "")


if __name__ == "__main__":
    PAGE.write_text(page())
