"""A trainer's own function over token ids, as a rollout's model."""

import asyncio
import inspect
import logging
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Reply
from confucius.host.gateway.tokens.chat_format import chat_format
from confucius.host.gateway.tokens.sequence import Prompt, Sampled, TokenSequence
from confucius.host.threads import in_background, private_loop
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
    timeout: the most seconds for one call, or 0 for no limit. Past it, the rollout has a fault.
    """

    def __init__(
        self,
        generate: Callable[..., Any],
        *,
        tokenizer: Any,
        chat_template: str = "",
        call_format: str = "",
        window: int | None = None,
        timeout: float = 3600.0,
    ) -> None:
        if not callable(generate):
            raise SetupError(f"generate cannot be a {type(generate).__name__}. Give a function.")
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
            raise SetupError(f"timeout cannot be {timeout!r}. Give a number of seconds, or 0 for no limit.")
        self._timeout = min(float(timeout) or math.inf, threading.TIMEOUT_MAX)
        self._generate, self._parameters = generate, inspect.signature(generate).parameters
        self._format = chat_format(tokenizer, chat_template, call_format)
        self._window = self._format.window if window is None else window
        if type(self._window) is not int or not 0 < self._window < _LARGEST_WINDOW:
            raise SetupError(f"The window of {self._format.name} is not known. Give `window`, in tokens.")
        self.name = f"sampler/{self._format.name or 'policy'}"

    def _takes(self, keyword: str) -> bool:
        return keyword in self._parameters or any(
            each.kind is each.VAR_KEYWORD for each in self._parameters.values()
        )

    def _call(self, ids: list[int], **offered: Any) -> Any:
        return self._generate(ids, **{key: value for key, value in offered.items() if self._takes(key)})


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
        self._sequence = TokenSequence(sampler._format, settings, takes_sampling=sampler._takes("sampling"))
        self._session = os.urandom(16).hex()

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        started = time.monotonic()
        prompt = self._sequence.prompt(request, self._sampler._window)
        reply = self._sequence.reply(request, prompt, self._sample(prompt), self.name)
        return replace(reply, cost=0.0, seconds=time.monotonic() - started)

    def _sample(self, prompt: Prompt) -> Sampled:
        call = partial(
            self._sampler._call,
            prompt.ids,
            max_tokens=prompt.room,
            stop_ids=list(self._sampler._format.stop_ids),
            sampling=deepcopy(prompt.sampling),
            session=self._session,
        )
        deadline = time.monotonic() + self._sampler._timeout
        # On a thread of its own, since a plain function that hangs can only be left behind.
        answer = self._result(in_background(call), deadline)
        if inspect.isawaitable(answer):
            future = asyncio.run_coroutine_threadsafe(_awaited(answer), self._loop or private_loop())
            answer = self._result(future, deadline)
        if not isinstance(answer, tuple | list) or not 3 <= len(answer) <= len(Sampled._fields):
            raise SetupError(
                f"The Sampler's function returned a {type(answer).__name__}. "
                "Return three values: the sampled ids, their logprobs, and why it stopped."
            )
        return Sampled(*answer)

    def _result(self, future: Future[Any], deadline: float) -> Any:
        try:
            return self._cancel.result_of(future, deadline - time.monotonic())
        except (InfrastructureError, SetupError):
            raise
        except Exception as error:
            if not future.done():
                raise InfrastructureError(
                    f"The Sampler's function did not answer within its timeout, {self._sampler._timeout:g} s.",
                    code="stalled",
                ) from None
            log.warning("The Sampler's function failed.", exc_info=True)
            raise InfrastructureError(f"The Sampler's function raised {error!r}.") from error
        finally:
            future.cancel()


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer
