"""Values that both the agent's and a verifier's sections of task.toml have."""

import re
from pathlib import Path

from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun.folders import digest_of


def image_name(context: Path) -> str:
    return f"confucius-task:{digest_of(context)}"


def is_offline(section: Row, default: bool) -> bool:
    mode = section.word("network_mode")
    if mode not in ("", "public", "no-network", "allowlist"):
        raise section.error("network_mode", f"it must be public, no-network or allowlist, not {brief(mode)}.")
    return mode == "no-network" if mode else not section.flag("allow_internet", not default)


def megabytes(environment: Row) -> float:
    """Older tasks write memory = "2G"."""
    if not (text := environment.word("memory")):
        return 0
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([GM])i?B?", text, re.I)):
        raise environment.error("memory", f"{brief(text)} is not a size. Write memory_mb = 2048 instead.")
    return float(size[1]) * (1024 if size[2] in "Gg" else 1)
