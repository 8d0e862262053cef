import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import with_options
from confucius.cli.options import DryRunOption, SettingFlags, TasksArgument, with_settings
from confucius.cli.selection import refuse_repo_as_filter, with_selection
from confucius.cli.terminal import heartbeat
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.tasks.selection import TaskSelection


@with_settings()
@with_selection
@with_options()
@heartbeat()
def run(
    source: TasksArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the results.")],
    dry_run: DryRunOption = False,
    redo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID|GLOB|@FILE",
            help="Run these finished tasks again, or one rollout as ID.N. Reports say that it was done. Repeatable.",
        ),
    ] = None,
    *,
    selection: "TaskSelection",
    options: Options,
    flags: SettingFlags,
) -> None:
    """Run tasks in sealed containers and grade them. Repeat the command to resume.

    Examples:
        confucius run verified --model anthropic/claude-sonnet-5-5 --out runs/a
        confucius run verified --only 'django__*' --sample 20 --out runs/django --dry-run
        confucius run tasks.jsonl --model vllm/NAME --base-url http://HOST:8000/v1 --rollouts 8 --out runs/k8
    """
    from confucius.cli.progress import follow
    from confucius.host.analysis.report import Report, render
    from confucius.host.runs.launch import launch
    from confucius.host.runs.origin import origin_of
    from confucius.host.tasks.loading import load
    from confucius.models.clients import load_sdk

    settings = flags.load()
    loaded = load(source, selection, gradable=options.grade, meanwhile=lambda: load_sdk(settings, os.environ))
    refuse_repo_as_filter(settings.repo, loaded.tasks)
    if dry_run:
        from confucius.cli.dry_run import show_dry_run

        return show_dry_run(loaded.tasks, settings, out, options, redo or ())
    origin = origin_of(loaded, selection)
    with launch(loaded.tasks, settings, out, options, source=source, origin=origin, redo=redo or ()) as batch:
        follow(batch)
    print("\n" + render([Report.of(batch.run)]))
