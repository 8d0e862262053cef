from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.cli.batch_options import CONTAINERS, LIMITS, with_options
from confucius.cli.options import SettingFlags, TasksArgument, with_settings
from confucius.cli.selection import refuse_repo_as_filter, with_selection
from confucius.cli.terminal import heartbeat, say
from confucius.errors import InfrastructureError
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.store.results import RolloutResult
    from confucius.host.store.run import RunFolder
    from confucius.host.tasks.selection import TaskSelection

MOST_NAMED = 20


@with_settings("repo", "timeout", "bundle")
@with_selection
@with_options(*LIMITS, *CONTAINERS, "network", "history", "grade_in", "agent_outside", "ray")
@heartbeat()
def check(
    source: TasksArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the findings and the rollouts.")],
    repeats: Annotated[int, typer.Option(metavar="N", help="How often to try each answer.")] = 3,
    *,
    selection: "TaskSelection",
    options: Options,
    flags: SettingFlags,
) -> None:
    """Find the tasks that are fit to train on. Repeat the command to resume.

    Each task gets its own answer, and no answer, in real rollouts. No model is called.

    Examples:
        confucius check tasks.jsonl --out checks/mine
        confucius run tasks.jsonl --only @checks/mine/usable.txt --out runs/a
    """
    from confucius.cli.progress import follow
    from confucius.host.runs.check import check_tasks
    from confucius.host.runs.regrade import tasks_of

    settings, tasks = flags.load(), tasks_of(source, selection)
    refuse_repo_as_filter(settings.repo, tasks)
    with check_tasks(tasks, settings, out, options, repeats=repeats, source=source) as batch:
        follow(batch, describe)
    _summarize(batch.run)


def describe(result: "RolloutResult") -> str:
    from confucius.host.agents.answer import MODELS

    answer = "no answer" if result.model == MODELS["none"] else "its own answer"
    return f"{answer} earns {result.base_reward:g}" if result.graded else "not graded"


def _summarize(run: "RunFolder") -> None:
    from confucius.host.store.checks import FINDINGS, USABLE, read_findings

    findings = read_findings(run)
    unusable = [each for each in findings if not each.usable]
    say("")
    for each in unusable[:MOST_NAMED]:
        say(f"{each.task_id}: {each.why.replace('_', ' ')}. {' '.join(each.detail.split())}")
    counts = Counter(each.why for each in unusable)
    say(
        f"{len(findings) - len(unusable)} of {len(findings)} tasks are usable. {run.path / USABLE} lists them."
    )
    if unusable:
        reasons = ", ".join(f"{why.replace('_', ' ')} {count}" for why, count in counts.most_common())
        say(f"The others: {reasons}. {run.path / FINDINGS} says why.")
    if unguarded := [each.task_id for each in findings if each.usable and each.control != "held"]:
        named = ", ".join(unguarded[:MOST_NAMED])
        say(
            f"In {len(unguarded)} of the usable tasks no test could be broken on purpose, so more cheats pass: {named}"
        )
    if unchecked := counts["not_checked"]:
        raise InfrastructureError(f"{unchecked} tasks are not checked yet. Repeat the command to check them.")
