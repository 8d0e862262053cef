from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import CONTAINERS, LIMITS, with_options
from confucius.cli.options import TEAM_SETTINGS, SettingFlags, TasksArgument, with_settings
from confucius.cli.selection import refuse_repo_as_filter, with_selection
from confucius.cli.terminal import heartbeat, say
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.schedule.batch import Batch
    from confucius.host.tasks.selection import TaskSelection


@with_settings(without=(*TEAM_SETTINGS, "notes"))
@with_selection
@with_options(*CONTAINERS, *LIMITS, "rollouts", "budget", "grade_in", without=("drop_images",))
@heartbeat()
def tune(
    source: TasksArgument,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets config.toml, the report and the runs.")],
    tuner: Annotated[
        str,
        typer.Option(metavar="PROVIDER/NAME", help="The model that proposes changes. By default, --model."),
    ] = "",
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="The most candidates to propose.")] = 10,
    tuner_image: Annotated[
        str, typer.Option(metavar="IMAGE", help="The image that the tuner works in. It must hold no task.")
    ] = "python:3.12-slim",
    *,
    selection: "TaskSelection",
    options: Options,
    flags: SettingFlags,
) -> None:
    """Search for a better prompt and settings, and test the best on held-out tasks. Repeat the command to resume.

    --budget holds for the tuner, the search and the final comparison together.

    Examples:
        confucius tune mined/tasks.jsonl --model anthropic/claude-sonnet-5-5 --budget 200 --out tuned
        confucius tune tasks.jsonl --model openai/NAME --tuner anthropic/NAME --config mine.toml --budget 50 --out t
    """
    from confucius.host.tasks.loading import load
    from confucius.host.tuning import launch
    from confucius.host.tuning.unread import is_unread

    settings, tasks = flags.load(), load(source, selection).tasks
    refuse_repo_as_filter(settings.repo, tasks)
    how = {"source": source, "tuner": tuner, "tuner_image": tuner_image}
    unread = any(map(is_unread, flags.files(settings)))
    report = launch.tune(
        tasks, settings, out, options, rounds=rounds, unread_check=unread, follow=_follow, **how
    )
    say(f"\n{report}")


def _follow(batch: "Batch") -> None:
    from confucius.cli.progress import cancelling_on_signals, describe, status

    def standing() -> str:
        now = batch.progress
        return (
            f"{batch.run.path.name}: {now.done}/{now.total} done, {status(now).removeprefix('0 running, ')}"
        )

    with cancelling_on_signals(batch) as caught, heartbeat(standing):
        for result in batch:
            if result.lost and result.reason != "budget":
                say(f"{batch.run.rollout(*result.key).name}: {describe(result)}")
    say(standing())
    if caught:
        say("Stopped. Nothing finished is lost. Repeat the command to go on.")
        raise typer.Exit(128 + caught[0])
