"""Networks and volumes with no daemon and no root.

A network is a bridge in the hub, a namespace that this process owns and that has no way out. A member's own
namespaces are made within the hub's, and slirp4netns connects it to the outside. A volume is a folder.
"""

import json
import os
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.apptainer import pinned, programs
from confucius.host.engines.disk import local_folder
from confucius.host.engines.wiring import Link, Network, Volume

RESOLVER = "nameserver 10.0.2.3\n"  # slirp4netns's
_hubs: dict[int, subprocess.Popen[bytes]] = {}
_making_hub = threading.Lock()


class ApptainerNetwork(Network):
    @property
    def bridge(self) -> str:
        return f"b{self.name[-14:]}"

    def _make(self) -> None:
        _ip([f"link add {self.bridge} type bridge", f"link set {self.bridge} up"])

    def remove(self) -> None:
        with suppress(SetupError):
            _ip([f"link del {self.bridge}"])


class ApptainerVolume(Volume):
    @property
    def files(self) -> Path:
        return local_folder() / self.name / "files"

    def _make(self) -> None:
        try:
            self.files.parent.mkdir(mode=0o700)
            (self.files.parent / "volume.json").write_text(json.dumps(dict(self.labels)))
            shutil.copytree(self.seed, self.files, symlinks=True) if self.seed else self.files.mkdir(0o755)
        except OSError as error:
            raise InfrastructureError(f"Apptainer could not make a volume: {error}") from error

    def remove(self) -> None:
        programs.remove_tree(self.files.parent)


def reap(labels: Mapping[str, str]) -> None:
    """Removes the volumes with these labels. Networks end with the process that made them."""
    for file in local_folder().glob("confucius-*/volume.json"):
        with suppress(OSError, ValueError):
            if labels.items() <= json.loads(file.read_bytes()).items():
                programs.remove_tree(file.parent)


def in_hub(*options: str) -> list[str]:
    """The start of a command line, for a program that is to have the hub's rights."""
    with _making_hub:
        if not (hub := _hubs.get(os.getpid())) or hub.poll() is not None:
            hub = _hubs[os.getpid()] = subprocess.Popen(
                ["unshare", "--map-root-user", "--net", "sh", "-c", "echo; exec cat >/dev/null"],
                stdin=lifeline(os.getpid()),
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            assert hub.stdout
            with hub.stdout:
                hub.stdout.readline()
    return ["nsenter", "--preserve-credentials", "--user", f"--target={hub.pid}", *options]


def plug_in(pid: int, links: Sequence[Link]) -> None:
    """Gives the network namespace of `pid` an interface for each link."""
    near, far = [], []
    for number, (network, address, _) in enumerate(links):
        assert isinstance(network, ApptainerNetwork)
        end, device = f"v{os.urandom(7).hex()}", f"eth{number}"
        near.append(f"link add {end} type veth peer name {device} netns {pid}")
        near.append(f"link set {end} master {network.bridge} up")
        far += [f"addr add {address}/{network.subnet.prefixlen} dev {device}", f"link set {device} up"]
    _ip(near)
    _ip(far, f"--net=/proc/{pid}/ns/net")


def lead_outside(pid: int) -> subprocess.Popen[bytes]:
    """The namespace of `pid` has the outside network until the process that this returns has ended."""
    heard, ready = os.pipe()
    ends = lifeline(os.getpid())
    options = ("--configure", "--mtu=65520", "--disable-host-loopback", f"--exit-fd={ends}")
    with open(heard, "rb", buffering=0) as answer:
        try:
            slirp = subprocess.Popen(
                [pinned.slirp4netns(), *options, f"--ready-fd={ready}", str(pid), "tap0"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(ready, ends),
                start_new_session=True,
            )
        finally:
            os.close(ready)
        if not answer.read(1):
            slirp.wait()
            raise OSError("slirp4netns did not start. It needs the right to open /dev/net/tun")
    return slirp


@cache
def lifeline(pid: int) -> int:
    """A pipe's end that reads as closed once this process is gone, however it went."""
    return os.pipe()[0]


def _ip(lines: Sequence[str], namespace: str = "--net") -> None:
    if not (ip := shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")):
        raise SetupError("Under Apptainer, this task's network needs the program `ip`. Install iproute2.")
    command = [*in_hub(namespace), ip, "-batch", "-"]
    done = subprocess.run(
        command, input="\n".join(lines) + "\n", capture_output=True, text=True, start_new_session=True
    )
    if done.returncode:
        raise InfrastructureError(f"Apptainer could not lay a network: {' '.join(done.stderr.split())}")
