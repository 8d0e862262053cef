"""A batch's `Options` as flags, and as CONFUCIUS_* variables."""

import inspect
from collections.abc import Callable, Collection
from functools import cache
from typing import Annotated

import typer

from confucius.cli import help
from confucius.cli.options import Command, gathering, keyword
from confucius.host.schedule.options import Options

# By group: each option's placeholder, or for a switch its spelling, and its help.
_FLAGS = {
    help.BATCH: {
        "rollouts": ("K", "How many times each task is attempted. Each attempt is a rollout."),
        "workers": ("N", "How many rollouts run at a time. By default, one for each core."),
        "budget": ("USD", "Stop when the whole run, earlier launches included, has cost this much."),
        "agent": (
            "NAME|FILE.toml",
            "Who works on each task: single, team, claude-code, codex, mini-swe-agent or opencode, or your own "
            "program. NAME@VERSION picks a program's release.",
        ),
    },
    help.CONTAINERS: {
        "network": (
            "--network",
            "Give the agent the network, whatever its task says. The keys still stay outside.",
        ),
        "history": (
            "earlier|none|all",
            "The git history that the agent gets. By default what the task asks for, else earlier, or none after a setup.",
        ),
        "memory": ("GB", "The memory of each container. By default what the task asks for, else 8."),
        "cpus": (
            "CORES",
            "The CPU time of each container. By default what the task asks for, else no limit.",
        ),
        "pids": ("N", "The most processes in each container. By default 4096."),
        "pass_env": ("NAME", "Let tasks take this variable from this machine, as ${NAME}. Repeatable."),
        "keep": (
            "--keep",
            "Keep each failed or unresolved rollout's container for `attach`, until the run is next started.",
        ),
        "agent_outside": (
            "--agent-outside",
            "Run the agent's loop here, and only its tools in the container.",
        ),
    },
    help.GRADING: {
        "grade": ("--grade/--no-grade", "Grade each patch as it comes, or leave that to `confucius grade`."),
        "reward": (
            "FILE.py",
            "A Python file whose function reward(rollout) gives each graded rollout its reward.",
        ),
        "reward_timeout": ("SECONDS", "The time for one call of that function. 0 never gives up."),
        "grade_in": (
            "fresh|place",
            "Test the patch in a fresh container, or the agent's own as it was left. By default, as the task asks.",
        ),
        "grade_network": (
            "auto|on|off",
            "Whether the tests get the network. With auto, only if they need it.",
        ),
        "grade_timeout": ("SECONDS", "The time for a task's tests. By default, the task's own."),
    },
    help.MACHINES: {
        "engine": (
            "docker|podman|apptainer",
            "What runs the containers. By default, the first that answers.",
        ),
        "mirror": ("PREFIX", "A registry to pull images from, in place of Docker Hub."),
        "min_free_disk": ("GB", "Stop before the images' disk has less than this free. 0 never stops."),
        "drop_images": (
            "--drop-images",
            "Remove each image that the run pulled as soon as it is done with it.",
        ),
        "attempts": (
            "N",
            "How often to try a rollout or a grade that a fault of the engine or provider ends.",
        ),
        "retry_wait": ("SECONDS", "The pause before the second try. Each later one is three times as long."),
        "ray": ("ADDRESS", "Spread the rollouts over a Ray cluster: HOST:6379, ray://HOST:10001, or auto."),
    },
}
# What any command that starts containers takes.
CONTAINERS = (
    "engine",
    "workers",
    "attempts",
    "retry_wait",
    "mirror",
    "min_free_disk",
    "drop_images",
    "grade_timeout",
    "grade_network",
    "pass_env",
)
REWARD = ("reward", "reward_timeout")
LIMITS = ("memory", "cpus", "pids")


def with_options(*names: str, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command these options, or all of them, which reach it as `options: Options`."""
    known = {name: group for group, own in _FLAGS.items() for name in own if name not in without}
    parameters = [_flag(name, group) for name, group in known.items() if name in (names or known)]
    return lambda command: gathering(command, "options", parameters, Options)


@cache  # many commands share each flag
def _flag(name: str, group: str) -> inspect.Parameter:
    (shape, text), entry = _FLAGS[group][name], Options.__dataclass_fields__[name]
    switch = shape.startswith("--")
    option = typer.Option(
        shape if switch else f"--{name.replace('_', '-')}",
        metavar=None if switch else shape,
        # CONFUCIUS_HISTORY already names an event log.
        envvar=None if name == "history" else f"CONFUCIUS_{name.upper()}",
        show_envvar=False,
        help=text
        + (f" [default: {str(entry.default).removesuffix('.0')}]" if entry.default and not switch else ""),
        rich_help_panel=group,
    )
    kind = list[str] if entry.default == () else entry.type
    return keyword(name, Annotated[kind | None, option])  # type: ignore[operator]
