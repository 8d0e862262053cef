"""What a container may use."""

from collections.abc import Collection
from dataclasses import dataclass, replace

# Those that an engine may fail to enforce.
LIMITS = ("memory", "pids", "cpus")


@dataclass(frozen=True)
class Limits:
    """What a container may use. 0 means no limit."""

    memory: int = 8 << 30  # bytes, swap included
    cpus: float = 0.0
    pids: int = 4096
    # True joins the engine's default network, or the one that CONFUCIUS_DOCKER_NETWORK names.
    network: bool = False


# What a probe asks for: values that no machine has by chance. And what the kernel's files then show.
PROBED = Limits(memory=123 << 20, cpus=1.23, pids=123)
SHOWN = {"memory": str(PROBED.memory), "pids": "123", "cpus": "123000"}


def without(limits: Limits, names: Collection[str]) -> Limits:
    return replace(limits, **dict.fromkeys(names, 0))  # type: ignore[arg-type]
