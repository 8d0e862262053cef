"""A node's folder for one launch. Whoever finds it unlocked removes it, and its containers.

Ray lets a killed worker clean nothing up. So a guard process waits for the lock, and in case the guard
dies too, every node also looks for folders that others left on its machine.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.bundle.cache import locked
from confucius.host.engines import Engine, choose
from confucius.host.engines.disk import node_cache
from confucius.host.store.run import RunFolder

_LABEL, _ENGINE = "label", "engine"
# An ImageStore's list of what it may drop. It passes from launch to launch, lest the node's disk fill.
_PULLED = "pulled.txt"


@contextmanager
def scratch_run(engine: Engine) -> Iterator[RunFolder]:
    sweep(nodes := node_cache() / "nodes")
    with ExitStack() as stack:
        stack.callback(sweep, nodes)
        with locked(nodes):
            run = RunFolder(Path(tempfile.mkdtemp(dir=nodes)))
            stack.enter_context(run.lock())
            (run.path / _ENGINE).write_text(engine.name)
            (run.path / _LABEL).write_text(run.label)
            with suppress(FileNotFoundError):
                (nodes / _PULLED).rename(run.path / _PULLED)
        # Through a shell that ends at once, since Ray kills a worker's children and its process group.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-m", __name__, str(run.path)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            check=True,
        )
        yield run


def sweep(nodes: Path) -> None:
    nodes.mkdir(parents=True, exist_ok=True)
    with locked(nodes):
        for folder in filter(Path.is_dir, list(nodes.iterdir())):
            if not RunFolder(folder).launcher_alive:
                with suppress(SetupError, InfrastructureError):  # it stays until the engine is back
                    _remove(folder)


def _remove(folder: Path) -> None:
    # Imported late: the guard spends its life waiting, and should be small.
    from confucius.host.schedule.worker import RUN_LABEL

    with suppress(FileNotFoundError):
        name = (folder / _ENGINE).read_text() if (folder / _ENGINE).exists() else ""  # 0.2.0 wrote none
        choose(name).reap({RUN_LABEL: (folder / _LABEL).read_text()})
    with suppress(FileNotFoundError), (folder.parent / _PULLED).open("a") as pulled:
        pulled.write((folder / _PULLED).read_text())
    RunFolder(folder).collect_abandoned()  # which can remove what a container's root wrote
    shutil.rmtree(folder, ignore_errors=True)


def _guard(folder: Path) -> None:
    with suppress(FileNotFoundError), (folder / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
    time.sleep(2)  # Docker may still be making a container that the worker asked for
    if folder.exists():
        sweep(folder.parent)


if __name__ == "__main__":
    _guard(Path(sys.argv[1]))
