"""One conversation: a run whose loop is started again for each thing that the person says."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.agent import prompts
from confucius.agent.code.approval import Approval
from confucius.agent.code.archive import NAME, Claim
from confucius.agent.code.interrupts import Interrupts
from confucius.agent.code.screen import RED, YELLOW, Screen
from confucius.agent.code.worktree import Worktree
from confucius.agent.loop import Overseer, work
from confucius.agent.outputs import Outputs
from confucius.agent.run import Run
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.types import Changes, End, Event, Message, Notice, Reply, Result, ToolCall
from confucius.models import connect
from confucius.models.base import Model, OnText, Request
from confucius.settings import Settings, refuse_file_name
from confucius.text import one_line

UNDO = "undo"


@dataclass(frozen=True)
class ReplContext:
    """What all the conversations of one `confucius code` command share."""

    settings: Settings
    repo: Path
    environ: Mapping[str, str]
    login: bool
    screen: Screen
    approval: Approval
    interrupts: Interrupts


@dataclass
class Exchange:
    """Something that the person said, and the diff of each call that followed."""

    said: str
    diffs: list[str] = field(default_factory=list)


class Conversation(Overseer):
    """It is also its run's model, so that a call can be shown and interrupted."""

    def __init__(self, context: ReplContext, claim: Claim, past: Sequence[Event] = ()) -> None:
        self.claim, self._context = claim, context
        self._model = self._connect()
        self.name, self.window = self._model.name, self._model.window
        refuse_file_name(context.settings.prompt)
        prompt = context.settings.prompt or prompts.CONVERSE.format(repo=context.repo)
        # Here a limit only ends a turn, and the person can say to go on.
        settings = replace(context.settings, prompt=prompt, limit_warnings=False)
        outputs = Outputs(claim.paths)
        self._tree = Worktree(
            settings,
            context.repo,
            claim.paths.patch,
            context.environ,
            context.interrupts,
            login=context.login,
        )
        self._run = run = Run(NAME, settings, self._tree, outputs)
        self.history = run.history
        run.overseer, run.on_text = self, context.screen.stream
        try:
            run.begin(None, self, past)
            run.await_record()
        except BaseException:
            self._tree.close()
            raise
        outputs.log.listeners.append(context.screen.event)

    def say(self, text: str) -> None:
        """One turn. However it ends, every call has its result."""
        run, screen, interrupts = self._run, self._context.screen, self._context.interrupts
        self._renew_limits()
        interrupts.pending = False
        run.emit(Message(text, "user" if self.history.turns else "task"))
        try:
            if (end := work(run)).reason == "refusal":
                screen.line(end.detail, YELLOW)
        except (KeyboardInterrupt, InfrastructureError, LimitReached, SetupError, OSError) as error:
            if interrupted := interrupts.pending or isinstance(error, KeyboardInterrupt):
                screen.interrupted()
                self._model = self._connect()  # the old one may have been stopped anywhere
            elif isinstance(error, LimitReached) and error.reason in ("max_steps", "max_cost"):
                limit = getattr(self._context.settings, error.reason)
                screen.line(
                    f"This turn reached {error.reason}, {limit:g}. Say so if it should go on.", YELLOW
                )
            else:
                screen.line(str(error), RED)
            self._mend(prompts.INTERRUPTED if interrupted else f"Stopped by a fault: {error}")
        run.await_record()

    def standing(self) -> list[Exchange]:
        """The exchanges that changed files and have not been undone, oldest first."""
        exchanges: list[Exchange] = []
        for event in self.history.events:
            if isinstance(event, Message) and event.source in ("task", "user"):
                exchanges.append(Exchange(event.text))
            elif isinstance(event, Changes) and event.diff and exchanges:
                exchanges[-1].diffs.append(event.diff)
            elif isinstance(event, Notice) and event.kind == UNDO:
                exchanges = [each for each in exchanges if each.diffs][:-1]
        return [each for each in exchanges if each.diffs]

    def undo(self) -> None:
        if not (standing := self.standing()):
            raise SetupError("There is nothing to undo.")
        self._tree.take_back(standing[-1].diffs)
        said = one_line(standing[-1].said, 60)
        self._run.emit(Notice(f'Undid the changes made for "{said}".', UNDO))
        self._run.emit(Message(prompts.UNDONE.format(said=said)))

    def close(self) -> None:
        self._run.outputs.log.listeners.remove(self._context.screen.event)
        self._run.finish(End("finished", "done"))
        self.claim.release(delete=not self.history.turns)

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        self._run.await_record()  # so that a diff is not shown in the middle of a reply
        self._context.screen.begin_reply()
        with self._context.interrupts.allowed():
            return self._model.complete(request, on_text)

    def before_call(self, call: ToolCall) -> Result | None:
        context = self._context
        if isinstance(self.history.turns[-1], Result):  # each call's changes are logged on their own
            self._run.record()
            self._run.await_record()
        context.interrupts.check()
        asked = context.approval.is_needed(call, self._tree.machine)
        context.screen.call(call, preview=asked)
        if asked and (refusal := context.approval.refusal(call)):
            return refusal
        context.screen.wait("  Running...")
        return None

    def expects_work(self) -> bool:
        """Not of a turn that has changed no file, such as the answer to a question."""
        self._run.await_record()
        for event in reversed(self.history.events):
            if isinstance(event, Changes) and event.diff:
                return True
            if isinstance(event, Message) and event.source in ("task", "user"):
                break
        return False

    def _mend(self, why: str) -> None:
        run, screen = self._run, self._context.screen
        run.await_record()
        if calls := self.history.unanswered:
            run.outputs.log.listeners.remove(screen.event)
            for call in calls:
                run.emit(Result(call.id, call.name, why, is_error=True))
            run.outputs.log.listeners.append(screen.event)
            run.record()
        elif why == prompts.INTERRUPTED:
            run.emit(Message(why))

    def _renew_limits(self) -> None:
        """They hold for each turn, not for the whole conversation."""
        given, history = self._context.settings, self.history
        self._run.settings = replace(
            self._run.settings,
            max_steps=given.max_steps and history.steps + given.max_steps,
            max_cost=given.max_cost and history.known_cost + given.max_cost,
        )

    def _connect(self) -> Model:
        return connect(
            self._context.settings, self._context.environ, on_retry=lambda text: self._run.note_retry(text)
        )
