"""Where Podman differs from Docker."""

import json
import time
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.host.engines.box import FILE_LIMIT
from confucius.host.engines.docker.box import DockerBox
from confucius.host.engines.docker.client import CALL_TIMEOUT, Connection
from confucius.host.engines.docker.engine import Docker
from confucius.host.engines.docker.wiring import MANAGED, DockerNetwork, DockerVolume
from confucius.host.engines.podman import service

PODMAN = Connection("Podman", service.client, service.program)


class PodmanBox(DockerBox):
    api = PODMAN

    def get(self, path: str, limit: int = FILE_LIMIT) -> bytes | None:
        # It unmounts a container's files some time after the end, and a copy made just then finds none.
        for pause in (0.2, 0.8):
            if (found := super().get(path, limit)) is not None or self.state().running:
                return found
            time.sleep(pause)
        return super().get(path, limit)

    def remove(self) -> None:
        # Its forced removal sends SIGTERM, which a first process ignores, and then waits for ten seconds.
        with suppress(InfrastructureError):
            self.kill()
        super().remove()

    def was_signalled(self) -> bool:
        # Podman can end a stream of events before it has read its log, and it logs a signal only after
        # sending it. So this asks without a stream, and up to three times.
        api, query = self.api.client(), {"container": [self.name], "event": ["kill"]}
        for pause in (0, 0.2, 0.8):
            time.sleep(pause)
            with self.api.errors(f"list the events of {self.name}"):
                parameters = {"since": 1, "stream": "false", "filters": json.dumps(query)}
                answer = api.get(
                    f"{api.base_url}/v{api.api_version}/events", params=parameters, timeout=CALL_TIMEOUT
                )
                answer.raise_for_status()
            if answer.content.strip():
                return True
        return False


class PodmanNetwork(DockerNetwork):
    api = PODMAN

    def _create(self, name: str, subnet: IPv4Network, internal: bool) -> None:
        # Only its own form of the call can do without a name server, and so without an address on the bridge.
        wanted = {
            "name": name,
            "subnets": [{"subnet": str(subnet)}],
            "internal": internal,
            "dns_enabled": False,
            "options": {} if internal else {"isolate": "true"},
            "labels": {**self.labels, MANAGED: "1"},
        }
        self.api.post("/v4.0.0/libpod/networks/create", wanted)


class PodmanVolume(DockerVolume):
    api = PODMAN


class Podman(Docker):
    name, title, box, api = "podman", "Podman", PodmanBox, PODMAN
    network, volume = PodmanNetwork, PodmanVolume

    def _uses_buildkit(self, dockerfile: Path) -> bool:
        return False  # its own builder, Buildah, reads BuildKit's syntax

    def ping(self) -> None:
        with self.api.errors("answer"):
            self.api.client().ping()
