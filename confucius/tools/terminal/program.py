"""One program on a pseudo-terminal."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

from confucius.tools.base import ToolError
from confucius.tools.shell import processes, signals
from confucius.tools.shell.session import Shell
from confucius.tools.terminal.screen import Screen
from confucius.tools.waiting import Deadline

SIZE = (50, 160)
GRACE = 2.0
_MAX_LINE = 4095  # the kernel drops the rest of a longer one
_LOCAL_MODES = 3

# A session's leader gets its controlling terminal by opening one, so no Python has to run after the fork.
# The trap and the `wait` keep bash there for its children: its exit would hang up on them.
_SCRIPT = r"""{{
\builtin export TERM=dumb
\builtin trap '\builtin wait; \builtin exit 143' TERM
\builtin eval -- {command}
__status=$?; \builtin wait; \builtin exit $__status
}} <>{terminal} >&0 2>&0"""


class Program:
    def __init__(self, command: str, shell: Shell, scratch: Path) -> None:
        self.command = command
        self.screen = Screen()
        self._lock = threading.Lock()
        self._gone = False
        self._master, slave = os.openpty()
        try:
            self._process = _spawn(command, shell, scratch, slave)
        except BaseException:
            os.close(self._master)
            raise
        finally:
            os.close(slave)
        self.pid = self._process.pid
        os.set_blocking(self._master, False)
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def members(self) -> set[int]:
        """The program and all that it started."""
        return set() if self._gone else processes.in_sessions({self.pid})

    def type(self, data: bytes, deadline: Deadline) -> int:
        """Returns how many bytes the program had no room for by the deadline."""
        with self._lock:
            by_lines = self._master >= 0 and termios.tcgetattr(self._master)[_LOCAL_MODES] & termios.ICANON
        if by_lines and max(map(len, data.split(b"\r"))) > _MAX_LINE:
            raise ToolError(f"A terminal takes lines of up to {_MAX_LINE} bytes. Put the text in a file.")
        while True:
            with self._lock, suppress(OSError):
                data = data[os.write(self._master, data) :]
            if not data or deadline.passed or self.exit_code is not None:
                return len(data)
            time.sleep(0.01)

    def await_last_output(self) -> None:
        self._reader.join(0.5)  # a daemon that it left behind may keep the terminal open

    def stop(self, grace: float) -> None:
        members = self.members()
        if grace:
            processes.send(members, signal.SIGTERM)
            processes.send(members, signal.SIGCONT)
            limit = time.monotonic() + grace
            while (members := members & processes.living().keys()) and time.monotonic() < limit:
                time.sleep(0.02)
        processes.send(members | processes.freeze(self.members), signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE)

    def leave(self, shell: Shell) -> None:
        """Keep its terminal open after this process has ended."""
        with self._lock:
            if self._master >= 0:
                shell.hand_over(self._master)

    def _drain(self) -> None:
        """Read all the time, so that the program never blocks on its output."""
        poll = select.poll()
        poll.register(self._master, select.POLLIN)
        with suppress(OSError):  # how a terminal says that its last user has closed it
            while poll.poll():
                with suppress(BlockingIOError):
                    if not (chunk := os.read(self._master, 1 << 16)):
                        break
                    self.screen.write(chunk)
        self._process.wait()
        self._gone = not self.members()  # from here on, its process id may be given to a stranger
        with self._lock:
            os.close(self._master)
            self._master = -1


@signals.released()
def _spawn(command: str, shell: Shell, scratch: Path, slave: int) -> subprocess.Popen[bytes]:
    modes = termios.tcgetattr(slave)
    modes[_LOCAL_MODES] &= ~termios.ECHO  # or `until` would match what was typed
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    termios.tcsetwinsize(slave, SIZE)
    script = shell.launcher(_SCRIPT.format(command=shlex.quote(command), terminal=os.ttyname(slave)))
    scratch.mkdir(parents=True, exist_ok=True)
    # On bash's input, the command is on no command line for `pkill -f` to match.
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.write(script.encode(errors="surrogateescape"))
        file.seek(0)
        return subprocess.Popen(
            ["bash", "--noprofile", "--norc"],
            executable=shell.bash,
            stdin=file,
            stdout=slave,
            stderr=slave,
            cwd=shell.cwd,
            env={},
            start_new_session=True,
        )
