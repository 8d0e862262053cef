"""Arguments that several commands share, and the settings as flags."""

import functools
import inspect
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from confucius.cli import help
from confucius.errors import SetupError
from confucius.settings import Settings, given_values

Command = Callable[..., None]

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The --out folder of `confucius run`.")]
RolloutArgument = Annotated[
    Path, typer.Argument(metavar="ROLLOUT", help="RUN/<task id>.<n>, or RUN/<task id> for its first rollout.")
]
TasksArgument = Annotated[
    str,
    typer.Argument(
        metavar="TASKS",
        help="A dataset, such as verified, pro, swe-smith or hf:OWNER/NAME; a file of rows; or a folder of Harbor tasks.",
    ),
]
DryRunOption = Annotated[
    bool,
    typer.Option(
        "--dry-run",
        help="Start nothing. Show the tasks, the images to pull, the model and the most it can cost.",
    ),
]

# Each setting's help, by group. It starts with the value's placeholder where the type does not give one.
_HELP = {
    help.MODEL: {
        "model": "PROVIDER/NAME: The model, such as anthropic/claude-sonnet-5-5 or vllm/my-policy. By default, "
        "that of the provider whose credential is set.",
        "base_url": "URL: The model server's address, or several separated by commas. By default, the provider's.",
        "effort": "LEVEL: How hard the model reasons, such as low, medium or high. By default, the model decides.",
        "max_tokens": "The most tokens in one reply. By default, what suits the model.",
        "sampling": """Fields to pass on in each request, such as '{"temperature": 0.7}'.""",
        "summary_model": "PROVIDER/NAME: A cheaper model that writes summaries and notes. By default, --model.",
        "prices": """USD per million tokens, for a model with no built-in price: '{"input": 1, "output": 5}'.""",
        "cache": "Use the provider's prompt cache, which makes long rollouts far cheaper.",
        "retries": "How often a model call is tried again after a fault, such as a rate limit.",
        "stall_timeout": "SECONDS: A model call that is silent for this long is tried again.",
        "ca_file": "FILE: A further certificate authority to trust for the model's server.",
        "for_training": "Have vLLM or SGLang sample with neutral values, and require token ids. A pool turns it on.",
        "weights_version": "LABEL: A name for the model's current weights, stored with each reply's token ids.",
        "tokenizer": "NAME: Send vLLM or SGLang token ids made with this tokenizer, for one training row a rollout.",
        "call_format": "NAME: With --tokenizer, how the model writes a tool call, such as hermes or qwen3.5.",
    },
    help.LIMITS: {
        "max_steps": "The most replies in one rollout. 0 means no limit.",
        "max_cost": "USD: The most that a rollout can spend. It is checked before each step. 0 means no limit.",
        "max_total_tokens": "The most tokens that a rollout's training rows can hold together.",
        "timeout": "SECONDS: The most time that a rollout can take. If given, it overrides a task's own limit.",
        "max_slips": "How many broken replies in a row, such as a call written as text, the model is told of.",
        "command_timeout": "SECONDS: The time for one shell command, unless the model asks for more.",
        "output_limit": "The most characters of one tool result that the model sees. The middle is cut.",
    },
    help.PROMPT: {
        "prompt": "Text that replaces the built-in system prompt.",
        "prompt_file": "FILE: The same, read from a file.",
        "prompt_extra": "Text that is added to the system prompt.",
        "task_template": "The first message, with {{task}} where the task's text goes.",
        "agents_md": "Add the repository's AGENTS.md to the system prompt. `solve` and `code` do so unasked.",
        "snapshot": "Add a short list of the files and the installed languages to the first message.",
        "finish_check": "COMMAND: Run when the model says that it is done. If it fails, the model is sent back.",
        "finish_review": "Ask the model once, when it says that it is done, to check its work against the task.",
        "max_send_backs": "How often --finish-check or an extension can send the model back. 0 turns both off.",
        "limit_warnings": "Tell the model when its steps, time or money run low.",
        "loop_warnings": "Tell the model when it keeps repeating the same calls.",
    },
    help.AGENT: {
        "tools": "The tools on offer, such as bash,str_replace_based_edit_tool. By default, the usual seven.",
        "extra_tools": "Tools to offer as well: apply_patch, view_picture or give_up.",
        "tool_descriptions": """Texts that replace the tools' own, such as '{"bash": "Run a command."}'.""",
        "extensions": "Python files that add tools, prompts or hooks.",
        "compaction": "summarize|mask|off: How old steps are shortened when the prompt grows too large.",
        "context_limit": "TOKENS: The prompt size at which that happens. By default, set by the model's window.",
        "syntax_check": "Tell the model when its edit adds a syntax error.",
        "notes": "Pass what a rollout learned to later rollouts on the same repository. Reports say so.",
        "keep_jobs": "Leave the model's background jobs running at the end, for tests in the same container.",
    },
    help.TEAM: {
        "roles": """Each role's own model or settings, such as '{"critic": "openai/NAME"}'.""",
        "coders": "How many Coders work at once, each on a candidate patch of its own.",
        "critic_rounds": "How often the Critic can send a candidate back to its Coder.",
        "max_iterations": "The most phases of work that the Architect can order.",
        "turn_timeout": "SECONDS: The time for one turn of one role.",
        "bus": "HOST:PORT: An Apache Fluss server for the team's messages. By default, a file holds them.",
        "remote_roles": "Roles that `confucius team-worker` plays on other machines.",
    },
    help.FILES: {
        "repo": "PATH: The repository's folder inside the container. By default, the task's own. To pick one "
        "repository's tasks, use --only.",
        "bundle": "FOLDER: A workspace that `confucius build` made. By default, one is built and cached.",
    },
}
MODEL_SETTINGS, TEAM_SETTINGS = tuple(_HELP[help.MODEL]), tuple(_HELP[help.TEAM])
# A log that goes on, and a team's role, have a prompt and a first message of their own.
PROMPT_SETTINGS = (
    "prompt",
    "prompt_file",
    "prompt_extra",
    "task_template",
    "agents_md",
    "snapshot",
    "tool_descriptions",
    "extra_tools",
)
FINISH_SETTINGS = ("finish_check", "finish_review", "max_send_backs")
_METAVARS = {int: "N", float: "NUMBER", list: "A,B", dict: "JSON"}


