"""The team, for Python programs."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from confucius.errors import SetupError
from confucius.host.agents.team.agent import Team
from confucius.host.agents.team.bus import EventBus
from confucius.host.agents.team.sidecar import DockerSidecarManager
from confucius.host.bundle.cache import digest
from confucius.host.gateway.gateway import Gateway
from confucius.host.runs.launch import launch
from confucius.host.schedule.options import Options
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import safe_name
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks
from confucius.settings import LOCAL_SETTINGS, load

# Where an id is looked for, smallest first.
_SWE_BENCH = ("verified", "lite", "multilingual", "hf:SWE-bench/SWE-bench")


@dataclass(frozen=True)
class Resolution:
    # The grader's verdict. "failed" means that there is none, through no fault of the team's.
    status: Literal["resolved", "unresolved", "failed"]
    # Why the team stopped, or what went wrong: a word, and a sentence.
    reason: str
    detail: str
    patch_file: Path | None
    cost: float | None
    # A run folder, for `confucius view` and the other commands.
    run: Path


class AgentCluster:
    """Five roles that resolve an issue together. Further keywords are settings, such as `max_cost`."""

    def __init__(
        self,
        event_bus: EventBus | None = None,
        sandbox: DockerSidecarManager | None = None,
        model: str | None = None,
        **settings: Any,
    ) -> None:
        self._bus, self._sidecars = event_bus, sandbox or DockerSidecarManager()
        self._given = {**settings, **({"model": model} if model else {})}
        load(flags=self._given)  # a mistake shows here, and not at the first issue

    def resolve_issue(
        self,
        repo: str,
        issue_id: str,
        max_iterations: int | None = None,
        *,
        tasks: str | Path | None = None,
        out: str | Path | None = None,
    ) -> Resolution:
        """Runs the team on one task and grades its patch. Calling it again resumes, or gives the same result.

        The task is looked up in SWE-bench, or in `tasks`: whatever `confucius run` takes. `out` is the run's
        folder, by default one under runs/ that is named after the task and the settings.
        """
        limit = {} if max_iterations is None else {"max_iterations": max_iterations}
        settings, gateway = load(None, os.environ, self._given | limit), Gateway()
        model = (agent := Team(self._bus, self._sidecars)).check(settings, gateway)
        task = _find(repo, issue_id, tasks)
        if self._sidecars.base_image:
            task = replace(task, image=self._sidecars.base_image, build_context="")
        if out is None:
            own = {key: value for key, value in settings.changed().items() if key not in LOCAL_SETTINGS}
            key = digest(
                task.fingerprint,
                model,
                json.dumps(own, sort_keys=True),
                repr(self._sidecars),
            )
            out = Path("runs", f"{safe_name(task.id)}-{key[:8]}")
        options, source = Options(agent="team"), str(tasks or "SWE-bench")
        with launch([task], settings, Path(out).absolute(), options, source=source, agent=agent) as batch:
            result = batch.finished[0] if batch.finished else next(iter(batch))
        return _resolution(result, batch.run.path)


def _find(repo: str, issue_id: str, tasks: str | Path | None) -> Task:
    for source in [tasks] if tasks else _SWE_BENCH:
        try:
            (task,) = load_tasks(source, [issue_id])
            break
        except SetupError as error:
            if tasks or source == _SWE_BENCH[-1] or error.code != "unknown_task":
                raise
    if task.repo and task.repo.casefold() != repo.casefold():
        raise SetupError(f"The task {task.id} belongs to {task.repo}, not {repo}. Correct one of the two.")
    return task


def _resolution(result: RolloutResult, run: Path) -> Resolution:
    return Resolution(
        status="failed" if not result.graded else "resolved" if result.resolved else "unresolved",
        reason=result.reason,
        detail=f"{result.detail} {'' if result.resolved else result.verdict_detail}".strip(),
        patch_file=run / result.patch_file if result.patch_file else None,
        cost=result.cost,
        run=run,
    )
