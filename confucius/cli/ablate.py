from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import with_options
from confucius.cli.options import DryRunOption, SettingFlags, TasksArgument, with_settings
from confucius.cli.selection import refuse_repo_as_filter, with_selection
from confucius.cli.terminal import heartbeat, say
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.tasks.selection import TaskSelection


@with_settings()
@with_selection
@with_options(without=("grade",))
@heartbeat()
def ablate(
    source: TasksArgument,
    out: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Gets a run a variant, the figures and a chart.")
    ],
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="team: against the single agent. compaction: against raw history."),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'NAME KEY=VALUE...'", help="A name, and the settings that it changes. Repeatable."
        ),
    ] = None,
    dry_run: DryRunOption = False,
    *,
    selection: "TaskSelection",
    options: Options,
    flags: SettingFlags,
) -> None:
    """Run variants of the settings on the same tasks, and compare them. Repeat the command to resume.

    --budget holds for each variant.

    Examples:
        confucius ablate lite --preset team --sample 50 --out runs/team
        confucius ablate lite --variant 'short max_steps=50' --variant 'long max_steps=250' --out runs/steps
    """
    from confucius.cli.dry_run import show_dry_run
    from confucius.cli.progress import follow
    from confucius.host.analysis import ablation
    from confucius.host.analysis.ablation_report import publish
    from confucius.host.runs.launch import launch
    from confucius.host.runs.origin import origin_of
    from confucius.host.tasks.loading import load

    variants = ablation.variants(preset, variant or [], flags.load(), options)
    if not dry_run:
        ablation.check(variants, out)
    loaded = load(source, selection)
    tasks, origin = loaded.tasks, origin_of(loaded, selection)
    refuse_repo_as_filter(variants[0].settings.repo, tasks)
    for each in variants:
        say(f"Variant {each.name}:")
        if dry_run:
            show_dry_run(tasks, each.settings, out / each.name, each.options)
            continue
        with launch(
            tasks, each.settings, out / each.name, each.options, source=source, origin=origin
        ) as batch:
            follow(batch)
    if not dry_run:
        print("\n" + publish(ablation.measure(variants, out, [task.id for task in tasks]), out))
