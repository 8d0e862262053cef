"""A box as a process tree under Apptainer, with a folder in place of a daemon's records.

box.json      its image, labels and processes
upper/        what it has changed in its image
exit          its command's exit status
signalled     present once anyone has called `kill`
kept          present if it is to outlive the process that made it
"""

import csv
import io
import json
import os
import re
import resource
import secrets
import select
import shlex
import signal as signals
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.apptainer import inside, programs, slices, storage, wiring
from confucius.host.engines.apptainer.convert import size_of
from confucius.host.engines.apptainer.stream import SocketStream
from confucius.host.engines.box import FILE_LIMIT, HOSTNAME, HOSTS, IDLE, Box, Mount, State, is_root
from confucius.host.engines.disk import local_folder
from confucius.host.engines.limits import LIMITS
from confucius.host.engines.stalls import awake
from confucius.host.engines.stream import CHUNK, Clipped

PATIENCE = 300.0
# As in Docker, the output of a command's background jobs is read for this long after the command has ended.
_LINGER = 2.0
# The first process reads its variables, tells us its id, and waits until its limits are in place. In a session
# of its own, its `kill 0` does not reach Apptainer.
_GREET = """cf_newline='
'; read -r cf_exports && eval "$cf_exports" || exit
command -v "$1" >/dev/null || { echo "$1: not found" >&2; exit 127; }
echo; read -r _ && exec $(command -v setsid) "$@"
"""
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

# A process id, and when that process started, since ids are used again.
Process = Sequence[int]


def refuse_user(user: str | None) -> None:
    if not is_root(user or ""):
        raise SetupError(
            f"Apptainer cannot run commands as {user}, since it gives a container no user but root. "
            "Remove the task's user, or use --engine podman or docker."
        )


def every_box() -> Iterator[tuple["ApptainerBox", dict[str, Any]]]:
    for file in local_folder().glob("confucius-*/box.json"):
        with suppress(FileNotFoundError):
            facts = json.loads(file.read_bytes())
            yield ApptainerBox(facts["image"]["id"], name=file.parent.name, labels=facts["labels"]), facts


def sweep() -> None:
    """Removes the files of boxes whose maker was killed. Their processes ended with it."""
    for box, facts in every_box():
        if not is_alive(facts["maker"]) and not (box.folder / "kept").exists():
            box.remove()


