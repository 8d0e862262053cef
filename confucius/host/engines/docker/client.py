"""The connection to Docker, and whose fault its errors are."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any

import docker
import requests
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, create_api_error_from_http_exception
from docker.transport import UnixHTTPAdapter
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from confucius.errors import InfrastructureError, SetupError

# Each live rollout holds a connection or two. They are opened on demand.
POOL_SIZE = 1024
# An engine that starts hundreds of containers at once answers slowly.
CALL_TIMEOUT = 300
# `requests` raises subclasses of OSError, and lets urllib3's and http.client's through while streaming.
FAILURES = (DockerException, OSError, HTTPError, HTTPException)

_clients: dict[tuple[int, str], docker.APIClient] = {}
_connecting = threading.Lock()


def client() -> Any:
    """This process's client of the engine that `docker` itself would use. Threads share it."""
    key = (os.getpid(), os.environ.get("DOCKER_HOST", ""))
    with _connecting:
        if key not in _clients:
            _clients[key] = _connect_as_configured()
        return _clients[key]


@dataclass
class Connection:
    """An engine that speaks Docker's API."""

    title: str
    client: Callable[[], Any]
    program: Callable[[], str]  # its command
    _info: dict[str, Any] | None = None

    @contextmanager
    def errors(self, action: str) -> Iterator[None]:
        """Turns any failure of the engine into an InfrastructureError: "Docker could not <action>"."""
        try:
            yield
        except FAILURES as error:
            cause = explain(error)
            if isinstance(error, requests.ConnectionError):
                cause = f"the engine does not answer ({cause})"
            raise InfrastructureError(f"{self.title} could not {action}: {cause}") from error

    def info(self) -> dict[str, Any]:
        with self.errors("describe itself"):
            self._info = self._info or dict(self.client().info())
        return self._info

    def post(self, path: str, body: Any) -> None:
        """A call that the SDK lacks. It fails as the SDK's do."""
        api = self.client()
        try:
            api.post(api.base_url + path, json=body, timeout=CALL_TIMEOUT).raise_for_status()
        except requests.HTTPError as error:
            create_api_error_from_http_exception(error)

    def has_selinux(self) -> bool:
        return any("name=selinux" in option for option in self.info().get("SecurityOptions") or ())

    def shares_our_kernel(self) -> bool:
        """Docker Desktop, gVisor and Kata give a container another."""
        plain = os.path.basename(self.info().get("DefaultRuntime", "")) in ("runc", "crun", "nvidia")
        return plain and self.info()["KernelVersion"] == os.uname().release


DOCKER = Connection("Docker", client, lambda: "docker")


def is_configured() -> bool:
    """Whether the user has said where Docker is. Docker Desktop does so by a context."""
    context = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    return bool(os.environ.get("DOCKER_HOST")) or context != "default"


def is_podman(api: Any) -> bool:
    return any("Podman" in part["Name"] for part in api.version().get("Components") or ())


def explain(error: BaseException) -> str:
    """The root cause in one line, without the layers of HTTP libraries around it."""
    if isinstance(error, APIError) and error.explanation:
        return " ".join(str(error.explanation).split())
    if cause := error.__cause__ or error.__context__:
        return explain(cause)
    return " ".join(str(getattr(error, "strerror", None) or error).split())


def _connect_as_configured() -> docker.APIClient:
    options: dict[str, Any] = dict(kwargs_from_env())
    try:
        # Docker Desktop, Colima and rootless engines are named by a context, not by DOCKER_HOST.
        if "base_url" not in options and (
            context := docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        ):
            options = {"base_url": context.Host, "tls": context.TLSConfig or False}
        return connect(**options)
    except FAILURES as error:
        cause = explain(error)
        fix = (
            "Add your user to the docker group, or use a rootless engine."
            if "Permission denied" in cause
            else "Start Docker, or set DOCKER_HOST to a running engine."
        )
        where = options.get("base_url", "its usual socket")
        raise SetupError(f"No Docker engine answers at {where}: {cause}. {fix}") from error


def connect(**options: Any) -> docker.APIClient:
    api = docker.APIClient(**options, version="auto", timeout=CALL_TIMEOUT, max_pool_size=POOL_SIZE)
    if api.base_url.startswith("http+docker://"):
        # Looking for a proxy reads the whole environment on each call, and a local socket has none.
        api.trust_env = False
    if isinstance(adapter := api.adapters.get("http+docker://"), UnixHTTPAdapter):
        api.mount("http+docker://", _OnePool(adapter.socket_path, CALL_TIMEOUT, max_pool_size=POOL_SIZE))
        adapter.close()
    return api


class _OnePool(UnixHTTPAdapter):
    """The SDK keeps a pool for each URL and closes the oldest, even if another thread is about to use it."""

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return super().get_connection("http+docker://localhost", proxies)
