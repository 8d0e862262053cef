"""Which tools a run has: ours, and those of the user's extensions."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from confucius.errors import SetupError
from confucius.settings import Settings
from confucius.text import read_text
from confucius.tools.base import Tool

# Tool name -> its module. Such a module holds little more than the schema: heavy work is imported on use.
BUILT_IN = {
    "bash": "bash",
    "str_replace_based_edit_tool": "editor",
    "code_search": "code_search",
    "process": "process",
    "watch": "watch",
    "checkpoint": "checkpoint",
    "note": "note",
    "apply_patch": "apply_patch",
    "view_picture": "view_picture",
    "give_up": "give_up",
}
# A run has these only if its settings name them.
OPTIONAL = ("apply_patch", "view_picture", "give_up")
# These hooks' exceptions go to the model, so a wrong signature has to show when the file is loaded.
_REFUSING_HOOKS = {"before_call": "call", "before_finish": "answer"}


def load_tools(settings: Settings, extensions: Iterable[ModuleType]) -> dict[str, Tool]:
    """The tools that the settings offer. An extension's tool replaces ours of the same name."""
    added = {
        value.spec.name: value
        for module in extensions
        for value in vars(module).values()
        if isinstance(value, Tool)
    }
    check_tool_names(settings, added)
    usual = [name for name in BUILT_IN if name not in OPTIONAL]
    tools = {}
    for name in (*(settings.tools or (*usual, *added)), *settings.extra_tools):
        tool = added.get(name) or getattr(importlib.import_module(f"confucius.tools.{BUILT_IN[name]}"), name)
        description = settings.tool_descriptions.get(name, tool.spec.description)
        tools[name] = replace(tool, spec=replace(tool.spec, description=description))
    return tools


def check_tool_names(settings: Settings, added: Iterable[str] = ()) -> None:
    known = dict.fromkeys((*BUILT_IN, *added))
    for key in ("tools", "extra_tools", "tool_descriptions"):
        if unknown := [name for name in getattr(settings, key) if name not in known]:
            raise SetupError(f"The setting {key} names {unknown[0]!r}. The tools are: {', '.join(known)}.")


def load_extension(path: Path) -> ModuleType:
    name = f"confucius_extension_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and path.is_file()):
        raise SetupError(f"The extension {path} is not a Python file. Correct `extensions` in config.toml.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(read_text(path), path, "exec"), vars(module))  # leaves no bytecode in the workspace
    except (Exception, SystemExit) as error:
        raise SetupError(f"The extension {path} failed to load: {error!r}. Correct the file.") from error
    for hook, second in _REFUSING_HOOKS.items():
        try:
            if hasattr(module, hook):
                inspect.signature(getattr(module, hook)).bind("machine", second)
        except TypeError:
            raise SetupError(f"In the extension {path}, write `def {hook}(machine, {second})`.") from None
    return module
