"""Removes what this process leaves behind if it is killed. A service, unlike an agent, would never end by itself."""

import atexit
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.host.engines.choice import choose

OWNER = "confucius.owner"
_janitors: dict[tuple[int, str, str | None], "Janitor"] = {}
_hiring = threading.Lock()


class Janitor:
    """Until it has work, it is a shell that waits on a pipe."""

    def __init__(self, engine: str) -> None:
        token = secrets.token_hex(8)
        self.labels = {OWNER: token}  # for each container, network and volume that it is to remove
        self.folder = Path(tempfile.mkdtemp(prefix="confucius-"))  # and it removes this
        self.jobs: set[object] = set()
        work = (sys.executable, "-m", __name__, engine, token, str(self.folder))
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *work],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd="/",
            start_new_session=True,
        )
        atexit.register(self._dismiss, os.getpid())

    def _dismiss(self, pid: int) -> None:
        if pid == os.getpid() and not self.jobs:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._process.communicate(b"\n")


@contextmanager
def on_duty(engine: str) -> Iterator[Janitor]:
    with _hiring:
        key = os.getpid(), engine, os.environ.get("DOCKER_HOST")
        janitor = _janitors[key] = _janitors.get(key) or Janitor(engine)
    janitor.jobs.add(job := object())
    try:
        yield janitor
    finally:
        janitor.jobs.remove(job)


def _clear_up(engine: str, token: str, folder: str) -> None:
    for pause in (0, 3, 30):  # the engine may still have been making something
        time.sleep(pause)
        with suppress(InfrastructureError):
            if not choose(engine).reap({OWNER: token}) and pause:
                break
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clear_up(*sys.argv[1:])
