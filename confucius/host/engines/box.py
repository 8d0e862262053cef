"""A box is one limited, labelled container, on any engine."""

import secrets
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from confucius.errors import InfrastructureError
from confucius.host.engines import memory_kills
from confucius.host.engines.limit_watcher import LimitWatcher, announce
from confucius.host.engines.limits import Limits as Limits
from confucius.host.engines.stream import Clipped, Stream
from confucius.host.engines.wiring import Wiring

HOSTNAME = "sandbox"
HOSTS = f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.0.1\t{HOSTNAME}\n"
FILE_LIMIT = 64 << 20
# As PID 1, a shell that waits also reaps orphans.
IDLE = ("/bin/sh", "-c", "while :; do sleep 2147483647 & wait; done")
SHORT_OF_MEMORY = (
    "The machine, or the job that the launcher runs in, ran short of memory, and the kernel killed a process "
    "before the container reached its own limit. Lower --workers or --memory, or give it more memory."
)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Executed:
    exit_code: int | None  # None after a timeout
    output: str  # stdout and stderr in the order written
    cut: int = 0  # bytes left out of the middle of `output`

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None


@dataclass(frozen=True)
class State:
    running: bool
    exit_code: int
    oom_killed: bool  # some process was killed at the box's own memory limit


def as_roots(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """A filter for `TarFile.add`, since this machine's owners mean nothing elsewhere."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def is_root(user: str) -> bool:
    """`user` is as in a Dockerfile's USER. With none given, it is root."""
    return user.partition(":")[0] in ("", "0", "root")


@dataclass(eq=False)
class Box(ABC):
    """Started on entering a `with` block and removed on leaving it. The image needs only /bin/sh.

    With no `command` it idles, for `exec`. With one, `stream` is that command's stdin and output.

    What a box did is worthless once a shortage of memory outside it has cost it a process. Then `exec` and
    the end of the block raise InfrastructureError, in place of any other result or error.
    """

    image: str
    command: Sequence[str] = ()
    _: KW_ONLY
    limits: Limits = field(default_factory=Limits)
    labels: Mapping[str, str] | None = None
    mounts: Sequence[Mount] = ()
    environment: Mapping[str, str] | None = None
    user: str | None = None
    workdir: str | None = None
    wiring: Wiring = field(default_factory=Wiring)
    name: str = field(default_factory=lambda: f"confucius-{secrets.token_hex(8)}")
    keep: bool = False  # set it to leave the box in place at the end of the block
    judged: bool = True  # False if no result depends on it, so that a shortage of memory is no error
    stream: Stream = field(init=False, repr=False)
    # Its task's services, by name. They are started with it, and end with its block.
    services: dict[str, "Box"] = field(default_factory=dict, init=False, repr=False)
    _watcher: LimitWatcher | None = field(default=None, init=False, repr=False)
    _kills: memory_kills.Kills = field(default_factory=memory_kills.Kills, init=False, repr=False)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        self._kills.close()
        if hasattr(self, "stream"):
            self.stream.close()
        if self._watcher:
            self._watcher.close()
        if not self.keep:
            # Finished work must not be lost to a failed clean-up. `reap` gets what is left.
            with suppress(InfrastructureError):
                self.remove()
        if issubclass(kind or Exception, Exception) and self.judged and self._kills.starved:
            raise InfrastructureError(SHORT_OF_MEMORY)

    def check_for_shortage(self) -> None:
        """Raises if a shortage of memory outside the box has cost it a process."""
        with suppress(OSError):
            self._kills.look()
        if self.judged and self._kills.starved:
            raise InfrastructureError(SHORT_OF_MEMORY)

    def _watch(self, pid: int, cgroup: str, names: Collection[str], engine: str) -> None:
        """Counts the kernel's kills, and has a `LimitWatcher` enforce the limits `names`, which the engine does not.

        `pid` is the box's first process. `cgroup` is part of the name of its own cgroup, if it has one.
        """
        self._kills = memory_kills.watch(pid, cgroup, or_shared="memory" in names)
        if asked := [name for name in names if getattr(self.limits, name)]:
            announce(engine, asked)
            with suppress(FileNotFoundError, ProcessLookupError):  # it has ended already
                self._watcher = LimitWatcher(pid, self.limits, asked, self._kills.excuse)

    def _state(self, running: bool, exit_code: int, engine_saw_a_kill: bool = False) -> State:
        """An engine tells of a kill whatever its cause, and can miss the one that ends the box."""
        with suppress(OSError):
            self._kills.look()
        kills, by_us = self._kills, bool(self._watcher and self._watcher.oom_killed)
        last = engine_saw_a_kill or (exit_code == 137 and kills.may_have_ended_at_limit)
        return State(running, exit_code, by_us or kills.at_limit or (last and not kills.starved))

    @abstractmethod
    def _start(self) -> None:
        """Returns once `exec` can be used. If it has a `stream` already, this is a restart."""

    @abstractmethod
    def _exec(self, command: Sequence[str], output: Clipped, timeout: float | None, **how: Any) -> int | None:
        """The exit status, or None at the timeout. `how` has the user, workdir and environment of `exec`."""

    @abstractmethod
    def remove(self) -> None:
        """Kills it and deletes its files. Does nothing if it is gone."""

    @abstractmethod
    def state(self) -> State:
        """Raises if the box is gone."""

    def exec(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        workdir: str | None = None,
        environment: Mapping[str, str] | None = None,
        user: str = "",
        output_limit: int = 32 << 20,
    ) -> Executed:
        """Runs a script for /bin/sh, or a list of arguments. At the timeout its process group is killed."""
        arguments = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        output = Clipped(output_limit)
        code = self._exec(arguments, output, timeout, user=user, workdir=workdir, environment=environment)
        self.check_for_shortage()
        return Executed(code, output.text(), output.cut)

    def set_network(self, online: bool) -> None:
        """Gives it and its services the outside network, or takes that away. They still reach each other.

        Any change needs a task whose start says `network_varies`.
        """
        if online == self.limits.network:
            return
        if not self.wiring.varies:
            raise InfrastructureError(f"The network of {self.name} cannot be changed.")
        for box in (*self.services.values(), self):
            if box.wiring.way_out and online != box.limits.network:
                box._reach_outside(online)
            box.limits = replace(box.limits, network=online)

    @abstractmethod
    def _reach_outside(self, online: bool) -> None:
        """Opens or closes its wiring's way out, whether it is running or not."""

    def probe(self, command: Sequence[str], timeout: float) -> Executed:
        """Like `exec`, in an image that may have no shell. Some output can be lost."""
        return self.exec(command, timeout=timeout, output_limit=4000)

    def restart(self) -> None:
        """Runs its command again once that has ended, on the same files. It gets a new `stream`."""
        self._kills.close()
        self.check_for_shortage()
        self.stream.close()
        if self._watcher:
            self._watcher.close()
        self._start()

    @abstractmethod
    def entrance(self, *, stdin: bool = False, terminal: bool = False) -> list[str]:
        """A command line for this machine. The arguments added to it run in the box, as a person's."""

    @abstractmethod
    def put(self, path: str, content: bytes | str, mode: int = 0o644) -> None:
        """Writes a file that root owns, and any missing folders above it."""

    @abstractmethod
    def get(self, path: str, limit: int = FILE_LIMIT) -> bytes | None:
        """A file's bytes, or None unless it is a regular file within `limit`."""

    @abstractmethod
    def put_tree(self, archive: bytes) -> None:
        """Unpacks a tar archive at /, in place of the files that are in its way."""

    @abstractmethod
    def get_tree(self, path: str) -> Generator[bytes, None, None]:
        """A tar archive whose first entry is `path`, in pieces. There are none if it is missing."""

    @abstractmethod
    def wait(self) -> int:
        """The command's exit status, once it has ended."""

    @abstractmethod
    def kill(self, signal: str = "SIGKILL") -> None:
        """Signals PID 1, from any thread. Does nothing once the box has stopped."""

    @abstractmethod
    def was_signalled(self) -> bool:
        """Whether anyone has sent it a signal through the engine."""

    @abstractmethod
    def snapshot(self, name: str = "", labels: Mapping[str, str] | None = None) -> str:
        """Saves its files, running or stopped, as an image configured like its own. Returns the image's id."""
