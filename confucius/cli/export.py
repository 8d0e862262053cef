from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.options import RunArgument
from confucius.cli.selection import with_selection

if TYPE_CHECKING:
    from confucius.host.tasks.selection import TaskSelection

_FORMATS = (
    "rl: token ids and rewards. sft: chats with tools. atif: trajectories for Harbor. "
    "predictions: patches for the official graders. submission: a folder for the SWE-bench leaderboard. "
    "tasks: a list of ids for --only."
)


@with_selection
def export(
    run: RunArgument,
    form: Annotated[str, typer.Option("--format", metavar="NAME", help=_FORMATS)],
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="The file to write, whose ending gives its type, or a folder."),
    ],
    rollout: Annotated[
        int | None, typer.Option(metavar="N", help="Only each task's rollout N, from 0.")
    ] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Only each task's choice by `confucius best`.")
    ] = False,
    resolved: Annotated[bool, typer.Option("--resolved", help="Only those that both verdicts pass.")] = False,
    finished: Annotated[
        bool, typer.Option("--finished", help="Only those whose model said that it was done.")
    ] = False,
    unflagged: Annotated[bool, typer.Option("--unflagged", help="Only those without a flag.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Only those from this version of the weights on.")
    ] = None,
    min_pass_rate: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Only tasks that pass at least so often, from 0 to 1."),
    ] = None,
    max_pass_rate: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Only tasks that pass at most so often.")
    ] = None,
    forks: Annotated[
        bool, typer.Option("--forks", help="Also the branches that `confucius fork` made.")
    ] = False,
    steered: Annotated[
        bool, typer.Option("--steered", help="For rl and sft: also those that a person steered.")
    ] = False,
    *,
    selection: "TaskSelection",
) -> None:
    """Write a run in a form that other tools read.

    Examples:
        confucius export runs/a --format predictions --out preds.json
        confucius export runs/a --format submission --out 20261225_confucius
        confucius export runs/a --format sft --resolved --skip @held-out.txt --out sft.jsonl
        confucius export runs/a --format tasks --min-pass-rate 0.1 --max-pass-rate 0.9 --out keep.txt
    """
    from confucius.cli.terminal import say
    from confucius.host import export
    from confucius.host.store.run import RunFolder

    wanted = export.Selection(
        selection,
        rollout,
        resolved,
        finished,
        forks,
        steered,
        best,
        unflagged,
        since,
        min_pass_rate,
        max_pass_rate,
    )
    count = export.export(RunFolder.open(run), form, out, wanted)
    say(f"Wrote {count} {'task' if form == export.TASKS else 'rollout'}{'s' * (count != 1)} to {out}.")
