"""One run, from its first event to its last, however it ends."""

import errno
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from confucius.agent import prompts
from confucius.agent.compaction import Compactor
from confucius.agent.loop import Overseer, work
from confucius.agent.outputs import Outputs
from confucius.background import Background
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.history import History
from confucius.events.log import LogEnded
from confucius.events.types import GIVE_UP, Changes, Compaction, End, Event, Message, Notice, Reply, Start
from confucius.models.base import ContextOverflow, Model, OnText, Request
from confucius.models.credentials import without_logins
from confucius.repo.extras import BESIDE
from confucius.settings import Settings
from confucius.tools.workbench import Hook, Workbench
from confucius.versions import __version__

EXIT_SETUP, EXIT_RETRY = 1, 75
# How long the last look at the tree may take after a signal, and otherwise.
HURRIED, PATIENT = 3.0, 300.0
# How often one step's prompt may be refused as too long. Each time cuts the history to a fraction.
MOST_OVERFLOWS = 6
UNPRICED = "The model's price is unknown, so max_cost cannot hold. Set `prices`."


class Run:
    """`solve` does the work. `finish` may be called from any thread, at any time; the first ending counts."""

    def __init__(self, task_id: str, settings: Settings, workbench: Workbench, outputs: Outputs) -> None:
        self.task_id = task_id
        self.settings = settings
        self.workbench = workbench
        self.outputs = outputs
        self.history = History()
        self.on_text: OnText | None = None
        self.overseer = Overseer()
        # The seconds that a launcher has said do not count against the timeout.
        self.excused: Callable[[], float] = lambda: 0.0
        # Tells a launcher that a person has acted on the run, and whether they hold it now.
        self.report_steering: Callable[[bool], None] = lambda paused: None
        self._began = time.monotonic()
        self._hooks: list[str] = []
        self._recording: Background[None] | None = None
        self._emitting = threading.RLock()
        self._finishing = threading.Lock()
        self._ending = False
        self._end: End | None = None

    def solve(
        self,
        task: str,
        model: Model,
        past: Sequence[Event] = (),
        start_patch: str = "",
        start_extras: str = "",
    ) -> End:
        """Work on a task, or go on from the `past` events of an earlier run, or from its patch.

        `start_extras` is the log of extras that goes with either.
        """

        def attempt() -> End:
            self.begin(task, model, past, start_patch, start_extras)
            try:
                end = work(self)
            except LimitReached as limit:
                end = ending(limit)
            if self.settings.notes and end.reason in ("done", "gave_up", "max_steps"):
                self._write_notes()
            return end

        return self.finish_after(attempt)

    def finish_after(self, attempt: Callable[[], End]) -> End:
        try:
            end = attempt()
        except Exception as error:
            end = ending(error)
            if isinstance(error, OSError) and error.errno == errno.ENOSPC and self._disk_was_used_up():
                end = End("limit", "disk", "The commands filled the disk.")
        return self.finish(end)

    def begin(
        self,
        task: str | None,
        model: Model,
        past: Sequence[Event] = (),
        start_patch: str = "",
        start_extras: str = "",
    ) -> None:
        """When `task` is None, the first message is the caller's to add."""
        site = self.workbench.open()
        self.model, self._hooks = model, site.hooks
        self._compactor = Compactor(self.history, self.settings, model, self.workbench, site.stash, self.emit)
        start = self.start_event(model.name, prompts.system_prompt(site, self.settings))
        start = replace(start, tools=site.tools, repo=site.repo)
        if past and isinstance(past[0], Start):
            # The model's earlier reasoning is signed against the prompt and the tools it had then.
            start = replace(start, system=past[0].system, tools=past[0].tools)
        self.emit(start)
        if task is not None and not any(
            isinstance(event, Message) and event.source == "task" for event in past
        ):
            self.emit(Message(prompts.task_message(task, site, self.settings), "task"))
        for event in past[1:]:
            if isinstance(event, Changes):
                self.workbench.replay(event)
            self.emit(event)
            if isinstance(event, Compaction):
                self._compactor.stash()
        if task is not None and isinstance(self.history.turns[-1], Reply):
            self.emit(Message(prompts.GO_ON))
        elif task is not None and self.settings.asks_for(GIVE_UP) and self.history.gave_up:
            self.emit(Message(prompts.GO_ON_OR_GIVE_UP))
        if start_patch:
            self.workbench.replay(Changes(0, start_patch), recorded=False)
        if start_extras:
            self.workbench.restore_extras(start_extras)
        self.record()

    def emit(self, event: Event) -> None:
        with self._emitting:
            if self._ending:
                raise LogEnded
            self._append(event)

    def note_retry(self, text: str) -> None:
        with suppress(LogEnded):
            self.emit(Notice(text, "retry"))

    def ask(self) -> Reply:
        """The model's next reply, with the history compacted first if it has to be."""
        self._compactor.compact_if_full()
        reply = self._complete()
        self.await_record()
        if reply.cost is None and not self.history.unpriced and self.settings.max_cost:
            self.emit(Notice(UNPRICED, "warning"))
        self.emit(reply)
        return reply

    def hook(self, name: Hook, step: int) -> None:
        if name in self._hooks:
            self.await_record()
            for text in self.workbench.hook(name, step):
                self.emit(Message(text))

    def objection(self, answer: str) -> str:
        """What `finish_check` and the extensions have against ending here."""
        if "before_finish" not in self._hooks:
            return ""
        self.await_record()
        text = self.workbench.objection(answer)
        self.record()  # a check can change files
        self.await_record()
        return text

    def record(self) -> None:
        """Log the step's changes and refresh the patch, while the model is thinking."""
        step = self.history.steps

        def record() -> None:
            changes = self.workbench.record(step)
            with self._emitting:
                self._append(changes)  # even once the run is ending, or the log would miss these

        self._recording = Background(record)

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._began - self.overseer.paused_seconds() - self.excused()

    @property
    def lacks_patch(self) -> bool:
        """Whether a run that was asked to fix an issue has changed nothing."""
        asked = self.history.start and self.history.start.repo and not self.settings.prompt
        return bool(asked) and not any(
            isinstance(event, Changes) and (event.diff or BESIDE in event.left_out.values())
            for event in self.history.events
        )

    def finish(self, end: End) -> End:
        with self._finishing:
            if self._end:
                return self._end
            with self._emitting:
                self._ending = True
            self.outputs.release_reserve()
            if not self.history.start:
                self._append(self.start_event(self.settings.model))
            try:
                Background(self._record_last).result(HURRIED if end.reason == "signal" else PATIENT)
            except Exception as error:
                end = end if end.status == "failed" else ending(error)
            self._end = end = replace(end, time=Event().time)
            try:
                with self._emitting:
                    self._append(end)
                self.outputs.close(self.history.events)
            finally:
                self.workbench.close()
            return end

    def _complete(self) -> Reply:
        for _ in range(MOST_OVERFLOWS):
            try:
                return self.model.complete(self._request(), self.on_text)
            except ContextOverflow as overflow:
                if not self.history.steps:  # the model has had no chance, so a zero would be wrong
                    raise SetupError(
                        f"The first prompt does not fit the model's window: {overflow} "
                        "Give the server a longer context, or lower `max_tokens`."
                    ) from None
                self._compactor.make_room(overflow)
        raise LimitReached("context", "The history did not fit the model's window, however it was compacted.")

    def _record_last(self) -> None:
        self.workbench.halt()
        with suppress(Exception):  # it has been raised once already, or the last record will
            self.await_record()
        changes = self.workbench.record(self.history.steps, final=True)
        if changes.diff or changes.left_out:
            with self._emitting:
                self._append(changes)

    def await_record(self) -> None:
        if self._recording:
            self._recording.result()

    def _append(self, event: Event) -> None:
        self.history.add(self.outputs.log.append(event))

    def start_event(self, model: str, system: str = "") -> Start:
        settings = replace(self.settings, base_url=without_logins(self.settings.base_url))
        return Start(self.task_id, model, system, [], None, settings.changed(), __version__)

    def _request(self) -> Request:
        assert self.history.start
        return Request(
            self.history.start.system, self.history.start.tools, self.history.turns, self.history.edited
        )

    def _write_notes(self) -> None:
        asked = replace(
            self._request(), turns=[*self.history.turns, Message(prompts.WRITE_NOTES)], purpose="summary"
        )
        try:
            reply = self.model.complete(asked)
        except (ContextOverflow, InfrastructureError, LimitReached, SetupError) as error:
            self.emit(Notice(f"No notes were written: {error}", "warning"))
        else:
            self.emit(Notice(reply.text, "notes", reply.usage, reply.cost))

    def _disk_was_used_up(self) -> bool:
        with suppress(InfrastructureError):
            return self.workbench.commands_filled_disk()
        return False


def timed_out(timeout: float) -> End:
    return End("limit", "timeout", f"The run reached its timeout, {timeout:g} s.")


def ending(error: Exception) -> End:
    """Whose failure it is."""
    match error:
        case LimitReached():
            return End("limit", error.reason, error.detail)
        case SetupError():
            return End("failed", "setup", str(error), EXIT_SETUP, error.code)
        case InfrastructureError():
            return End("failed", "infrastructure", str(error), EXIT_RETRY, error.code)
        case OSError():
            return End("failed", "infrastructure", str(error), EXIT_RETRY)
    import traceback

    return End("failed", "infrastructure", "".join(traceback.format_exception(error)), EXIT_RETRY)
