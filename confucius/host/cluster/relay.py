"""A node's calls to a model that lives in the launcher's process, such as a `Sampler`.

The node's polls carry the questions, and `Node.answer` brings each answer back.
"""

import json
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from queue import SimpleQueue
from typing import Any, NamedTuple

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, from_wire, to_wire
from confucius.events.codec import dumps
from confucius.events.types import Json, Reply
from confucius.host.gateway.callers import OpenModel
from confucius.host.gateway.decoder import RequestDecoder
from confucius.models.base import Model, OnText, Request
from confucius.models.gateway import ERRORS, RequestEncoder
from confucius.models.retry import Transient
from confucius.settings import Settings

_ERRORS = (*ERRORS, Transient)


class Question(NamedTuple):
    conversation: int
    # Settings open the conversation, text is a request's changes as JSON, and None closes it.
    content: Settings | str | None


class Relay:
    """The node's end. `wake` is called when there is a question to take."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake, self._numbers = wake, count()
        self._questions: SimpleQueue[Question] = SimpleQueue()
        self._open: dict[int, _RelayedModel] = {}

    def open(self, settings: Settings, cancel: Cancellation) -> Model:
        number = next(self._numbers)
        self._open[number] = model = _RelayedModel(self, number, cancel)
        model.name, model.window = model.ask(settings)
        return model

    def send(self, question: Question) -> None:
        self._questions.put(question)
        self._wake()

    def take(self) -> list[Question]:
        for number, model in list(self._open.items()):
            if model.cancel.cancelled:
                del self._open[number]
                self._questions.put(Question(number, None))
        return [self._questions.get() for _ in range(self._questions.qsize())]

    def answer(self, conversation: int, answer: Json) -> None:
        if model := self._open.get(conversation):
            model.answer.set_result(answer)


class _RelayedModel:
    name: str
    window: int | None

    def __init__(self, relay: Relay, number: int, cancel: Cancellation) -> None:
        self.cancel, self._relay, self._number = cancel, relay, number
        self._encoder = RequestEncoder()

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        changes = dumps(self._encoder.changes(request))
        self._encoder.advance(request)
        reply: Reply = self.ask(changes)
        return reply

    def ask(self, content: Settings | str) -> Any:
        self.answer = Future[Json]()
        self._relay.send(Question(self._number, content))
        if "error" in (answer := self.cancel.result_of(self.answer)):
            raise from_wire(answer, _ERRORS)
        return answer["value"]


class Answerer:
    """The launcher's end, for one node. A conversation has one question open at a time."""

    def __init__(self, open_model: OpenModel) -> None:
        self._open_model = open_model
        self._models: dict[int, tuple[Model, RequestDecoder]] = {}
        self._cancels: dict[int, Cancellation] = {}

    def note(self, question: Question) -> bool:
        """Call it in the order of the questions. Returns whether this one wants an `answer`."""
        if isinstance(question.content, Settings):
            self._cancels[question.conversation] = Cancellation()
        elif question.content is None:
            self._cancels.pop(question.conversation).cancel()
            self._models.pop(question.conversation, None)
        return question.content is not None

    def answer(self, question: Question) -> Json:
        number, content = question
        try:
            if isinstance(content, Settings):
                model = self._open_model(content, self._cancels[number])
                self._models[number] = model, RequestDecoder()
                return {"value": (model.name, model.window)}
            model, decoder = self._models[number]
            return {"value": model.complete(decoder.apply(json.loads(content or "")))}
        except _ERRORS as error:
            return to_wire(error, _ERRORS)
        except Exception as error:
            return to_wire(InfrastructureError(f"The launcher could not answer: {error!r}"), _ERRORS)

    def close(self) -> None:
        for cancel in list(self._cancels.values()):
            cancel.cancel()
