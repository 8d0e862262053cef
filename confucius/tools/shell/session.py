"""The shell as the model knows it: one state, carried over as many bash processes as it takes."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from confucius.errors import InfrastructureError
from confucius.tools.shell import capture, processes, state
from confucius.tools.shell.guard import Guard
from confucius.tools.shell.process import EXPENDABLE, BashProcess, Execution
from confucius.tools.shell.state import State

STARTUP_TIMEOUT = 30.0


class Shell:
    def __init__(
        self,
        bash: str,
        environ: Mapping[str, str],
        root: Path,
        folder: Path,
        startup: Sequence[str],
        guard: Guard,
    ) -> None:
        self.bash = bash
        self.state: State = {}
        self._environ = environ
        self._root = root
        self._folder = folder
        self._startup = startup
        self._guard = guard
        self.initial: State = {}
        self._process: BashProcess | None = None
        self._sessions: set[int] = set()
        self._closed = False

    @property
    def cwd(self) -> Path:
        known = Path(self.state.get("cwd") or self._root)
        return next(folder for folder in (known, self._root, Path("/")) if os.path.isdir(folder))

    @property
    def alive(self) -> bool:
        return bool(self._process and self._process.alive)

    def start(self) -> None:
        """Take the state of the first start-up script that neither hangs nor exits."""
        for script in self._startup:
            probe = self._spawn(self._environ, interactive=True)
            try:
                done = probe.execute(f"unset HISTFILE\n{script}", STARTUP_TIMEOUT, lambda _: None)
                finished = probe.alive
            finally:
                probe.close()
            if done.state and finished:
                self.state = self.initial = {**done.state, "cwd": str(self._root), "options": ""}
                return
        raise InfrastructureError(f"{self.bash} did not start: {done.output.decode(errors='replace')[-300:]}")

    def run(self, command: str, timeout: float) -> Execution:
        process = self._process if self._process and self._process.alive else self._revive()
        done = process.execute(
            command,
            timeout,
            lambda began: self._guard.objection(processes.started_by(process.pid, began).values()),
        )
        self.state = done.state or self.state
        return done

    def jobs(self) -> set[int]:
        """The processes that commands have left running."""
        running = processes.in_sessions(self._sessions) | processes.detached()
        return running - {self._process.pid} if self._process else running

    def restore(self, earlier: State) -> None:
        """Go back to a state. Background jobs live on."""
        self.state = earlier
        if self._process:
            self._process.kill()

    def restart(self) -> None:
        """Go back to the first state, and end everything that commands started."""
        self._end_jobs()
        self.restore(self.initial)

    def launcher(self, command: str) -> str:
        """A bash script that runs `command` in the shell's current state, given no environment."""
        restore = state.script({**self.state, "cwd": str(self.cwd)})
        return f"{EXPENDABLE}\n{{\n{restore}\n}} >/dev/null 2>&1\n{command}\n"

    def close(self) -> None:
        self._closed = True
        self._end_jobs()
        if os.getpid() == 1:  # daemons would end with the container, but first they could spoil the patch
            processes.send(processes.freeze(processes.detached), signal.SIGKILL)

    def leave(self) -> None:
        """As `close`, but background jobs live on, also after this process."""
        self._closed = True
        if self._process:
            self._process.abandon()
        for fd in tuple(capture.lingering):
            self.hand_over(fd)

    def hand_over(self, fd: int) -> None:
        """Start a process that discards a job's output, since a job dies of writing to no reader."""
        with suppress(OSError):  # the job has just ended
            os.set_blocking(fd, True)
            subprocess.Popen(
                [self.bash, "--noprofile", "--norc", "-c", "cat || while read -r; do :; done"],
                stdin=fd,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )

    def _revive(self) -> BashProcess:
        if not self.state:
            self.start()
        if self._process:
            self._process.close()
        # The state holds every variable but those whose names bash cannot spell.
        self._process = self._spawn(
            {key: value for key, value in self._environ.items() if not key.isidentifier()}
        )
        self._process.execute(
            state.script({**self.state, "cwd": str(self.cwd)}), STARTUP_TIMEOUT, lambda _: None
        )
        if self._process.alive:
            return self._process
        if self.state is self.initial:
            # It ran in `start`, so a command has broken it. Like a missing bash, that goes back to the model.
            raise ChildProcessError(f"{self.bash} ends as soon as it starts.")
        self.state = self.initial
        return self._revive()

    def _spawn(self, environ: Mapping[str, str], *, interactive: bool = False) -> BashProcess:
        if self._closed:
            raise InfrastructureError("The run has ended.")
        process = BashProcess(self.bash, environ, self.cwd, self._folder, interactive=interactive)
        self._sessions.add(process.pid)
        return process

    def _end_jobs(self) -> None:
        processes.send(processes.freeze(lambda: processes.in_sessions(set(self._sessions))), signal.SIGKILL)
