"""Docker's images, and its list of containers."""

import os
import threading
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from docker.errors import APIError

from confucius.errors import SetupError
from confucius.host.engines import disk
from confucius.host.engines.base import PLAIN, SOURCE, Engine, Image, Recipe
from confucius.host.engines.box import Box
from confucius.host.engines.docker import buildkit, pulling, wiring
from confucius.host.engines.docker.box import DockerBox
from confucius.host.engines.docker.client import DOCKER, is_podman
from confucius.host.engines.docker.wiring import MANAGED, DockerNetwork, DockerVolume
from confucius.host.engines.names import ARCHIVE, path_of
from confucius.text import printable

_CONTAINERD = Path("/run/containerd/containerd.sock")
_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_sizes: dict[str, int] = {}
_building: dict[str, threading.Lock] = {}


class Docker(Engine):
    box: type[DockerBox]
    name, title, box, api = "docker", "Docker", DockerBox, DOCKER
    network, volume = DockerNetwork, DockerVolume

    def ping(self) -> None:
        with self.api.errors("answer"):
            if is_podman(self.api.client()):
                raise SetupError("What answers at Docker's socket is Podman. Use --engine podman.")

    def describe(self) -> str:
        self.ping()
        if (info := self.api.info())["OSType"] != "linux":
            raise SetupError(f"The engine runs {info['OSType']} containers. Switch it to Linux containers.")
        version = info["ServerVersion"] + " (rootless)" * self._is_rootless
        return self._summary(version, info["Architecture"], info["NCPU"], info["MemTotal"])

    def refuse_unfit(self, image: str, *, user: str = "", builds: bool = False) -> None:
        if path_of(image) and not image.startswith(ARCHIVE):
            raise SetupError(
                f"{self.title} cannot run {image}: only Apptainer takes a .sif file or a folder. "
                f"Use --engine apptainer, or if `docker save` made it, write {ARCHIVE}{image}."
            )

    def why_not_build(self, dockerfile: Path, image: str) -> str:
        if not self._uses_buildkit(dockerfile) or self.present(image):
            return ""
        return buildkit.lack(dockerfile, self.api.info()["ServerVersion"])

    def _uses_buildkit(self, dockerfile: Path) -> bool:
        return buildkit.is_needed(dockerfile)

    def unenforced(self, image: str) -> tuple[str, ...]:
        return self.box.unenforced(image)

    def shares_sockets(self) -> bool:
        # SELinux lets no container connect to a process outside, whatever the socket's label.
        return self.api.shares_our_kernel() and not self.api.has_selinux()

    def image(self, name: str) -> Image | None:
        if (path := path_of(name)) and not (name.startswith(ARCHIVE) and path.exists()):
            return None
        with self.api.errors(f"inspect the image {name}"):
            try:
                found = self.api.client().inspect_image(pulling.local_name(name))
            except APIError as error:
                if error.status_code in (400, 404):
                    return None
                raise
        config = found["Config"] or {}
        config["Healthcheck"] = config.get("Healthcheck") or found.get("Healthcheck") or {}
        form, *check = config["Healthcheck"].get("Test") or ["NONE"]
        return Image(
            found["Id"],
            max(found["Size"], self._unpacked_size(found["Id"])),
            tuple(config.get("Volumes") or ()),
            config.get("WorkingDir") or "",
            config.get("User") or "",
            tuple(config.get("Entrypoint") or ()),
            ("/bin/sh", "-c", *check) if form == "CMD-SHELL" else tuple(check),
            next(iter(found.get("RepoDigests") or ()), ""),
            config,
        )

    def image_names(self) -> list[str]:
        with self.api.errors("list images"):
            listed = self.api.client().images()
        return [name for one in listed for key in ("RepoTags", "RepoDigests") for name in one.get(key) or ()]

    def image_folder(self) -> Path | None:
        info, folders = self.api.info(), []
        # Docker's data-root does not hold the images if they are in the store of the machine's own containerd.
        address = Path((info.get("Containerd") or {}).get("Address") or _CONTAINERD)
        if (
            self._uses_containerd
            and not self._is_rootless
            and address == _CONTAINERD
            and os.path.isdir(address.parent)
        ):
            folders.append(_containerd_root())
        return disk.fullest(*folders, Path(info["DockerRootDir"]))

    def pull(self, image: str, mirror: str = "") -> bool:
        self.refuse_unfit(image)
        if absent := not self.present(image):
            pulling.pull(self.api, image, mirror)
        return absent

    def build(self, context: Path, image: str, recipe: Recipe = PLAIN) -> None:
        with _building.setdefault(image, threading.Lock()), self.api.errors(f"build {image}"):
            if self.present(image):
                return
            net, last = os.environ.get("CONFUCIUS_DOCKER_NETWORK"), ""
            # Only where it is not the engine's own, since a named platform can make it pull a base again.
            platform = None if self.api.info()["Architecture"] in ("x86_64", "amd64") else pulling.PLATFORM
            if self._uses_buildkit(dockerfile := context / recipe.dockerfile):
                if lack := self.why_not_build(dockerfile, image):
                    raise SetupError(f"Cannot build {context}. {lack}")
                how = {"network": net, "platform": platform, "file": dockerfile, "target": recipe.target}
                flags = [f"--{key}={value}" for key, value in how.items() if value]
                flags += [f"--build-arg={name}={value}" for name, value in recipe.args.items()]
                if said := buildkit.build(context, image, *flags):
                    self.ping()  # then the fault is not the Dockerfile's
                    raise _unbuilt(context, said)
                return
            steps = self.api.client().build(
                str(context),
                image,
                rm=True,
                forcerm=True,
                decode=True,
                network_mode=net,
                platform=platform,
                dockerfile=recipe.dockerfile,
                target=recipe.target,
                buildargs=dict(recipe.args),
            )
            for event in steps:
                last = (last + event.get("stream", ""))[-300:]
                if event.keys() & {"errorDetail", "error"}:  # the second is deprecated
                    said = (event.get("errorDetail") or {}).get("message") or event.get("error", "")
                    raise _unbuilt(context, f"{last} {said}")

    def drop(self, image: str) -> None:
        if source := self.image(image):
            with self.api.errors(f"remove the image {image}"):
                for name in (
                    *self.api.client().images(filters={"label": f"{SOURCE}={source.id}"}, quiet=True),
                    pulling.local_name(image),
                ):
                    try:
                        self.api.client().remove_image(str(name))
                    except APIError as error:
                        if error.status_code not in (404, 409):
                            raise

    def find(self, labels: Mapping[str, str], running: bool | None = None) -> list[Box]:
        wanted = [f"{key}={value}" for key, value in {**labels, MANAGED: "1"}.items()]
        status = {} if running is None else {"status": "running" if running else "exited"}
        with self.api.errors("list containers"):
            found = self.api.client().containers(all=True, filters={"label": wanted, **status})
        return [self.box(each["ImageID"], name=each["Names"][0][1:], labels=each["Labels"]) for each in found]

    def _reap_shared(self, labels: Mapping[str, str]) -> None:
        wiring.reap(self.api, labels)

    @property
    def _is_rootless(self) -> bool:
        return "name=rootless" in (self.api.info().get("SecurityOptions") or ())

    @property
    def _uses_containerd(self) -> bool:
        return ["driver-type", "io.containerd.snapshotter.v1"] in (self.api.info().get("DriverStatus") or ())

    def _unpacked_size(self, image: str) -> int:
        """With containerd's store, an image's own size can be that of its download, about a quarter."""
        if self._uses_containerd and image not in _sizes:
            with self.api.errors(f"inspect the image {image}"):
                _sizes[image] = sum(layer["Size"] for layer in self.api.client().history(image) or ())
        return _sizes.get(image, 0)


def _unbuilt(context: Path, said: str) -> SetupError:
    cause = printable(" ".join(said.split()))
    return SetupError(f"{context}/Dockerfile does not build: {cause}. Fix it there.")


def _containerd_root() -> Path:
    with suppress(OSError, KeyError, tomllib.TOMLDecodeError), _CONTAINERD_CONFIG.open("rb") as file:
        return Path(tomllib.load(file)["root"])
    return Path("/var/lib/containerd")
