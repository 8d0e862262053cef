"""Keeping the history inside the window: rarely and in large steps, so that the cache keeps paying."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from confucius.agent import prompts
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.history import History
from confucius.events.types import Compaction, Event, Message, Notice, Reply, Result, Turn
from confucius.models.base import ContextOverflow, Model, Request
from confucius.settings import Settings
from confucius.tools.workbench import Workbench

WINDOW_SHARE = 0.75
# Past this size a prompt costs more than it helps, so a larger window is used only when `context_limit` asks.
LARGEST_DEFAULT = 200_000
UNKNOWN_WINDOW = 128_000
# Shares of the room that the task leaves.
UNTOUCHED, KEPT, DIGEST, TARGET = 0.15, 0.25, 0.1, 0.5
_CHARACTERS_PER_TOKEN = 3.0
_TURN_OVERHEAD, _PICTURE = 60, 5000  # characters


def threshold(settings: Settings, window: int | None) -> int:
    return settings.context_limit or min(int((window or UNKNOWN_WINDOW) * WINDOW_SHARE), LARGEST_DEFAULT)


class Compactor:
    """Sizes are in characters. The provider's last count turns them into tokens."""

    def __init__(
        self,
        history: History,
        settings: Settings,
        model: Model,
        workbench: Workbench,
        stash_folder: str,
        emit: Callable[[Event], None],
    ) -> None:
        self._history = history
        self._settings = settings
        self._model = model
        self._workbench = workbench
        self._folder = stash_folder
        self._emit = emit
        self._threshold = threshold(settings, model.window)
        self._per_token = _CHARACTERS_PER_TOKEN
        self._stashed = 0

    def compact_if_full(self) -> None:
        if self._settings.compaction != "off" and (tokens := self._tokens()) > self._threshold:
            self._learn_density()
            room = self._room()
            if self._steps_size() > room * 0.9 or tokens * self._per_token > self._fixed_size() + room:
                self._compact(tokens, room, fits=True)

    def make_room(self, overflow: ContextOverflow) -> None:
        """After the provider refused the prompt: its window is smaller than we thought."""
        if self._settings.compaction == "off":
            raise LimitReached(
                "context", f"The history outgrew the model's window, and compaction is off: {overflow}"
            )
        tokens = self._tokens()
        self._learn_density()
        self._threshold = min(self._threshold, int(tokens * WINDOW_SHARE))
        if not self._compact(tokens, min(self._room(), self._steps_size()), fits=False):
            raise LimitReached("context", f"The history cannot be made to fit the model's window: {overflow}")

    def stash(self) -> None:
        """Put the steps so far where the model can read them again."""
        from confucius.agent.masking import transcripts

        self._workbench.stash(transcripts(self._history.events, self._stashed))
        self._stashed = self._history.steps

    def _compact(self, tokens: int, room: float, *, fits: bool) -> bool:
        from confucius.agent.masking import digest, placeholders

        history = self._history
        untouched = _last_step_outside(history.turn_steps, history.turns, room * UNTOUCHED)
        plan = Compaction(
            placeholders(history, min(untouched, history.steps - 1), self._folder), tokens_before=tokens
        )
        steps, turns = history.after(plan)
        summarize = self._settings.compaction == "summarize"
        if summarize or _size(turn for step, turn in zip(steps, turns, strict=True) if step) > room * TARGET:
            through = _last_step_outside(steps, turns, room * KEPT)
            if summarize:
                through = max(through, min(untouched, history.steps - 1))
            plan = replace(plan, through_step=through)
            if through:
                plan = replace(plan, digest=digest(history.events, through, self._folder, int(room * DIGEST)))
        if not self._frees_room(plan):
            return False
        if summarize and plan.through_step:
            plan = self._with_summary(plan, room, fits=fits)
            if not self._frees_room(plan):  # or a history that can never fit would be compacted for ever
                plan = replace(plan, summary="")
        self.stash()
        self._emit(plan)
        return True

    def _frees_room(self, plan: Compaction) -> bool:
        history = self._history
        return _size(history.after(plan)[1]) <= _size(history.turns) - self._steps_size() * 0.1

    def _with_summary(self, plan: Compaction, room: float, *, fits: bool) -> Compaction:
        """The plan with a model's account of the work. If none can be had, the last one stands."""
        try:
            reply = self._ask_for_summary(plan, room, fits=fits)
        except (ContextOverflow, InfrastructureError, SetupError) as error:
            self._emit(Notice(f"The summary failed, so old steps are only masked: {error}", "warning"))
            return replace(plan, summary=self._last_summary())
        text = reply.text.strip()[: int(room * DIGEST)] if reply.stop != "refusal" else ""
        summary = f"Your summary of the work so far:\n\n{text}" if text else self._last_summary()
        return replace(plan, summary=summary, usage=reply.usage, cost=reply.cost)

    def _ask_for_summary(self, plan: Compaction, room: float, *, fits: bool) -> Reply:
        history, start = self._history, self._history.start
        assert start

        def ask(turns: list[Turn], edited: int | None = None) -> Reply:
            asked = [*turns, Message(prompts.SUMMARIZE)]
            edited = len(turns) if edited is None else edited
            return self._model.complete(Request(start.system, start.tools, asked, edited, "summary"))

        # Findings are in the outputs, so the summary is written from them where they are known to fit.
        if (
            fits
            and not self._settings.summary_model
            and plan.tokens_before < (self._model.window or 0) * 0.85
        ):
            with suppress(ContextOverflow):
                return ask(history.turns, history.edited)
        steps, turns = history.after(Compaction(plan.masked))
        # Digits and symbols take several times the tokens of the text that `room` was judged by.
        for size in (room, min(room, self._steps_size()) / 4):
            with suppress(ContextOverflow):
                return ask(_within(steps, turns, size))
        return ask(_within(steps, turns, size / 4))

    def _last_summary(self) -> str:
        compactions = (event for event in reversed(self._history.events) if isinstance(event, Compaction))
        return next((event.summary for event in compactions if event.summary), "")

    def _tokens(self) -> int:
        """The provider's count at the last reply, plus an estimate for what came after it."""
        turns = self._history.turns
        if (last := self._last_counted()) is None:
            return int((self._fixed_size() + self._steps_size()) / self._per_token)
        index, reply = last
        return reply.usage.prompt + reply.usage.output + int(_size(turns[index + 1 :]) / self._per_token)

    def _last_counted(self) -> tuple[int, Reply] | None:
        turns = self._history.turns
        for index in range(len(turns) - 1, self._history.edited - 1, -1):
            if isinstance(reply := turns[index], Reply):
                return (index, reply) if reply.usage.prompt else None
        return None

    def _learn_density(self) -> None:
        if last := self._last_counted():
            index, reply = last
            seen = self._fixed_size() + self._steps_size() - _size(self._history.turns[index:])
            self._per_token = min(max(seen / reply.usage.prompt, 0.5), 5.0)

    def _room(self) -> float:
        """What the steps may take. Even beside a huge task they get some, or each would be compacted."""
        total = self._threshold * self._per_token
        return max(total - self._fixed_size(), total / 4)

    def _fixed_size(self) -> int:
        start = self._history.start
        assert start
        task = _size(self._history.turns[: self._history.turn_steps.count(0)])
        return len(start.system) + sum(len(str(spec)) for spec in start.tools) + task

    def _steps_size(self) -> int:
        return _size(self._history.turns[self._history.turn_steps.count(0) :])


