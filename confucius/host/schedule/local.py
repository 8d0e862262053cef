"""Running jobs on this machine, one thread each."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError
from confucius.host.agents.base import Agent
from confucius.host.bundle import ensure_bundle
from confucius.host.engines.mounts import bundle_mounts, extension_mounts
from confucius.host.gateway.gateway import Gateway
from confucius.host.schedule.engine_use import engine_of, warn_of_many_pulls
from confucius.host.schedule.image_store import ImageStore
from confucius.host.schedule.job import Job
from confucius.host.schedule.launches import record_launch
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import supported
from confucius.host.schedule.worker import GRADING_LABEL, ROLLOUT_LABEL, RUN_LABEL, Worker
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.threads import in_background
from confucius.settings import Settings
from confucius.tools.catalog import check_tool_names

log = logging.getLogger(__name__)

AGENT_PATIENCE = 15.0


def find_workspace(settings: Settings) -> Path:
    """The workspace that the settings name, or one built for this release. It has all that they need."""
    workspace = Path(settings.bundle) if settings.bundle else ensure_bundle()
    bundle_mounts(workspace)
    extension_mounts(workspace, settings.extensions)
    return workspace


class LocalExecutor:
    def __init__(self, run: RunFolder, options: Options, gateway: Gateway | None = None) -> None:
        self._run, self._options = run, options
        self._gateway = gateway or Gateway()
        self._cancellation = Cancellation()
        self._running: dict[str, Cancellation] = {}

    @property
    def spent(self) -> float:
        return self._gateway.spent

    def charge(self, cost: float) -> None:
        self._gateway.charge(cost)

    def check(self, settings: Settings, agent: Agent) -> str:
        agent.refuse_unfit(settings, self._options.agent_outside)
        if not settings.extensions:  # their tools are known only in the container
            check_tool_names(settings)
        return agent.check(settings, self._gateway)

    def start(self, jobs: Sequence[Job], spent: float, workspace: Path | None = None) -> None:
        """`workspace` is for a Ray node, which learns of its jobs one by one."""
        self._engine = engine = engine_of(self._run, self._options.engine)
        tasks = [job.task for job in supported(self._run, jobs, self._options, engine)]
        engine.ping()
        warn_of_many_pulls(engine, tasks, self._options.mirror)
        self._labels = {RUN_LABEL: self._run.label}
        if leftovers := engine.reap(self._labels):
            log.info("Removed the containers that an earlier launch left: %d.", leftovers)
        self._gateway.budget, self._gateway.spent = self._options.budget, spent
        images = ImageStore(engine, self._run.path, self._options, self._cancellation)
        images.expect(tasks)
        first = next((job for job in jobs if not job.ungraded), None)
        if first:
            self.preflight(first)
        workspace = find_workspace(first.settings) if first else workspace
        if jobs or workspace:
            record_launch(self._run, jobs, workspace, engine)
        shared = (self._gateway, images, self._cancellation)
        self._worker = Worker(engine, self._options, self._labels, workspace, *shared)

    def preflight(self, job: Job) -> None:
        for settings in () if job.ungraded else (job.settings, *job.agent.roles(job.settings)):
            self._gateway.preflight(settings)

    def pick(self, waiting: Sequence[Job]) -> int | None:
        return 0

    def submit(self, job: Job) -> Future[RolloutResult]:
        own = self._running[job.rollout.name] = Cancellation()

        def run() -> RolloutResult:
            try:
                with self._cancellation.calling(own.cancel):
                    return replace(self._worker, cancellation=own).run(job)
            finally:
                del self._running[job.rollout.name]

        return in_background(run)

    def cancel(self) -> None:
        if not self._cancellation.cancelled:
            self._cancellation.cancel()
            in_background(lambda: self._stop_containers(self._labels, lambda: bool(self._running)))

    def stop(self, name: str) -> None:
        if own := self._running.get(name):
            own.cancel()
            labels = {**self._labels, ROLLOUT_LABEL: name}
            in_background(lambda: self._stop_containers(labels, lambda: name in self._running))

    def close(self) -> None:
        with suppress(InfrastructureError):
            self._engine.reap({**self._labels, **GRADING_LABEL} if self._options.keep else self._labels)

    def _stop_containers(self, labels: dict[str, str], running: Callable[[], bool]) -> None:
        """Agents stop by themselves, with their logs. Grading and sealing stop when their containers go."""
        deadline = time.monotonic() + AGENT_PATIENCE
        while running():
            late = time.monotonic() > deadline and not self._options.keep
            with suppress(InfrastructureError):
                self._engine.reap(labels if late else {**labels, **GRADING_LABEL})
            time.sleep(0.2)
