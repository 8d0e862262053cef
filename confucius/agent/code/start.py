"""Starting the REPL, from `confucius code` or from `run_sbp.sh code`."""

import signal
import sys
from collections.abc import Mapping
from pathlib import Path

from confucius.agent import setup
from confucius.agent.code.approval import Approval
from confucius.agent.code.archive import Archive
from confucius.agent.code.conversation import ReplContext
from confucius.agent.code.interrupts import Interrupts
from confucius.agent.code.keyboard import Keyboard
from confucius.agent.code.repl import COMMANDS, Repl
from confucius.agent.code.screen import Screen
from confucius.errors import SetupError
from confucius.models.credentials import secrets
from confucius.repo.find import find_repository, is_git_repository
from confucius.settings import Settings, given_values

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_SWITCHES = ("--yes", "--ask", "--resume")


def main(arguments: list[str], environ: Mapping[str, str]) -> None:
    """`run_sbp.sh code [--yes | --ask] [--resume] [--SETTING VALUE]...`"""
    flags = setup.parse_flags([argument for argument in arguments if argument not in _SWITCHES])
    given = given_values(Path(environ.get("CONFUCIUS_WORKSPACE", "."), "config.toml"), environ, flags)
    settings = Settings(**{"agents_md": True, **given})
    contained = any(Path(mark).exists() for mark in _CONTAINER_MARKS)
    asking = "--ask" in arguments or not (contained or "--yes" in arguments)
    converse(settings, environ, asking=asking, resume="--resume" in arguments, in_image=contained)


def converse(
    settings: Settings, environ: Mapping[str, str], *, asking: bool, resume: bool, in_image: bool = False
) -> None:
    """`in_image`: the repository and its environment are found as a rollout's are."""
    if not Path("/proc/self/stat").exists():
        raise SetupError(
            "This needs Linux, where it can find and stop all that a command started. "
            "Mount the repository and a bundle in a container, and run /data/run_sbp.sh code there."
        )
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise SetupError("This needs a terminal. Run it in one, and give Docker -it.")
    repo = _repository(settings.repo, in_image)
    archive = Archive(repo, settings.out, environ)
    setup.hide_from_proc(secrets(environ))
    for number in (signal.SIGHUP, signal.SIGTERM):  # commands are in sessions of their own, so we end them
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    keyboard = Keyboard(archive.folder / "history", COMMANDS)
    approval = Approval(keyboard.answer, asking=asking)
    context = ReplContext(settings, repo, environ, in_image, Screen(environ), approval, Interrupts())
    Repl(context, archive, resume=resume).run(keyboard.message)


def _repository(setting: str, in_image: bool) -> Path:
    here = Path.cwd()
    found = None if setting else next(filter(is_git_repository, (here, *here.parents)), None)
    if repo := found or (find_repository(setting) if setting or in_image else None):
        return repo
    raise SetupError(f"{here} is not in a git repository. Go to one, or name a plain folder with --repo.")
