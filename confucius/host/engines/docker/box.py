"""A box as a Docker container."""

import io
import os
import re
import shutil
import tarfile
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, ImageNotFound, NotFound

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.box import FILE_LIMIT, HOSTNAME, IDLE, Box, Executed, Limits, State
from confucius.host.engines.docker import probe
from confucius.host.engines.docker.client import CALL_TIMEOUT, DOCKER
from confucius.host.engines.docker.pulling import local_name
from confucius.host.engines.docker.stream import DockerStream
from confucius.host.engines.docker.wiring import MANAGED, DockerNetwork
from confucius.host.engines.limit_watcher import announce
from confucius.host.engines.limits import without
from confucius.host.engines.stream import Clipped, Stream
from confucius.host.engines.wiring import Volume

# The SDK loses output that arrives along with the HTTP headers, so the command waits for a line from us.
# Its pid names the process group to kill at a timeout. One pipe for both streams keeps them in order.
_EXEC = ("/bin/sh", "-c", 'read -r _; echo $$; exec "$@" 2>&1 </dev/null', "sh")
_LEADS_NOWHERE = re.compile("not a directory|no such file|too many (levels|links)|name too long", re.I)
_GO_TYPE_BITS = 0x8F280000  # os.ModeType: set for anything but a regular file


@dataclass(eq=False, kw_only=True)
class DockerBox(Box):
    api = DOCKER
    trusted: bool = False  # whether to take the engine's word that its limits hold

    @classmethod
    def unenforced(cls, image: str) -> tuple[str, ...]:
        return probe.unenforced(cls.api, partial(cls, trusted=True), image)

    def _start(self) -> None:
        api, limits = self.api, self.limits
        unenforced = () if self.trusted else self.unenforced(self.image)
        watched = api.shares_our_kernel()
        with api.errors(f"start a container of {self.image}"):
            if not hasattr(self, "stream"):
                self._create(without(limits, unenforced) if watched else limits)
                self._join_networks()
            if self.command:
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self.stream = DockerStream(api.client().attach_socket(self.name, streams))
            api.client().start(self.name)
            if watched:
                found = api.client().inspect_container(self.name)
                self._watch(found["State"]["Pid"], found["Id"], unenforced, api.title)
            else:
                announce(api.title, [name for name in unenforced if getattr(limits, name)], watched=False)

    def __exit__(self, *details: Any) -> None:
        if self.keep and self.wiring.links:  # or Podman would keep them too
            with suppress(InfrastructureError):
                self._leave_networks()
        super().__exit__(*details)

    def remove(self) -> None:
        with self.api.errors(f"remove container {self.name}"), suppress(NotFound):
            try:
                self.api.client().remove_container(self.name, v=True, force=True)
            except APIError as error:
                if error.status_code != 409:
                    raise
                self.api.client().wait(self.name, condition="removed")  # someone else is removing it

    def _exec(self, command: Sequence[str], output: Clipped, timeout: float | None, **how: Any) -> int | None:
        with self.api.errors(f"run a command in {self.name}"):
            process = self.api.client().exec_create(self.name, [*_EXEC, *command], stdin=True, **how)["Id"]
            with DockerStream(self.api.client().exec_start(process, socket=True)) as stream:
                if self._watcher:
                    self._watcher.confine(self.api.client().exec_inspect(process)["Pid"])
                pid = self._let_start(stream)
                stream.deadline = time.monotonic() + timeout if timeout else None
                try:
                    stream.drain(output)
                    exit_code = self._exit_code(process, stream.deadline)
                except TimeoutError:
                    exit_code = None
            if exit_code is None:
                self._kill_group(pid)
        return exit_code

    def probe(self, command: Sequence[str], timeout: float) -> Executed:
        output, code = Clipped(4000), None
        with self.api.errors(f"run a command in {self.name}"), suppress(TimeoutError):
            process = self.api.client().exec_create(self.name, list(command))["Id"]
            with DockerStream(self.api.client().exec_start(process, socket=True)) as stream:
                stream.deadline = time.monotonic() + timeout
                stream.drain(output)
                code = self._exit_code(process, stream.deadline)
            output.add(stream.errors.text().encode())
        return Executed(code, output.text())

    def _reach_outside(self, online: bool) -> None:
        way_out = self.wiring.way_out
        assert isinstance(way_out, DockerNetwork)
        with self.api.errors(f"change the network of {self.name}"):
            if (name := way_out.exit()) == "none":
                return
            if online:
                self.api.client().connect_container_to_network(self.name, name)
            else:
                self.api.client().disconnect_container_from_network(self.name, name)

    def _leave_networks(self) -> None:
        with self.api.errors(f"change the network of {self.name}"):
            for name in self.api.client().inspect_container(self.name)["NetworkSettings"]["Networks"]:
                self.api.client().disconnect_container_from_network(self.name, name, force=True)

    def _join_networks(self) -> None:
        """A container is made with only the first."""
        for network, address, names in self.wiring.links[1:]:
            self.api.client().connect_container_to_network(self.name, network.name, address, aliases=names)
        way_out = self.wiring.way_out
        if self.limits.network and isinstance(way_out, DockerNetwork) and not way_out.has_own_exit:
            self._reach_outside(True)

    def entrance(self, *, stdin: bool = False, terminal: bool = False) -> list[str]:
        # The engine's own client does raw mode, resizing and every way of reaching an engine.
        if not shutil.which(program := self.api.program()):
            raise SetupError(f"Attaching needs the `{program}` command on PATH. Install that client.")
        flags = ["-i"] * stdin + ["-t", f"--env=TERM={os.environ.get('TERM', 'xterm')}"] * terminal
        return ["env", "DOCKER_CLI_HINTS=false", program, "exec", *flags, self.name]

    def put(self, path: str, content: bytes | str, mode: int = 0o644) -> None:
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.size, entry.mode, entry.mtime = len(data), mode, int(time.time())
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(entry, io.BytesIO(data))
        with self.api.errors(f"write {path} in {self.name}"):
            self.api.client().put_archive(self.name, "/", archive.getvalue())

    def put_tree(self, archive: bytes) -> None:
        with self.api.errors(f"write files in {self.name}"):
            self.api.client().put_archive(self.name, "/", archive)

    def get_tree(self, path: str) -> Generator[bytes, None, None]:
        with self.api.errors(f"read {path} in {self.name}"):
            try:
                chunks, _ = self.api.client().get_archive(self.name, path, chunk_size=1 << 16)
            except APIError as error:
                if not isinstance(error, NotFound) and not _LEADS_NOWHERE.search(str(error)):
                    raise
                self.state()  # a missing container is an error, not a missing file
                return
            with closing(chunks):
                yield from chunks

    def get(self, path: str, limit: int = FILE_LIMIT) -> bytes | None:
        with self.api.errors(f"read {path} in {self.name}"):
            try:
                chunks, stat = self.api.client().get_archive(self.name, path, chunk_size=1 << 16)
            except NotFound:
                self.state()  # a missing container is an error, not a missing file
                return None
            archive = io.BytesIO()
            with closing(chunks):
                for chunk in chunks:
                    archive.write(chunk)
                    if not stat or stat["mode"] & _GO_TYPE_BITS or stat["size"] > limit:
                        return None
                    if archive.tell() > limit + (1 << 20):
                        return None
        archive.seek(0)
        with suppress(tarfile.TarError), tarfile.open(fileobj=archive) as tar:
            entry = tar.next()
            if entry and entry.isreg() and entry.size <= limit and (file := tar.extractfile(entry)):
                return file.read()
        return None

    def wait(self) -> int:
        with self.api.errors(f"wait for {self.name}"):
            return int(self.api.client().wait(self.name, timeout=None)["StatusCode"])

    def state(self) -> State:
        with self.api.errors(f"inspect {self.name}"):
            state = self.api.client().inspect_container(self.name)["State"]
        return self._state(state["Running"], state["ExitCode"], state["OOMKilled"])

    def kill(self, signal: str = "SIGKILL") -> None:
        with self.api.errors(f"stop {self.name}"):
            if signal == "SIGKILL":
                self._kills.close()  # this end is not the kernel's doing
            try:
                self.api.client().kill(self.name, signal)
            except APIError as error:
                if error.status_code not in (404, 409) and "not running" not in str(error):
                    raise

    def snapshot(self, name: str = "", labels: Mapping[str, str] | None = None) -> str:
        repository, _, tag = name.partition(":")
        with self.api.errors(f"save {self.name} as an image"):
            config = self.api.client().inspect_image(local_name(self.image))["Config"] or {}
            # Docker fills each gap from the container. Our labels would pass to every container of the image.
            config["Entrypoint"] = config.get("Entrypoint") or []
            config["Labels"] = {**dict.fromkeys(self.labels or {}, ""), MANAGED: "", **(labels or {})}
            # Pausing takes a control group, which an engine that cannot count processes lacks.
            pause = "pids" not in self.unenforced(self.image)
            saved = self.api.client().commit(
                self.name, repository or None, tag or None, conf=config, pause=pause
            )
            return "sha256:" + str(saved["Id"]).removeprefix("sha256:")  # Podman leaves that out

    def was_signalled(self) -> bool:
        with self.api.errors(f"list the events of {self.name}"):
            # The engine keeps only its latest events.
            filters, now = {"container": self.name, "event": "kill"}, f"{time.time():.6f}"
            events = self.api.client().events(since=1, until=now, filters=filters, decode=True)
            return bool(list(events))

    def _config(self, limits: Limits) -> dict[str, Any]:
        config, wiring = self._plain_config(limits), self.wiring
        host = config["HostConfig"]
        for share in wiring.shares:
            if isinstance(share.source, Volume):
                options = ("rw" if share.writable else "ro") + ",nocopy" * (not share.starts_as_the_images)
                host.setdefault("Binds", []).append(f"{share.source.name}:{share.target}:{options}")
        host |= {"Tmpfs": dict.fromkeys(wiring.tmpfs, ""), "ShmSize": wiring.shm}
        config["Hostname"] = wiring.hostname or HOSTNAME
        for network, address, names in wiring.links[:1]:
            endpoint = {"IPAMConfig": {"IPv4Address": address}, "Aliases": names}
            config["NetworkingConfig"] = {"EndpointsConfig": {network.name: endpoint}}
            host |= {"NetworkMode": network.name, "ExtraHosts": list(map(":".join, wiring.hosts))}
            if not wiring.way_out:  # before Docker 26, its name server would still ask the outside
                host["Dns"] = ["127.0.0.1"]
        return config

    def _plain_config(self, limits: Limits) -> dict[str, Any]:
        network = os.environ.get("CONFUCIUS_DOCKER_NETWORK") or "default"
        return {
            "Image": local_name(self.image),
            "Entrypoint": list(self.command or IDLE),
            "Cmd": [],
            "Hostname": HOSTNAME,
            "User": self.user or "",
            "WorkingDir": self.workdir or "",
            "Env": [f"{key}={value}" for key, value in (self.environment or {}).items()],
            "Labels": {**(self.labels or {}), MANAGED: "1"},
            # An image's check would run the model's files as `docker exec` does, and so pass for a person.
            "Healthcheck": {"Test": ["NONE"]},
            "OpenStdin": bool(self.command),
            "StdinOnce": bool(self.command),
            # Offline, all that Docker's slow network set-up adds is /etc/hosts.
            "NetworkDisabled": not limits.network and "/etc/hosts" in (each.target for each in self.mounts),
            "HostConfig": {
                "NetworkMode": network if limits.network else "none",
                # Test suites look up their own host name.
                "ExtraHosts": [] if limits.network else [f"{HOSTNAME}:127.0.0.1"],
                "Memory": limits.memory,
                "MemorySwap": limits.memory,
                # A quota, since NanoCpus refuses more CPUs than the machine has.
                "CpuPeriod": 100_000 if limits.cpus else 0,
                "CpuQuota": int(limits.cpus * 100_000),
                "PidsLimit": limits.pids or -1,
                # A device node made in a mounted folder would be usable on the host.
                "CapDrop": ["MKNOD"],
                # Output comes to us. Stored, it could fill the engine's disk.
                "LogConfig": {"Type": "none"},
                "Init": False,
                **self._mounts(),
            },
        }

    def _mounts(self) -> dict[str, Any]:
        mounts = [(str(each.source.resolve()), each.target, not each.writable) for each in self.mounts]
        mounts += [(str(path), to, not rw) for path, to, rw in self.wiring.shares if isinstance(path, Path)]
        if self.api.has_selinux():
            # Only the older form can say `z`, which labels the files as ones that containers may share.
            return {"Binds": [f"{source}:{target}:{'ro' if ro else 'rw'},z" for source, target, ro in mounts]}
        keys = ("Source", "Target", "ReadOnly")
        return {"Mounts": [{"Type": "bind", **dict(zip(keys, mount, strict=True))} for mount in mounts]}

    def _create(self, limits: Limits) -> None:
        # The raw call, because the SDK's own adds the user's proxy settings, passwords included.
        try:
            self.api.client().create_container_from_config(self._config(limits), self.name)
        except ImageNotFound:
            raise SetupError(f"{self.api.title} has no image {self.image}. Pull or build it first.") from None
        except APIError as error:
            if error.status_code == 400:
                raise SetupError(
                    f"{self.api.title} refused a container of {self.image}: {error.explanation}. "
                    "Check the limits, and that the engine runs on this machine."
                ) from error
            raise

    def _let_start(self, stream: Stream) -> int:
        """The command's pid. An earlier command may have replaced /bin/sh, so no wait on it is endless."""
        stream.deadline = time.monotonic() + CALL_TIMEOUT
        with suppress(BrokenPipeError):
            stream.write(b"\n")
        try:
            if (line := stream.readline(1000).strip()).isdigit():
                return int(line)
            cause = line.decode(errors="replace") or stream.errors.text() or "the container stopped"
        except TimeoutError:
            cause = "its shell does not answer"
        raise InfrastructureError(f"{self.api.title} could not run a command in {self.name}: {cause}")

    def _kill_group(self, pid: int) -> None:
        script = f"kill -s KILL -- -{pid} || kill -KILL -{pid} || kill -KILL {pid}"
        # A container out of processes cannot run even this. Its removal ends them all.
        with suppress(APIError, TimeoutError):
            killer = self.api.client().exec_create(self.name, ["/bin/sh", "-c", script], user="0")["Id"]
            self.api.client().exec_start(killer, detach=True)
            self._exit_code(killer, time.monotonic() + CALL_TIMEOUT)

    def _exit_code(self, process: str, deadline: float | None) -> int:
        # Output nearly always ends after the process does, so the first look is the last.
        pause = 0.002
        while (state := self.api.client().exec_inspect(process))["Running"] or state["ExitCode"] is None:
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(pause := min(pause * 2, 0.25))
        return int(state["ExitCode"])
