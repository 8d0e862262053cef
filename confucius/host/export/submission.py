"""A folder for the SWE-bench leaderboard: predictions, the tests' logs, trajectories, results and metadata."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.analysis.provenance import render_provenance
from confucius.host.analysis.report import Report, remarks_on
from confucius.host.export.atif import rebuilt_trajectory
from confucius.host.export.predictions import write_predictions
from confucius.host.export.tables import as_json
from confucius.host.store.choices import choosing_run, contenders
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks.formats.swe_bench import SweBench, official_report

# Its values are filled in as JSON, which YAML includes.
_METADATA = """\
info:
  name: {name}
  site: TODO
  report: TODO
  authors: TODO
tags:
  checked: false
  model: {models}
  org: TODO
  os_model: TODO
  os_system: true
  system:
    attempts: {attempts}
  agent: {agent}
"""


def write_submission(
    run: RunFolder, results: Sequence[RolloutResult], out: Path, *, best: bool = False
) -> int:
    """The folder appears whole or not at all. With `best`, `results` are those that `confucius best` chose."""
    tasks = run.tasks()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SetupError(f"{out} exists, and may hold what you filled in. Remove it, or give another --out.")
    if others := [each.task_id for each in results if tasks[each.task_id].grading.kind != SweBench.kind]:
        raise SetupError(f"{others[0]} is not a SWE-bench task. For other graders, use --format predictions.")
    if ungraded := [each.task_id for each in results if not each.graded]:
        raise SetupError(
            f"A submission holds the tests' logs, and {ungraded[0]} has no grade. "
            f"Run: confucius grade {run.path} --ungraded"
        )
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        write_predictions(run, results, draft / "all_preds.jsonl")
        logged = _write_logs(run, tasks, results, draft / "logs")
        _write_trajectories(run, results, draft / "trajs", best)
        _write_results(tasks, results, logged, draft / "results")
        _write_descriptions(Report.of(run), results, draft, best)
        draft.replace(out)
    return len(results)


def _write_logs(
    run: RunFolder, tasks: Mapping[str, Task], results: Sequence[RolloutResult], logs: Path
) -> dict[str, bool]:
    """For each task with a patch, whether its tests ran. The leaderboard scores from these logs alone."""
    logged = {}
    logs.mkdir()
    for result in results:
        name, rollout, report = result.task_id, run.rollout(*result.key), {}
        if not rollout.patch_file.read_bytes().strip():
            continue
        (folder := logs / name).mkdir()
        shutil.copyfile(rollout.patch_file, folder / "patch.diff")
        log = rollout.grading_folder / "official.log"
        logged[name] = log.is_file() and result.verdict != "patch_does_not_apply"
        if logged[name]:
            shutil.copyfile(log, folder / "test_output.txt")
            with suppress(TimeoutError):  # its grade was a timeout too
                report = official_report(tasks[name], log.read_bytes().decode(errors="replace"))
                _write(folder / "report.json", {name: report})
        if report.get("resolved", False) != result.resolved:
            raise SetupError(
                f"The tests' log of {name} is missing, or does not give the run's verdict. "
                f"Run: confucius grade {run.path} --only {name}"
            )
    return logged


def _write_trajectories(run: RunFolder, results: Sequence[RolloutResult], folder: Path, best: bool) -> None:
    """A choice among rollouts must show them all, and how it was made."""
    version, parts = run.info().agent_version, [(each.task_id, run, each) for each in results]
    if best:
        chosen, field, inner = (
            {each.task_id for each in results},
            contenders(run.results()),
            choosing_run(run),
        )
        parts += [(f"{name}.rollout-{each.rollout}", run, each) for name in chosen for each in field[name]]
        parts += [
            (f"{each.task_id}.choice", inner, each) for each in inner.results() if each.task_id in chosen
        ]
    folder.mkdir()
    for name, source, result in parts:
        trajectory = rebuilt_trajectory(source, result, version)
        (folder / f"{name}.json").write_text(as_json(trajectory) + "\n", encoding="utf-8")


def _write_results(
    tasks: Mapping[str, Task], results: Sequence[RolloutResult], logged: Mapping[str, bool], folder: Path
) -> None:
    resolved = {each.task_id for each in results if each.resolved}
    lists = {
        "no_generation": sorted(tasks.keys() - logged.keys()),
        "no_logs": sorted(name for name, ran in logged.items() if not ran),
        "resolved": sorted(resolved),
    }
    by_repo: Json = {task.repo: {"resolved": 0, "total": 0} for task in tasks.values()}
    for task in tasks.values():
        by_repo[task.repo]["resolved"] += task.id in resolved
        by_repo[task.repo]["total"] += 1
    folder.mkdir()
    _write(folder / "results.json", lists)
    _write(folder / "resolved_by_repo.json", dict(sorted(by_repo.items())))


def _write_descriptions(report: Report, results: Sequence[RolloutResult], folder: Path, best: bool) -> None:
    models, resolved = sorted({each.model for each in results}), sum(bool(each.resolved) for each in results)
    agent = ", ".join(dict.fromkeys("Confucius" if "@" not in each else each for each in report.agents))
    name = f"{agent} + {', '.join(model.partition('/')[2] for model in models)}"
    attempts = "2+" if best or report.redone else 1
    filled = {
        key: json.dumps(value)
        for key, value in {"name": name, "models": models, "attempts": attempts, "agent": agent}.items()
    }
    (folder / "metadata.yaml").write_text(_METADATA.format(**filled), encoding="utf-8")
    total = report.summary.selected_tasks
    paragraphs = [
        f"# {name}",
        "TODO: describe the system, and go through the leaderboard's checklist.",
        f"Resolved {resolved} of the run's {total} tasks ({resolved / total:.1%}).",
        *remarks_on(report),
        f"```\n{render_provenance(report)}\n```",
    ]
    (folder / "README.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def _write(file: Path, data: Json) -> None:
    file.write_text(json.dumps(data, indent=4) + "\n", encoding="utf-8")
