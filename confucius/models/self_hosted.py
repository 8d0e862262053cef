"""vLLM and SGLang: Chat Completions that also return the exact tokens, for training."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from confucius.errors import SetupError
from confucius.events.tokens import joined_versions
from confucius.events.types import Json, Reply, Tokens
from confucius.models.base import OnText, Request
from confucius.models.compatible import Compatible
from confucius.models.failures import Rejected
from confucius.models.retry import Transient
from confucius.models.sampled import check_length, checked_ids, checked_logprobs, is_number, temperature_of
from confucius.models.transport import entries

# Who owns the models that sglang-router and smg list.
_ROUTERS = ("local", "self_hosted")
_RETURNS = {"vllm": "return_weight_versions", "sglang": "return_meta_info"}


class SelfHosted(Compatible):
    self_hosted = takes_blank_replies = True
    # Known once the window has been asked for.
    behind_router = False

    @property
    def root(self) -> str:
        return self.transport.address.removesuffix("/v1")

    def fields(self, request: Request) -> Json:
        return super().fields(request) | {
            "return_token_ids": True,
            "logprobs": True,
            _RETURNS[self.provider]: True,
        }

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

    def _ask_length(self) -> None:
        """SGLang's routers list no window. smg knows its workers', and sglang-router only where they are."""
        super()._ask_length()
        if self._length or not self._asked:
            return
        with suppress(Transient, SetupError, Rejected):
            self.behind_router = any(each.get("owned_by") in _ROUTERS for each in self.transport.listing())
            workers = (
                entries(self.transport.get(f"{self.root}/workers").get("workers"))
                if self.behind_router
                else []
            )
            workers = [each for each in workers if each.get("is_healthy")]
            workers = [each for each in workers if each.get("model_id") == self.model] or workers
            lengths = [
                model.get("context_length") for each in workers for model in entries(each.get("models"))
            ]
            # With `context_limit`, no rollout needs to wait for a worker that may be out of reach.
            if not any(lengths) and workers and not self.settings.context_limit:
                lengths = self._ask_worker(workers[0])
            self._length = min((each for each in lengths if type(each) is int and each > 0), default=None)

    def _ask_worker(self, worker: Json) -> list[object]:
        url = re.sub(r"@\d+$", "", str(worker.get("url")))  # a data-parallel rank
        listed = self.transport_to(f"{url}/v1").listing() if url.startswith("http") else []
        # From here, the router's address for it may lead to another server.
        return [each.get("max_model_len") for each in listed if each.get("id") == worker.get("model_id")]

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
            temperature=temperature_of(sent),
            weights=weights_version(response, choice) or self.settings.weights_version or None,
            routed_experts=routed_experts(response, choice),
        )


def weights_version(response: Json, choice: Json) -> str | None:
    """`weight_version` alone is only the last of the spans."""
    sources = (choice, choice.get("meta_info") or {}, response.get("metadata") or {}, response)
    if spans := next(filter(None, (each.get("weight_versions") for each in sources)), None):
        return joined_versions(span.get("version") for span in spans)
    return next(filter(None, (joined_versions([each.get("weight_version")]) for each in sources)), None)


def routed_experts(response: Json, choice: Json) -> str | None:
    sources = (choice, choice.get("meta_info") or {}, response.get("sglext") or {})
    return next(
        (text for each in sources if isinstance(text := each.get("routed_experts"), str) and text), None
    )
