"""A command's --help: what it does, examples, and then its flags in groups."""

import inspect
from typing import Any

from typer.core import TyperCommand

EXAMPLES = "Examples:"

# A flag names its group with `rich_help_panel`. They are shown in this order.
TASKS = "Which tasks"
MODEL = "The model"
BATCH = "The run"
LIMITS = "Limits of one rollout (0 means none; a rollout that meets one is still graded)"
PROMPT = "What the model is told"
AGENT = "The agent"
TEAM = "The team (with --agent team)"
CONTAINERS = "Containers"
GRADING = "Grading"
MACHINES = "Images, machines and retries"
FILES = "Where things are"
# These leave their groups, and follow the command's own flags.
_COMMON = (
    "model",
    "base_url",
    "only",
    "sample",
    "rollouts",
    "workers",
    "budget",
    "max_cost",
    "max_steps",
    "config",
)
_ORDER = (
    "Arguments",
    "Options",
    "Common options",
    TASKS,
    MODEL,
    BATCH,
    LIMITS,
    PROMPT,
    AGENT,
    TEAM,
    CONTAINERS,
    GRADING,
    MACHINES,
    FILES,
)


class GroupedHelp(TyperCommand):
    """The lines that follow "Examples:" in a command's docstring are shown as they are written."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        about, _, examples = inspect.cleandoc(self.help or "").partition(EXAMPLES)
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(about.strip())
        if examples:
            with formatter.section(EXAMPLES.rstrip(":")):
                formatter.write_text("\b\n" + inspect.cleandoc(examples))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in _ORDER}
        rank = {name: place for place, name in enumerate(_COMMON)}
        for each in sorted(self.get_params(ctx), key=lambda each: rank.get(each.name or "", -1)):
            if record := each.get_help_record(ctx):
                if each.param_type_name == "argument":
                    record = (each.metavar or record[0], record[1])
                title = getattr(each, "rich_help_panel", None) or f"{each.param_type_name.title()}s"
                groups.setdefault("Common options" if each.name in rank else title, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
