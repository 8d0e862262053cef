"""A rollout that the trainer drives, one tool call at a time.

It is an ordinary rollout whose model is the caller. So its container, patch, limits and grade are the same.
"""

import json
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from queue import SimpleQueue
from typing import Any, Self

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import is_shallow
from confucius.events.log import read_events
from confucius.events.types import Json, Reply, Result, ToolCall
from confucius.host.api.rollouts import GradedRollout
from confucius.host.gateway.callers import EPISODE
from confucius.models.base import OnText, Request
from confucius.models.concessions import without_pictures
from confucius.settings import Settings
from confucius.text import well_formed


class EpisodeModel:
    """The rollout's model: it hands each request to the episode, and waits for the episode's reply."""

    name, window = EPISODE, None

    def __init__(self) -> None:
        # Each request comes with the place for its reply. None: the rollout is over.
        self.requests: SimpleQueue[tuple[Request, Future[Reply]] | None] = SimpleQueue()

    def open(self, settings: Settings, cancel: Cancellation) -> Self:
        self._cancel = cancel
        return self

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        started = time.monotonic()
        self.requests.put((request, answer := Future[Reply]()))
        reply = self._cancel.result_of(answer)
        return replace(reply, model=self.name, cost=0.0, seconds=time.monotonic() - started)


class Episode:
    """A task in its sealed container. It serves one thread at a time. Use it in a `with` block.

    system, prompt: the agent's system prompt, and the task's text.
    tools: the tools as plain JSON, in the form that chat templates take.
    """

    def __init__(self, model: EpisodeModel, rollout: Future[GradedRollout]) -> None:
        self._model, self._rollout, self._calls = model, rollout, 0
        rollout.add_done_callback(lambda _: model.requests.put(None))
        try:
            first = self._next()
        except BaseException:
            self.close()
            raise
        if not first:
            result = rollout.result().result
            kind = InfrastructureError if result.reason == "infrastructure" else SetupError
            raise kind(f"The episode of {result.task_id} did not start. {result.detail}")
        self.system, self.prompt = first.system, _news(first)
        self.tools: list[Json] = [{"type": "function", "function": vars(tool)} for tool in first.tools]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def done(self) -> bool:
        """Whether a limit, a fault or `grade` has ended it."""
        return self._rollout.done()

    def call(self, tool: str, /, **arguments: Any) -> str:
        """Runs a tool, and returns what a model would be shown. A wrong call gets an error as its text."""
        self._calls += 1
        call = _call(f"call_{self._calls}", tool, arguments)
        if not self.done:
            self._answer.set_result(Reply(calls=[call]))
            if request := self._next():
                return _news(request)
        rollout = self._rollout.result()
        # The step that reaches a limit is still taken, and only the log has its result.
        with suppress(OSError, SetupError):
            for event in read_events(rollout._run.rollout(*rollout.result.key).events_file):
                if isinstance(event, Result) and event.call_id == call.id:
                    return event.output
        return f"The episode is over. {rollout.result.detail}".strip()

    def grade(self) -> GradedRollout:
        """Ends the episode, and grades its patch. After a fault the reward is None."""
        while not self.done:
            if not self._answer.done():  # as it is after a call that Ctrl-C cut short
                self._answer.set_result(Reply("Done."))
            self._next()
        return self._rollout.result()

    def close(self) -> None:
        """Removes the container. An episode that was not graded gets no result."""
        self._rollout.cancel()

    def _next(self) -> Request | None:
        request, self._answer = self._model.requests.get() or (None, Future[Reply]())
        return request


def _call(call_id: str, tool: str, arguments: Json) -> ToolCall:
    """The arguments come from a model, so wrong ones are answered and not raised."""
    name = well_formed(str(tool))
    with suppress(TypeError, ValueError, RecursionError):
        text = well_formed(json.dumps(arguments, ensure_ascii=False, allow_nan=False))
        if is_shallow(arguments, 32):
            return ToolCall(call_id, name, json.loads(text))
    return ToolCall(call_id, name, {}, malformed="")


def _news(request: Request) -> str:
    """All that the agent has said since the last reply."""
    turns = list(takewhile(lambda turn: not isinstance(turn, Reply), reversed(request.turns)))
    return "\n\n".join(
        turn.output if isinstance(turn, Result) else turn.text
        for turn in map(without_pictures, reversed(turns))
    )
