"""A user's own folder, copied as a git repository with the uncommitted work committed. The folder is only read."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle import bundled_git

log = logging.getLogger(__name__)

# Left out unless git tracks them. They are made for this machine.
_LEFT_OUT = ("__pycache__/", ".venv/", ".env/", "node_modules/")
# So are secrets, which are known by a file's path or by its first bytes.
_SECRET_PATH = re.compile(
    r"(^|/)(\.env([._-][^/]*)?|\.(envrc|netrc|npmrc|pypirc|pgpass|git-credentials)|\.(ssh|aws|gnupg|kube)/.*"
    r"|\.?(secrets?|credentials)(\.([^/]*\.)?(json|ya?ml|toml|ini|txt))?"
    r"|[^/]*\.(env|key|p12|pfx|jks|keystore|tfvars|tfstate(\.backup)?))$(?<!example)(?<!sample)(?<!template)",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    rb"PRIVATE KEY[A-Z ]*-----(\s|\\n)+[\w+/-]{9}|\b(sk-ant-|sk-proj-|gh[pous]_|github_pat_|xox[bp]-)[\w-]{30}"
    rb"|\bAKIA[A-Z2-7]{16}\b(?<!EXAMPLE)"
)
# The same files then give the same commit, which names the image.
_FIXED = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {
        "NAME": "confucius",
        "EMAIL": "confucius@localhost",
        "DATE": "2000-01-01T00:00Z",
    }.items()
}


@dataclass(frozen=True)
class LocalFolder:
    path: Path
    git: str

    def files(self) -> list[Path]:
        """Relative to the folder: all but secrets and what git ignores, in nested repositories too."""
        return sorted({name for name, secret in self._listed(self.path) if not secret})

    def secrets(self) -> list[str]:
        return sorted(str(name) for name, secret in self._listed(self.path) if secret)

    def copy_to(self, target: Path) -> str:
        """Returns the copy's commit. It has the history of the current branch, if the folder is a repository."""
        if self.top() == self.path and self._ask(self.path, "rev-parse", "-q", "--verify", "HEAD"):
            clone = ("clone", "-q", "--no-checkout", "--single-branch", "--template=")
            if self._ask(self.path, *clone, self.path.as_uri(), target) is None:
                log.warning(
                    "git cannot clone %s, so the agent gets its files without their history.", self.path
                )
        target.mkdir(exist_ok=True)
        for name in self.files():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.path / name, target / name, follow_symlinks=False)
        self._in_copy(target, "init", "-q", "--template=", "--initial-branch=main")
        self._in_copy(target, "add", "--all", "--force")
        self._in_copy(target, "commit", "-q", "--allow-empty", "-m", "The folder as it was given")
        return self._in_copy(target, "rev-parse", "HEAD").strip()

    def top(self) -> Path | None:
        """The root of the repository that the folder is in, if it is in one."""
        found = self._ask(self.path, "rev-parse", "--show-toplevel")
        return Path(found.removesuffix("\n")) if found else None

    def apply_command(self, patch: Path) -> str:
        git = "git" if shutil.which("git") else self.git
        return shlex.join([git, "-C", str(self.top() or self.path), *self._apply(patch)])

    def accepts(self, patch: Path) -> bool:
        return self._ask(self.top() or self.path, *self._apply(patch), "--check") is not None

    def _apply(self, patch: Path) -> list[str]:
        # Below a repository's root, a plain `git apply` skips every file and reports success.
        inner = self.path.relative_to(self.top() or self.path)
        return ["apply", *([f"--directory={inner}"] if inner.parts else []), str(patch.absolute())]

    def _listed(self, folder: Path) -> Iterator[tuple[Path, bool]]:
        """Each file, and whether it is an untracked secret."""
        listing = ["ls-files", "-zt", "--cached", "--others", "--exclude-standard"]
        listing += [f"-x{pattern}" for pattern in _LEFT_OUT]
        names = self._ask(folder, *listing)
        if not names or names[2:] == "./\0":  # it is in no repository, or in one that ignores it
            with tempfile.TemporaryDirectory() as empty:
                self._in_copy(Path(empty), "init", "-q", "--bare", "--template=")
                names = self._ask(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
        for tag, name in ((line[0], line[2:]) for line in (names or "").split("\0") if line):
            if (path := folder / name).is_symlink() or path.is_file():
                yield path.relative_to(self.path), tag == "?" and _is_secret(path, name)
            elif (path / ".git").exists():
                yield from self._listed(path)

    def _ask(self, folder: Path, *arguments: str | Path) -> str | None:
        """With the user's own configuration, which says what is ignored. None if git fails."""
        # A hook that called us has set variables that point at another repository.
        own = {
            key: value for key, value in os.environ.items() if not key.startswith("GIT_") or "CONFIG" in key
        }
        done = self._git(folder, arguments, own | {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"})
        return None if done.returncode else os.fsdecode(done.stdout)

    def _in_copy(self, copy: Path, *arguments: str) -> str:
        bare = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", **_FIXED}
        done = self._git(copy, ("-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments), bare)
        if done.returncode:
            cause = " ".join(os.fsdecode(done.stderr).split())
            raise SetupError(f"Cannot copy {self.path}: git {arguments[0]} said: {cause}")
        return os.fsdecode(done.stdout)

    def _git(
        self, folder: Path, arguments: tuple[str | Path, ...], environment: dict[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        command = [self.git, *map(str, arguments)]
        return subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )


def _is_secret(path: Path, name: str) -> bool:
    if (named := bool(_SECRET_PATH.search(name))) or path.is_symlink():
        return named
    with path.open("rb") as file:
        return bool(_SECRET_TEXT.search(file.read(1 << 16)))


def open_folder(path: Path) -> LocalFolder:
    if not path.is_dir():
        raise SetupError(f"There is no folder {path}. Name the root of your project.")
    git = shutil.which("git") or str(bundled_git())
    if not (folder := LocalFolder(path.resolve(), git)).files():
        raise SetupError(
            f"{path} holds no files, apart from any that git ignores. Name the root of your project."
        )
    return folder
