"""One service's container: starting it, restarting it, and telling when it is up."""

import re
import shlex
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Image
from confucius.host.engines.stream import Clipped
from confucius.host.store.compose import Command, Condition, Health, Service
from confucius.host.store.variables import masked
from confucius.host.threads import in_background
from confucius.text import printable

_DOCKERS = Health(interval=30.0, timeout=30.0, start_interval=5.0, retries=3)
# A file's own patience was set for one task on an idle machine.
LEAST_PATIENCE = 60.0
# With no health check, a service has until it listens: this long if it names a port, and otherwise a moment.
_TO_LISTEN, _MOMENT = 30.0, 2.0
_KILLED = 137
# In /proc/net/tcp, a socket that listens, unless it is that of Docker's name server.
_LISTENING = re.compile(r"^ *\d+: (?!0B00007F:)\S+ \S+ 0A ", re.M)


def words(command: Command) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(command or ())


def command_of(service: Service, image: Image) -> list[str]:
    """An entry point of its own sets the image's command aside too."""
    if service.entrypoint is not None:
        return [*words(service.entrypoint), *words(service.command)]
    return [
        *image.entrypoint,
        *words(image.config.get("Cmd") if service.command is None else service.command),
    ]


def health_of(service: Service, image: Image) -> Health:
    theirs = image.config.get("Healthcheck") or {}
    values: dict[str, Any] = {}
    for name, default in vars(_DOCKERS).items():
        given = theirs.get(name.title().replace("_", ""))
        given = given / 1e9 if given and isinstance(default, float) else given
        values[name] = getattr(service.health, name) or given or default
    return replace(Health(**values), test=() if "NONE" in values["test"][:1] else tuple(values["test"]))


class Check:
    """A health check, run when Docker would run it. Asked sooner, a database that is still being set up says yes."""

    def __init__(self, name: str, box: Box, health: Health, how: Mapping[str, Any] | None = None) -> None:
        self._name, self._box, self._health, self._how = name, box, health, how
        self._began, self._failures, self._passed = time.monotonic(), 0, False
        self._due = self._next()

    def has_passed(self) -> bool:
        if self._passed or time.monotonic() < self._due:
            return self._passed
        form, *command = self._health.test
        command = ["/bin/sh", "-c", *command] if form == "CMD-SHELL" else command
        try:
            if self._how:
                done = self._box.exec(command, timeout=self._health.timeout, **self._how)
            else:
                done = self._box.probe(command, self._health.timeout)
            self._passed, said = done.exit_code == 0, done.output
        except InfrastructureError as error:  # it may be between two starts
            said = str(error)
        waited = time.monotonic() - self._began
        self._failures += waited >= self._health.start_period
        if not self._passed and self._failures >= self._health.retries and waited >= LEAST_PATIENCE:
            raise InfrastructureError(
                f"The service {self._name} never passed its health check: {_last_words(said, self._box)}."
            )
        self._due = self._next()
        return self._passed

    def _next(self) -> float:
        is_early = time.monotonic() - self._began < self._health.start_period
        return time.monotonic() + min(self._health.interval, self._health.start_interval if is_early else 1e9)


class Member:
    """Runs from entering a `with` block until leaving it."""

    def __init__(self, name: str, service: Service, box: Box, image: Image) -> None:
        self.name, self._service, self._box = name, service, box
        self._health = health_of(service, image)
        self._patience = _TO_LISTEN if service.listens or image.config.get("ExposedPorts") else _MOMENT
        self._output, self._restarts = Clipped(4000), 0
        self._lock, self._leaving = threading.Lock(), threading.Event()
        self._listens = False

    def __enter__(self) -> Self:
        try:
            self._box.__enter__()
        except (SetupError, InfrastructureError) as error:
            raise type(error)(f"The service {self.name} did not start. {error}") from error
        self._began, self._check = time.monotonic(), Check(self.name, self._box, self._health)
        self._end = in_background(self._run)
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        """Tests that lost a service through no doing of the agent's say nothing about its work."""
        with self._lock:
            self._leaving.set()
        try:
            if not kind and (self._end.done() or not self._box.state().running):
                self._end.result()
        finally:
            self._box.__exit__(kind, *details)

    def is_(self, condition: Condition | None) -> bool:
        """Raises if it never will be. None asks whether it is as ready as it will get."""
        if self._end.done():
            if code := self._end.result():
                raise self._failure(f"exited {code}")
            if condition == "healthy":
                raise self._failure("ended before it was healthy")
            return True
        if self._restarts and time.monotonic() - self._began > 5 * LEAST_PATIENCE:
            raise self._failure("keeps ending")
        if condition == "started":
            return True
        if condition == "completed_successfully":
            return False
        if self._health.test:
            return self._check.has_passed()
        if condition == "healthy":
            raise SetupError(
                f"The service {self.name} is to be healthy, and has no healthcheck. Give it one."
            )
        return self._has_settled()

    def _has_settled(self) -> bool:
        if not self._listens:
            with suppress(InfrastructureError):  # it has just ended
                tables = self._box.probe(["cat", "/proc/net/tcp", "/proc/net/tcp6"], _TO_LISTEN)
                self._listens = bool(_LISTENING.search(tables.output))
                if "local_address" not in tables.output and tables.exit_code:  # the image has no `cat`
                    self._patience = min(self._patience, 2 * _MOMENT)
        return self._listens or (
            time.monotonic() - self._began > self._patience and self._box.state().running
        )

    def _run(self) -> int:
        """Its exit status, once it has ended for good. It raises if that was the doing of no program in the task."""
        box, service = self._box, self._service
        while True:
            with suppress(OSError, ValueError):  # the stream is closed under it
                box.stream.drain(self._output)
            if box.stream.closed:
                return 0
            self._output.add(box.stream.errors.text().encode())
            code = box.wait()
            # Asked at once, since an engine soon forgets. It never knows of a kill by the host, as for lack of memory.
            if box.was_signalled() or (code == _KILLED and not box.state().oom_killed):
                raise InfrastructureError(f"The service {self.name} was stopped from outside.")
            again = service.restart == "always" or (service.restart == "on-failure" and code)
            if not again or 0 < service.most_restarts <= self._restarts:
                return code
            self._leaving.wait(min(0.1 * 2 ** min(self._restarts, 10), 5))
            with self._lock:
                if self._leaving.is_set():
                    return code
                self._restarts += 1
                box.restart()

    def _failure(self, what: str) -> SetupError:
        said = _last_words(self._output.text(), self._box)
        return SetupError(f"The service {self.name} {what}: {said}. Correct the task or that image.")


def _last_words(output: str, box: Box) -> str:
    words = masked(output, box.environment or {}).split()
    return printable(" ".join(words[-80:])[-1000:]).rstrip(".:") or "it said nothing"
