"""Everything that the loop does to the container. `remote.py` carries the same calls over a pipe."""

import os
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from confucius.background import Background
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.types import Changes, Result, ToolCall, ToolSpec
from confucius.models.credentials import secrets, task_secrets
from confucius.repo.diff import Versions
from confucius.repo.extras import KEEP_EXTRAS, ExtrasLog, latest, log_beside
from confucius.repo.tracker import Tracker
from confucius.settings import Settings
from confucius.text import decode_strict, read_text, well_formed
from confucius.tools.base import Output, Tool, ToolError
from confucius.tools.catalog import load_extension, load_tools
from confucius.tools.machine import Machine
from confucius.tools.results import Presenter
from confucius.tools.shell import rlimits, signals
from confucius.tools.shell.state import without_values

Hook = Literal["before_step", "after_step"]

MAX_NOTES = 20_000  # characters
MAX_LEFT_OUT = 100  # paths listed in one event
_LOWERED = "A command lowered the agent's resource limits, so the patch is the last one saved."


@dataclass(frozen=True)
class Site:
    """What the loop has to know about the container before the first step."""

    repo: str | None
    tools: list[ToolSpec]
    prompts: list[str]
    hooks: list[str]
    notes: str
    stash: str
    snapshot: str = ""


class Workbench(Protocol):
    def open(self) -> Site: ...

    def call(self, call: ToolCall) -> Result: ...

    def record(self, step: int, final: bool = False) -> Changes:
        """What changed since the last record. Brings the patch file up to date."""

    def replay(self, changes: Changes, recorded: bool = True) -> None:
        """Redo a step. If it is not `recorded` already, it is a whole patch, which the next record holds."""

    def restore_extras(self, log: str) -> None:
        """Redo the work that a log of extras holds, after the patch that it goes with."""

    def hook(self, name: Hook, step: int) -> list[str]:
        """Run the extensions' hooks, and return what they have to tell the model."""

    def objection(self, answer: str) -> str:
        """Run `finish_check` and the extensions' `before_finish`, and return what they have against the answer."""

    def stash(self, files: dict[str, str]) -> None:
        """Keep texts as files in `Site.stash`."""

    def commands_filled_disk(self) -> bool: ...

    def halt(self) -> None:
        """End every command, from any thread."""

    def close(self) -> None: ...


