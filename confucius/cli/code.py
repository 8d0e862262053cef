import os
from pathlib import Path
from typing import Annotated

import typer

from confucius.cli.options import TEAM_SETTINGS, SettingFlags, with_settings

# A conversation has no gateway, no task and no clock.
_FOR_ROLLOUTS = (
    "for_training",
    "tokenizer",
    "call_format",
    "max_total_tokens",
    "task_template",
    "snapshot",
    "finish_review",
    "notes",
    "timeout",
    "limit_warnings",
)


@with_settings(without=(*TEAM_SETTINGS, *_FOR_ROLLOUTS))
def code(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run commands and edits without asking.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the latest conversation.")] = False,
    *,
    flags: SettingFlags,
) -> None:
    """Talk to the agent about the current repository."""
    from confucius.agent.code.start import converse
    from confucius.host.tuning.unread import refuse_unread

    settings = flags.load(agents_md=True)
    refuse_unread([*flags.files(settings), *map(Path, settings.extensions)])
    converse(settings, dict(os.environ), asking=not yes, resume=resume)
