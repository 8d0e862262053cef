"""One batch, or a trainer's pool, driven to its end through every fault."""

import os
import secrets
import shutil
import subprocess
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random
from unittest.mock import patch

from tests.soak import audit, script
from tests.soak.apptainer import ApptainerEngine
from tests.soak.faults import FAULTS, POOL_FAULTS, schedule
from tests.soak.launcher import Launcher
from tests.soak.machine import Disk, Engine, mounts_under
from tests.support import images
from tests.support.runs import CHECKOUT
from tests.support.servers import serve
from tests.support.tasks import write_rows

# With no new reward for this long, the batch is taken to be stuck.
PATIENCE = 300
MOST_ENCORES = 10


class Soak:
    """The seed fixes the tasks, the faults and their order. Where exactly each lands is up to the clock.

    The engine and the disks last as long as the `with` block. Meanwhile the environment names that engine.
    """

    def __init__(self, size, seed, workers, pool=False, program=False):
        # Short, since a socket's path has at most 107 bytes. It also names a containerd namespace.
        self.folder = Path("/tmp", f"soak-{secrets.token_hex(4)}")
        self.workers, self.pool, self.program = workers, pool, program
        self.faults = FAULTS | (POOL_FAULTS if pool else {})
        self.random = Random(seed)
        self.plays = script.cast(size, self.random)
        self.due = schedule(self.faults, size, self.random)
        self.struck = Counter()

    def __enter__(self):
        with ExitStack() as stack:
            self._set_up(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self):
        try:
            for _ in range(MOST_ENCORES):
                if not self._drive() or not self.due:
                    break
                self.plays.update(script.encore(self.plays))
        finally:
            self.launcher.finish()

    def landed(self):
        """How often each fault struck work under way."""
        counts = {
            name: sum(seen.fault in kinds for seen in self.server.requests)
            for name, kinds in script.PROVIDER_FAULTS.items()
        }
        folders = list(self.launcher.out.glob("rollouts/*"))
        logs = [_text(each / "agent.log") for each in folders]
        counts["command killed for memory"] = sum(script.HOG in log and "Killed" in log for log in logs)
        counts["tests killed for memory"] = sum(
            "out_of_memory" in _text(each / "grade.json") for each in folders
        )
        return counts | {name: self.struck[name] for name in self.faults}

    def problems(self):
        return [
            *(f"this fault never landed: {name}" for name, count in self.landed().items() if not count),
            *(f"the provider rejected a request: {why}" for why in self.server.rejections),
            *audit.results(self.launcher.out, self.plays, self.pool, self.program),
            *audit.leftovers(self.engine, self.launcher.out),
            *audit.launches(self.launcher),
        ]

    def keep(self):
        """Copies the run and the logs to a folder that outlasts the block."""
        kept = self.folder.with_suffix(".kept")
        shutil.copytree(
            self.launcher.out, kept / "run", symlinks=True, ignore=shutil.ignore_patterns("*.sock")
        )
        shutil.copy(self.launcher.log, kept)
        shutil.copy(self.engine.folder / "log", kept / "engine.log")
        return kept

    def _set_up(self, stack):
        self.folder.mkdir(mode=0o700)
        stack.callback(self._clear_away)
        self.disk = Disk(self.folder / "disk", 32 + 5 * self.workers + len(self.plays) // 8)
        self.engine = (Engine if images.on_docker() else ApptainerEngine)(
            self.folder / "engine", self.folder.name
        )
        # From here on, neither this process nor the launcher knows of another engine.
        environ = {
            key: os.environ[key] for key in os.environ if not key.startswith(("DOCKER_", "CONFUCIUS_"))
        }
        stack.enter_context(patch.dict(os.environ, environ, clear=True, **self.engine.environ))
        stack.callback(self.engine.remove)
        self.engine.start()
        images.engine.cache_clear()
        stack.callback(images.engine.cache_clear)
        self.image = images.buggy(images.bare())
        self.server = stack.enter_context(serve("anthropic", script.model(self.plays)))
        # With the check for free space on, hardly a write would meet the full disk.
        flags = f"""--workers {self.workers} --memory 0.125 --min-free-disk 0 --retry-wait 0.5
            --max-steps {script.MAX_STEPS} --retries {script.RETRIES} --stall-timeout 2"""
        module = ["tests.soak.trainer"] if self.pool else ["confucius.cli", "run"]
        agent = self._write_program() if self.program else "single"
        arguments = [*module, self.folder / "rows.jsonl", *flags.split(), "--agent", agent]
        environ = {**os.environ, **self.server.environ, "SOAK_LAUNCHER": self.engine.name}
        self.launcher = Launcher(arguments, environ, self.disk.folder / "run", self.folder / "launcher.log")
        stack.callback(self.launcher.finish)

    def _write_program(self):
        """The docs' example of another agent, on the bundle's Python, since the image has none."""
        files = shutil.copytree(CHECKOUT / "examples/agent/my-agent", self.folder / "program")
        file = self.folder / "program.toml"
        file.write_text(f"""command = 'launch_python "$AGENT_FILES/main.py"'\nfiles = "{files.name}"\n""")
        return file

    def _drive(self):
        """Whether every task came to have a reward."""
        rows = [script.row(name, play, self.image) for name, play in self.plays.items()]
        write_rows(self.folder / "rows.jsonl", rows)
        launcher, done, since = self.launcher, 0, time.monotonic()
        while not launcher.succeeded or launcher.done < len(rows):
            if launcher.done > done:
                done, since = launcher.done, time.monotonic()
            if time.monotonic() - since > PATIENCE:
                return False
            if not launcher.alive:
                launcher.start()
            self._strike(done)
            time.sleep(0.3)
        return True

    def _strike(self, done):
        for after, name in self.due:
            if after <= done and self.launcher.alive and self.faults[name][0](self):
                print(f"[{done}/{len(self.plays)}] {name}", flush=True)
                self.struck[name] += 1
                self.due.remove((after, name))
                return

    def _clear_away(self):
        for point in reversed(mounts_under(self.folder)):
            subprocess.run(["umount", point], check=True)
        shutil.rmtree(self.folder)


def _text(path):
    return path.read_text(errors="replace") if path.exists() else ""
