"""Apptainer's images and boxes, which are folders."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines import disk
from confucius.host.engines.apptainer import cache, machine, pinned, programs, slices, storage, wiring
from confucius.host.engines.apptainer.box import (
    ApptainerBox,
    Process,
    every_box,
    is_alive,
    refuse_user,
    sweep,
)
from confucius.host.engines.apptainer.convert import bring
from confucius.host.engines.base import PLAIN, SOURCE, Engine, Image, Recipe
from confucius.host.engines.box import Box
from confucius.host.engines.names import path_of

# What every rollout does: it removes a folder that came with the image, and makes another in its place.
_TRY_AN_OVERLAY = """
cd "$0" && mkdir -p lower/old/inner upper work root &&
mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay root &&
rm -r root/old && mkdir root/old && test ! -e root/old/inner
"""


class Apptainer(Engine):
    name, title, box = "apptainer", "Apptainer", ApptainerBox
    network, volume = wiring.ApptainerNetwork, wiring.ApptainerVolume
    _fit = False

    def ping(self) -> None:
        if not self._fit:
            machine.refuse_unfit()
            self._try_this_machine()
            sweep()
            storage.sweep()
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
        return slices.unenforced()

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
            config=found.config,
        )

    def image_names(self) -> list[str]:
        return [image.name for image in storage.every_image() if image.name]

    def image_folder(self) -> Path | None:
        return disk.local_folder()

    def shared_folder(self) -> Path | None:
        return cache.folder()

    def is_cached(self, image: str) -> bool:
        return self.present(image) or ((key := _key(image)) != "" and cache.file_of(key).exists())

    def pull(self, image: str, mirror: str = "") -> bool:
        self.ping()
        return not self.present(image) and bring(image, mirror)

    def build(self, context: Path, image: str, recipe: Recipe = PLAIN) -> None:
        if not self.present(image):
            self.refuse_unfit(image, builds=True)

    def drop(self, image: str) -> None:
        key = _key(image)
        if self.present(image) and (source := storage.look_up(image)):
            images, used, key = storage.every_image(), _layers_of_boxes(), source.folder.name
            for each in sorted(images, key=lambda each: -len(each.layers)):
                if (each == source or each.labels.get(SOURCE) == source.id) and each.layers[0] not in used:
                    storage.discard([each])
                else:
                    used.update(each.layers)
        if key and not (storage.copies_folder() / key).exists():
            with suppress(OSError):  # the cache may be another user's
                cache.file_of(key).unlink()

    @contextmanager
    def using(self, image: str) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError, SetupError):  # the pull then says what is wrong
                stack.callback(os.close, storage.hold(storage.key_of(image)))
            yield

    def evict(self, remade: str, image: str = "") -> bool:
        images, used = storage.every_image(), _layers_of_boxes()
        copies = [each for each in images if len(each.layers) == 1 and each.layers[0] not in used]
        if image:
            copies = [each for each in copies if each.folder.name == _key(image)]
        for copy in sorted(copies, key=storage.last_used):
            above = [each for each in images if copy.layers[0] in each.layers[1:]]
            if all(each.name.startswith(f"{remade}:") for each in above) and storage.discard([*above, copy]):
                return True
        return False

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

    def _reap_shared(self, labels: Mapping[str, str]) -> None:
        wiring.reap(labels)

    def _try_this_machine(self) -> None:
        """Raises unless a box can be made here."""
        parent = disk.local_folder()
        trial = Path(tempfile.mkdtemp(prefix=".trial-", dir=parent))
        done = programs.attempt("sh", "-c", _TRY_AN_OVERLAY, trial)
        programs.remove_tree(trial)
        if done.returncode:
            raise SetupError(
                f"{parent} cannot hold a container's changes ({programs.last_words(done.stderr)}). "
                "Set CONFUCIUS_LOCAL_DISK to a folder on a local ext4 or XFS disk. It takes Linux 5.11 or later."
            )


def _key(image: str) -> str:
    """Empty for a file that is not there."""
    return "" if (path := path_of(image)) and not path.exists() else storage.key_of(image)


def _layers_of_boxes() -> set[str]:
    return {layer for _, facts in every_box() for layer in facts["image"]["layers"]}


def _has_stopped(first: Process, keeper: Process) -> bool:
    return bool(first) and not is_alive(keeper)
