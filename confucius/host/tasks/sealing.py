"""Sealed containers: at their task's start, without what is hidden or git's later history.

What all tasks of an image share is done once, and kept as an image. The rest is done in each container
before its command starts, so that a task leaves no image behind. A long history is lent, not copied.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from confucius.errors import SetupError
from confucius.host.bundle.cache import digest, locked
from confucius.host.engines import SOURCE, Box, Engine, Mount
from confucius.host.engines.disk import node_cache
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.store.task import History, TaskStart
from confucius.host.tasks import guests, history, packs, patterns
from confucius.host.tasks.history import NO_LOAN, Lender, Loan
from confucius.host.tasks.start import library, pruning, run_steps

REPOSITORY = "confucius-sealed"
_PLAIN = TaskStart()
_LONG = "long history"  # as prune.sh says it


@dataclass(frozen=True)
class Sealed:
    """What a task's containers start from. Each needs the loan's mounts, and so does a copy of one."""

    image: str  # an id
    loan: Loan = NO_LOAN


def removals(start: TaskStart, loan: Loan) -> str:
    """What is left to do in each container of `seal`, as the `then` of `begin`."""
    required = (each for each in start.hide if start.must_match or "*" not in each)
    script = "".join(f"require {shlex.quote(each)} {patterns.shell_words(each)}\n" for each in required)
    if start.hide:
        script += f"hide {'--all' if start.history == 'all' else 'HEAD'}\n"
    if start.moves and start.history != "all":
        script += f"{loan.variables}prune {start.history}\n"
    return script and pruning() + script


def all_at_once(history: History, variables: str = "") -> str:
    """Steps that seal a container of a task that does not move, where no sealed image did so before."""
    return f"{pruning()}{variables}open_start\nprune {history}\nrefill_clones"


def seal(
    engine: Engine,
    image: str,
    repo: str,
    workspace: Path,
    labels: Mapping[str, str] | None = None,
    start: TaskStart = _PLAIN,
) -> Sealed:
    """`repo` is as in a RolloutSpec. `labels` go on the containers that do the work."""
    source = engine.required(image).id
    if repo == "none" or (start.history == "all" and not start.plants):
        return Sealed(source)
    tools, git = tools_for(start, workspace)
    box = partial(engine.box, source, labels=labels, mounts=[*bundle_mounts(workspace), *tools])
    try:
        return _Sealer(engine, source, repo, start, box, git).seal(workspace)
    except SetupError as error:
        raise SetupError(f"Cannot hide the later history of {image}. {error}") from None


def tools_for(start: TaskStart, workspace: Path) -> tuple[list[Mount], str]:
    """What a container mounts besides the bundle, and the `git` to give `begin`."""
    return guests.tools(workspace) if start.plants else ([], bundled_git(workspace))


@dataclass
class _Sealer:
    engine: Engine
    source: str
    repo: str
    start: TaskStart
    box: Callable[[], Box]  # a new one of the source
    git: str

    def seal(self, workspace: Path) -> Sealed:
        checker = packs.checker(workspace) if history.can_lend(self.start) else None
        work = self._copying(f"long={history.STRIDES[0]}\n" if checker else "")
        if image := self._image(work):
            return Sealed(image)
        assert checker
        lender = Lender(self.engine, self.source, self.repo, self.git, checker, self.box)
        loan = lender.loan(self.start.commit)
        if self.start.moves:  # no setup can touch git's objects before they are read
            image = self._image(pruning() + 'take_survey "$saved_survey" relying_on_git')
        else:
            image = self._image(all_at_once("earlier", loan.variables), loan.mounts)
        return Sealed(image, loan)

    def _copying(self, variables: str) -> str:
        """A setup may need the later history, and a clone may be hidden, so then those have to stay for now."""
        start, survey = self.start, 'take_survey "$saved_survey"\n'
        if not (start.moves or start.hide):
            return all_at_once(start.history, variables)
        if not start.moves:
            return f"{pruning()}{survey}prune {start.history}"
        packing = '[ -z "$top" ] || pack_earlier "$top/.git"\n' * (start.history == "earlier")
        return pruning() + variables + packing + survey

    def _image(self, work: str, mounts: Sequence[Mount] = ()) -> str:
        """The id of the image in which the work is done, or "" if the work stops at a long history."""
        engine, start = self.engine, self.start
        key = digest(self.source, self.repo, library(start.plants), work, str(start.history == "all"))
        name, notes = f"{REPOSITORY}:{key}", node_cache() / "sealing" / key
        if sealed := engine.image(name):
            return sealed.id
        notes.mkdir(parents=True, exist_ok=True)
        with locked(notes):
            if (notes / "long").exists():
                return ""
            if sealed := engine.image(name):
                return sealed.id
            box = self.box()
            box.mounts = [*box.mounts, *mounts]
            with box:
                said = run_steps(box, replace(start, hide=()), self.repo, self.git, {}, work).splitlines()
                if said[-1:] == [_LONG]:
                    (notes / "long").touch()
                    return ""
                self._refuse_volumes(said)
                return box.snapshot(name, {SOURCE: self.source})

    def _refuse_volumes(self, pruned: list[str]) -> None:
        for volume in self.engine.required(self.source).volumes:
            if any(PurePosixPath(folder).is_relative_to(volume) for folder in pruned):
                raise SetupError(
                    f"Its repository is in the volume {volume}, which {self.engine.title} does not save. "
                    "Build the image without that VOLUME."
                )
