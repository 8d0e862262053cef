"""How a batch is run, as opposed to how its agent behaves, which `Settings` says."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from confucius.errors import SetupError

# These can change a score, so a run keeps the values it began with.
_SANDBOX = ("network", "agent_outside", "memory", "cpus", "pids", "grade_in", "history")
_CHOICES = {
    "grade_in": ("fresh", "place"),
    "history": ("earlier", "none", "all"),
    "grade_network": ("auto", "on", "off"),
}


@dataclass(frozen=True)
class Options:
    """`docs/reference.md` explains each."""

    rollouts: int = 1
    # 0: as many as the machine has cores.
    workers: int = 0
    # USD for the whole run, earlier launches included. 0: no limit.
    budget: float = 0.0
    agent: str = "single"
    grade: bool = True
    # A Python file that defines `reward`, and the seconds that one call may take. 0: no limit.
    reward: str = ""
    reward_timeout: float = 900.0

    network: bool = False
    agent_outside: bool = False
    keep: bool = False
    # Gigabytes, cores and processes a container. None: what the task asks for, else the default. 0: no limit.
    memory: float | None = None
    cpus: float | None = None
    pids: int | None = None
    grade_timeout: float | None = None
    grade_network: str = "auto"
    # Each in place of every task's own, unless empty.
    grade_in: str = ""
    history: str = ""
    # The names of this machine's variables that tasks may take.
    pass_env: Sequence[str] = ()

    attempts: int = 3
    retry_wait: float = 5.0
    mirror: str = ""
    # Gigabytes that must stay free where the engine keeps its images. 0: no check.
    min_free_disk: float = 2.0
    drop_images: bool = False
    # The address of a Ray cluster to run on, in place of this machine.
    ray: str = ""
    # Empty: the first that answers.
    engine: str = ""

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            least = 1 if key in ("rollouts", "attempts") else 0
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise SetupError(f"--{key.replace('_', '-')} cannot be {value}. Give {least} or more.")
        given = [self.pass_env] if isinstance(self.pass_env, str) else self.pass_env
        if isinstance(given, Mapping) or not all(isinstance(each, str) and "=" not in each for each in given):
            raise SetupError("--pass-env takes names, and no values. Set the variable, and give its name.")
        names = tuple(name for each in given for name in each.replace(",", " ").split())
        object.__setattr__(self, "pass_env", names)
        choices = dict(_CHOICES)
        if self.engine:  # loaded only now, to keep `--help` quick
            from confucius.host.engines.choice import ENGINES

            choices["engine"] = ENGINES
        for key, words in choices.items():
            if (value := getattr(self, key)) not in ("", *words):
                raise SetupError(
                    f"--{key.replace('_', '-')} cannot be {value!r}. Use one of: {', '.join(words)}."
                )

    @property
    def concurrency(self) -> int:
        """The most rollouts at a time. A cluster's nodes also set limits of their own."""
        return self.workers or (sys.maxsize if self.ray else os.cpu_count() or 1)

    @property
    def sandbox(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _SANDBOX}
