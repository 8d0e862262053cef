import shlex
import signal
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import CONTAINERS, LIMITS, with_options
from confucius.cli.options import SettingFlags, with_settings
from confucius.cli.terminal import heartbeat, say
from confucius.errors import InfrastructureError, SetupError
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.mining.folder import Mined, MineFolder

_MODEL = ("base_url", "effort", "max_tokens", "sampling", "prices", "retries", "stall_timeout", "ca_file")


@with_settings(*_MODEL, "repo", "bundle")
@with_options(*LIMITS, *CONTAINERS, without=("drop_images", "pass_env"))
@heartbeat()
def mine(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Your git repository. It is copied, never changed.")
    ],
    image: Annotated[
        str,
        typer.Option("--image", metavar="IMAGE", help="The base image to copy it into, such as python:3.12."),
    ],
    test: Annotated[str, typer.Option(metavar="COMMAND", help="Runs the tests, and exits 0 if they pass.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for tasks.jsonl and the record.")],
    setup: Annotated[
        str,
        typer.Option(metavar="COMMAND", help="Installs what it needs. Root runs it once, with the network."),
    ] = "",
    limit: Annotated[int, typer.Option(metavar="N", help="Look at the newest N commits. 0 means all.")] = 0,
    model: Annotated[
        str,
        typer.Option(
            metavar="PROVIDER/NAME",
            help="A model that writes each statement as an issue. By default, the commit's message is used.",
        ),
    ] = "",
    repeats: Annotated[int, typer.Option(metavar="N", help="How often the check tries each answer.")] = 3,
    *,
    options: Options,
    flags: SettingFlags,
) -> None:
    """Turn a repository's commits into checked tasks. Repeat the command to resume.

    A commit gives a task if its tests fail before its fix, and pass after it.

    Examples:
        confucius mine . --image python:3.12 --setup 'pip install -e . pytest' --test pytest --out mined
        confucius run mined/tasks.jsonl --out runs/a
    """
    from dataclasses import replace

    from confucius.cli.check import describe
    from confucius.cli.progress import follow
    from confucius.host.engines import choose
    from confucius.host.gateway.gateway import Gateway
    from confucius.host.mining.folder import MineFolder, Source
    from confucius.host.mining.history import open_history
    from confucius.host.mining.miner import Miner
    from confucius.host.tasks.local_task import USUAL_PLACE

    for flag, value, least in (("--limit", limit, 0), ("--repeats", repeats, 1)):
        if value < least:
            raise SetupError(f"{flag} cannot be {value}. Give {least} or more.")
    if not test.strip():
        raise SetupError("--test is empty. Give the command that runs the tests.")
    settings, mined = replace(flags.load(), model=model, summary_model=""), MineFolder(out)
    if model:  # a missing key must not cost a set-up
        Gateway().check(settings)
        Gateway().preflight(settings)
    history = newest = open_history(folder)
    if (begun := mined.source()) and begun.head != newest.head and mined.has_tasks():
        history = open_history(folder, begun.head)
        say(
            f"{out} was begun at {begun.head[:12]}, and keeps to that. For later commits, give another --out."
        )
    elif history.has_uncommitted_work():
        say("Uncommitted changes are left out.")
    source = Source(history.head, image, setup.strip(), test.strip(), settings.repo or USUAL_PLACE, model)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that containers are removed
    options = replace(options, engine=(engine := choose(options.engine)).name)  # which has the image
    engine.ping()
    miner = Miner(
        history, source, mined, engine, settings, options, repeats, lambda batch: follow(batch, describe)
    )
    _summarize(mined, list(miner.mine(limit)))


def _summarize(folder: "MineFolder", commits: Sequence["Mined"]) -> None:
    from confucius.text import one_line

    say("")
    for each in commits:
        if each.task_id or each.why in ("leaks", "no_statement"):
            fate = f"{each.why.replace('_', ' ')}. {one_line(each.detail, 300)}" if each.why else each.task_id
            say(f"{each.commit[:12]} {one_line(each.subject, 60)}: {fate}")
    counts = Counter(each.why for each in commits)
    tasks = counts.pop("", 0)
    say(f"{tasks} of {len(commits)} commits gave a task.")
    if counts:
        reasons = ", ".join(f"{why.replace('_', ' ')} {count}" for why, count in counts.most_common())
        say(f"The others: {reasons}. {folder.commits_file} says why.")
    if cost := sum(each.cost or 0 for each in commits):
        say(f"The statements cost ${cost:,.2f}.")
    if unchecked := counts["not_checked"]:
        raise InfrastructureError(
            f"{unchecked} commits are not checked yet. Repeat the command to check them."
        )
    if not tasks:
        raise SetupError("No commit gave a task. Raise --limit, or see the reasons above.")
    say(f"To run them: confucius run {shlex.quote(str(folder.tasks_file))} --out RUN")
