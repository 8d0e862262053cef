from typing import Annotated

import typer

from confucius.cli.batch_options import CONTAINERS, LIMITS, REWARD, with_options
from confucius.cli.options import PROMPT_SETTINGS, TEAM_SETTINGS, RolloutArgument, SettingFlags, with_settings
from confucius.host.schedule.options import Options
from confucius.settings import MAY_CHANGE


@with_settings(*MAY_CHANGE, without=(*TEAM_SETTINGS, "for_training"))
@with_options("grade", "keep", *REWARD, *CONTAINERS, without=("workers",))
def resume(rollout: RolloutArgument, options: Options, flags: SettingFlags) -> None:
    """Go on from a killed rollout's last whole step, in a new container.

    Running processes, files outside the repository, build output and installed dependencies are not restored.

    Examples:
        confucius resume runs/a/sympy__sympy-20590
    """
    from confucius.cli.progress import follow
    from confucius.cli.terminal import say
    from confucius.host.runs import branch
    from confucius.host.store.run import find_rollout

    with branch.resume(find_rollout(rollout), flags.given(), options) as batch:
        say(branch.NOT_RESTORED)
        follow(batch)


@with_settings(without=(*PROMPT_SETTINGS, *TEAM_SETTINGS))
@with_options("rollouts", "budget", "grade", "keep", *REWARD, *LIMITS, *CONTAINERS)
def fork(
    rollout: RolloutArgument,
    step: Annotated[int, typer.Option(metavar="N", help="The last step that the branches share with it.")],
    hint: Annotated[str, typer.Option(metavar="TEXT", help="A message for the model at that point.")] = "",
    *,
    options: Options,
    flags: SettingFlags,
) -> None:
    """Start branches from a step of a rollout, perhaps with another model or a hint.

    Running processes, files outside the repository, build output and installed dependencies are not restored.
    The branches join the rollout's run, and stay out of its scores.

    Examples:
        confucius fork runs/a/sympy__sympy-20590 --step 12 --rollouts 4 --hint "Look at __slots__."
    """
    from confucius.cli.progress import follow
    from confucius.cli.terminal import say
    from confucius.host.runs import branch
    from confucius.host.store.run import find_rollout

    with branch.fork(find_rollout(rollout), step, flags.given(), options, hint) as batch:
        say(branch.NOT_RESTORED)
        follow(batch)
