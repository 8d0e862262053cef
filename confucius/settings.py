"""Every setting, with its default. `config.toml`, `CONFUCIUS_<KEY>` and flags set them; the later wins."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from confucius.errors import SetupError
from confucius.versions import check_version

CONFIG_VERSION = 1
PREFIX = "CONFUCIUS_"
# In `task_template`.
VARIABLE = r"\{\{\s*(\w+)\s*\}\}"
_VARIABLES = ("task", "repo", "max_steps", "max_cost", "timeout")
# These say how things are reached from one machine, and not what the agent does.
LOCAL_SETTINGS = ("base_url", "bundle", "bus", "ca_file", "out", "remote_roles", "retries", "stall_timeout")
# What a resumed run may be given anew.
MAY_CHANGE = (*LOCAL_SETTINGS, "for_training", "prices")


class _Default(float):
    """A number that nobody gave. Unlike an equal one that was given, it yields to a task's own limit."""


@dataclass(frozen=True)
class Settings:
    """`docs/reference.md` explains each. For a limit, 0 means none."""

    # The model
    model: str = ""
    summary_model: str = ""
    base_url: str = ""
    ca_file: str = ""
    effort: str = ""
    max_tokens: int = 0
    sampling: dict[str, Any] = field(default_factory=dict)
    prices: dict[str, Any] = field(default_factory=dict)
    cache: bool = True
    retries: int = 8
    stall_timeout: float = 300.0
    for_training: bool = False
    weights_version: str = ""
    tokenizer: str = ""
    call_format: str = ""

    # Limits
    max_steps: int = 250
    max_cost: float = 10.0
    max_total_tokens: int = 0
    timeout: float = _Default(3600)
    max_slips: int = 3
    command_timeout: float = 300.0
    output_limit: int = 30_000

    # The agent
    context_limit: int = 0
    compaction: Literal["summarize", "mask", "off"] = "summarize"
    tools: list[str] = field(default_factory=list)
    extra_tools: list[str] = field(default_factory=list)
    tool_descriptions: dict[str, str] = field(default_factory=dict)
    syntax_check: bool = True
    prompt: str = ""
    prompt_file: str = ""
    prompt_extra: str = ""
    task_template: str = ""
    agents_md: bool = False
    snapshot: bool = False
    finish_check: str = ""
    finish_review: bool = False
    max_send_backs: int = 3
    limit_warnings: bool = True
    loop_warnings: bool = True
    notes: bool = False
    keep_jobs: bool = False
    extensions: list[str] = field(default_factory=list)

    # The team
    roles: dict[str, Any] = field(default_factory=dict)
    coders: int = 3
    critic_rounds: int = 2
    max_iterations: int = 12
    turn_timeout: float = 1200.0
    bus: str = ""
    remote_roles: list[str] = field(default_factory=list)

    # Where things are
    repo: str = ""
    out: str = ""
    bundle: str = ""

    @property
    def timeout_given(self) -> bool:
        return not isinstance(self.timeout, _Default)

    def asks_for(self, tool: str) -> bool:
        """Whether a tool is named, as one that is off by default has to be."""
        return tool in self.tools or tool in self.extra_tools

    def without_tool(self, tool: str) -> "Settings":
        tools, extra = ([name for name in names if name != tool] for names in (self.tools, self.extra_tools))
        return replace(self, tools=tools, extra_tools=extra)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Settings":
        """From a run's record, which may have keys of another release."""
        settings = cls(**{key: value for key, value in stored.items() if key in _TYPES})
        # Up to 0.2.0 a run did not say, and 3600 stood for the task's own limit.
        given = stored.get("timeout_given", settings.timeout != 3600)
        return settings if given else replace(settings, timeout=_Default(settings.timeout))

    def changed(self) -> dict[str, Any]:
        """The values that are not defaults, and any `timeout` that was given."""
        defaults = vars(Settings()) | ({"timeout": None} if self.timeout_given else {})
        return {key: value for key, value in vars(self).items() if value != defaults[key]}

    def for_model(self, model: str) -> "Settings":
        """For another model: without what was true only of this one, or of its provider."""
        if model == self.model:
            return self
        named_prices = {name: rates for name, rates in self.prices.items() if isinstance(rates, dict)}
        other = replace(self, model=model, prices=named_prices, weights_version="")
        same_provider = model.partition("/")[0] == self.model.partition("/")[0]
        if same_provider:
            return other
        return replace(other, base_url="", effort="", sampling={}, tokenizer="", call_format="")

    def with_prompt_read(self) -> "Settings":
        """With the text of `prompt_file` as `prompt`, so that a run stores the text and needs the file no more."""
        return (
            replace(self, prompt=_read_prompt(self.prompt_file), prompt_file="") if self.prompt_file else self
        )

    def as_environment(self) -> dict[str, str]:
        """Variables that `load` reads back as these settings."""
        return {
            PREFIX + key.upper(): value if isinstance(value, str) else json.dumps(value)
            for key, value in self.changed().items()
        }


