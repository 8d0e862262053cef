"""Running a task's services beside a box, in the order that they ask for."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine, Limits
from confucius.host.engines.janitor import on_duty
from confucius.host.engines.mounts import move_bundle_aside
from confucius.host.store.compose import MAIN, Compose, Condition, Service
from confucius.host.store.task import TaskStart
from confucius.host.tasks.compose.member import Check, Member, command_of, health_of
from confucius.host.tasks.compose.wiring import Site

SERVICE_LABEL = "confucius.service"
_UP_WITHIN = 1800.0


@contextmanager
def with_services(
    engine: Engine, box: Box, start: TaskStart, cancellation: Cancellation | None = None
) -> Iterator[Box]:
    """Enters the box, and brings up its services. Any that wait for its own programs are left to `finish`."""
    with ExitStack() as stack:
        if not (start.compose.services or start.network_varies):
            yield stack.enter_context(box)
            return
        janitor = stack.enter_context(on_duty(engine.name))
        box.labels = {**(box.labels or {}), **janitor.labels}
        box.environment = {**start.compose.main.env, **(box.environment or {})}
        box.workdir = box.workdir or start.compose.main.workdir
        box.limits = replace(box.limits, pids=start.compose.main.pids or box.limits.pids)
        if start.compose.displaces_bundle:
            move_bundle_aside(box)
        site = Site(engine, box, start.compose, start.network_varies, stack, janitor.folder)
        site.place(MAIN, box)
        stack.enter_context(box)
        box.services = group = _Group(engine, box, start.compose, site, stack, cancellation or Cancellation())
        group.bring_up(with_main=not start.services)
        yield box


def finish(box: Box, **how: Any) -> None:
    """Once the box's own programs have started: returns when all is up. `how` is for its health check's `exec`."""
    if isinstance(box.services, _Group):
        box.services.check_main(how)
        box.services.bring_up(with_main=True)


def fetch(engine: Engine, service: Service, compose: Compose) -> None:
    if (build := service.build).context:
        engine.build(Path(compose.folder, build.context), service.image, build.recipe)
    else:
        engine.pull(service.image)


class _Group(dict[str, Box]):
    """The boxes of the services that have been started, by name."""

    def __init__(
        self,
        engine: Engine,
        main: Box,
        compose: Compose,
        site: Site,
        stack: ExitStack,
        cancellation: Cancellation,
    ) -> None:
        self._engine, self._main, self._compose, self._site = engine, main, compose, site
        self._stack, self._cancellation = stack, cancellation
        self._members: dict[str, Member] = {}
        self._main_check: Check | None = None

    def check_main(self, how: Mapping[str, Any]) -> None:
        if self._compose.main.health.test:
            health = health_of(self._compose.main, self._engine.required(self._main.image))
            self._main_check = Check(MAIN, self._main, health, how) if health.test else None

    def bring_up(self, with_main: bool) -> None:
        services, deadline, pause = self._compose.services, time.monotonic() + _UP_WITHIN, 0.02
        due = [name for name in services if name != MAIN and (with_main or not self._waits_for_main(name))]
        # The others may need the box's own programs to become healthy.
        awaited: dict[str, Condition | None] = {
            **dict.fromkeys([*due, MAIN] * with_main),
            **self._compose.main.after,
        }
        while True:
            for name in due:
                if name not in self and all(self._is(*need) for need in services[name].after.items()):
                    self._start(name, services[name])
            late = [name for name in due if name not in self]
            if not (
                late := late + [name for name, condition in awaited.items() if not self._is(name, condition)]
            ):
                return
            if time.monotonic() > deadline:
                raise InfrastructureError(f"The service {late[0]} was not up after {_UP_WITHIN:g} s.")
            self._cancellation.wait(pause := min(1.3 * pause, 0.5))
            self._cancellation.check()
            if pause == 0.5 and not self._main.state().running:
                raise InfrastructureError("The container stopped while its services were starting.")

    def _waits_for_main(self, name: str) -> bool:
        return name == MAIN or any(map(self._waits_for_main, self._compose.services[name].after))

    def _is(self, name: str, condition: Condition | None) -> bool:
        if name == MAIN:
            return condition == "started" or not self._main_check or self._main_check.has_passed()
        return name in self._members and self._members[name].is_(condition)

    def _start(self, name: str, service: Service) -> None:
        fetch(self._engine, service, self._compose)
        main, image = self._main, self._engine.required(service.image)
        if not (command := command_of(service, image)):
            raise SetupError(f"The service {name} has no command, nor has its image. Give it one.")
        memory = service.memory or (main.limits.memory and max(main.limits.memory, Limits.memory))
        box = self._engine.box(
            service.image,
            command,
            limits=replace(
                main.limits, memory=memory, cpus=service.cpus, pids=service.pids or main.limits.pids
            ),
            labels={**(main.labels or {}), SERVICE_LABEL: name},
            environment=service.env,
            user=service.user,
            workdir=service.workdir,
            judged=main.judged,
        )
        self._site.place(name, box)
        self._members[name] = self._stack.enter_context(Member(name, service, box, image))
        self[name] = box
