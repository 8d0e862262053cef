"""The conversation that a log amounts to, and its running totals."""

from collections.abc import Iterable
from dataclasses import replace

from confucius.events.types import (
    GIVE_UP,
    Compaction,
    Event,
    Message,
    Notice,
    Reply,
    Result,
    Start,
    ToolCall,
    Turn,
    Usage,
)


class History:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events: list[Event] = []
        self.start: Start | None = None
        # What the model sees next, and the step that each turn belongs to. Step 0 is the task.
        self.turns: list[Turn] = []
        self.turn_steps: list[int] = []
        # How many turns there were just after the last compaction.
        self.edited = 0
        self.steps = 0
        # All of them, also those that compaction has hidden.
        self.replies: list[Reply] = []
        self.usage = Usage()
        self.known_cost = 0.0
        self.unpriced = False
        for event in events:
            self.add(event)

    @property
    def cost(self) -> float | None:
        return None if self.unpriced else self.known_cost

    @property
    def unanswered(self) -> list[ToolCall]:
        """The last reply's calls that have no result yet."""
        for answered, turn in enumerate(reversed(self.turns)):
            if not isinstance(turn, Result):
                return turn.calls[answered:] if isinstance(turn, Reply) else []
        return []

    @property
    def gave_up(self) -> ToolCall | None:
        """The last reply's call of `give_up`, if it was accepted and the model has heard nothing since."""
        accepted = set()
        for turn in reversed(self.turns):
            if not isinstance(turn, Result):
                calls = turn.calls if isinstance(turn, Reply) else []
                return next((call for call in calls if call.id in accepted), None)
            if turn.tool == GIVE_UP and not turn.is_error:
                accepted.add(turn.call_id)
        return None

    def add(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, Reply | Compaction | Notice):
            self.usage += event.usage
            self.known_cost += event.cost or 0.0
            self.unpriced |= event.cost is None
        if isinstance(event, Start):
            self.start = event
        elif isinstance(event, Compaction):
            self.turn_steps, self.turns = self.after(event)
            self.edited = len(self.turns)
        elif isinstance(event, Message | Reply | Result):
            if isinstance(event, Reply):
                self.steps += 1
                self.replies.append(event)
            self.turns.append(event)
            self.turn_steps.append(self.steps)

    def after(self, compaction: Compaction) -> tuple[list[int], list[Turn]]:
        """The steps and turns that a compaction would leave. What a person said always stays."""
        through = compaction.through_step
        old: list[tuple[int, Turn]] = []
        recent: list[tuple[int, Turn]] = []
        for step, turn in zip(self.turn_steps, self.turns, strict=True):
            if isinstance(turn, Result) and turn.call_id in compaction.masked:
                turn = replace(turn, output=compaction.masked[turn.call_id], pictures=[])
            if step > through:
                recent.append((step, turn))
            elif step == 0 or (isinstance(turn, Message) and turn.source == "user"):
                old.append((step, turn))
        if through:
            text = "\n\n".join(filter(None, (compaction.summary, compaction.digest)))
            old.append((through, Message(text, "summary", time=compaction.time)))
        return [step for step, _ in old + recent], [turn for _, turn in old + recent]
