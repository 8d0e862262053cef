from typing import TYPE_CHECKING

from confucius.cli.batch_options import CONTAINERS, LIMITS, with_options
from confucius.cli.options import FINISH_SETTINGS, PROMPT_SETTINGS, RunArgument, SettingFlags, with_settings
from confucius.cli.selection import with_selection
from confucius.cli.terminal import heartbeat, say
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.tasks.selection import TaskSelection


# No Architect leads and no Coder works, and a team keeps no notes.
@with_settings(
    without=(
        *PROMPT_SETTINGS,
        *FINISH_SETTINGS,
        "coders",
        "critic_rounds",
        "max_iterations",
        "notes",
        "for_training",
    )
)
@with_selection
@with_options("budget", *LIMITS, *CONTAINERS, without=("grade_timeout", "grade_network"))
@heartbeat()
def best(run: RunArgument, *, selection: "TaskSelection", options: Options, flags: SettingFlags) -> None:
    """Choose the best of each task's rollouts, without the hidden tests.

    The team's Researcher writes a reproduction, its Verifier runs that and the nearby tests on each patch, and
    its Critic reviews those that pass. They use the run's model unless you name another. Repeat the command
    to resume.

    Examples:
        confucius best runs/k8
        confucius best runs/k8 --model anthropic/claude-sonnet-5-5 --max-cost 2
    """
    from confucius.cli.progress import follow
    from confucius.host.analysis.report import Report, render
    from confucius.host.runs.best import choose_best
    from confucius.host.store.choices import read_choices
    from confucius.host.store.run import RunFolder

    folder = RunFolder.open(run)
    with choose_best(folder, selection, flags.given(), options) as batch:
        follow(batch, lambda result: result.detail)
    report = Report.of(folder)
    for each in sorted(read_choices(folder, report.results).values(), key=lambda each: each.task_id):
        patch = folder.rollout(each.task_id, each.rollout).patch_file
        say(f"{each.task_id}: rollout {each.rollout} ({each.standing}), {patch}")
    print("\n" + render([report]))