class ApptainerBox(Box):
    _keeper: subprocess.Popen[bytes] | None = None
    _slirp: subprocess.Popen[bytes] | None = None

    @property
    def folder(self) -> Path:
        return local_folder() / self.name

    @property
    def _slice(self) -> slices.Slice:
        return slices.Slice(self.name)

    def __exit__(self, *details: Any) -> None:
        if self.keep:
            with suppress(OSError):
                (self.folder / "kept").touch()
        self._reach_outside(False)
        super().__exit__(*details)

    def _start(self) -> None:
        refuse_user(self.user)
        if not (image := storage.look_up(self.image)):
            raise SetupError(f"Apptainer has no image {self.image}. Pull or build it first.")
        with self._errors(f"start a container of {self.image}"):
            mounts = self._lay_out(image)
            facts = self._describe(image, mounts)
            self.stream = stream = SocketStream()
            self._launch(image, facts, mounts, stream)
            stream.deadline = time.monotonic() + PATIENCE
            with suppress(ConnectionError):  # it has failed, and stderr says why
                stream.write(_exports(facts["environment"]))
            if not (pid := stream.greeter()):
                raise OSError(programs.last_words(stream.errors.text()))
            stream.deadline = None
            if self.wiring.links:
                wiring.plug_in(facts["keeper"][0], self.wiring.links)
                self._reach_outside(self.limits.network and bool(self.wiring.way_out))
            self._save({**facts, "first": _identify(pid)})
            if facts["most_processes"]:
                resource.prlimit(pid, resource.RLIMIT_NPROC, (facts["most_processes"],) * 2)
            self._watch(pid, self._slice.name, slices.unenforced(), "Apptainer")
            stream.write(b"\n")

    def remove(self) -> None:
        with suppress(InfrastructureError):  # it has no record yet, or none any more
            facts = self._facts()
            if is_alive(facts["keeper"]):
                with suppress(ProcessLookupError):
                    os.killpg(facts["keeper"][0], signals.SIGKILL)
            # The first process is the last of the box's to end.
            deadline = time.monotonic() + PATIENCE
            while is_alive(facts["first"]) and time.monotonic() < deadline:
                time.sleep(0.005)
        if self._keeper:
            self._keeper.kill()
            self._keeper.wait()
        self._slice.remove()
        with self._errors(f"remove container {self.name}"), suppress(FileNotFoundError):
            programs.remove_tree(self.folder.rename(self.folder.with_name(f".removed-{self.name}")))

    def state(self) -> State:
        if is_alive(self._facts()["keeper"]):
            return self._state(True, 0)
        code = 137
        with suppress(FileNotFoundError, ValueError):
            code = int((self.folder / "exit").read_text())
        return self._state(False, code)

    def wait(self) -> int:
        if self._keeper:
            self._keeper.wait()
        while (state := self.state()).running:
            time.sleep(0.05)
        return state.exit_code

    def kill(self, signal: str = "SIGKILL") -> None:
        with suppress(InfrastructureError, FileNotFoundError, ProcessLookupError):
            if is_alive(first := self._facts()["first"]):
                (self.folder / "signalled").touch()
                os.kill(first[0], signals.Signals[signal])

    def was_signalled(self) -> bool:
        return (self.folder / "signalled").exists() or not self.folder.exists()

    def _exec(self, command: Sequence[str], output: Clipped, timeout: float | None, **how: Any) -> int | None:
        refuse_user(how["user"])
        request = json.dumps({"workdir": how["workdir"], "environment": dict(how["environment"] or {})})
        with (
            self._errors(f"run a command in {self.name}"),
            self._helper("exec", *command, stdin=subprocess.DEVNULL, request=request) as helper,
        ):
            try:
                failure = _gather(helper, output, awake() + (timeout or float("inf")))
            except TimeoutError:
                return None
            finally:
                helper.terminate()
            if (
                helper.returncode == -signals.SIGKILL
                and self._slice.folder.exists()
                and self.state().oom_killed
            ):
                return 137  # in a slice, the helper shares the command's limit
            if failure or helper.returncode < 0:  # then the status is not the command's
                raise OSError(failure.decode(errors="replace").strip() or "it was stopped from outside")
            return helper.returncode

    def _reach_outside(self, online: bool) -> None:
        if self._slirp:
            self._slirp.kill()
            self._slirp.wait()
        if online and self._keeper and self._keeper.poll() is None:
            with self._errors(f"change the network of {self.name}"):
                self._slirp = wiring.lead_outside(self._keeper.pid)

    def entrance(self, *, stdin: bool = False, terminal: bool = False) -> list[str]:
        return self._inside("terminal" if terminal else "visit")

    def put(self, path: str, content: bytes | str, mode: int = 0o644) -> None:
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        self._transfer(f"write {path}", "put", path, mode, data)

    def get(self, path: str, limit: int = FILE_LIMIT) -> bytes | None:
        if is_alive(self._facts()["first"]):
            with suppress(InfrastructureError):  # it has just stopped
                return self._transfer(f"read {path}", "get", path, limit)
        return self._transfer(f"read {path}", "recover", path, limit)

    def put_tree(self, archive: bytes) -> None:
        self._transfer("write files", "unpack", "/", 0, archive)

    def get_tree(self, path: str) -> Generator[bytes, None, None]:
        with (
            self._errors(f"read {path} in {self.name}"),
            self._helper("pack", path, stdin=subprocess.DEVNULL) as helper,
        ):
            assert helper.stdout and helper.stderr
            try:
                while chunk := helper.stdout.read(CHUNK):
                    yield chunk
                if helper.wait():
                    raise OSError(programs.last_words(helper.stderr.read().decode(errors="replace")))
            finally:
                helper.kill()

    def snapshot(self, name: str = "", labels: Mapping[str, str] | None = None) -> str:
        facts = self._facts()
        base = storage.StoredImage(**facts["image"])
        folder = storage.snapshots_folder() / (storage.key_of(name) if name else secrets.token_hex(8))
        with self._errors(f"save {self.name} as an image"), storage.making(folder) as partial:
            if partial:
                self._copy_changes(partial / "root")
                replace(
                    base,
                    name=name,
                    id=storage.id_of(secrets.token_bytes()),
                    layers=[str(folder), *base.layers],
                    size=base.size + size_of(partial / "root"),
                    environment=facts["environment"],
                    digest="",
                    labels={**base.labels, **(labels or {})},
                ).save(partial)
        with self._errors(f"save {self.name} as an image"):
            return str(json.loads((folder / "image.json").read_bytes())["id"])

    def _copy_changes(self, target: Path) -> None:
        """A running box may remove a file just as it is to be copied, so this tries more than once."""
        for _ in range(5):
            copied = programs.attempt("cp", "-a", "--reflink=auto", self.folder / "upper", target)
            if not copied.returncode:
                return
            programs.remove_tree(target)
        raise OSError(programs.last_words(copied.stderr))

    def _lay_out(self, image: storage.StoredImage) -> list[Mount]:
        """Makes the box's folder, and returns all of its mounts."""
        folder = self.folder
        for name in ("upper", "work", "root"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "exit").unlink(missing_ok=True)
        (folder / "upper").chmod(0o755)
        # Short names, since a mount's options hold only 4,096 bytes.
        for number, layer in enumerate(image.layers):
            with suppress(FileExistsError):  # it is a restart
                (folder / str(number)).symlink_to(Path(layer, "root"))
        hosts = Path("/etc/hosts").read_text() + "\n" if self._has_hosts_network else ""
        named = "".join(f"{address}\t{name}\n" for name, address in self.wiring.hosts)
        (folder / "hosts").write_text(named + hosts + HOSTS)
        mounts = [
            Mount(folder / "hosts", "/etc/hosts", writable=True),
            Mount(Path("/dev/full"), "/dev/full", True),
        ]
        if not os.geteuid():
            # The kernel lets the machine's root write here, whatever rights it has given up.
            guarded = filter(os.path.exists, ("/proc/sys", "/proc/sysrq-trigger"))
            mounts += [Mount(Path(path), path) for path in guarded]
        every = {mount.target: mount for mount in (*mounts, *self._wired_mounts(), *self.mounts)}
        return sorted(every.values(), key=lambda mount: mount.target.count("/"))

    def _wired_mounts(self) -> Iterator[Mount]:
        if self.wiring.way_out:
            (self.folder / "resolv.conf").write_text(wiring.RESOLVER)
            yield Mount(self.folder / "resolv.conf", "/etc/resolv.conf", writable=True)
        for source, target, writable in self.wiring.shares:
            assert isinstance(source, wiring.ApptainerVolume | Path)
            yield Mount(source if isinstance(source, Path) else source.files, target, writable)
        for target in self.wiring.tmpfs:
            yield Mount(Path(tempfile.mkdtemp(dir=self.folder)), target, writable=True)

    @property
    def _has_hosts_network(self) -> bool:
        return self.limits.network and not self.wiring.links

    def _describe(self, image: storage.StoredImage, mounts: Sequence[Mount]) -> dict[str, Any]:
        for mount in mounts:
            if not mount.source.exists():
                raise SetupError(f"There is no {mount.source} to mount in a container. Check the path.")
        targets = {mount.target: mount.source.is_dir() for mount in mounts}
        # Before Linux 5.14, the limit counted every process of the user's, in all boxes together.
        counts_by_box = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
        pids, allowed = self.limits.pids, resource.getrlimit(resource.RLIMIT_NPROC)[1]
        unseeded = {each.target for each in self.wiring.shares if each.starts_as_the_images}
        return {
            "image": asdict(image),
            "labels": dict(self.labels or {}),
            "environment": {
                "HOSTNAME": self.wiring.hostname or HOSTNAME,
                **image.environment,
                **(self.environment or {}),
            },
            "workdir": self.workdir or image.workdir or "/",
            "network": self._has_hosts_network,
            "volumes": {each.target: str(each.source) for each in mounts if each.target in unseeded},
            "most_processes": pids if counts_by_box and not 0 <= allowed < pids else 0,
            "mount_points": {"/etc/hostname": False, "/etc/resolv.conf": False, **targets},
            "maker": _identify(os.getpid()),
            "keeper": [],
            "first": [],
        }

    def _launch(
        self, image: storage.StoredImage, facts: dict[str, Any], mounts: Sequence[Mount], stream: SocketStream
    ) -> None:
        namespaces = ["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        rights = ",".join(f"CAP_{name}" for name in inside.CAPABILITIES)
        apptainer = [
            *("apptainer", "--silent", "exec", *programs.ISOLATED, "--writable", "--no-init", "--no-privs"),
            *(
                "--add-caps",
                rights,
                "--hostname",
                self.wiring.hostname or HOSTNAME,
                "--pwd",
                facts["workdir"],
            ),
            *(f"--mount={_mount_option(mount)}" for mount in mounts),
            "root",
            # Apptainer adds variables of its own, and evaluates the image's as shell.
            *("env", "-i", "/bin/sh", "-c", _GREET, "sh", *(self.command or IDLE)),
        ]
        self._save(facts)
        if (limited := slices.unenforced() != LIMITS) and not self._keeper:  # a restart has its slice
            self._slice.make(self.limits)
        lifeline, held = wiring.lifeline(os.getpid()), storage.hold(Path(image.layers[-1]).name)
        try:
            with stream.far, stream.far_errors:
                self._keeper = subprocess.Popen(
                    [
                        *(self._slice.entrance() if limited else ()),
                        *(wiring.in_hub() if self.wiring.links else ()),
                        "unshare",
                        *namespaces,
                        *["--net"] * (not facts["network"]),
                        *self._inside("keep"),
                        str(lifeline),
                        *apptainer,
                    ],
                    stdin=stream.far.fileno(),
                    stdout=stream.far.fileno(),
                    stderr=stream.far_errors.fileno(),
                    pass_fds=(lifeline, held),
                    env=programs.bare_environment(),
                    start_new_session=True,
                )
        finally:
            os.close(held)
        facts["keeper"] = _identify(self._keeper.pid)
        self._save(facts)

    def _transfer(self, purpose: str, action: str, path: str, number: int, data: bytes = b"") -> bytes | None:
        with (
            self._errors(f"{purpose} in {self.name}"),
            self._helper(action, path, str(number), stdin=subprocess.PIPE) as helper,
        ):
            content, failure = helper.communicate(data)
            if helper.returncode not in (0, inside.NO_FILE):
                raise OSError(programs.last_words(failure.decode(errors="replace")))
            return None if helper.returncode else content

    def _helper(self, action: str, *arguments: str, stdin: int, request: str = "") -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            # UTF-8, whatever this machine's locale is: a script may hold a file's content.
            [*self._inside(action), *(each.encode(errors="surrogateescape") for each in arguments)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**programs.bare_environment(), "REQUEST": request},
            start_new_session=True,
        )

    def _inside(self, action: str) -> list[str]:
        apart = ["unshare", "--map-root-user", "--mount"] if action == "recover" else []
        if action in ("exec", "visit", "terminal") and os.path.exists(self._slice.folder):
            apart = self._slice.entrance()
        return [*apart, sys.executable, "-I", "-S", inside.__file__, str(self.folder), action]

    def _facts(self) -> dict[str, Any]:
        with self._errors(f"inspect {self.name}"):
            return dict(json.loads((self.folder / "box.json").read_bytes()))

    def _save(self, facts: Mapping[str, Any]) -> None:
        (partial := self.folder / "box.partial").write_text(json.dumps(facts))
        partial.replace(self.folder / "box.json")

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = str(error) or "it does not answer"
            cause = cause if self.folder.exists() else "there is no such container"
            raise InfrastructureError(f"Apptainer could not {action}: {cause}") from error