def _last_step_outside(steps: list[int], turns: list[Turn], allowance: float) -> int:
    """The newest step that does not fit, counting back from the end."""
    for step, turn in zip(reversed(steps), reversed(turns), strict=True):
        if (allowance := allowance - _size([turn])) < 0:
            return step
    return 0


def _within(steps: list[int], turns: list[Turn], room: float) -> list[Turn]:
    """The turns with no output over half of the room, and without the oldest steps that still do not fit."""
    from confucius.agent.masking import shortened

    turns = [
        replace(turn, output=shortened(turn.output, int(room / 2))) if isinstance(turn, Result) else turn
        for turn in turns
    ]
    too_old = _last_step_outside(steps, turns, room)
    return [
        turn
        for step, turn in zip(steps, turns, strict=True)
        if step > too_old or (isinstance(turn, Message) and (not step or turn.source != "harness"))
    ]


def _size(turns: Iterable[Turn]) -> int:
    total = 0
    for turn in turns:
        if isinstance(turn, Reply):
            values = (
                value for call in turn.calls for value in (call.malformed or "", *call.arguments.values())
            )
            total += len(turn.text) + len(turn.reasoning) + sum(len(str(value)) + 20 for value in values)
        else:
            total += len(turn.text if isinstance(turn, Message) else turn.output) + _PICTURE * len(
                turn.pictures
            )
        total += _TURN_OVERHEAD
    return total
