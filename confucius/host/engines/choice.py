"""Choosing an engine. A command does so once, and passes it on."""

import os
import resource
from contextlib import suppress
from functools import cache
from importlib import import_module

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.base import Engine

# In the order in which they are tried. Each is the class of that name in `<name>/engine.py`.
ENGINES = ("docker", "podman", "apptainer")


def choose(name: str = "", preferred: str = "") -> Engine:
    """The one that `name` or CONFUCIUS_ENGINE names. Otherwise the first that answers, starting with `preferred`."""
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
    """The answer is kept for as long as `docker_host` stays the same."""
    reasons = []
    for name in sorted(ENGINES, key=lambda name: name != preferred):
        try:
            _named(name).ping()
        except (SetupError, InfrastructureError) as error:
            reasons.append(str(error))
        else:
            return _named(name)
    raise SetupError(f"No container engine answers, and any one of three will do. {' '.join(reasons)}")
