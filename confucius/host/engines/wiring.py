"""What boxes can share: networks and volumes. Each is made on entering a `with` block and removed on leaving it."""

import random
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from pathlib import Path
from typing import Literal, NamedTuple, Self

from confucius.errors import InfrastructureError

# Set aside for tests, so no site routes it. Docker's own pools run out after some thirty networks.
_ADDRESSES, _HOST_BITS = IPv4Network("198.18.0.0/15"), 5
MOST_MEMBERS = 2**_HOST_BITS - 3


def any_subnet() -> IPv4Network:
    first = _ADDRESSES[random.SystemRandom().randrange(0, _ADDRESSES.num_addresses, 2**_HOST_BITS)]
    return IPv4Network((first, 32 - _HOST_BITS))


@dataclass(eq=False)
class Shared(ABC):
    labels: Mapping[str, str]
    name: str = field(default_factory=lambda: f"confucius-{secrets.token_hex(8)}", kw_only=True)

    def __enter__(self) -> Self:
        try:
            self._make()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(InfrastructureError):  # `reap` gets what is left
            self.remove()

    @abstractmethod
    def _make(self) -> None: ...

    @abstractmethod
    def remove(self) -> None:
        """Does nothing if it is gone."""


@dataclass(eq=False)
class Network(Shared):
    """Its members reach each other. Nothing else reaches them."""

    # Whether they reach the outside. "sometimes" is while a member's `limits.network` says so.
    outside: Literal["never", "always", "sometimes"] = "never"
    subnet: IPv4Network = field(default_factory=any_subnet, init=False)

    def address(self, member: int) -> str:
        return str(self.subnet[2 + member])  # the first two are the network's and its gateway's


@dataclass(eq=False)
class Volume(Shared):
    """A folder that starts as a copy of `seed`. With none, it starts as what its first box's image has there."""

    seed: Path | None = None
    image: str = ""  # any that is on this machine, for an engine that can only copy into a container


class Link(NamedTuple):
    network: Network
    address: str
    names: tuple[str, ...]


class Share(NamedTuple):
    source: Volume | Path
    target: str
    writable: bool

    @property
    def starts_as_the_images(self) -> bool:
        return isinstance(self.source, Volume) and not self.source.seed


@dataclass(frozen=True)
class Wiring:
    """A box's place among others. With `links`, it has no other network."""

    links: Sequence[Link] = ()
    hosts: Sequence[tuple[str, str]] = ()  # a name, and its address
    hostname: str = ""
    shares: Sequence[Share] = ()
    tmpfs: Sequence[str] = ()
    shm: int = 0  # the bytes of /dev/shm, where the engine would allow fewer
    varies: bool = False  # whether `set_network` may be called

    @property
    def way_out(self) -> Network | None:
        return next((link.network for link in self.links if link.network.outside != "never"), None)
