"""What every engine does: it keeps images, and makes and finds boxes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from confucius.errors import SetupError
from confucius.host.engines.box import Box
from confucius.host.engines.disk import gigabytes
from confucius.host.engines.wiring import Network, Volume

SOURCE = "confucius.source"  # the label on an image that we derived: the id of the image it came from


class Image(NamedTuple):
    id: str
    size: int  # bytes on disk
    volumes: tuple[str, ...] = ()  # folders that a snapshot leaves out
    # How its maker meant it to run. A box has no entry point and no health check.
    workdir: str = ""
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    health: tuple[str, ...] = ()  # a command that exits 0 once it is ready
    digest: str = ""  # as repository@sha256:..., if it came from a registry
    config: Mapping[str, Any] = MappingProxyType(
        {}
    )  # as Docker has it, for its Cmd, Healthcheck and ExposedPorts


class Recipe(NamedTuple):
    """How a folder is built."""

    dockerfile: str = "Dockerfile"
    target: str = ""
    args: Mapping[str, str] = MappingProxyType({})


PLAIN = Recipe()


class Engine(ABC):
    """An engine that is absent raises SetupError, and one that fails raises InfrastructureError."""

    name: str  # as in --engine
    title: str
    box: type[Box]
    network: type[Network]
    volume: type[Volume]

    @abstractmethod
    def ping(self) -> None:
        """Raises unless the engine answers. One that Confucius can install is installed first."""

    @abstractmethod
    def describe(self) -> str:
        """Its version and machine, in a line. It raises if the engine is unfit for rollouts."""

    @abstractmethod
    def refuse_unfit(self, image: str, *, user: str = "", builds: bool = False) -> None:
        """Raises, with the fix, if it cannot run such a task. It needs no engine on this machine."""

    def why_not_build(self, dockerfile: Path, image: str) -> str:
        """What this machine's builder lacks for the Dockerfile, and the fix. Empty also if `image` is here."""
        return ""

    @abstractmethod
    def unenforced(self, image: str) -> tuple[str, ...]:
        """The fields of `Limits` that are left to a `LimitWatcher`. It may start a box of `image` to find out."""

    @abstractmethod
    def shares_sockets(self) -> bool:
        """Whether a box can reach the gateway by a mounted socket. If not, it uses its stdin and stdout."""

    @abstractmethod
    def image(self, name: str) -> Image | None:
        """None if the image is not on this machine."""

    @abstractmethod
    def image_names(self) -> list[str]:
        """Those of the images on this machine."""

    @abstractmethod
    def image_folder(self) -> Path | None:
        """The fullest place that it writes to, or None if that is on another machine or in a virtual one."""

    @abstractmethod
    def pull(self, image: str, mirror: str = "") -> bool:
        """Gets `image` unless it is here, and says whether it was not cached. `mirror` stands in for Docker Hub."""

    @abstractmethod
    def build(self, context: Path, image: str, recipe: Recipe = PLAIN) -> None:
        """Builds the Dockerfile in `context`, unless `image` exists."""

    @abstractmethod
    def drop(self, image: str) -> None:
        """Removes an image and those whose SOURCE it is, apart from any that a box is using."""

    @abstractmethod
    def find(self, labels: Mapping[str, str], running: bool | None = None) -> list[Box]:
        """The boxes that carry all these labels, whichever process made them."""

    def shared_folder(self) -> Path | None:
        """Its cache, if it has one from which `pull` can copy an image. `drop` removes an image there too."""
        return None

    def is_cached(self, image: str) -> bool:
        """Whether `pull` would need no registry."""
        return self.present(image)

    def evict(self, remade: str, image: str = "") -> bool:
        """Removes this machine's copy of `image`, or else the longest idle, and says whether there was one.

        The cache keeps it. Snapshots in the repository `remade` go with it, and any other keeps it here.
        """
        return False

    def using(self, image: str) -> AbstractContextManager[None]:
        """Meanwhile, no process evicts it."""
        return nullcontext()

    def present(self, image: str) -> bool:
        return self.image(image) is not None

    def required(self, image: str) -> Image:
        if found := self.image(image):
            return found
        raise SetupError(f"{self.title} has no image {image}. Pull or build it first.")

    def reap(self, labels: Mapping[str, str]) -> int:
        """Removes what `find` finds, and returns how many. Networks and volumes with the labels go too."""
        if not labels:
            raise ValueError("Give at least one label: with none, every run's containers would match.")
        for box in (leftovers := self.find(labels)):
            box.remove()
        self._reap_shared(labels)
        return len(leftovers)

    @abstractmethod
    def _reap_shared(self, labels: Mapping[str, str]) -> None: ...

    def _summary(self, version: str, machine: str, cores: int, memory: int) -> str:
        slow = "" if machine in ("x86_64", "amd64") else ". Task images are x86-64, so they will be emulated"
        return f"{self.title} {version} on {machine}, {cores} cores, {gigabytes(memory)} of memory{slow}"
