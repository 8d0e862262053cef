"""A container for Python programs: a stateful shell, with snapshots."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Changes, Result, ToolCall
from confucius.host.bundle import ensure_bundle
from confucius.host.engines import Engine, Limits, choose
from confucius.host.rollout.outside import tools_box, workbench_in
from confucius.host.store import variables
from confucius.host.store.task import Grading, Task, TaskStart
from confucius.host.tasks.compose.reading import read_services
from confucius.host.tasks.compose.running import with_services
from confucius.tools.remote import WorkbenchLost


@dataclass(frozen=True)
class Snapshot:
    """Lasts until the sandbox that made it is closed."""

    image: str
    shell: Mapping[str, str]


class Sandbox:
    """A running container of `image`, offline unless `limits` says otherwise. Use it in a `with` block.

    It serves one thread at a time. `workspace` is a built bundle; by default one is built and cached.
    `engine` is as --engine. `services` is as in a Compose file. They live until it is closed or restored.
    """

    def __init__(
        self,
        image: str,
        *,
        limits: Limits | None = None,
        workdir: str | None = None,
        environment: Mapping[str, str] | None = None,
        workspace: Path | str | None = None,
        engine: str = "",
        services: Mapping[str, Any] | None = None,
    ) -> None:
        self._start_with = _with_services(services or {})
        self._workspace = Path(workspace or ensure_bundle())
        self._how = {"limits": limits or Limits(), "workdir": workdir, "judged": False}
        self._environment = {**(environment or {}), "CONFUCIUS_REPO": "none"}
        self._shell: Mapping[str, str] = {}
        self._engine, both = choose(engine), ExitStack()
        self._snapshots, self._running = both.enter_context(ExitStack()), both.enter_context(ExitStack())
        self._finalizer = weakref.finalize(self, both.close)
        try:
            self._engine.pull(image)
            self._start(Snapshot(image, {}))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, command: str, timeout: float | None = None) -> Result:
        """Runs it as the agent's `bash` tool would: the directory, variables and functions carry over."""
        self._check_open()
        arguments = {"command": command} | ({"timeout": timeout} if timeout else {})
        return self._workbench.call(ToolCall("", "bash", arguments))

    def snapshot(self) -> Snapshot:
        """Saves every file outside a volume, and the shell's state. Running processes are not saved."""
        self._check_open()
        self._shell = {**self._shell, **self._workbench.record(0).shell}
        image = self._container.snapshot()
        self._snapshots.callback(_drop, self._engine, image)
        return Snapshot(image, self._shell)

    def restore(self, snapshot: Snapshot) -> None:
        """Goes on in a new container, as things were at `snapshot`. It also revives a dead sandbox."""
        self._check_open()
        self._engine.required(snapshot.image)
        self._running.close()
        self._start(snapshot)

    def close(self) -> None:
        """Removes the container and its snapshots."""
        self._finalizer()

    def _start(self, origin: Snapshot) -> None:
        self._container = container = tools_box(
            self._engine, origin.image, self._workspace, self._environment, **self._how
        )
        self._running.enter_context(with_services(self._engine, container, self._start_with))
        self._workbench, self._shell = workbench_in(container), origin.shell
        try:
            self._workbench.open()
        except WorkbenchLost as error:
            cause = container.stream.errors.text().strip() or str(error)
            raise SetupError(f"The sandbox did not start in {origin.image}: {cause}") from error
        if origin.shell:
            self._workbench.replay(Changes(0, shell=dict(origin.shell)))

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise SetupError("This sandbox is closed. Make a new one.")


def _with_services(services: Mapping[str, Any]) -> TaskStart:
    start = TaskStart(compose=read_services(services, "Sandbox")) if services else TaskStart()
    for name in variables.required(task := Task("", "", "", Grading(""), start=start)):
        raise SetupError(f"A sandbox's services get no variable of the host. Write the value of {name}.")
    return variables.with_values(task, {}).start


def _drop(engine: Engine, image: str) -> None:
    with suppress(InfrastructureError):
        engine.drop(image)
