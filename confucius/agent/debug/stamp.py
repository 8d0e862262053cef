"""`run_sbp.sh stamp REPOSITORY`, by which `confucius attach` tells whether a shell was only for looking."""

import hashlib
import os
from collections.abc import Mapping

from confucius.agent.init import STEPS

# Looking writes these too.
_UNSEEN = {".git", "__pycache__", ".pytest_cache"}


def main(arguments: list[str], environ: Mapping[str, str]) -> int:
    """Prints a text that changes with any file. Fails where the whole container is graded."""
    if environ.get("CONFUCIUS_KEEP_JOBS") or environ.get(STEPS) or not os.path.isdir(arguments[0]):
        return 1
    stamps, waiting = [], arguments[:1]
    while waiting:
        for entry in os.scandir(waiting.pop()):
            if not entry.is_dir(follow_symlinks=False):
                stamps.append((entry.path, entry.stat(follow_symlinks=False).st_ctime_ns))
            elif entry.name not in _UNSEEN:
                waiting.append(entry.path)
    print(hashlib.sha256(ascii(sorted(stamps)).encode()).hexdigest())
    return 0
