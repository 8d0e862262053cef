"""What a tool can reach."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from confucius.errors import SetupError
from confucius.repo.tracker import Tracker
from confucius.settings import Settings
from confucius.tools.shell.guard import Guard
from confucius.tools.shell.session import Shell
from confucius.tools.shell.startup import LOGIN, adjustments, command_environment

T = TypeVar("T")

# Out of the way of `rm -rf /tmp/*`, where the image allows.
_SCRATCH_PLACES = ("/var/tmp", "/tmp")


class Machine:
    """The container as one run sees it."""

    def __init__(
        self,
        settings: Settings,
        repo: Path | None,
        environ: Mapping[str, str],
        out: Path,
        *,
        login: bool = True,
    ) -> None:
        self.settings = settings
        self.repo = repo
        self.root = repo or Path.cwd()
        self.scratch = _make_scratch(out)
        self.tracker: Tracker | None = None
        # Closed when the run ends, or is stopped from another thread.
        self.cleanup = ExitStack()
        self._environ = environ
        self._kept: dict[object, Any] = {}
        # Where the container itself is graded, a lent program would pass for one that is installed.
        lent = () if settings.keep_jobs else ("bash", "git", "rg")
        bundled = {name: path for name in lent if (path := self._bundled(name))}
        self.guard = Guard([self.root, self.scratch, out])
        self.shell = Shell(
            self.program("bash"),
            command_environment(environ, self.root, self.scratch),
            self.root,
            self.scratch / "shell",
            [LOGIN + adjustments(bundled), adjustments(bundled)][0 if login else 1 :],
            self.guard,
        )
        self.cleanup.callback(self.shell.leave if settings.keep_jobs else self.shell.close)

    def program(self, name: str, *, prefer_ours: bool = False) -> str:
        """The path of bash, git or rg: the image's, else the bundle's."""
        theirs, ours = shutil.which(name, path=self._environ.get("PATH", os.defpath)), self._bundled(name)
        if path := (ours or theirs) if prefer_ours else (theirs or ours):
            return path
        raise SetupError(f"Neither the image nor the bundle has {name}. Build the bundle with build.sh.")

    def path(self, text: str) -> Path:
        """A path that the model gave: a relative one starts where its shell is."""
        return self.shell.cwd / os.path.expanduser(text)

    def kept(self, factory: Callable[["Machine"], T]) -> T:
        """What `factory(machine)` made on its first use in this run: a tool's state between calls."""
        if factory not in self._kept:
            self._kept[factory] = factory(self)
        return cast(T, self._kept[factory])

    def _bundled(self, name: str) -> str | None:
        path = f"{self._environ.get('CONFUCIUS_RUNTIME')}/tools/{name}/{name}"
        return path if "CONFUCIUS_RUNTIME" in self._environ and os.access(path, os.X_OK) else None


def _make_scratch(out: Path) -> Path:
    for place in (*_SCRATCH_PLACES, out, "/dev/shm"):
        if os.getpid() == 1:
            # The same name in every container, so that paths in a resumed history still hold.
            with suppress(OSError):
                Path(place, ".confucius").mkdir(0o700)
                return Path(place, ".confucius")
        with suppress(OSError):
            return Path(tempfile.mkdtemp(prefix=".confucius-", dir=place))
    raise SetupError("No folder is writable for scratch files. Add `--tmpfs /tmp` to the container.")
