"""vLLM and SGLang through their Completions endpoint, which takes token ids and gives them back."""

from collections.abc import Mapping

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.events.types import Json, Reply, Turn
from confucius.host.gateway.tokens.chat_format import chat_format
from confucius.host.gateway.tokens.sequence import Sampled, TokenSequence
from confucius.models.adapter import encode
from confucius.models.base import OnText, Request
from confucius.models.self_hosted import SelfHosted, routed_experts, weights_version
from confucius.settings import Settings

_STOPS = {"stop": "stop", "length": "length", "repetition": "length"}


class TokenServer(SelfHosted):
    def __init__(
        self, name: str, settings: Settings, environ: Mapping[str, str], cancel: Cancellation
    ) -> None:
        if not name.startswith(("vllm/", "sglang/")):
            raise SetupError(
                f"{name} takes no token ids. Use a vllm/ or sglang/ model, or unset `tokenizer`."
            )
        super().__init__(name, settings, environ, cancel)
        self._format = chat_format(settings.tokenizer, "", settings.call_format)
        self._sequence = TokenSequence(self._format, settings)

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        return "", b""  # the sequence keeps the history

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        prompt = self._sequence.prompt(request, (self.window and self._length) or self._format.window)
        fields = {
            **self._sequence.sampling,
            "model": self.model,
            "prompt": prompt.ids,
            "max_tokens": prompt.room,
            "stop_token_ids": self._format.stop_ids,
            "logprobs": 1,
            "return_token_ids": True,
        }
        if self.provider == "vllm":
            fields["return_weight_versions"] = True
        response = self.post("/completions", encode(fields))
        choice = response["choices"][0]
        sampled = Sampled(
            choice.get("token_ids"),
            (choice.get("logprobs") or {}).get("token_logprobs", ()),
            _STOPS.get(choice.get("finish_reason"), "abort"),
            weights_version(response, choice) or None,
            routed_experts(response, choice),
        )
        return self._sequence.reply(request, prompt, sampled, self.name)