def is_alive(process: Process) -> bool:
    return bool(process) and _identify(process[0]) == list(process)


def _identify(pid: int) -> list[int]:
    """Empty once the process has ended."""
    with suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] != b"Z":
            return [pid, int(fields[19])]
    return []


def _exports(environment: Mapping[str, str]) -> bytes:
    """One line of shell. On a command line, every user of the machine could read the values."""
    words = (shlex.quote(f"{key}={value}") for key, value in environment.items() if _NAME.fullmatch(key))
    return os.fsencode("export " + " ".join(words).replace("\n", "'\"$cf_newline\"'") + "\n")


def _mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source.resolve()}", f"destination={mount.target}"]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(fields + ["ro"] * (not mount.writable))
    return line.getvalue()


def _gather(helper: subprocess.Popen[bytes], output: Clipped, deadline: float) -> bytes:
    """Reads the command's output until it has ended. Returns what the helper said of its own failure."""
    assert helper.stdout and helper.stderr
    command, own, failure = helper.stdout.fileno(), helper.stderr.fileno(), b""
    poll, waiting = select.poll(), {command, own}
    for descriptor in waiting:
        poll.register(descriptor, select.POLLIN)
    while waiting and (left := deadline - awake()) > 0:
        for descriptor, _ in poll.poll(min(left, 3600) * 1000):
            if not (data := os.read(descriptor, CHUNK)):
                poll.unregister(descriptor)
                waiting.remove(descriptor)
                # Only the helper holds its stderr, so this is the command's end.
                deadline = awake() + _LINGER if descriptor == own else deadline
            elif descriptor == own:
                failure += data
            else:
                output.add(data)
    if own in waiting:
        raise TimeoutError
    helper.wait()
    return failure
