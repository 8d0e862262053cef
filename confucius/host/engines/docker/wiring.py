"""Docker's networks and volumes."""

import logging
import os
import re
import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Network
from pathlib import Path

from docker.errors import APIError, NotFound

from confucius.host.engines.box import as_roots
from confucius.host.engines.docker.client import DOCKER, Connection
from confucius.host.engines.docker.pulling import local_name
from confucius.host.engines.wiring import Network, Volume, any_subnet

log = logging.getLogger(__name__)

MANAGED = "confucius.managed"
_TAKEN = re.compile("overlap|already used")
_TRIES = 100


class DockerNetwork(Network):
    """A network cannot gain or lose its way out. So where that changes, members join and leave a second one."""

    api = DOCKER
    _second = ""

    @property
    def has_own_exit(self) -> bool:
        return self.outside == "always" and not _users_network()

    def exit(self) -> str:
        """The name of the network that a member joins to reach the outside."""
        if not (self._second or _users_network()):
            self._second = f"{self.name}-out"
            self._create_anywhere(self._second, internal=False)
        return self._second or _users_network()

    def _make(self) -> None:
        self.subnet = self._create_anywhere(self.name, internal=not self.has_own_exit)

    def remove(self) -> None:
        for name in filter(None, (self.name, self._second)):
            with self.api.errors(f"remove the network {name}"), suppress(NotFound):
                self.api.client().remove_network(name)

    def _create_anywhere(self, name: str, internal: bool) -> IPv4Network:
        with self.api.errors("make a network"):
            for _ in range(_TRIES):
                try:
                    self._create(name, subnet := any_subnet(), internal)
                    return subnet
                except APIError as error:
                    if not _TAKEN.search(str(error.explanation)):
                        raise
            raise OSError("too many of its networks have addresses in 198.18.0.0/15")

    def _create(self, name: str, subnet: IPv4Network, internal: bool) -> None:
        self.api.client().create_network(
            name,
            driver="bridge",
            # Without an address on the bridge, this machine cannot be reached through it.
            options={"com.docker.network.bridge.inhibit_ipv4": "true"} if internal else None,
            ipam={"Driver": "default", "Config": [{"Subnet": str(subnet), "Gateway": str(subnet[1])}]},
            internal=internal,
            labels={**self.labels, MANAGED: "1"},
        )


class DockerVolume(Volume):
    api = DOCKER

    def _make(self) -> None:
        with self.api.errors("make a volume"):
            self.api.client().create_volume(self.name, labels={**self.labels, MANAGED: "1"})
            if self.seed:
                self._fill(self.seed)

    def remove(self) -> None:
        with self.api.errors(f"remove the volume {self.name}"), suppress(NotFound):
            self.api.client().remove_volume(self.name)

    def _fill(self, seed: Path) -> None:
        """Through a container that never starts."""
        api = self.api.client()
        config = {
            "Image": local_name(self.image),
            "Entrypoint": ["none"],
            "Labels": {**self.labels, MANAGED: "1"},
            "HostConfig": {"Binds": [f"{self.name}:/.seed:nocopy"], "NetworkMode": "none"},
        }
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(seed, ".", filter=lambda entry: None if entry.isdev() else as_roots(entry))
            archive.seek(0)
            api.create_container_from_config(config, self.name)
            try:
                api.put_archive(self.name, "/.seed", archive)
            finally:
                api.remove_container(self.name, v=True)


def reap(api: Connection, labels: Mapping[str, str]) -> None:
    """Removes the networks and volumes with these labels, apart from any that is in use."""
    filters = {"label": [f"{key}={value}" for key, value in {**labels, MANAGED: "1"}.items()]}
    with api.errors("list networks and volumes"):
        client = api.client()
        for remove, found in (
            (client.remove_network, client.networks(filters=filters)),
            (client.remove_volume, client.volumes(filters=filters)["Volumes"]),
        ):
            # Podman takes any one of the labels for a match.
            for each in found or ():
                if labels.items() <= (each["Labels"] or {}).items():
                    with suppress(APIError):
                        remove(each["Name"])


def _users_network() -> str:
    """The one that CONFUCIUS_DOCKER_NETWORK names, if a container can join it beside another."""
    if (name := os.environ.get("CONFUCIUS_DOCKER_NETWORK", "")) == "host":
        _say_that_host_is_not_used()
    return "" if name in ("default", "host", "pasta", "slirp4netns") else name


@cache
def _say_that_host_is_not_used() -> None:
    log.warning(
        "A task with services, or whose network changes, cannot use the host's network. "
        "It reaches the outside through a bridge of its own."
    )
