"""Chat Completions servers that serve many models, and say in their list what each can take."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json, Reply
from confucius.models.adapter import encode
from confucius.models.base import ContextOverflow, OnText, Request
from confucius.models.chat import Chat
from confucius.models.failures import Rejected
from confucius.models.retry import Transient
from confucius.models.transport import entries

# Without an output limit, a policy that never stops would look like a server that has stalled.
LONGEST_REPLY = 16_384
_HOSTED_LENGTHS = ("context_length", "context_window", "max_context_length", "max_input_tokens")
_MARK = {"cache_control": {"type": "ephemeral"}}


class Compatible(Chat):
    keeps_ids = True
    _length: int | None = None
    _asked = False

    @property
    def window(self) -> int | None:
        """Asks the server, until it has answered once. The reply counts against its length."""
        for _ in self.servers.urls:
            if not self._asked:
                self._ask_length()
        return self._length and self._length - min(self.settings.max_tokens, self._length // 2)

    def takes_pictures(self) -> bool:
        """Few of these models do, so only if the user asks. A row of token ids could not hold one."""
        return self.settings.asks_for("view_picture") and self.provider not in ("vllm", "sglang")

    def fields(self, request: Request) -> Json:
        window = self.window  # which also finds out `self_hosted`
        fields = super().fields(request)
        if self.self_hosted and "max_completion_tokens" not in self.settings.sampling:
            # A quarter is what compaction leaves free.
            fields.setdefault("max_tokens", min(window // 4, LONGEST_REPLY) if window else LONGEST_REPLY // 2)
        return fields

    def _ask_length(self) -> None:
        try:
            listed = entries(self.transport.get("/models"))
        except Transient as failure:
            self._asked = failure.code not in ("connection", "stalled", "overloaded", "throttled")
            if not self._asked:
                self.move_after(failure)
            return
        except (SetupError, Rejected):
            listed = []  # if it matters, the first call will say so
        own = [entry for entry in listed if entry.get("id") == self.model]
        # An adapter's entry (LoRA) has no length, and llama.cpp serves its one model under any name.
        served = _first_count(
            entry.get("max_model_len") or (entry.get("meta") or {}).get("n_ctx") for entry in own + listed
        )
        self._length = served or _first_count(entry.get(key) for entry in own for key in _HOSTED_LENGTHS)
        self.self_hosted, self._asked = self.self_hosted or bool(served), True


class Router(Compatible):
    """OpenRouter and LiteLLM's proxy. They pass cache marks on to Claude, and can say what a call cost."""

    def takes_pictures(self) -> bool:
        return super().takes_pictures() or bool(re.search(r"claude|gemini|gpt-(?!oss|3)", self.model.lower()))

    def messages(self, request: Request, history: list[bytes]) -> list[bytes]:
        messages = list(super().messages(request, history))
        if self.settings.cache and request.purpose == "step" and "claude" in self.model.lower():
            # The same places as with Claude's own API: see `messages._mark_for_cache`.
            said = [n for n, message in enumerate(messages) if not message.startswith(b'{"role":"assistant"')]
            for index in {*said[:2], *said[-2:]}:
                messages[index] = _marked(messages[index])
        return messages

    def billed(self) -> float | None:
        counts = self.about.get("usage") or {}
        # With the user's own key for the model, OpenRouter's `cost` is only its fee.
        upstream = counts.get("is_byok") and (counts.get("cost_details") or {}).get("upstream_inference_cost")
        cost = counts.get("cost")
        return cost + (upstream or 0) if isinstance(cost, int | float) and math.isfinite(cost) else None


class OpenRouter(Router):
    @property
    def priced(self) -> bool:
        return True


class LiteLLM(Router):
    # Without this, its pass-through routes leave the cost out of a stream.
    headers: Mapping[str, str] = {"x-litellm-include-cost-in-streaming-usage": "true"}

    def billed(self) -> float | None:
        # Its 0 may only mean that it has no price for the model.
        return super().billed() or None


class Ollama(Compatible):
    """It drops the start of a prompt that does not fit, and answers as if nothing were missing."""

    self_hosted = True

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        self._check_fit(request, history)
        reply = super().exchange(request, history, on_text)
        if not self._length:
            self._ask_length()
            self._check_fit(request, history)
        if not (self._length or self.settings.context_limit):
            raise SetupError(
                f"Ollama does not say how long a prompt {self.model} takes, and would cut a longer one silently. "
                "Upgrade Ollama, or set context_limit below its OLLAMA_CONTEXT_LENGTH."
            )
        return reply

    def _ask_length(self) -> None:
        """It tells the length of a model only once that is loaded, which the first call does."""
        self._asked = True
        with suppress(Transient, SetupError, Rejected, AttributeError):
            loaded = self.transport.get(f"{self.transport.address.removesuffix('/v1')}/api/ps").get("models")
            own = (
                each for each in entries(loaded) if each.get("name") in (self.model, f"{self.model}:latest")
            )
            self._length = _first_count(each.get("context_length") for each in own)

    def _check_fit(self, request: Request, history: list[bytes]) -> None:
        if self.window and (tokens := self.count(request, history)) > self.window:
            raise ContextOverflow(
                f"The prompt has about {tokens:,} tokens, and Ollama has loaded {self.model} with room for "
                f"{self.window:,}. OLLAMA_CONTEXT_LENGTH, set where the server starts, gives it more."
            )


def _first_count(values: Any) -> int | None:
    return next((value for value in values if type(value) is int and value > 0), None)


def _marked(run: bytes) -> bytes:
    """Neighbouring messages of one role, with a cache mark on the last."""
    *others, last = json.loads(b"[%s]" % run)
    if isinstance(last["content"], str):
        last["content"] = [{"type": "text", "text": last["content"]}]
    last["content"][-1] |= _MARK
    return encode([*others, last])[1:-1]
