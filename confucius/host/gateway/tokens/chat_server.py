"""vLLM and SGLang as the gateway calls them: with stated sampling values, and a prefix cache for each version."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.events.types import Json, Reply
from confucius.host.gateway.sampling import NO_IDS, Draws
from confucius.host.gateway.tokens.experts import Routing
from confucius.models.base import OnText, Request
from confucius.models.failures import Rejected
from confucius.models.self_hosted import SelfHosted
from confucius.settings import Settings

# sglang-router passes on only the second.
_SALTS = {"vllm": ("cache_salt",), "sglang": ("cache_salt", "extra_key")}
_ROUTING_STARTS = {"vllm": "routed_experts_prompt_start", "sglang": "routed_experts_start_len"}


class ChatServer(SelfHosted):
    """Through Chat Completions. `salt` gives a text that changes with the weights."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        environ: Mapping[str, str],
        cancel: Cancellation,
        salt: Callable[[], str],
    ) -> None:
        super().__init__(name, settings, environ, cancel)
        given = dict(settings.sampling)
        self._salt, self._salts = salt, {key: given.pop(key, None) for key in _SALTS[self.provider]}
        self._draws = Draws(given, neutral=settings.for_training)
        # The adapter lays these over each request, so they must not hold what differs from call to call.
        self.settings = replace(settings, sampling={key: given[key] for key in given if key != "seed"})
        self._routing, self._for_call = Routing(), Json()
        self._last: Request | None = None
        self._gave_ids, self._prompts_extend = False, True

    def fields(self, request: Request) -> Json:
        return super().fields(request) | self._for_call

    def cache_and_routing(self, start: int) -> Json:
        """The fields that choose the prefix cache, and ask for the routed experts from the row `start` on."""
        salt = self._salt()
        salts = {key: f"{own or ''}{salt}" for key, own in self._salts.items() if own or salt}
        return salts | ({_ROUTING_STARTS[self.provider]: start} if start else {})

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        sampling = self._draws.next(request)
        reply = self._ask_for_new_routing(request, history, sampling) or self._ask(request, history, sampling)
        self._last = request
        if reply.text:
            on_text(reply.text)
        if not (tokens := reply.tokens):
            if self.settings.for_training and not self._gave_ids:
                raise self.no_ids(
                    "Set `tokenizer`, since sglang-router drops the request for them from a chat. Without a "
                    "router, use a release that knows `return_token_ids`. If you need no rows, turn `for_training` off."
                )
            return reply
        self._gave_ids = True
        routing = self._routing.newest(self.name, tokens.routed_experts, tokens.prompt, tokens.sampled)
        return replace(reply, tokens=replace(tokens, routed_experts=routing, sampling=sampling))

    def no_ids(self, fix: str) -> SetupError:
        return SetupError(
            f"{NO_IDS} {self.name} at {self.transport.address} sent none, or no logprobs. {fix}"
        )

    def _ask(self, request: Request, history: list[bytes], sampling: Json, start: int = 0) -> Reply:
        self._for_call = sampling | self.cache_and_routing(start)
        return super().exchange(request, history, lambda text: None)

    def _ask_for_new_routing(self, request: Request, history: list[bytes], sampling: Json) -> Reply | None:
        """Only the reply shows whether the template rewrote the history. Once it has, all routing is asked for."""
        if not (self._prompts_extend and (start := self._routing.start()) and self._goes_on(request)):
            return None
        with suppress(Rejected):  # the prompt may now be shorter than `start`
            reply = self._ask(request, history, sampling, start)
            if not reply.tokens or self._routing.start(reply.tokens.prompt):
                return reply
        self._prompts_extend = False
        return None

    def _goes_on(self, request: Request) -> bool:
        last = self._last
        return bool(
            last
            and last.purpose == "step"
            and last.edited == request.edited
            and last.turns == request.turns[: len(last.turns)]
        )
