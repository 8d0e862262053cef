"""The Verifier's containers. Each is new, offline and limited, and is thrown away with all that it wrote."""

import math
import shlex
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Changes, ToolCall
from confucius.host.agents.team.entries import Answered, Check
from confucius.host.engines import Box, Limits
from confucius.host.rollout.outside import tools_box, workbench_in
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.rollout.start import at_start
from confucius.host.store.variables import for_agent
from confucius.host.tasks.sealing import seal
from confucius.settings import Settings
from confucius.tools.remote import WorkbenchLost

_OUTPUT_LIMIT = 12_000
_CPUS = 2.0


@dataclass(frozen=True)
class DockerSidecarManager:
    """`base_image` stands in for the task's own image. `memory` is in gigabytes, and `cpus` in cores.

    A limit left at 0 is the rollout's, or where that has none, 8 GB and 2 cores.
    """

    base_image: str | None = None
    memory: float = 0.0
    cpus: float = 0.0

    def __post_init__(self) -> None:
        for name, value in {"memory": self.memory, "cpus": self.cpus}.items():
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise SetupError(f"A sidecar's {name} cannot be {value!r}. Give a number, 0 or more.")

    def run(
        self,
        spec: RolloutSpec,
        patch: str,
        commands: list[str],
        cancellation: Cancellation | None = None,
        extras: str = "",
    ) -> Answered:
        """Applies `patch` and `extras` in a new container, and runs each command at the repository's root.

        The commands get the same shell and environment as a role's. A fault that is not theirs is raised.
        """
        with (
            self._container(spec) as container,
            (cancellation or Cancellation()).calling(container.stream.close),
        ):
            container.stream.deadline = (
                time.monotonic() + spec.settings.timeout if spec.settings.timeout else None
            )
            return _attempt(container, patch, extras, commands)

    def _container(self, spec: RolloutSpec) -> AbstractContextManager[Box]:
        settings, limits = spec.settings, spec.limits
        own = Settings(repo=spec.repo or settings.repo, tools=["bash"], output_limit=_OUTPUT_LIMIT)
        own = replace(own, command_timeout=settings.command_timeout)
        variables = {**for_agent(spec.environment), **own.as_environment()}
        memory = int(self.memory * (1 << 30)) or limits.memory or Limits.memory
        offline = Limits(memory, self.cpus or limits.cpus or _CPUS, limits.pids or Limits.pids, network=False)
        sealed = seal(spec.engine, spec.image, own.repo, spec.workspace, spec.labels, spec.start)
        box = tools_box(
            spec.engine,
            sealed.image,
            spec.workspace,
            variables,
            limits=offline,
            labels=spec.labels,
            user=spec.user,
        )
        return at_start(spec.engine, box, sealed, spec.start, own.repo, spec.workspace)


def _attempt(container: Box, patch: str, extras: str, commands: list[str]) -> Answered:
    workbench = workbench_in(container)
    checks: list[Check] = []
    running = ""
    try:
        repo = shlex.quote(workbench.open().repo or ".")
        try:
            workbench.replay(Changes(0, patch), recorded=False)
        except SetupError as error:
            return Answered(status="finished", reason="does_not_apply", detail=str(error))
        if extras:
            workbench.restore_extras(extras)
        for running in commands:
            script = f"(cd {repo} && eval {shlex.quote(running)})"
            result = workbench.call(ToolCall("", "bash", {"command": script}))
            checks.append(Check(running, None if result.is_error else result.exit_code, result.output))
    except WorkbenchLost as error:
        if isinstance(error.__cause__, TimeoutError):
            return Answered(
                status="limit", reason="timeout", detail="The tests ran out of time.", checks=checks
            )
        if container.stream.closed or container.was_signalled():
            raise InfrastructureError("The sidecar was stopped from outside.") from error
        container.kill()
        container.wait()  # some engines tell of memory only then
        memory = container.state().oom_killed
        if not running:
            cause = "it ran out of memory" if memory else container.stream.errors.text().strip() or error
            raise (SetupError if memory else InfrastructureError)(
                f"The sidecar did not start: {cause}"
            ) from error
        # Ending the container must not be a way round a rejection.
        checks.append(
            Check(running, None, "It reached the memory limit." if memory else "It ended its container.")
        )
    return Answered(status="finished", reason="done", checks=checks)
