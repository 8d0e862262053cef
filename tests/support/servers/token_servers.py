"""vLLM 0.36.0 and SGLang 1.0.1 with a `Policy` behind their endpoints for token ids. Chats follow the script."""

import base64
import json

import numpy

from confucius.host.gateway.tokens import experts
from tests.support.servers.chat import VLLM, SGLang
from tests.support.servers.seen import Reject

_VALUES = {
    *(
        "temperature",
        "top_p",
        "top_k",
        "min_p",
        "repetition_penalty",
        "presence_penalty",
        "frequency_penalty",
    ),
    *("stop", "stop_token_ids", "ignore_eos", "skip_special_tokens", "logit_bias"),
}


def routing_of(ids):
    """For each token but the last, two layers of two experts."""
    return numpy.array([[[each % 64, 0], [1, each % 7]] for each in ids[:-1]], "int32")


class _Tokens:
    """`change` may alter each answer. With `moe`, it was started with --enable-return-routed-experts."""

    def __init__(self, script=(), *, policy=None, moe=False, change=lambda answer: None, **options):
        self.policy, self.moe, self.change, self.routed_rows = policy, moe, change, 0
        super().__init__(script, **options)

    def _serve(self, http, seen):
        if seen.path != self.token_path:
            return super()._serve(http, seen)
        self.requests.append(seen)
        try:
            answer = self.sample(json.loads(seen.raw))
        except Reject as reject:
            seen.rejection = str(reject)
            return http.send(
                seen, 500 if reject.kind == "error" else 400, {"error": {"message": str(reject)}}
            )
        self.change(answer)
        http.send(seen, 200, answer)

    def parse(self, seen, body):
        super().parse(seen, body)
        self.check_start(body, sum(self.sizes(seen.blocks)))

    def answer(self, seen, body, say):
        answer = super().answer(seen, body, say)
        if seen.tokens:
            self.add_routing(answer["choices"][0], body, seen.tokens["prompt"] + seen.tokens["sampled"])
        self.change(answer)
        return answer

    def check_start(self, body, length):
        if not 0 <= body.get(self.start_field, 0) <= length:
            raise Reject(f"{self.start_field} must be between 0 and the number of input tokens.")

    def rows(self, body, ids):
        rows = routing_of(ids)[body.get(self.start_field, 0) :]
        self.routed_rows += len(rows)
        return rows


class TokenVLLM(_Tokens, VLLM):
    token_path, start_field = "/v1/completions", "routed_experts_prompt_start"

    def sample(self, body):
        """The real one ignores a field that it does not know, which would hide a wrong name."""
        own = {"model", "prompt", "max_tokens", "logprobs", "seed", "cache_salt", self.start_field}
        if extra := body.keys() - _VALUES - own - {"return_token_ids", "return_weight_versions"}:
            raise Reject(f"Unknown field: {min(extra)}")
        if len(prompt := body["prompt"]) + body["max_tokens"] > self.window:
            raise Reject(f"This model's maximum context length is {self.window} tokens.")
        self.check_start(body, len(prompt))
        ids, logprobs, stop = self.policy.generate(prompt, body["max_tokens"])
        choice = {
            "logprobs": {"token_logprobs": logprobs} if "logprobs" in body else None,
            "finish_reason": stop,
        }
        if body.get("return_token_ids"):
            choice |= {"prompt_token_ids": prompt, "token_ids": ids}
        if body.get("return_weight_versions"):
            choice["weight_versions"] = self.spans()
        self.add_routing(choice, body, prompt + ids)
        return {"choices": [choice]}

    def add_routing(self, choice, body, ids):
        if self.moe:
            choice["routed_experts"] = experts.encode(self.rows(body, ids))


class TokenSGLang(_Tokens, SGLang):
    token_path, start_field = "/generate", "routed_experts_start_len"

    def page(self, path):
        """What the routers ask of a worker. The model's path is no name that they could look up on a hub."""
        names = {"model_path": "/models/policy", "served_model_name": self.model}
        pages = {
            "/health": {"status": "ok"},
            "/model_info": names | {"is_generation": True},
            "/server_info": names
            | {"context_length": None, "max_req_input_len": self.window - 6, "version": "1.0.1"},
        }
        return pages.get(path.replace("/get_", "/")) or (self.listing() if path == "/v1/models" else None)

    def sample(self, body):
        how, prompt = body["sampling_params"], body["input_ids"]
        if how.keys() - _VALUES - {"max_new_tokens", "min_new_tokens", "sampling_seed", "stop_regex"}:
            raise Reject("Internal Server Error", "error")  # a TypeError, which nothing catches
        self.check_values(how)
        if len(prompt) > self.window - 6:
            raise Reject(self.overflow(len(prompt))["message"])
        if len(prompt) + (most := how.get("max_new_tokens", 128)) > self.window:
            raise Reject("Requested token count exceeds the model's maximum context length.")
        self.check_start(body, len(prompt))
        ids, logprobs, stop = self.policy.generate(prompt, most)
        meta = {"finish_reason": {"type": stop}, "prompt_tokens": len(prompt), **self.versions()}
        if body.get("return_logprob"):
            meta["output_token_logprobs"] = [[*each, None] for each in zip(logprobs, ids, strict=True)]
        self.add_routing(answer := {"text": "", "output_ids": ids, "meta_info": meta}, body, prompt + ids)
        return answer

    def add_routing(self, choice, body, ids):
        if self.moe and body.get("return_routed_experts"):
            choice["meta_info"]["routed_experts"] = base64.b64encode(self.rows(body, ids).tobytes()).decode()


TOKEN_SERVERS = {"vllm": TokenVLLM, "sglang": TokenSGLang}
