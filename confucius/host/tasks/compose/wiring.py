"""The networks and volumes of one box and its services, and each one's place among them."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines import Box, Engine
from confucius.host.engines.wiring import Link, Network, Share, Volume, Wiring
from confucius.host.store.compose import MAIN, Compose, Mounted, Service


class Site:
    """`stack` removes all that it makes. Copies of single files go in the folder `scratch`."""

    def __init__(
        self, engine: Engine, main: Box, compose: Compose, varies: bool, stack: ExitStack, scratch: Path
    ) -> None:
        self._engine, self._main, self._compose, self._varies = engine, main, compose, varies
        self._stack, self._scratch = stack, scratch
        self._members = {MAIN: compose.main, **compose.others}
        self._networks: dict[str, Network] = {}
        self._sources: dict[tuple[str, str], Volume | Path] = {}

    def place(self, name: str, box: Box) -> None:
        service = self._members[name]
        links = self._links(name)
        hosts = dict(service.hosts)
        for link in (link for other in self._members for link in self._links(other).values()):
            if any(link.network is own.network for own in links.values()):
                hosts = dict.fromkeys(link.names, link.address) | hosts
        hostname = service.hostname or ("" if name == MAIN else re.sub(r"[\W_]", "-", name).strip("-")[:63])
        if hostname:
            hosts.setdefault(hostname, next(iter(links.values())).address)
        box.wiring = Wiring(
            list(links.values()),
            list(hosts.items()),
            hostname,
            [Share(self._source(each), each.target, each.writable) for each in service.mounts],
            service.tmpfs,
            service.shm,
            self._varies,
        )
        box.mounts = [each for each in box.mounts if each.target != "/etc/hosts"]

    def _links(self, name: str) -> Mapping[str, Link]:
        """One that is on no network gets a closed one of its own."""
        number, links = list(self._members).index(name), {}
        for key, aliases in (self._members[name].networks or {f"\0{name}": ()}).items():
            if key not in self._networks:
                self._networks[key] = self._network(key.startswith("\0") or key in self._compose.closed)
            links[key] = Link(self._networks[key], self._networks[key].address(number), (name, *aliases))
        return links

    def _network(self, is_closed: bool) -> Network:
        network = self._engine.network(self._main.labels or {})
        if not is_closed and (self._varies or self._main.limits.network):
            network.outside = "sometimes" if self._varies else "always"
        return self._stack.enter_context(network)

    def _source(self, mounted: Mounted) -> Volume | Path:
        if (key := (mounted.kind, mounted.source)) not in self._sources:
            try:
                self._sources[key] = self._new_source(mounted)
            except OSError as error:
                raise InfrastructureError(f"Cannot copy {mounted.source} for a container: {error}") from error
        return self._sources[key]

    def _new_source(self, mounted: Mounted) -> Volume | Path:
        """What anyone can write is a copy, so that the task's folder never changes."""
        seed = None
        if mounted.kind == "empty":
            (seed := self._new_folder() / "empty").mkdir()
            seed.chmod(0o777)
        elif mounted.kind == "path":
            seed = Path(self._compose.folder, mounted.source)
            if not (seed.exists() and seed.resolve().is_relative_to(Path(self._compose.folder).resolve())):
                raise SetupError(f"{seed} is gone, and the task mounts it. Put the task's folder back.")
            if not any(_needs_copy(each, mounted.source) for each in self._members.values()):
                return seed
            if seed.is_file():
                return Path(shutil.copy(seed, self._new_folder()))
        return self._stack.enter_context(self._engine.volume(self._main.labels or {}, seed, self._main.image))

    def _new_folder(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))


def _needs_copy(service: Service, source: str) -> bool:
    """A mount within another needs a place there, which the engine makes."""
    targets = [*(each.target for each in service.mounts), *service.tmpfs]
    return any(
        each.writable or any(Path(each.target) in Path(target).parents for target in targets)
        for each in service.mounts
        if (each.kind, each.source) == ("path", source)
    )
