"""The commands that get a machine or a workspace ready."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.options import MODEL_SETTINGS, SettingFlags, TasksArgument, with_settings
from confucius.cli.selection import with_selection

if TYPE_CHECKING:
    from confucius.host.tasks.selection import TaskSelection

WorkspaceArgument = Annotated[Path, typer.Argument(metavar="WORKSPACE", help="The folder to mount at /data.")]


def build(workspace: WorkspaceArgument = Path("workspace")) -> None:
    """Build the bundle into a workspace. `confucius run` builds its own."""
    from confucius.cli.terminal import say
    from confucius.host import bundle

    say(f"The bundle is ready in {bundle.build(workspace)}")


@with_selection
def prepare(source: TasksArgument, workspace: WorkspaceArgument, *, selection: "TaskSelection") -> None:
    """Write the tasks' statements into a workspace, for containers that you launch yourself.

    Examples:
        confucius prepare verified workspace --only sympy__sympy-20590
    """
    from confucius.cli.terminal import say
    from confucius.host import tasks
    from confucius.host.tasks.workspace import remember

    statements = tasks.prepare(tasks.load_tasks(source, selection, gradable=False), workspace)
    remember(workspace, source)
    say(f"Statements written to {workspace / 'problem_statements'}: {len(statements)}.")
    if not (workspace / "run_sbp.sh").exists():
        say(f"It has no bundle yet. Run: confucius build {workspace}")


@with_settings(*MODEL_SETTINGS, "extensions", "repo", "bundle")
def doctor(
    image: Annotated[
        str, typer.Option(metavar="NAME", help="Run the agent in this image, with no model.")
    ] = "",
    call_model: Annotated[
        bool, typer.Option("--call-model", help="Prove the key with one short call.")
    ] = False,
    mirror: Annotated[
        str,
        typer.Option(metavar="PREFIX", envvar="CONFUCIUS_MIRROR", help="A registry to pull the image from."),
    ] = "",
    engine: Annotated[
        str,
        typer.Option(
            metavar="docker|podman|apptainer", help="The engine to check. By default, the first that answers."
        ),
    ] = "",
    *,
    flags: SettingFlags,
) -> None:
    """Check the engine, the bundle, the disk, the credentials and an image.

    Examples:
        confucius doctor --image python:3.12 --call-model
    """
    from confucius.cli.terminal import say
    from confucius.host.doctor import examine

    failed = False
    for finding in examine(
        flags.load(), image=image, mirror=mirror, call_model=call_model, engine_name=engine
    ):
        say(f"{finding.state:<8}{finding.subject:<13}{finding.text}")
        failed |= finding.state == "FAILED"
    raise typer.Exit(int(failed))
