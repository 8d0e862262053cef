"""vLLM and SGLang through the endpoints that take token ids and give them back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.events.types import Json, Reply, Turn
from confucius.host.gateway.tokens.chat_format import chat_format
from confucius.host.gateway.tokens.chat_server import ChatServer
from confucius.host.gateway.tokens.sequence import Prompt, Sampled, TokenSequence
from confucius.models.adapter import encode
from confucius.models.base import OnText, Request
from confucius.models.sampled import untrue
from confucius.models.self_hosted import routed_experts, weights_version
from confucius.settings import Settings

_STOPS = {"stop": "stop", "length": "length", "repetition": "length"}
# SGLang's /generate has other names for these, and takes the next beside its `sampling_params`.
_SGLANG_NAMES = {"seed": "sampling_seed", "min_tokens": "min_new_tokens"}
_SGLANG_BESIDE = ("return_routed_experts", "lora_path", "priority", "custom_logit_processor", "custom_labels")
# Both of its routers silently drop these.
_NOT_ROUTED = ("logit_bias", "stop_regex", "structural_tag", "custom_params", "watermark", "beam_width")


class TokenServer(ChatServer):
    def __init__(
        self,
        name: str,
        settings: Settings,
        environ: Mapping[str, str],
        cancel: Cancellation,
        salt: Callable[[], str],
    ) -> None:
        super().__init__(name, settings, environ, cancel, salt)
        self._format = chat_format(settings.tokenizer, "", settings.call_format)
        sampling = {key: value for key, value in settings.sampling.items() if key not in self._salts}
        self._sequence = TokenSequence(self._format, replace(settings, sampling=sampling))

    def convert(self, turn: Turn, native: Json | None) -> tuple[str, bytes]:
        return "", b""  # the sequence keeps the history

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        prompt = self._sequence.prompt(request, self._longest_sequence())
        fields = self.cache_and_routing(self._sequence.routing.start(prompt.ids))
        sampled, seen = (self._generate if self.provider == "sglang" else self._complete)(prompt, fields)
        if sampled.stop != "abort":
            if sampled.ids is None:
                raise self.no_ids("Use a release that returns them.")
            if not seen:
                raise untrue(self.name, "it is for another prompt. Do not let the server truncate prompts.")
        return self._sequence.reply(request, prompt, sampled, self.name)

    def _longest_sequence(self) -> int:
        if self.window and self._length:
            return self._length
        if not self.behind_router:
            return self._format.window
        if not self.settings.context_limit:
            raise SetupError(
                f"The router at {self.transport.address} does not list the window of {self.name}, and its workers "
                "cannot be asked. Set `context_limit` to three quarters of the model's context length."
            )
        return self.settings.context_limit * 4 // 3

    def _complete(self, prompt: Prompt, fields: Json) -> tuple[Sampled, bool]:
        """vLLM's answer, and whether it is for the whole prompt."""
        fields = {
            **prompt.sampling,
            **fields,
            "model": self.model,
            "prompt": prompt.ids,
            "max_tokens": prompt.room,
            "stop_token_ids": self._stop_ids(prompt),
            "logprobs": 1,
            "return_token_ids": True,
            "return_weight_versions": True,
        }
        response = self.post("/completions", encode(fields))
        choice = response["choices"][0]
        sampled = Sampled(
            choice.get("token_ids"),
            (choice.get("logprobs") or {}).get("token_logprobs", ()),
            _STOPS.get(choice.get("finish_reason"), "abort"),
            weights_version(response, choice) or None,
            routed_experts(response, choice),
        )
        return sampled, choice.get("prompt_token_ids") in (None, prompt.ids)

    def _generate(self, prompt: Prompt, fields: Json) -> tuple[Sampled, bool]:
        """The same of SGLang, whose routers take ids only at /generate."""
        how = {_SGLANG_NAMES.get(key, key): value for key, value in prompt.sampling.items()}
        if self.behind_router and (dropped := [key for key in _NOT_ROUTED if key in how]):
            raise SetupError(
                f"SGLang's routers drop `{dropped[0]}`. Take it out of `sampling`, or give the workers as `base_url`."
            )
        fields |= {**self._sglang_model, **{key: how.pop(key) for key in _SGLANG_BESIDE if key in how}}
        how |= {"max_new_tokens": prompt.room, "stop_token_ids": self._stop_ids(prompt)}
        fields |= {"input_ids": prompt.ids, "sampling_params": how, "return_logprob": True}
        response: Any = self.post(f"{self.root}/generate", encode(fields))
        meta = response["meta_info"]
        sampled = Sampled(
            response.get("output_ids"),
            [entry[0] for entry in meta.get("output_token_logprobs") or ()],
            _STOPS.get(meta["finish_reason"]["type"], "abort"),
            weights_version(response, response) or None,
            routed_experts(response, response),
        )
        if sampled.stop != "abort" and fields.get("return_routed_experts") and not sampled.routed_experts:
            raise SetupError(
                f"{self.name} sent no routed experts. Start it with --enable-return-routed-experts, and use smg "
                "or no router: sglang-router drops the request. Or take `return_routed_experts` out of `sampling`."
            )
        return sampled, meta.get("prompt_tokens") in (None, len(prompt.ids))

    def _stop_ids(self, prompt: Prompt) -> list[int]:
        return list(dict.fromkeys([*self._format.stop_ids, *prompt.sampling.get("stop_token_ids", ())]))

    @cached_property
    def _sglang_model(self) -> Json:
        """SGLang serves its model under any name, but smg refuses one that it does not list."""
        names = [entry.get("id") for entry in self.transport.listing()]
        if self.model in names:
            return {"model": self.model}
        base, colon, adapter = self.model.rpartition(":")
        return ({"model": base} if base in names else {}) | ({"lora_path": adapter} if colon else {})