_TYPES: dict[str, Any] = {entry.name: entry.type for entry in fields(Settings)}
_WANTED = {
    str: "text",
    bool: "true or false",
    int: "a whole number, 0 or more",
    float: "a number, 0 or more",
    list: "a list of names",
    dict: "a table (JSON in a variable or flag)",
}
_TRUTH = {
    "true": True,
    "on": True,
    "yes": True,
    "1": True,
    "false": False,
    "off": False,
    "no": False,
    "0": False,
}


def load(
    config: Path | None = None,
    environ: Mapping[str, str] | None = None,
    flags: Mapping[str, Any] | None = None,
) -> Settings:
    """Settings from a config file (if it exists), then variables, then flags."""
    return Settings(**given_values(config, environ, flags))


def given_values(
    config: Path | None, environ: Mapping[str, str] | None, flags: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Only what those three set, even where it equals the default."""
    variables = {key: text for key in _TYPES if (text := (environ or {}).get(PREFIX + key.upper()))}
    layers = [
        (_read_config(config), config.parent) if config and config.exists() else ({}, Path()),
        ({key: parse(key, text, PREFIX + key.upper()) for key, text in variables.items()}, Path()),
        (
            {key: parse(key, value, "--" + key.replace("_", "-")) for key, value in (flags or {}).items()},
            Path(),
        ),
    ]
    values: dict[str, Any] = {}
    for given, folder in layers:
        if name := given.pop("prompt_file", ""):
            if given.get("prompt"):
                raise SetupError("Both prompt and prompt_file are set. Keep one.")
            given["prompt"] = _read_prompt(name, folder)
        values |= given
    return values


def parse(key: str, value: Any, where: str) -> Any:
    """`value`, which may be text as typed, checked and converted to the type of the setting `key`."""
    if key not in _TYPES:
        from difflib import get_close_matches

        near = get_close_matches(key, _TYPES, n=1)
        fix = f"Did you mean {near[0]!r}?" if near else f"The settings are: {', '.join(_TYPES)}."
        raise SetupError(f"{where}: unknown setting {key!r}. {fix}")
    kind = get_origin(_TYPES[key]) or _TYPES[key]
    if kind is Literal:
        if value not in (choices := get_args(_TYPES[key])):
            raise SetupError(f"{where}: {key} cannot be {value!r}. Use one of: {', '.join(choices)}.")
        return value
    value = convert(key, value, kind, where)
    if key == "task_template" and value:
        _check_template(value, where)
    if key == "tool_descriptions":
        for name, text in value.items():
            if not (isinstance(text, str) and text.strip()):
                raise SetupError(
                    f"{where}: tool_descriptions gives {name} {text!r}. Give a text for each tool."
                )
    return value


def refuse_file_name(prompt: str) -> None:
    """For a prompt that was just given. One that a run has stored must go on working."""
    if os.path.isfile(os.path.expanduser(prompt)):
        raise SetupError(
            f"The setting prompt is the prompt's text, but {prompt!r} names a file. Give it as prompt_file."
        )


def _read_prompt(name: str, folder: Path = Path()) -> str:
    from confucius.text import read_text

    if not (text := read_text(path := folder / os.path.expanduser(name))).strip():
        raise SetupError(f"The prompt_file {path} is empty. Write the system prompt in it.")
    return text.strip()


def _check_template(template: str, where: str) -> None:
    used = re.findall(VARIABLE, template)
    if unknown := [name for name in used if name not in _VARIABLES]:
        raise SetupError(
            f"{where}: task_template has no variable {unknown[0]!r}. It has: {', '.join(_VARIABLES)}."
        )
    if "task" not in used:
        raise SetupError(
            f"{where}: task_template is a text that must hold {{{{task}}}}, where the task goes."
        )


def convert(key: str, value: Any, kind: type, where: str) -> Any:
    try:
        return _checked(_from_text(value, kind) if isinstance(value, str) else value, kind)
    except (KeyError, ValueError):
        raise SetupError(f"{where}: {key} cannot be {value!r}. Give {_WANTED[kind]}.") from None


def _from_text(text: str, kind: type) -> Any:
    if kind is bool:
        return _TRUTH[text.strip().lower()]
    if kind is list and not text.lstrip().startswith("["):
        return [name.strip() for name in text.split(",") if name.strip()]
    return json.loads(text) if kind in (list, dict) else kind(text)


def _checked(value: Any, kind: type) -> Any:
    if kind is float and type(value) in (int, _Default):
        value = float(value)
    if (
        type(value) is not kind
        or (isinstance(value, int | float) and not 0 <= value < math.inf)
        or (isinstance(value, list) and not all(isinstance(item, str) for item in value))
    ):
        raise ValueError(value)
    return value


def _read_config(path: Path) -> dict[str, Any]:
    import tomllib

    from confucius.text import read_text

    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    check_version(table.pop("version", CONFIG_VERSION), CONFIG_VERSION, path)
    return {key: parse(key, value, str(path)) for key, value in table.items()}
