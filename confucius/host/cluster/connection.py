"""Every call to Ray, with its errors put in our terms."""

import logging
import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.host.threads import in_background

# Under `uv run`, Ray would send the current folder, runs and all, to every node and start uv there.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

try:
    import ray
    from ray.exceptions import GetTimeoutError, RayActorError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ModuleNotFoundError as error:
    raise SetupError(
        f"--ray needs the package {error.name}. Install it with: pip install 'confucius-agent[ray]'"
    ) from None

# A node that has this resource runs so many rollouts at a time.
RESOURCE = "confucius"
CONNECT_PATIENCE = 60.0

_ADDRESS = re.compile(r"(?:ray://)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")


class NodeLost(InfrastructureError):
    """A node died, fell silent, or failed at something other than a job."""


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    cpus: int
    declared: int


def connect(address: str) -> None:
    """The connection is the process's: one that exists is used, and ours is left open for the next batch."""
    if address != "auto" and not ((parts := _ADDRESS.fullmatch(address)) and int(parts["port"]) < 1 << 16):
        raise SetupError(
            f"--ray cannot be {address!r}. Give the head's HOST:6379, ray://HOST:10001, or auto."
        )
    if ray.is_initialized():
        return
    if address != "auto" and parts:
        try:  # Ray itself would go on trying for minutes
            socket.create_connection((parts["host"].strip("[]"), int(parts["port"])), 10).close()
        except (OSError, UnicodeError) as error:
            raise SetupError(
                f"No Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}. "
                "Check the address, or start one with `ray start --head`."
            ) from None
    # In a thread, so that the wait has an end and Ctrl-C is obeyed.
    joining = in_background(lambda: ray.init(address, log_to_driver=False, logging_level=logging.ERROR))
    try:
        joining.result(CONNECT_PATIENCE)
    except Exception as error:
        raise SetupError(f"Cannot join the Ray cluster at {address}: {_why_not(error)}") from None


def machines() -> list[Machine]:
    """The living nodes."""
    nodes: Any = ray.nodes
    return [
        Machine(
            node["NodeID"],
            f"{node['NodeName']} ({node['NodeID'][:8]})",
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get(RESOURCE, 0)),
        )
        for node in nodes()
        if node["Alive"]
    ]


def share(content: bytes) -> object:
    """Stands for `content` in calls. It is stored once, however many nodes fetch it."""
    return ray.put(content)


class Actor:
    """An instance of `kind` on one node. It is never restarted, and no call is repeated."""

    def __init__(self, kind: type, machine: Machine) -> None:
        here = NodeAffinitySchedulingStrategy(machine.id, soft=False)
        remote: Any = ray.remote(kind)
        # Ray's own record of each call would cost the launcher time, and show only polls.
        self._handle = remote.options(
            num_cpus=0, max_concurrency=4, scheduling_strategy=here, enable_task_events=False
        ).remote()

    def call(self, method: str, *arguments: object, patience: float = 600) -> Any:
        """Raises the method's SetupError, or NodeLost."""
        try:
            return ray.get(getattr(self._handle, method).remote(*arguments), timeout=patience)
        except RayTaskError as error:
            if isinstance(error.cause, SetupError):
                raise SetupError(str(error.cause), code=error.cause.code) from None
            raise NodeLost(_cause(error.cause)) from None
        except Exception as error:  # Ray Client's errors have no common base
            raise NodeLost(_cause(error)) from None

    def kill(self) -> None:
        with suppress(Exception):
            ray.kill(self._handle)


def _why_not(error: Exception) -> str:
    said = " ".join(f"{error} {error.__cause__ or ''}".split()).rstrip(".")
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_PATIENCE:.0f} s. Give the port of its head, not of its dashboard."
    if isinstance(error, ImportError) or "ray[client]" in said:
        return "ray:// needs Ray Client. Install it with: pip install 'ray[client]'"
    if "No node info found" in said:
        return "this machine is none of its nodes. Run the command on one, or give ray://HOST:10001."
    if "mismatch" in said:
        return f"{said}. Use the cluster's versions of Ray and Python here."
    return f"{said}."


def _cause(error: BaseException) -> str:
    """Ray's messages are long, and end with the cause."""
    if missing := re.search(r"No module named '([\w.]+)'", str(error)):
        return f"It lacks the package {missing[1]}. Install confucius-agent[ray] on every node."
    if isinstance(error, GetTimeoutError):
        return "It does not answer."
    if isinstance(error, RayActorError) and "RpcError" in str(error):
        return "The connection to it broke."
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[-1][:300].rstrip('.') if lines else 'no message'}."
