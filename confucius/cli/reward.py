from pathlib import Path
from typing import Annotated

import typer

from confucius.cli.batch_options import with_options
from confucius.cli.options import RunArgument
from confucius.cli.terminal import heartbeat
from confucius.errors import SetupError
from confucius.host.schedule.options import Options


@with_options("budget", "reward_timeout")
@heartbeat()
def reward(
    run: RunArgument,
    file: Annotated[
        Path, typer.Argument(metavar="FILE.py", help="A Python file that defines reward(rollout).")
    ],
    *,
    options: Options,
) -> None:
    """Work out a run's rewards again with your own function. No test is run.

    The earlier rewards are kept in superseded/rewards.jsonl. No judge is asked the same question twice.

    Examples:
        confucius reward runs/a length_penalty.py
    """
    from confucius.host.analysis.report import Report, render
    from confucius.host.rewards.function import reward_from
    from confucius.host.runs.reward import reward_again
    from confucius.host.store.run import RunFolder

    folder, function = RunFolder.open(run), reward_from(file)
    assert function
    done = failed = 0
    with heartbeat(lambda: f"{done} rewards so far."):
        for result in reward_again(folder, function, options):
            done, failed = done + 1, failed + result.awaits_reward
    print(render([Report.of(folder)]))
    if failed:
        raise SetupError(
            f"The function failed for {failed} of {done} rollouts, which now have no reward. "
            "Their lines above say why. Put that right, and repeat the command."
        )
