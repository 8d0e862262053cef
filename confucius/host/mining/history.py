"""The commits of a user's repository. It is only read, and its uncommitted work counts for nothing."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.tasks.local_folder import LocalFolder, open_folder
from confucius.text import well_formed

_MOST_EARLIER = 300


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: str
    message: str


@dataclass(frozen=True)
class History(LocalFolder):
    """It uses git's plumbing, whose output no setting of the user's changes."""

    head: str

    def commits(self, *which: str) -> list[Commit]:
        """Newest first. `which` is as `git rev-list` takes it."""
        form = "--format=%x00%H%x00%P%x00%aI%x00%B%x00"
        cells = self._read("rev-list", "--date-order", "--encoding=UTF-8", form, *which, "--").split("\0")
        return [
            Commit(name, tuple(parents.split()), date, well_formed(message).replace("\r\n", "\n").strip())
            for name, parents, date, message in zip(*(cells[at::5] for at in range(1, 5)), strict=True)
        ]

    def merged_by(self, merge: Commit) -> list[Commit]:
        """The branch's own commits, oldest first."""
        return self.commits("--no-merges", "--reverse", f"{merge.parents[0]}..{merge.id}")

    def main_line(self) -> set[str]:
        return set(self._read("rev-list", "--first-parent", self.head, "--").split())

    def diff(self, commit: Commit) -> str:
        return self._read("diff-tree", "-r", "-p", "-M", "--binary", commit.parents[0], commit.id, "--")

    def changes_to(self, paths: Collection[str], revision: str) -> Iterator[tuple[str, str]]:
        """The latest commits up to `revision` that changed these files, each with its diff of them."""
        only = ("--", *(f":(literal){each}" for each in paths))
        which = (f"--max-count={_MOST_EARLIER}", "--full-history", "--no-merges", revision)
        for name in self._read("rev-list", *which, *only).split():
            yield name, self._read("diff-tree", "-r", "-p", name, *only)

    def text(self, revision: str, path: str) -> str:
        """Empty if there is no such file."""
        return self._ask(self.path, "cat-file", "blob", f"{revision}:{path}") or ""

    def paths(self, revision: str) -> list[str]:
        return self._read("ls-tree", "-rz", "--name-only", revision).split("\0")[:-1]

    def unheard_of(self, revision: str, texts: Collection[str]) -> set[str]:
        """Those that no file has as whole words."""
        search = ("grep", "-qIFw")
        return {each for each in texts if self._ask(self.path, *search, "-e", each, revision, "--") is None}

    def has_uncommitted_work(self) -> bool:
        return bool(self._ask(self.path, "status", "--porcelain", "--untracked-files=no"))

    def copy_to(self, target: Path) -> str:
        """As `head` has it, with its history and tags. A submodule's files are taken as they are now."""
        target.mkdir()
        self._in_copy(target, "init", "-q", "--template=", "--initial-branch=main")
        fetch = ("fetch", "-q", "--update-shallow", "--update-head-ok", "--no-write-fetch-head")
        self._read(f"--git-dir={target}/.git", *fetch, self.path.as_uri(), f"{self.head}:refs/heads/main")
        self._in_copy(target, "reset", "-q", "--hard")
        # tidy.sh looks at what is newer than this file, and BusyBox's find compares whole seconds.
        begun = (mark := target / ".git/HEAD").stat().st_mtime - 1
        os.utime(mark, (begun, begun))
        listed = self._read("ls-tree", "-rz", self.head)
        modules = re.findall(r"(?:^|\0)160000 commit \w+\t([^\0]+)", listed)
        for name in self.files() if modules else ():
            if any(map(name.is_relative_to, modules)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.path / name, target / name, follow_symlinks=False)
        return self.head

    def _read(self, *arguments: str) -> str:
        if (output := self._ask(self.path, "--no-replace-objects", *arguments)) is None:
            raise SetupError(
                f"git cannot read the history of {self.path} at {self.head[:12]}. "
                "If it is a partial clone or has lost that commit, clone it again in full."
            )
        return output


def open_history(path: Path, head: str = "HEAD") -> History:
    folder = open_folder(path)
    if (top := folder.top()) is None:
        raise SetupError(f"{path} is not a git repository that you can read, so it has no commits to mine.")
    if top != folder.path:
        raise SetupError(f"{path} is inside the repository {top}. Name that, and put a `cd` in --test.")
    found = folder._ask(top, "rev-parse", "-q", "--verify", f"{head}^{{commit}}")
    if not found:
        cause = "no commits yet" if head == "HEAD" else f"no commit {head[:12]}, where --out was begun"
        raise SetupError(f"{path} has {cause}. Name another repository, or another --out.")
    return History(folder.path, folder.git, found.strip())
