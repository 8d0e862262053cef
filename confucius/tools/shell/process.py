"""One bash process. Commands reach it as files, and it reports on a pipe that they do not inherit."""

import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from confucius.tools.shell import processes, signals, state
from confucius.tools.shell.capture import Capture
from confucius.tools.shell.processes import Moment

_TICK = 0.05
_CHECK_EVERY = 0.2
_GRACE = 1.0

# When memory runs out, the kernel should pick a command, never the agent. Bash says so itself, since
# the files of a child in /proc can still be root's when Popen returns.
EXPENDABLE = r"\builtin echo 1000 2>/dev/null >|/proc/self/oom_score_adj"


@dataclass(frozen=True)
class Execution:
    output: bytes
    dropped: int
    exit_code: int | None  # None when it was stopped
    stopped: str | None
    state: state.State | None


class BashProcess:
    @signals.released()
    def __init__(
        self, bash: str, environ: Mapping[str, str], cwd: Path, folder: Path, *, interactive: bool
    ) -> None:
        self._folder = folder
        self._reports = -1
        self._received = b""
        self._running_since: Moment | None = None
        self._process = subprocess.Popen(
            ["bash", "--noprofile", "--norc", *(["--noediting", "-i"] if interactive else [])],
            executable=bash,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            cwd=cwd,
            env=environ,
            start_new_session=True,
        )
        self.pid = self._process.pid
        on_exit = f"{{ __report exit; }} 2>/dev/null >{self._quoted('report')}"
        self._send(f"{EXPENDABLE}\n{state.REPORTER}\ntrap {shlex.quote(on_exit)} EXIT")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def execute(self, script: str, timeout: float, objection: Callable[[Moment], str | None]) -> Execution:
        capture = self._prepare(script)
        began = self._running_since = processes.now()
        self._send(
            f"{{ \\builtin source {self._quoted('command')} </dev/null >{self._quoted('output')} 2>&1 199>&-;"
            f' __report "$?" >&199; }} 199>{self._quoted("report")}'
        )
        stopped: str | None = "it was interrupted"
        try:
            stopped = self._wait(capture, timeout, lambda: objection(began))
        finally:
            if stopped:
                self._stop(capture, began)
            self._running_since = None
            output = capture.finish().replace(os.fsencode(self._folder / "command") + b": ", b"bash: ")
        fields = self._received.split(b"\0")
        reported = state.parse(fields[1:5]) if self._reported() else None
        return Execution(
            output, capture.kept.dropped, None if stopped else self._status(fields[0]), stopped, reported
        )

    def kill(self) -> None:
        """End the shell itself. Its background jobs live on."""
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE)

    def abandon(self) -> None:
        """End the shell and the command that it is running, from any thread. Earlier jobs live on."""
        began = self._running_since
        frozen = processes.freeze(lambda: processes.started_by(self.pid, began) if began else ())
        self.kill()
        processes.send(frozen, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        assert self._process.stdin
        self._process.stdin.close()
        if self._reports >= 0:
            os.close(self._reports)
            self._reports = -1

    def _prepare(self, script: str) -> Capture:
        if self._reports < 0 or not (self._folder / "report").exists():  # a command may have deleted it
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "report").unlink(missing_ok=True)
            os.mkfifo(self._folder / "report", 0o600)
            if self._reports >= 0:
                os.close(self._reports)
            self._reports = os.open(self._folder / "report", os.O_RDWR | os.O_NONBLOCK)
        # Written in place, so that on a full disk there is still room for the `rm`.
        with open(os.open(self._folder / "command", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(script.encode(errors="surrogateescape") + b"\n")
            file.truncate()
        self._received = b""
        return Capture(self._folder / "output")

    def _wait(self, capture: Capture, timeout: float, objection: Callable[[], str | None]) -> str | None:
        """Collect output until the shell reports or dies. Returns why it must be stopped, if it must."""
        poll = select.poll()
        poll.register(capture.fd, select.POLLIN)
        poll.register(self._reports, select.POLLIN)
        began = checked = time.monotonic()
        while not self._reported():
            alive = self.alive
            ready = dict(poll.poll(_TICK * 1000 if alive else 0))
            if capture.fd in ready:
                capture.read()
            if self._reports in ready:
                self._received += os.read(self._reports, 1 << 16)
            elif not alive:
                break
            if (clock := time.monotonic()) - began > timeout and not self._reported():
                return f"it timed out after {timeout:g} s"
            if clock - checked > _CHECK_EVERY:
                checked = clock
                if reason := objection():
                    return reason
        return None

    def _stop(self, capture: Capture, began: Moment) -> None:
        # The children are frozen first and killed last, or the shell would go on to the next line.
        frozen = processes.freeze(lambda: processes.started_by(self.pid, began))
        self._process.send_signal(signal.SIGTERM)
        self._wait(capture, _GRACE, lambda: None)
        self.kill()
        frozen |= processes.freeze(lambda: processes.started_by(self.pid, began))
        processes.send(frozen, signal.SIGKILL)
        processes.await_end(frozen, _GRACE)

    def _reported(self) -> bool:
        return self._received.count(b"\0") > len(state.PARTS)

    def _status(self, reported: bytes) -> int:
        if self._reported() and reported.isdigit():
            return int(reported)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE)
        self.kill()
        code = self._process.returncode or 0
        return code if code >= 0 else 128 - code

    def _send(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `_wait` finds that it died
            self._process.stdin.write(os.fsencode(line + "\n"))

    def _quoted(self, name: str) -> str:
        return shlex.quote(str(self._folder / name))
