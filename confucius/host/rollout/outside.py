"""The agent's loop on the host, with its tools in a container that runs `run_sbp.sh serve`."""

import io
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from confucius.agent.outputs import Outputs, Paths
from confucius.agent.run import EXIT_RETRY, Run, timed_out
from confucius.events.branch import cut
from confucius.events.log import read_events
from confucius.events.types import End
from confucius.host.engines import Box, Engine
from confucius.host.engines.mounts import LAUNCHER, SCRATCH_OUT, bundle_mounts
from confucius.host.engines.stream import Clipped
from confucius.host.gateway.gateway import Session
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.rollout import TASK_ID, RolloutFolder
from confucius.host.threads import in_background
from confucius.settings import Settings
from confucius.tools.remote import RemoteWorkbench


def tools_box(engine: Engine, image: str, workspace: Path, environment: Mapping[str, str], **how: Any) -> Box:
    """A box with the tools and no agent. It ends when its input does, so even a killed caller leaves none."""
    variables, mounts = {**environment, "CONFUCIUS_OUT": SCRATCH_OUT}, bundle_mounts(workspace)
    return engine.box(image, [LAUNCHER, "serve"], mounts=mounts, environment=variables, **how)


def workbench_in(container: Box) -> RemoteWorkbench:
    return RemoteWorkbench(io.BufferedReader(container.stream), container.stream)


class OutsideAgent:
    """Make it before the container starts: it writes where the container soon can."""

    def __init__(self, spec: RolloutSpec, settings: Settings, folder: RolloutFolder) -> None:
        self._task, self._settings = spec.statement, settings
        self._past = cut(read_events(spec.history)) if spec.history else []
        self._start = [
            file.read_bytes().decode(errors="surrogateescape") if file else ""
            for file in (spec.start_patch, spec.start_extras)
        ]
        self._outputs = Outputs(Paths(folder.outputs, TASK_ID))

    def start(self, container: Box, session: Session) -> None:
        """When the run ends, it tells the container to exit."""
        self._run = Run(TASK_ID, self._settings, workbench_in(container), self._outputs)
        session.on_retry, self._run.excused = self._run.note_retry, session.clock.excused

        def solve() -> None:
            self._run.solve(self._task, session, self._past, *self._start)
            with suppress(OSError, ValueError):  # a container that lingers says so on its stderr
                container.stream.drain(Clipped(0))

        threading.Thread(target=solve, name="agent", daemon=True).start()

    def time_is_up(self) -> None:
        in_background(lambda: self._run.finish(timed_out(self._settings.timeout)))

    def finish(self) -> End:
        """Once the container has exited: the run's ending, with its files written."""
        return self._run.finish(End("failed", "infrastructure", "The container stopped.", EXIT_RETRY))
