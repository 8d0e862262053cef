"""A trainer's own function over token ids, as a rollout's model."""

import asyncio
import inspect
import logging
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Reply
from confucius.host.gateway.tokens import experts
from confucius.host.gateway.tokens.chat_format import chat_format
from confucius.host.gateway.tokens.sequence import Prompt, Sampled, TokenSequence
from confucius.host.threads import private_loop
from confucius.models.base import OnText, Request
from confucius.settings import Settings

log = logging.getLogger(__name__)

# A tokenizer that does not know its model's window gives an enormous one.
_LARGEST_WINDOW = 100_000_000


class Sampler:
    """Makes a model of `generate`, a plain or async function that samples one reply.

    generate: gets the prompt's ids and, if it has parameters for them, `max_tokens`, `stop_ids`, `sampling`
        and `session`. It returns the sampled ids, their logprobs, and "stop", "length" or "abort".
    tokenizer: one of Transformers', or its name or folder.
    chat_template: Jinja text, in place of the tokenizer's.
    call_format: how the model writes a tool call. `docs/training.md` lists the formats.
    window: the most tokens of a prompt and its reply together. By default, the tokenizer's.
    """

    def __init__(
        self,
        generate: Callable[..., Any],
        *,
        tokenizer: Any,
        chat_template: str = "",
        call_format: str = "",
        window: int | None = None,
    ) -> None:
        if not callable(generate):
            raise SetupError(f"generate cannot be a {type(generate).__name__}. Give a function.")
        self._generate, self._parameters = generate, inspect.signature(generate).parameters
        self._format = chat_format(tokenizer, chat_template, call_format)
        self._window = self._format.window if window is None else window
        if type(self._window) is not int or not 0 < self._window < _LARGEST_WINDOW:
            raise SetupError(f"The window of {self._format.name} is not known. Give `window`, in tokens.")
        self.name = f"sampler/{self._format.name or 'policy'}"

    def _call(self, ids: list[int], **offered: Any) -> Any:
        takes_all = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())
        return self._generate(ids, **{k: v for k, v in offered.items() if takes_all or k in self._parameters})


class SamplerModel:
    """One conversation with a `Sampler`. An async `generate` runs on `loop`, or else on one of ours."""

    def __init__(
        self,
        sampler: Sampler,
        loop: asyncio.AbstractEventLoop | None,
        settings: Settings,
        cancel: Cancellation,
    ) -> None:
        self.name = sampler.name
        self.window = sampler._window - min(settings.max_tokens, sampler._window // 2)
        self._sampler, self._loop, self._cancel = sampler, loop, cancel
        self._sequence = TokenSequence(sampler._format, settings)
        self._session = os.urandom(16).hex()

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        started = time.monotonic()
        prompt = self._sequence.prompt(request, self._sampler._window)
        reply = self._sequence.reply(request, prompt, self._sample(prompt), self.name)
        return replace(reply, cost=0.0, seconds=time.monotonic() - started)

    def _sample(self, prompt: Prompt) -> Sampled:
        try:
            answer = self._sampler._call(
                prompt.ids,
                max_tokens=prompt.room,
                stop_ids=list(self._sampler._format.stop_ids),
                sampling=dict(self._sequence.sampling),
                session=self._session,
            )
            if inspect.isawaitable(answer):
                answer = self._awaited(answer)
        except (InfrastructureError, SetupError):
            raise
        except Exception as error:
            log.warning("The Sampler's function failed.", exc_info=True)
            raise InfrastructureError(f"The Sampler's function raised {error!r}.") from error
        if not isinstance(answer, tuple | list) or not 3 <= len(answer) <= len(Sampled._fields):
            raise SetupError(
                f"The Sampler's function returned a {type(answer).__name__}. "
                "Return three values: the sampled ids, their logprobs, and why it stopped."
            )
        routing = (sampled := Sampled(*answer)).routed_experts
        return sampled if routing is None else sampled._replace(routed_experts=experts.encode(routing))

    def _awaited(self, answer: Awaitable[Any]) -> Any:
        async def result() -> Any:
            return await answer

        future: Future[Any] = asyncio.run_coroutine_threadsafe(result(), self._loop or private_loop())
        try:
            return self._cancel.result_of(future)
        finally:
            future.cancel()
