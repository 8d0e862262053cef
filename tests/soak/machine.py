"""What the soak breaks: a Docker engine and two disks, all its own."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import docker

from confucius.host.engines.docker.client import FAILURES


def wait_for(condition, seconds):
    """What `condition` gives once that is true, or at the end of the time."""
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def mounts_under(folder):
    points = [Path(line.split()[4]) for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    return [point for point in points if point.is_relative_to(folder)]


class Engine:
    """It shares no folder, socket, network, cgroup or containerd namespace with another engine."""

    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.host = f"unix://{folder}/docker.sock"
        self.environ = {"CONFUCIUS_ENGINE": "docker", "DOCKER_HOST": self.host}
        self.api = docker.APIClient(self.host, version="1.41", timeout=120)
        self._process = None
        folder.mkdir()
        (folder / "daemon.json").write_text("{}")
        self.disk = Disk(folder / "disk", 256)

    def start(self):
        folder = self.folder
        # In the machine's own network, --bridge=none would delete another engine's docker0.
        command = f"""unshare --net dockerd --config-file {folder}/daemon.json --data-root {self.disk.folder}/data
            --exec-root {folder}/exec --pidfile {folder}/pid -H {self.host} --bridge=none --iptables=false
            --ip6tables=false --ip-forward=false --ip-masq=false --shutdown-timeout 2
            --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /{self.name}
            --containerd-namespace {self.name} --containerd-plugins-namespace {self.name}-plugins"""
        # After a crash, dockerd can take its dying containerd for a living one, and give up.
        for _ in range(3):
            with (folder / "log").open("ab") as log:
                self._process = subprocess.Popen(command.split(), stdout=log, stderr=log, process_group=0)
            wait_for(lambda: self._process.poll() is not None or self._answers(), 180)
            if self._answers():
                return
            self.stop()
        raise RuntimeError(f"The soak's engine did not start:\n{(folder / 'log').read_text()[-2000:]}")

    def stop(self, number=signal.SIGTERM):
        if not self._process or self._process.poll() is not None:
            return
        helper = self.folder / "exec/containerd/containerd.pid"
        helper_pid = helper.read_text() if helper.exists() else None
        self._process.send_signal(number)
        if not wait_for(lambda: self._process.poll() is not None, 60):
            self._process.kill()
            self._process.wait()
        wait_for(lambda: not helper_pid or not Path("/proc", helper_pid).exists(), 5)
        helper.unlink(missing_ok=True)
        (self.folder / "pid").unlink(missing_ok=True)

    def running(self, **labels):
        filters = {"status": "running", "label": [f"confucius.{key}={each}" for key, each in labels.items()]}
        return sorted(each["Id"] for each in self.api.containers(filters=filters))

    def kill(self, container, number):
        self.api.kill(container, number)

    def first_process(self, container):
        return self.api.inspect_container(container)["State"]["Pid"]

    def containers(self):
        """The labels of each, running or not."""
        return [each["Labels"] for each in self.api.containers(all=True)]

    def networks(self):
        return [each["Name"] for each in self.api.networks() if each["Name"] not in ("host", "none")]

    def processes(self):
        """The command line of each process in one of its containers, by pid."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"/{self.name}/" in (folder / "cgroup").read_text():
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        return {pid: command for pid, command in found.items() if command}

    def remove(self):
        with suppress(*FAILURES):
            for each in self.api.containers(all=True):
                self.api.remove_container(each["Id"], force=True)
        self.stop()
        # A dockerd that was killed while it started a container leaves a shim and a `runc init` for good.
        for pid in [*self.processes(), *self._shims()]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not self.processes(), 10)
        for root in (Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()):
            for group, _, _ in os.walk(root / self.name, topdown=False):
                with suppress(OSError):
                    os.rmdir(group)

    def _shims(self):
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"\0-namespace\0{self.name}\0".encode() in (folder / "cmdline").read_bytes():
                    yield int(folder.name)

    def _answers(self):
        with suppress(*FAILURES):
            return self.api.ping()
        return False


class Disk:
    """A small tmpfs."""

    def __init__(self, folder, megabytes):
        self.folder, self._ballast = folder, None
        folder.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "soak", folder], check=True)

    def fill(self):
        """Takes whatever is free now, in a file without a name: no container can take it for its own."""
        self._ballast = self._ballast or tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
        with suppress(OSError):
            while True:
                self._ballast.write(bytes(1 << 20))

    def free(self):
        if self._ballast:
            self._ballast = self._ballast.close()
