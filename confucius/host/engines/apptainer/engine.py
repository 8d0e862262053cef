"""Apptainer's images and boxes, which are folders."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines import disk
from confucius.host.engines.apptainer import machine, pinned, programs, storage
from confucius.host.engines.apptainer.box import (
    ApptainerBox,
    Process,
    every_box,
    is_alive,
    refuse_user,
    sweep,
)
from confucius.host.engines.apptainer.convert import convert
from confucius.host.engines.base import SOURCE, Engine, Image
from confucius.host.engines.box import Box
from confucius.host.engines.limits import LIMITS
from confucius.host.engines.names import path_of

# What every rollout does: it removes a folder that came with the image, and makes another in its place.
_TRY_AN_OVERLAY = """
cd "$0" && mkdir -p lower/old/inner upper work root &&
mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay root &&
rm -r root/old && mkdir root/old && test ! -e root/old/inner
"""


class Apptainer(Engine):
    name, title, box = "apptainer", "Apptainer", ApptainerBox
    _fit = False

    def ping(self) -> None:
        if not self._fit:
            machine.refuse_unfit()
            self._try_this_machine()
            sweep()
            self._fit = True
        if pinned.is_needed():
            pinned.install()

    def describe(self) -> str:
        self.ping()
        version = programs.run("give its version", "apptainer", "--version")
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return self._summary(
            version.rpartition(" ")[2].strip(), os.uname().machine, os.cpu_count() or 1, memory
        )

    def refuse_unfit(self, image: str, *, user: str = "", builds: bool = False) -> None:
        refuse_user(user)
        if builds:
            raise SetupError(
                "Apptainer cannot build a Dockerfile. Build the image elsewhere and name it in the task, "
                "or use --engine podman or docker."
            )

    def unenforced(self, image: str) -> tuple[str, ...]:
        return LIMITS

    def shares_sockets(self) -> bool:
        return True

    def image(self, name: str) -> Image | None:
        if ((path := path_of(name)) and not path.exists()) or not (found := storage.look_up(name)):
            return None
        entrypoint, health = tuple(found.entrypoint), tuple(found.health)
        return Image(
            found.id,
            found.size,
            workdir=found.workdir,
            entrypoint=entrypoint,
            health=health,
            digest=found.digest,
        )

    def image_names(self) -> list[str]:
        return [image.name for image in storage.every_image() if image.name]

    def image_folder(self) -> Path | None:
        storage.images_folder().mkdir(parents=True, exist_ok=True)
        return disk.fullest(storage.images_folder(), storage.local_folder())

    def pull(self, image: str, mirror: str = "") -> bool:
        self.ping()
        return not self.present(image) and convert(image, mirror)

    def build(self, context: Path, image: str) -> None:
        if not self.present(image):
            self.refuse_unfit(image, builds=True)

    def drop(self, image: str) -> None:
        if not self.present(image) or not (source := storage.look_up(image)):
            return
        images = storage.every_image()
        used = {layer for _, facts in every_box() for layer in facts["image"]["layers"]}
        for each in sorted(images, key=lambda each: -len(each.layers)):
            if (each == source or each.labels.get(SOURCE) == source.id) and each.layers[0] not in used:
                storage.discard(each)
            else:
                used.update(each.layers)

    def find(self, labels: Mapping[str, str], running: bool | None = None) -> list[Box]:
        return [
            box
            for box, facts in every_box()
            if labels.items() <= facts["labels"].items()
            and (
                running is None
                or (is_alive(facts["first"]) if running else _has_stopped(facts["first"], facts["keeper"]))
            )
        ]

    def _try_this_machine(self) -> None:
        """Raises unless a box can be made here."""
        parent = storage.local_folder()
        trial = Path(tempfile.mkdtemp(prefix=".trial-", dir=parent))
        done = programs.attempt("sh", "-c", _TRY_AN_OVERLAY, trial)
        programs.remove_tree(trial)
        if done.returncode:
            raise SetupError(
                f"{parent} cannot hold a container's changes ({programs.last_words(done.stderr)}). "
                "Set CONFUCIUS_LOCAL_DISK to a folder on a local ext4 or XFS disk. It takes Linux 5.11 or later."
            )


def _has_stopped(first: Process, keeper: Process) -> bool:
    return bool(first) and not is_alive(keeper)
