"""A task's collect commands, which turn what is running into files once the agent has ended."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine
from confucius.host.store.task import MAIN, Collect, Task
from confucius.host.tasks.formats.harbor.rules import SHELL

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collector:
    engine: Engine
    task: Task
    main: Box
    services: Mapping[str, Box]

    def box(self, service: str) -> Box:
        if service != MAIN and service not in self.services:
            raise SetupError(f"Task {self.task.id} collects from {service}, which is none of its services.")
        return self.services.get(service, self.main)

    def run_commands(self, *, in_main: bool = True, in_services: bool = True) -> None:
        """As in Harbor, one that fails only leaves its files unmade."""
        for command in sorted(self.task.grading.collect, key=lambda each: each.service != MAIN):
            if not (in_main if command.service == MAIN else in_services):
                continue
            box = self.box(command.service)
            with suppress(InfrastructureError):
                self._run(box, command)
                continue
            try:  # once more, in case the fault was the engine's
                self._run(box, command)
            except InfrastructureError:
                if not box.state().running and box.was_signalled():
                    raise  # otherwise the agent has wrecked it, which must not be a way round a zero

    def _run(self, box: Box, command: Collect) -> None:
        task, user, environment = self.task, command.user, {}
        words = ["/bin/sh", "-c", command.command]
        if command.service == MAIN:
            folder = task.repo_path if task.repo_path.startswith("/") else "."
            words = ["/bin/sh", "-c", f'cd "$1" && exec {SHELL} -c "$2"', "sh", folder, command.command]
            user, environment = user or self.engine.required(box.image).user or "0", task.env
        done = box.exec(words, timeout=command.timeout, user=user, environment=environment, output_limit=0)
        if done.exit_code != 0:
            log.debug("%s: a collect command in %s exited %s.", task.id, command.service, done.exit_code)
