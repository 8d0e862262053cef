"""python -m tests.released.surface: what a program can call today, one fact a line."""

import inspect
from dataclasses import fields, is_dataclass

import typer.main

import confucius.errors
import confucius.tools
from confucius.agent.main import SUBCOMMANDS
from confucius.cli.app import COMMANDS, app_for
from confucius.host.schedule.options import Options
from confucius.settings import Settings


def python_names():
    for module in (confucius, confucius.errors, confucius.tools):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def python_facts():
    """More than is promised: `surface.txt` keeps the lines that the docs describe."""
    for title, value in python_names():
        yield from _signature(title, value)
        if is_dataclass(value):
            yield from (f"{title}.{field.name}" for field in fields(value))
        if inspect.isclass(value):
            for member, definition in vars(value).items():
                yield from _signature(f"{title}.{member}", definition)


def _signature(title, value):
    yield title
    if inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__)):
        parameters = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
        for position, each in enumerate(parameters):
            if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
                continue
            yield f"{title}({each.name})" + f" at {position}" * (each.kind is each.POSITIONAL_OR_KEYWORD)
            if each.default is each.empty:
                yield f"{title}({each.name}) required"


def command_facts():
    """All of these are promised."""
    settings = {field.name for field in fields(Settings)}
    yield from (f"setting {name}" for name in settings)
    yield from (f"option {field.name}" for field in fields(Options))
    yield from (f"run_sbp.sh {name}" for name in SUBCOMMANDS if name not in ("serve", "stamp"))
    for name, command in typer.main.get_command(app_for(COMMANDS)).commands.items():
        yield f"confucius {name}"
        for each in command.params:
            spellings = (*each.opts, *each.secondary_opts)
            yield from (f"confucius {name} {spelling}" for spelling in spellings)
            if each.required:
                yield f"confucius {name} {spellings[0]} required"
            if each.envvar:
                yield f"variable {each.envvar}"


if __name__ == "__main__":
    print(*sorted({*python_facts(), *command_facts()}), sep="\n")
