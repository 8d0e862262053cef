import os
import shlex
import signal
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import with_options
from confucius.cli.options import DryRunOption, SettingFlags, with_settings
from confucius.errors import SetupError
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.agents.base import Agent
    from confucius.host.store.extras import Extras
    from confucius.host.store.run import RunFolder
    from confucius.host.tasks.local_folder import LocalFolder


@with_settings()
@with_options(without=("grade", "drop_images", "ray", "reward", "reward_timeout"))
def solve(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Your project. It is copied, never changed.")
    ],
    issue: Annotated[str, typer.Option(metavar="TEXT|@FILE", help="What is wrong, and what should happen.")],
    image: Annotated[
        str,
        typer.Option("--image", metavar="IMAGE", help="The base image to copy it into, such as python:3.12."),
    ],
    setup: Annotated[
        str,
        typer.Option(metavar="COMMAND", help="Installs what it needs. Root runs it first, with the network."),
    ] = "",
    test: Annotated[
        str,
        typer.Option(
            metavar="COMMAND", help="Exits 0 once the issue is fixed. Without it, nothing is graded."
        ),
    ] = "",
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The folder for the run. By default, a new one in the cache."),
    ] = None,
    dry_run: DryRunOption = False,
    *,
    options: Options,
    flags: SettingFlags,
) -> None:
    """Fix an issue in a folder of your own, and print the patch.

    The agent works on a copy, uncommitted work included, in a sealed container. The exit status is 1 if
    there is no patch, or if none passes --test.

    Examples:
        confucius solve . --issue 'parse("1h30m") should give 5400' --image python:3.12
        confucius solve ~/app --issue @bug.md --image node:22 --setup 'npm ci' --test 'npm test' --rollouts 4
    """
    from dataclasses import replace

    from confucius.cli.dry_run import show_dry_run
    from confucius.cli.progress import follow
    from confucius.cli.terminal import heartbeat, say
    from confucius.host.agents.choice import agent_named
    from confucius.host.engines import Limits, choose
    from confucius.host.runs.folder import new_or_existing
    from confucius.host.runs.launch import executor_for, launch, settled
    from confucius.host.schedule.worker import limits_for
    from confucius.host.tasks.local_folder import open_folder
    from confucius.host.tasks.local_task import USUAL_PLACE, local_task, with_image

    project, options = open_folder(folder), replace(options, grade=bool(test.strip()))
    out, agent = _outside(project, out), agent_named(options.agent)
    settings = flags.load(agents_md=_reads_agents_md(out, agent))
    task = local_task(project, _text(issue), image, test.strip(), settings.repo or USUAL_PLACE)
    if secrets := project.secrets():
        say(f"Left out, since they look like secrets: {', '.join(secrets)}")
        say("To give one to the agent, and so to the model, have git track it: git add -N FILE")
    if dry_run:
        say(f"Files to copy to {task.repo_path}: {len(project.files())}")
        return show_dry_run([task], settings, None, options)
    # A missing key must not cost a set-up.
    settled(settings, executor_for(new_or_existing(out), options), agent)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the set-up's container is removed
    with heartbeat(lambda: "Still getting the container ready."):
        options = replace(options, engine=(engine := choose(options.engine)).name)  # which has the image
        engine.ping()
        task = with_image(engine, task, project, setup.strip(), limits_for(options, Limits()), options.mirror)
        with launch([task], settings, out, options, source=str(project.path)) as batch:
            follow(batch)
    _show_patch(project, batch.run, task.id)


def _reads_agents_md(out: Path, agent: "Agent") -> bool:
    """Unless the user says. A run that is resumed goes on as it began."""
    from confucius.host.store.run import RunFolder

    run = RunFolder(out)
    return not agent.has_own_prompt and (not run.exists or bool(run.info().settings.get("agents_md")))


def _text(issue: str) -> str:
    from confucius.text import read_text

    # An issue can open with a decorator or a user's name.
    names_file = issue.startswith("@") and (len(issue.split()) == 1 or os.path.exists(issue[1:]))
    text = read_text(Path(issue[1:]).expanduser()) if names_file else issue
    if not text.strip():
        raise SetupError("--issue is empty. Say what is wrong, and what should happen.")
    return text.strip()


def _outside(project: "LocalFolder", out: Path | None) -> Path:
    from datetime import datetime

    from confucius.host.bundle.cache import cache_root

    if cache_root().resolve().is_relative_to(project.path):
        raise SetupError(f"The cache {cache_root()} is inside {project.path}. Set XDG_CACHE_HOME elsewhere.")
    if out and out.resolve().is_relative_to(project.path):
        raise SetupError(f"--out {out} is inside {project.path}, which is never written to. Name another.")
    return out or cache_root() / "solve" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"


def _show_patch(project: "LocalFolder", run: "RunFolder", task_id: str) -> None:
    """Of several: one that passes the tests, by both verdicts if it can, and then the one most often made."""
    from confucius.cli.terminal import say
    from confucius.host.store.extras import Extras

    ended = [each for each in run.results() if each.task_id == task_id and each.status != "failed"]
    patches = {each.rollout: run.rollout(*each.key).patch_file.read_bytes() for each in ended}
    extras = {each.rollout: Extras.of(run.rollout(*each.key)) for each in ended}
    made = [each for each in ended if (patches[each.rollout] or extras[each.rollout]) and each.parent is None]
    if not made:
        raise SetupError(f"The agent made no patch. To see why: confucius view {shlex.quote(str(run.path))}")
    votes = Counter(patches.values())
    chosen = max(
        made,
        key=lambda each: (each.reward or 0, bool(each.resolved), votes[patches[each.rollout]], -each.rollout),
    )
    file, where = run.rollout(*chosen.key).patch_file, shlex.quote(str(run.path))
    say("\n" + patches[chosen.rollout].decode(errors="replace"))
    if len(distinct := {patches[each.rollout] for each in made}) > 1:
        say(f"This is rollout {chosen.rollout}'s, of {len(distinct)} different patches.")
        say(f"To have the team choose among them: confucius best {where}")
    if not chosen.graded:
        say(chosen.verdict_detail or "No test was run on it, since --test was not given.")
    else:
        say(f"It {'passes' if chosen.reward else 'FAILS'} --test. {chosen.verdict_detail}".strip())
    if patches[chosen.rollout] and not project.accepts(file):
        say("It does not fit the folder as it is now. The folder, or --setup, has changed the same lines.")
    if beside := extras[chosen.rollout]:
        say(f"It also changes what a patch does not hold: {', '.join(list(beside.paths)[:20])}")
    say(f"To read the steps: confucius view {where}\nTo apply it: {_applying(project, file, beside)}")
    if chosen.reward == 0 or chosen.lost:
        raise typer.Exit(1)


def _applying(project: "LocalFolder", patch: Path, extras: "Extras") -> str:
    """The command that applies the work. It leaves the extras beside the patch as a diff and a script."""
    commands = [project.apply_command(patch)] if patch.stat().st_size else []
    if extras.diff:
        (diff := patch.with_name("extras.diff")).write_bytes(extras.diff.encode())
        commands.append(project.apply_command(diff))
    if text := extras.script(for_tests=False):
        (script := patch.with_name("extras.sh")).write_bytes(text.encode())
        commands.append(f"(cd {shlex.quote(str(project.path))} && sh {shlex.quote(str(script.absolute()))})")
    return " && ".join(commands)
