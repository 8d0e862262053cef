"""A task's services, as a run folder stores them."""

from dataclasses import dataclass, field
from typing import Literal

from confucius.host.engines.base import Recipe
from confucius.host.engines.mounts import DATA

MAIN = "main"  # the agent's container, or the one that the tests run in
Condition = Literal["started", "healthy", "completed_successfully"]
Restart = Literal["no", "always", "on-failure"]
# Text is split into words only once it has the host's variables. None: the image's.
Command = tuple[str, ...] | str | None


@dataclass(frozen=True)
class Health:
    """In seconds. What is 0 or empty is left to the image."""

    test: tuple[str, ...] = ()  # as Docker writes it: CMD, CMD-SHELL or NONE comes first
    interval: float = 0.0
    timeout: float = 0.0
    start_period: float = 0.0
    start_interval: float = 0.0
    retries: int = 0


@dataclass(frozen=True)
class Build:
    context: str = ""  # from `Compose.folder`. Empty if the image is not built
    dockerfile: str = "Dockerfile"  # from the context
    target: str = ""
    args: dict[str, str] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.dockerfile, self.target, self.args)


@dataclass(frozen=True)
class Mounted:
    # A "volume" starts as the image has it, and a "path" as it is in `Compose.folder`.
    kind: Literal["volume", "path", "empty"]
    source: str
    target: str
    writable: bool = True


@dataclass(frozen=True)
class Service:
    image: str = ""
    build: Build = field(default_factory=Build)
    entrypoint: Command = None
    command: Command = None
    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    workdir: str = ""
    health: Health = Health()
    after: dict[str, Condition] = field(default_factory=dict)
    restart: Restart = "no"
    most_restarts: int = 0  # 0: no limit
    mounts: tuple[Mounted, ...] = ()
    tmpfs: tuple[str, ...] = ()
    # Those that it is on, each with its other names there.
    networks: dict[str, tuple[str, ...]] = field(default_factory=lambda: {"default": ()})
    hostname: str = ""
    hosts: dict[str, str] = field(default_factory=dict)
    listens: bool = False  # whether it names a port
    memory: int = 0
    shm: int = 0
    cpus: float = 0.0
    pids: int = 0


@dataclass(frozen=True)
class Compose:
    services: dict[str, Service] = field(default_factory=dict)  # MAIN is among them, unless there are none
    closed: tuple[str, ...] = ()  # the networks that never have a way out
    files: str = ""  # a digest of what is mounted from `folder`
    folder: str = field(default="", compare=False, repr=False)

    @property
    def main(self) -> Service:
        return self.services.get(MAIN) or Service()

    @property
    def others(self) -> dict[str, Service]:
        return {name: each for name, each in self.services.items() if name != MAIN}

    @property
    def displaces_bundle(self) -> bool:
        return DATA in (*(each.target for each in self.main.mounts), *self.main.tmpfs)

    @property
    def paths(self) -> list[str]:
        """What it needs of `folder`."""
        mounted = (one.source for each in self.services.values() for one in each.mounts if one.kind == "path")
        return sorted({*mounted, *(each.build.context for each in self.services.values())} - {""})