class LocalWorkbench:
    # Whether its work may be graded, with no person there to see that the disk is full.
    _unattended = True

    def __init__(
        self,
        settings: Settings,
        repo: Path | None,
        patch_file: Path,
        environ: Mapping[str, str],
        *,
        login: bool = True,
    ) -> None:
        self._patch_file = patch_file
        self._write_patch("")
        self._extras = ExtrasLog(log_beside(patch_file)) if environ.get(KEEP_EXTRAS) else None
        self.machine = Machine(settings, repo, environ, patch_file.parent, login=login)
        self._environ = environ
        self._presenter = Presenter(settings.output_limit, secrets(environ), self.machine.scratch / "long")
        self._stash = self.machine.scratch / "history"
        self._tools: dict[str, Tool] = {}
        self._extensions = [
            Path(environ.get("CONFUCIUS_WORKSPACE", "."), name) for name in settings.extensions
        ]
        self._hooks: list[Mapping[str, object]] = []
        self._started = False
        self._lock = threading.RLock()
        self._recorded: Versions = {}
        self._written: Versions = {}
        self._shell: dict[str, str] = {}
        self._left_out: set[str] = set()

    def open(self) -> Site:
        modules = [load_extension(path) for path in self._extensions]
        settings = self.machine.settings
        self._tools = load_tools(settings, modules)
        self._hooks = [vars(module) for module in modules]
        hooks = [name for name in ("before_step", "after_step", "before_finish") if self._hooks_called(name)]
        site = Site(
            repo=str(self.machine.repo) if self.machine.repo else None,
            tools=[tool.spec for tool in self._tools.values()],
            prompts=[str(module.PROMPT) for module in modules if hasattr(module, "PROMPT")],
            hooks=hooks + ["before_finish"] * bool(settings.finish_check),
            notes=self._notes(),
            stash=str(self._stash),
        )
        return self._briefed(site) if settings.agents_md or settings.snapshot else site

    def call(self, call: ToolCall) -> Result:
        self._start()
        began = time.monotonic()
        output, text = self._perform(partial(self._run, call))
        seconds = round(time.monotonic() - began, 4)
        return Result(
            call.id, call.name, text, output.is_error, output.exit_code, seconds, [*output.pictures]
        )

    def objection(self, answer: str) -> str:
        self._start()
        checked = self._perform(self._run_finish_check)
        asked = self._perform(partial(self._ask_hooks, "before_finish", answer))
        return "\n\n".join(text for output, text in (checked, asked) if output.is_error)

    def record(self, step: int, final: bool = False) -> Changes:
        with self._lock:
            if final and not self._started:
                return Changes(step)
            self._start()
            try:
                diff, left_out = self._record_files(step, final)
            except (OSError, InfrastructureError) as error:
                if final:
                    raise self._blame(error) from error
                # Commands can use up the disk or the processes for a while. The next record catches up.
                diff, left_out = "", {".": f"this step could not be recorded ({error})"}
            state = self.machine.shell.state
            shell = {part: text for part, text in state.items() if self._shell.get(part) != text}
            self._shell = state
            for whole, bare in self._secret_declarations():
                shell = {part: text.replace(whole, bare) for part, text in shell.items()}
            return Changes(
                step, diff, {part: self._presenter.redact(text) for part, text in shell.items()}, left_out
            )

    def _secret_declarations(self) -> Iterable[tuple[str, str]]:
        return without_values(self.machine.shell.initial, task_secrets(self._environ)).items()

    def replay(self, changes: Changes, recorded: bool = True) -> None:
        self._start()
        tracker, shell = self.machine.tracker, self.machine.shell
        state = changes.shell
        for whole, bare in self._secret_declarations():
            state = {part: text.replace(bare, whole) for part, text in state.items()}
        shell.restore(shell.state | state)
        if tracker and changes.diff:
            try:
                tracker.apply(changes.diff, exact=recorded)
            except InfrastructureError as error:
                raise SetupError(
                    f"Step {changes.step}'s changes do not apply ({error}). Use the image they were made in."
                ) from error
            tracker.refresh()
            if recorded:
                self._recorded = dict(tracker.changed)

    def restore_extras(self, log: str) -> None:
        self._start()
        if tracker := self.machine.tracker:
            tracker.restore(latest(log.splitlines()))
            if self._extras:
                self._extras.go_on_from(log)

    @signals.released()
    def hook(self, name: Hook, step: int) -> list[str]:
        self._start()
        try:
            said = [hook(self.machine, step) for hook in self._hooks_called(name)]
        except (Exception, SystemExit) as error:
            raise SetupError(f"An extension's {name} failed: {error!r}. Correct the file.") from error
        return [self._presenter.present(Output(str(text))) for text in said if text]

    def stash(self, files: dict[str, str]) -> None:
        with suppress(OSError):  # the run can do without them, and a command may be what is in the way
            self._stash.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (self._stash / name).write_text(text, encoding="utf-8", errors="replace")

    def commands_filled_disk(self) -> bool:
        return self.machine.guard.commands_filled_disk

    def halt(self) -> None:
        self.machine.cleanup.close()

    def close(self) -> None:
        self.halt()
        if self.machine.tracker:
            self.machine.tracker.close()
        shutil.rmtree(self.machine.scratch, ignore_errors=True)

    def _start(self) -> None:
        """The slow part of starting, which the first record does while the model is thinking."""
        with self._lock:
            if self._started:
                return
            machine = self.machine
            shell = Background(machine.shell.start)
            if machine.repo:
                git = machine.program("git", prefer_ours=True)
                machine.tracker = Tracker(machine.repo, git, machine.scratch, with_extras=bool(self._extras))
            shell.result()
            self._started = True

    def _briefed(self, site: Site) -> Site:
        from confucius.tools import briefing

        def safe(text: str) -> str:
            return self._presenter.redact(well_formed(text))

        if self.machine.settings.agents_md and (text := briefing.instructions(self.machine.root)):
            site = replace(site, prompts=[*site.prompts, safe(text)])
        if self.machine.settings.snapshot:
            self._start()
            self.machine.guard.begin()
            site = replace(site, snapshot=safe(briefing.snapshot(self.machine)))
        return site

    def _hooks_called(self, name: str) -> list[Callable[..., object]]:
        return [hook for hooks in self._hooks if callable(hook := hooks.get(name))]

    def _ask_hooks(self, name: str, about: object) -> Output:
        """An error if one of them refuses. So does one that raises, or the model could use it to void its run."""
        for hook in self._hooks_called(name):
            try:
                with signals.released():
                    refusal = hook(self.machine, about)
            except (InfrastructureError, LimitReached, SetupError, ToolError):
                raise
            except (Exception, SystemExit) as error:
                refusal = f"An extension's {name} failed: {error!r}"
            if refusal:
                return Output(str(refusal), is_error=True)
        return Output("")

    def _run_finish_check(self) -> Output:
        machine, command = self.machine, self.machine.settings.finish_check
        if not command:
            return Output("")
        from confucius.tools.bash import run_command

        output = run_command(machine, f"(cd {shlex.quote(str(machine.root))} && eval {shlex.quote(command)})")
        failed = output.is_error or output.exit_code != 0
        return replace(output, text=f"This check failed: {command}\n{output.text}", is_error=failed)

    def _run(self, call: ToolCall) -> Output:
        if call.name not in self._tools:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools)}.")
        tool = self._tools[call.name]
        arguments = {
            name: well_formed(value) if isinstance(value, str) else value
            for name, value in tool.checked(call.arguments).items()
        }
        refusal = self._ask_hooks("before_call", replace(call, arguments=dict(arguments)))
        if refusal.is_error:
            raise ToolError(f"Not run: {refusal.text}")
        # An extension may start processes of its own.
        with nullcontext() if tool.function.__module__.startswith("confucius.tools.") else signals.released():
            output = tool.function(self.machine, **arguments)
        return output if isinstance(output, Output) else Output(str(output))

    def _perform(self, action: Callable[[], Output]) -> tuple[Output, str]:
        """Its output, and that as the model gets it."""
        self.machine.guard.begin()
        output = self._attempt(action)
        if rlimits.lowered():
            raise LimitReached("damage", _LOWERED)
        text = self._presenter.present(output)
        # The model's work may have failed for a reason that is not its own, and a command need not say so.
        if self._unattended and self.machine.guard.others_filled_disk:
            raise InfrastructureError("No space left on the disk, which others filled. Free some space.")
        return output, text

    @staticmethod
    def _attempt(action: Callable[[], Output]) -> Output:
        try:
            return action()
        except (InfrastructureError, LimitReached, SetupError):
            raise
        except ToolError as error:
            return Output(str(error), is_error=True)
        except (Exception, SystemExit) as error:
            # Input that a tool did not foresee must not let the model void its run.
            return Output(f"{type(error).__name__}: {error}", is_error=True)

    def _record_files(self, step: int, final: bool) -> tuple[str, dict[str, str]]:
        if not (tracker := self.machine.tracker):
            return "", {}
        tracker.refresh(everywhere=final)
        now = dict(tracker.changed)
        diff = tracker.diff_since(self._recorded)
        if now != self._written:
            self._write_patch(tracker.patch(None if self._recorded else diff))
        self._written = now
        if self._extras and (final or not self._extras.is_full):
            self._extras.write(step, tracker.extras())
        self._recorded = now
        fresh = [path for path in tracker.left_out if path not in self._left_out][:MAX_LEFT_OUT]
        self._left_out = set(tracker.left_out)
        return diff, {well_formed(path): tracker.left_out[path] for path in fresh}

    def _blame(self, error: Exception) -> Exception:
        if rlimits.lowered():
            return LimitReached("damage", _LOWERED)
        if self.commands_filled_disk():
            return LimitReached("disk", "The commands filled the disk, so the patch is the last one saved.")
        if self.machine.tracker and not self.machine.tracker.is_intact():
            return LimitReached(
                "damage", "A command damaged the agent's files, so the patch is the last one saved."
            )
        return InfrastructureError(f"The patch could not be saved: {error}")

    def _write_patch(self, patch: str) -> None:
        self._patch_file.parent.mkdir(parents=True, exist_ok=True)
        draft = self._patch_file.with_name(f".{self._patch_file.name}.new")
        draft.write_bytes(patch.encode())
        os.replace(draft, self._patch_file)

    def _notes(self) -> str:
        folder = self._environ.get("CONFUCIUS_NOTES_DIR")
        if not (folder and self.machine.settings.notes):
            return ""
        newest_first = sorted(Path(folder).glob("*.md"), key=lambda path: path.stat().st_mtime, reverse=True)
        return "\n\n".join(read_text(path, decode_strict).strip() for path in newest_first[:20])[:MAX_NOTES]
