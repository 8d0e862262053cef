"""vLLM and SGLang: Chat Completions that also return the exact tokens, for training."""

import os
from dataclasses import replace
from functools import cached_property

from confucius.events.types import Json, Reply, Tokens
from confucius.models.base import OnText, Request
from confucius.models.compatible import Compatible
from confucius.models.sampled import check_length, checked_ids, checked_logprobs, is_number


class SelfHosted(Compatible):
    self_hosted = takes_blank_replies = True

    def fields(self, request: Request) -> Json:
        return super().fields(request) | {"return_token_ids": True, "logprobs": True}

    def exchange(self, request: Request, history: list[bytes], on_text: OnText) -> Reply:
        # Not streamed: SGLang refuses to return ids in a stream.
        body = self.body(fields := self.fields(request), "messages", self.messages(request, history))
        response = self.post("/chat/completions", body)
        choice = response["choices"][0]
        reply = self.reply(
            choice["message"], choice.get("finish_reason") or "stop", response.get("usage") or {}
        )
        if reply.text:
            on_text(reply.text)
        return replace(reply, tokens=self._tokens(response, choice, fields | self.settings.sampling))

    def post(self, path: str, body: bytes) -> Json:
        response: Json = self.transport.post(path, body, self._session_headers)
        if response.get("error") or response.get("object") == "error":
            raise self.transport.failure(response)
        return response

    @cached_property
    def _session_headers(self) -> dict[str, str]:
        """By these, vLLM's and SGLang's routers keep a rollout on the worker that has its prefix cached."""
        return dict.fromkeys(("X-Session-ID", "X-SMG-Routing-Key"), os.urandom(16).hex())

    def _tokens(self, response: Json, choice: Json, sent: Json) -> Tokens | None:
        """None unless the record is whole: nothing is ever filled in or tokenized again."""
        meta = choice.get("meta_info") or {}
        prompt = response.get("prompt_token_ids") or choice.get("prompt_token_ids")
        sampled = choice.get("token_ids") or choice.get("response_token_ids", choice.get("token_ids"))
        logprobs = [entry["logprob"] for entry in (choice.get("logprobs") or {}).get("content") or ()]
        if scored := meta.get("output_token_logprobs"):
            logprobs, sampled = [entry[0] for entry in scored], [entry[1] for entry in scored]
        if not prompt or sampled is None:
            return None
        prompt, sampled = checked_ids(self.name, prompt), checked_ids(self.name, sampled)
        check_length(self.name, prompt, sampled, sent.get("max_completion_tokens") or sent.get("max_tokens"))
        # JSON has no infinity, so such a logprob comes as null or as a word that no log can be read back with.
        if len(sampled) != len(logprobs) or not all(map(is_number, logprobs)):
            return None
        return Tokens(
            prompt,
            sampled,
            checked_logprobs(self.name, logprobs, len(sampled)),
            temperature=self.settings.sampling.get("temperature"),
            weights=weights_version(response, choice) or self.settings.weights_version or None,
            routed_experts=routed_experts(response, choice),
        )


def weights_version(response: Json, choice: Json) -> str:
    """If the weights were updated in the middle of the reply: each version, in order, with commas between."""
    sources = (choice.get("meta_info") or {}, response.get("metadata") or {}, response)
    versions = [span.get("version") for span in choice.get("weight_versions") or ()]
    versions = versions or [source.get("weight_version") for source in sources]
    return ",".join(dict.fromkeys(str(each) for each in versions if each not in (None, "", "default")))


def routed_experts(response: Json, choice: Json) -> str | None:
    sources = (choice, choice.get("meta_info") or {}, response.get("sglext") or {})
    return next(
        (text for each in sources if isinstance(text := each.get("routed_experts"), str) and text), None
    )


class VLLM(SelfHosted):
    def fields(self, request: Request) -> Json:
        return super().fields(request) | {"return_weight_versions": True}


class SGLang(SelfHosted):
    def fields(self, request: Request) -> Json:
        return super().fields(request) | {"return_meta_info": True}
