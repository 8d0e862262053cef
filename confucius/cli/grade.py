from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from confucius.cli.batch_options import CONTAINERS, LIMITS, REWARD, with_options
from confucius.cli.selection import with_selection
from confucius.cli.terminal import heartbeat
from confucius.errors import SetupError
from confucius.host.schedule.options import Options

if TYPE_CHECKING:
    from confucius.host.store.results import RolloutResult
    from confucius.host.tasks.selection import TaskSelection


@with_selection
@with_options(*REWARD, *LIMITS, *CONTAINERS)
@heartbeat()
def grade(
    target: Annotated[
        str,
        typer.Argument(
            metavar="RUN|WORKSPACE|PREDICTIONS", help="What holds the patches. With --gold or --empty: TASKS."
        ),
    ],
    source: Annotated[
        str | None, typer.Option("--tasks", metavar="TASKS", help="The tasks that the patches are for.")
    ] = None,
    gold: Annotated[
        bool, typer.Option("--gold", help="Check that each task's own fix resolves it in a rollout.")
    ] = False,
    empty: Annotated[bool, typer.Option("--empty", help="Check that no task is resolved as it is.")] = False,
    ungraded: Annotated[bool, typer.Option("--ungraded", help="In a run, leave existing grades be.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="For grades that belong to no run. By default, runs/grade-<name>."),
    ] = None,
    *,
    selection: "TaskSelection",
    options: Options,
) -> None:
    """Grade patches afresh, each in a new container, or find broken tasks.

    Examples:
        confucius grade runs/a --ungraded
        confucius grade preds.json --tasks verified
        confucius grade verified --gold --only 'sympy__*'
    """
    from confucius.cli.progress import follow
    from confucius.host.analysis.report import Report, render
    from confucius.host.runs import regrade
    from confucius.host.runs.origin import origin_of
    from confucius.host.store.run import RunFolder, RunInfo
    from confucius.host.tasks.workspace import recall

    path = Path(target)
    if gold and empty:
        raise SetupError("--gold and --empty are separate checks. Run one, then the other.")
    check = "gold" if gold else "empty" if empty else None
    if check:
        tasks = regrade.tasks_of(source or target, selection)
        answer: Literal["gold", "none"] = "gold" if gold else "none"
        info = RunInfo(source or target, settings={"model": check})
        job = regrade.grade_patches(tasks, answer, out or Path(f"runs/grade-{check}"), options, info)
    elif (run := RunFolder(path)).exists:
        if out or source:
            raise SetupError(
                f"{path} is a run, which has its own tasks and keeps its grades. Drop --out and --tasks."
            )
        job = regrade.grade_run(run, options, only=selection, ungraded=ungraded)
    else:
        loaded, patches = regrade.predictions_in(path, source, selection)
        name = path.resolve().stem
        info = RunInfo(
            source or recall(path) or "", settings={"model": name}, origin=origin_of(loaded, selection)
        )
        job = regrade.grade_patches(loaded.tasks, patches, out or Path(f"runs/grade-{name}"), options, info)
    with job as batch:
        results = follow(batch)
    print("\n" + render([Report.of(batch.run)]))
    if check:
        _name_broken_tasks(results, check)


def _name_broken_tasks(results: list["RolloutResult"], check: str) -> None:
    from confucius.host.runs.findings import earns, is_free

    right = check == "gold"
    if broken := [
        each.task_id for each in results if each.graded and (not earns(each) if right else is_free(each))
    ]:
        fault = "the gold patch does not resolve" if right else "no patch is needed to resolve"
        raise SetupError(
            f"{len(broken)} of {len(results)} tasks are broken: {fault} {', '.join(sorted(broken))}. "
            "Repair them, or leave them out."
        )
    if unchecked := sorted(each.task_id for each in results if not each.graded):
        raise SetupError(
            f"These tasks could not be checked: {', '.join(unchecked)}. Their lines above say why."
        )
