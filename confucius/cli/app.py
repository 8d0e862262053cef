"""The list of commands. Each imports what it needs when it is called, so that `--help` is quick."""

import gc
import os
from collections.abc import Callable, Collection
from typing import Annotated

import typer

from confucius.cli import (
    ablate,
    attach,
    best,
    branch,
    check,
    code,
    export,
    grade,
    mine,
    report,
    reward,
    run,
    search,
    setup,
    solve,
    team,
    tune,
    view,
    watch,
)
from confucius.cli.help import GroupedHelp
from confucius.versions import __version__

gc.freeze()  # what is loaded so far is never garbage, and searching it takes a sixth of `--help`

COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "solve": solve.solve,
    "grade": grade.grade,
    "reward": reward.reward,
    "check": check.check,
    "mine": mine.mine,
    "report": report.report,
    "search": search.search,
    "best": best.best,
    "ablate": ablate.ablate,
    "tune": tune.tune,
    "view": view.view,
    "watch": watch.watch,
    "attach": attach.attach,
    "export": export.export,
    "resume": branch.resume,
    "fork": branch.fork,
    "code": code.code,
    "team-worker": team.team_worker,
    "prepare": setup.prepare,
    "build": setup.build,
    "doctor": setup.doctor,
}


def app_for(arguments: Collection[str]) -> typer.Typer:
    """Hundreds of flags are slow to set up, so a command that `arguments` does not name is only listed."""
    app = typer.Typer(
        callback=_confucius,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    completing = "_CONFUCIUS_COMPLETE" in os.environ  # the shell then passes its words in other variables
    for name, command in COMMANDS.items():
        wanted = completing or name in arguments
        app.command(name, cls=GroupedHelp, help=command.__doc__)(command if wanted else lambda: None)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"confucius {__version__}")
        raise typer.Exit


def _confucius(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A coding agent that runs inside a task's container."""
    from confucius.cli.terminal import show_log

    show_log()
