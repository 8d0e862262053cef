"""Another agent's work as the events of our log. A call's result is known only once a request holds it."""

import time
from dataclasses import replace

from confucius.events.types import Event, Message, Notice, Reply, Result, Start
from confucius.host.gateway.conversations import Asked


class Steps:
    """For one thread at a time. Each turn is told once, though many requests hold it."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._conversation: int | None = None
        self._replies: set[float] = set()
        # When each call that lacks its result was made, and each message by the reply before it.
        self._open: dict[str, float] = {}
        self._messages: set[tuple[float, int]] = set()

    def of_request(self, asked: Asked) -> list[Event]:
        request, first = asked.request, self._conversation is None
        events: list[Event] = []
        if first:
            self._conversation = asked.conversation
            events.append(Start("", self._model, request.system, list(request.tools), None, {}, ""))
        after = 0.0
        for turn in request.turns[len(asked.before.sent) if asked.before else 0 :]:
            if isinstance(turn, Reply):
                after = turn.time if turn.time in self._replies else after
            elif isinstance(turn, Result):
                if (made := self._open.pop(turn.call_id, None)) is not None:
                    now = time.time()
                    events.append(replace(turn, seconds=now - made, pictures=[], time=now))
            elif (after, hash(turn.text)) not in self._messages:
                self._messages.add((after, hash(turn.text)))
                task = first and turn.source == "user"
                events += [*self._turn_to(asked), Message(turn.text, "task" if task else "harness")]
        return events

    def of_reply(self, asked: Asked, reply: Reply) -> list[Event]:
        self._replies.add(reply.time)
        self._open |= dict.fromkeys((call.id for call in reply.calls), time.time())
        return [*self._turn_to(asked), reply]

    def _turn_to(self, asked: Asked) -> list[Event]:
        last, self._conversation = self._conversation, asked.conversation
        text = f"What follows is in conversation {asked.conversation + 1}."
        return [] if last == asked.conversation else [Notice(text, "conversation")]