@dataclass(frozen=True)
class SettingFlags:
    """What the command line said about settings."""

    config: Path | None
    values: dict[str, Any]

    def load(self, **defaults: Any) -> Settings:
        """From a command's own defaults, the config file (by default the bundle's), variables, and then flags."""
        given = given_values(self._config(), os.environ, self.values)
        if given.get("bundle") and not self.config:
            given = given_values(Path(given["bundle"], "config.toml"), os.environ, self.values)
        return Settings(**defaults | given)

    def files(self, loaded: Settings) -> list[Path]:
        """The config file that `load` took these settings from, if it looked for one."""
        return [self.config] if self.config else [Path(loaded.bundle, "config.toml")] * bool(loaded.bundle)

    def given(self) -> dict[str, Any]:
        """Only what the flags and their config file set, to lay over a stored run's settings."""
        return given_values(self._config(), None, self.values)

    def _config(self) -> Path | None:
        if self.config and not self.config.is_file():
            raise SetupError(f"There is no config file at {self.config}. Check --config.")
        return self.config


def with_settings(*names: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command `--config` and these settings, or all of them, which reach it as `flags: SettingFlags`."""
    config = typer.Option(
        metavar="FILE",
        envvar="CONFUCIUS_CONFIG",
        help="A config.toml of settings. CONFUCIUS_* variables override it, and flags override both.",
    )
    known = {name: group for group, own in _HELP.items() for name in own if name not in without}
    parameters = [_flag(name, group) for name, group in known.items() if name in (names or known)]
    parameters.append(keyword("config", Annotated[Path | None, config]))
    return lambda command: gathering(
        command, "flags", parameters, lambda config=None, **values: SettingFlags(config, values)
    )


def gathering(
    command: Command, name: str, parameters: list[inspect.Parameter], gather: Callable[..., object]
) -> Command:
    """`command` with `parameters` in place of its argument `name`, which `gather` makes of those given."""

    @functools.wraps(command)
    def call(**arguments: Any) -> None:
        given = {each.name: value for each in parameters if (value := arguments.pop(each.name)) is not None}
        command(**arguments, **{name: gather(**given)})

    own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
    call.__signature__ = inspect.Signature([*own, *parameters])  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in (*own, *parameters)}
    return call


@functools.cache  # many commands share each flag
def _flag(name: str, group: str) -> inspect.Parameter:
    default, (first, _, rest) = getattr(Settings(), name), _HELP[group][name].partition(" ")
    shape, text = (first[:-1], rest) if first.endswith(":") else ("", f"{first} {rest}")
    if isinstance(default, bool):
        text += f" [default: {'on' if default else 'off'}]"
        return keyword(name, Annotated[bool | None, typer.Option(help=text, rich_help_panel=group)])
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        metavar=shape or _METAVARS.get(type(default), "TEXT"),
        help=text + (f" [default: {str(default).removesuffix('.0')}]" if default else ""),
        rich_help_panel=group,
    )
    return keyword(name, Annotated[str | None, option])


def keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
