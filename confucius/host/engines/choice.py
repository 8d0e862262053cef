"""Choosing an engine. A command does so once, and passes it on."""

import os
import resource
import shutil
from contextlib import suppress
from functools import cache
from importlib import import_module

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.base import Engine

# In the order in which they are tried. Each is the class of that name in `<name>/engine.py`.
ENGINES = ("docker", "podman", "apptainer")
DOCKER_SOCKET = "/var/run/docker.sock"


def choose(name: str = "", preferred: str = "") -> Engine:
    """The one that `name` or CONFUCIUS_ENGINE names. Otherwise the first that answers, starting with `preferred`.

    On a machine with none it is Apptainer, which installs itself at its first `ping`.
    """
    name = name or os.environ.get("CONFUCIUS_ENGINE", "")
    return _named(name) if name else _first_that_answers(preferred, os.environ.get("DOCKER_HOST"))


@cache
def _named(name: str) -> Engine:
    if name not in ENGINES:
        raise SetupError(f"--engine cannot be {name!r}. Use one of: {', '.join(ENGINES)}.")
    # The usual soft limit of 1024 open files is used up by some 200 rollouts.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
    made: Engine = getattr(import_module(f"{__package__}.{name}.engine"), name.title())()
    return made


@cache
def _first_that_answers(preferred: str, docker_host: str | None) -> Engine:
    """The answer is kept for as long as `docker_host` stays the same. Nothing is installed before a `ping`."""
    from confucius.host.engines.apptainer import machine, pinned

    # The pinned one isolates less, so having used it once must not make it stand in for a stopped Docker.
    has_apptainer = not pinned.is_needed() or (preferred == "apptainer" and pinned.prefix().is_dir())
    reasons = {}
    for name in sorted(ENGINES, key=lambda name: name != preferred):
        try:
            if name != "apptainer" or has_apptainer:
                _named(name).ping()
                return _named(name)
        except (SetupError, InfrastructureError) as error:
            reasons[name] = str(error)
    if has_apptainer:
        raise SetupError(f"No container engine answers. {' '.join(reasons.values())}")
    if stopped := [reasons[name] for name in _installed()]:
        raise SetupError(
            f"{' '.join(stopped)} Or add --engine apptainer: it needs no root and Confucius installs it, "
            "but it isolates less."
        )
    try:
        machine.refuse_unfit()
    except SetupError as error:
        raise SetupError(f"This machine has no Docker or Podman. {error}") from None
    return _named("apptainer")


def _installed() -> list[str]:
    """Which of Docker and Podman this machine has, running or not. A lone `docker` client is no engine."""
    from confucius.host.engines.docker.client import is_configured

    docker = is_configured() or os.path.lexists(DOCKER_SOCKET) or shutil.which("dockerd")
    return [name for name, found in (("docker", docker), ("podman", shutil.which("podman"))) if found]
