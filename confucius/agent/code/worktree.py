"""The workbench on a tree that a person edits too. It records only what tool calls change."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from confucius.agent.code.interrupts import Interrupts
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Changes, Result, ToolCall
from confucius.repo.diff import Versions
from confucius.repo.store import Store
from confucius.repo.tracker import Tracker
from confucius.settings import Settings
from confucius.text import well_formed
from confucius.tools.workbench import LocalWorkbench, Site

EDITOR = "str_replace_based_edit_tool"
_CLOCK_TICK = 0.05  # seconds by which a file's time can lag


class Worktree(LocalWorkbench):
    _unattended = False

    def __init__(
        self,
        settings: Settings,
        repo: Path,
        patch_file: Path,
        environ: Mapping[str, str],
        interrupts: Interrupts,
        *,
        login: bool,
    ) -> None:
        # Without this, even `git status` rewrites the index.
        super().__init__(settings, repo, patch_file, {**environ, "GIT_OPTIONAL_LOCKS": "0"}, login=login)
        self._interrupts = interrupts
        self._made = Changes(0)

    def open(self) -> Site:
        site = super().open()
        self._start()
        # Rolling back to a checkpoint would take the person's edits with it.
        self._tools.pop("checkpoint", None)
        return replace(site, tools=[tool.spec for tool in self._tools.values()])

    def call(self, call: ToolCall) -> Result:
        with self._noting_changes(), self._interrupts.allowed(call.name not in (EDITOR, "apply_patch")):
            return super().call(call)

    def objection(self, answer: str) -> str:
        with self._noting_changes(), self._interrupts.allowed():
            return super().objection(answer)

    @contextmanager
    def _noting_changes(self) -> Iterator[None]:
        tracker = self.machine.tracker
        assert tracker
        tracker.refresh()
        before, left_out, began = dict(tracker.changed), set(tracker.left_out), time.time()
        try:
            yield
        finally:
            try:
                self._made = _changes(tracker, before, left_out, began)
            except InfrastructureError:  # a Ctrl-C reaches our own git too
                self._made = _changes(tracker, before, left_out, began)

    def record(self, step: int, final: bool = False) -> Changes:
        """The last call's changes. A person's variables can hold any secret, so the log gets none."""
        made, self._made = self._made, Changes(0)
        return Changes(step, made.diff, {"cwd": str(self.machine.shell.cwd)}, made.left_out)

    def replay(self, changes: Changes, recorded: bool = True) -> None:
        """The tree is the person's, as they have it now, so only the shell's folder comes back."""
        if cwd := changes.shell.get("cwd"):
            self.machine.shell.restore({**self.machine.shell.state, "cwd": cwd})

    def take_back(self, diffs: Sequence[str]) -> None:
        """Reverses all of these, or none if the lines of any have been edited since."""
        machine = self.machine
        store = Store(machine.program("git", prefer_ours=True), machine.scratch / "undo", machine.root)
        store.create("sha1", b"")

        def apply(diff: str, *how: str) -> None:
            store.git("--work-tree=.", "apply", "--whitespace=nowarn", *how, stdin=diff.encode())

        done: list[str] = []
        try:
            for diff in reversed(diffs):
                apply(diff, "--reverse")
                done.append(diff)
        except InfrastructureError as error:
            for diff in reversed(done):
                apply(diff)
            cause = str(error).rpartition("error: ")[2]
            raise SetupError(
                f"Nothing was undone, since that would lose later edits ({cause}). /diff shows what to take out."
            ) from None


def _changes(tracker: Tracker, before: Versions, left_out: set[str], began: float) -> Changes:
    tracker.refresh()
    now = tracker.changed
    differing = [path for path in now.keys() | before.keys() if now.get(path, 0) != before.get(path, 0)]
    rules_changed = any(Path(path).name == ".gitignore" for path in differing)
    # A person's file that has only now come into view is not the call's doing, and undoing must not delete it.
    theirs = {}
    for path in differing:
        if now.get(path) and path not in before and (rules_changed or path in left_out):
            with suppress(OSError):
                if (tracker.root / path).lstat().st_ctime < began - _CLOCK_TICK:
                    theirs[path] = now[path]
    unseen = {well_formed(path): why for path, why in tracker.left_out.items() if path not in left_out}
    return Changes(0, tracker.diff_since({**before, **theirs}), left_out=unseen)
