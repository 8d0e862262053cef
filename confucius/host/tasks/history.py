"""Lending a container the earlier part of a long history, so that neither it nor its image has to copy that.

The line of first parents is cut at fixed depths, which are the same in every clone. What lies between two
cuts is one of the node's `packs`. A container mounts only those up to the last cut before its start, as a
git alternate. Its own packs are deleted, which takes no time and no room.
"""

import json
import os
import re
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO

from confucius.errors import InfrastructureError
from confucius.host.bundle.cache import digest, locked
from confucius.host.engines import Box, Engine, Mount
from confucius.host.store.files import write_whole
from confucius.host.store.task import TaskStart
from confucius.host.tasks import packs
from confucius.host.tasks.start import pruning, run_steps

TARGET = "/.confucius/history"
LENT_FROM = "confucius.history"  # the label of a container that has a loan: the id of the task's image
# Commits to a pack. Large packs are the most compact, and small ones leave a container little to pack itself.
STRIDES = (512, 64, 8)
_MADE = "/.confucius-pack"
_ID = "[0-9a-f]{40}|[0-9a-f]{64}"


@dataclass(frozen=True)
class Loan:
    image: str  # the id of the one that it is of
    cut: str  # the last commit that is lent. A start near the first commit has none
    refs: Sequence[str]  # those that the start keeps, which it takes a walk through all of history to tell
    packs: Sequence[str]
    folder: Path

    @property
    def mounts(self) -> list[Mount]:
        return [Mount(self.folder, TARGET)] if self.cut else []

    @property
    def labels(self) -> dict[str, str]:
        return {LENT_FROM: self.image} if self.cut else {}

    @property
    def variables(self) -> str:
        """For prune.sh."""
        refs = shlex.quote("\n".join(self.refs))
        return f"cut={self.cut} lent={TARGET} kept_refs={refs}\n" if self.cut else ""

    @property
    def is_whole(self) -> bool:
        return all(packs.has(self.folder / "pack", name) for name in self.packs)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Around a running container's work, which is worthless if it lost its history meanwhile."""
        mounted = self._inode()
        try:
            yield
        finally:
            if self.cut and not (self.is_whole and self._inode() == mounted):
                raise InfrastructureError(f"{self.folder} was deleted while a container was using it.")

    def _inode(self) -> int | None:
        with suppress(OSError):
            return self.folder.stat().st_ino
        return None


NO_LOAN = Loan("", "", (), (), Path())


def can_lend(start: TaskStart) -> bool:
    """Mounts are chosen before a container starts, and cannot be taken back.

    A setup may go back in history, and a hidden path may cost all of it. A service or a separate verifier
    may get the repository's files, without the mount.
    """
    may_lose_history = start.hide or (start.setup and not start.only_tidies)
    return start.history == "earlier" and not (may_lose_history or start.services or start.compose.services)


def lent_to(box: Box) -> list[Mount]:
    """What a copy of the box needs too."""
    return [mount for mount in box.mounts if mount.target == TARGET]


@cache
def _functions() -> str:
    return pruning() + Path(__file__).with_name("history.sh").read_text()


@dataclass
class Lender:
    """For one repository in one image. What its containers say is kept, and believed of no other image."""

    engine: Engine
    image: str  # an id
    repo: str
    git: str  # in the container
    checker: Path
    container: Callable[[], Box]

    def __post_init__(self) -> None:
        self._folder = packs.folder_of(self.engine, self.image)
        self._notes = self._folder / digest(self.repo, _functions(), str(STRIDES))

    def loan(self, commit: str) -> Loan:
        """Only a task's first needs a container."""
        task = self._notes / "starts" / digest(commit)
        try:
            is_new = not self._folder.exists()
            task.mkdir(parents=True, exist_ok=True)
            os.utime(self._folder)
            with locked(task):
                if (loan := self._read(task / "loan.json")) and loan.is_whole:
                    return loan
                with self.container() as box:
                    loan = self._make(box, commit)
                write_whole(task / "loan.json", json.dumps([loan.cut, loan.refs, loan.packs]))
        except OSError as error:
            raise InfrastructureError(f"Cannot keep git's history in {packs.root()}: {error}") from error
        if is_new:
            packs.sweep(self.engine)
        return loan

    def _read(self, file: Path) -> Loan | None:
        with suppress(FileNotFoundError, ValueError):
            cut, refs, names = json.loads(file.read_bytes())
            return Loan(self.image, cut, refs, names, self._notes / "cuts" / cut)
        return None

    def _make(self, box: Box, commit: str) -> Loan:
        # As start.sh does, it finds the commit before replacements are turned off.
        said = self._ask(box, 'describe "$origin"', "find_origin\n", commit)
        cuts = _cuts(re.findall(f"^({_ID})$", said, re.M))
        spans = [f"{tip} ^{base}" if base else tip for base, tip in zip(["", *cuts], cuts, strict=False)]
        cut = cuts[-1] if cuts else ""
        refs = re.findall("^keeps (.+)$", said, re.M)
        loan = Loan(self.image, cut, refs, self._names(box, spans), self._notes / "cuts" / cut)
        for folder in (loan.folder, loan.folder / "pack") if cut else ():
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)  # for any user of the container, whatever the umask
        for span, name in zip(spans, loan.packs, strict=True):
            packs.place(name, loan.folder / "pack", self.checker, partial(self._write_pack, box, span))
        return loan

    def _names(self, box: Box, spans: Sequence[str]) -> list[str]:
        (folder := self._notes / "names").mkdir(exist_ok=True)
        files = {span: folder / digest(span) for span in spans}
        with locked(folder):
            if new := [span for span, file in files.items() if not (file.exists() and file.stat().st_size)]:
                said = self._ask(box, "\n".join(f"name_pack {span}" for span in new))
                for span, name in zip(new, re.findall(f"^named ({_ID})$", said, re.M), strict=True):
                    write_whole(files[span], name)
        return [file.read_text() for file in files.values()]

    def _write_pack(self, box: Box, span: str, file: IO[bytes]) -> None:
        self._ask(box, f"make_pack {span} >{_MADE}")
        with tempfile.TemporaryFile(dir=self._folder) as archive:
            archive.writelines(box.get_tree(_MADE))
            archive.seek(0)
            try:
                with tarfile.open(fileobj=archive, mode="r:") as tar:
                    if (entry := tar.next()) and entry.isreg() and (pack := tar.extractfile(entry)):
                        shutil.copyfileobj(pack, file)
            except tarfile.TarError as error:
                raise InfrastructureError(f"Cannot read {_MADE} in {box.name}: {error}") from error

    def _ask(self, box: Box, steps: str, first: str = "", commit: str = "") -> str:
        return run_steps(box, TaskStart(commit), self.repo, self.git, {}, first + _functions() + steps)


def _cuts(line: Sequence[str]) -> list[str]:
    cuts, depth = [], 0
    for stride in STRIDES:
        while depth + stride <= len(line):
            depth += stride
            cuts.append(line[depth - 1])
    return cuts
