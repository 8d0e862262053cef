"""Sampling replies from a TRL trainer's own model, in batches."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import torch
import transformers

from confucius.cancellation import Cancellation, Cancelled
from confucius.host.gateway.tokens.sequence import Sampled

# How long a batch of model calls waits for one more.
_GATHERING = 0.2


class _Asked(NamedTuple):
    prompt: list[int]
    max_tokens: int
    stop_ids: list[int]
    sampling: dict[str, Any]
    answer: Future[Sampled]


class Policy:
    """The rollouts' threads ask, and the trainer's own thread samples."""

    def __init__(self, trainer: Any, processors: list[Any], pad: int) -> None:
        self._trainer, self._processors, self._pad = trainer, processors, pad
        self._asked: SimpleQueue[_Asked] = SimpleQueue()
        self._closed = Cancellation()

    def generate(
        self, prompt_ids: list[int], max_tokens: int, stop_ids: list[int], sampling: dict[str, Any]
    ) -> Sampled:
        self._asked.put(asked := _Asked(prompt_ids, max_tokens, stop_ids, sampling, Future()))
        with suppress(Cancelled):
            return self._closed.result_of(asked.answer)
        return Sampled([], [], "abort")

    def close(self) -> None:
        self._closed.cancel()

    def serve(self, rollouts: Sequence[Future[Any]]) -> None:
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        training, defaults = model.training, base.generation_config
        model.eval()
        # Transformers would fill each value that we leave out from the model's generation_config.json.
        base.generation_config = transformers.GenerationConfig()
        try:
            while running := sum(not each.done() for each in rollouts):
                batch: list[_Asked] = []
                with suppress(Empty):
                    while len(batch) < running:
                        batch.append(self._asked.get(timeout=_GATHERING))
                if batch:
                    self._sample(model, batch)
        finally:
            model.train(training)
            base.generation_config = defaults

    def _sample(self, model: Any, batch: list[_Asked]) -> None:
        width, stop_ids = max(len(each.prompt) for each in batch), batch[0].stop_ids
        ids = [[self._pad] * (width - len(each.prompt)) + each.prompt for each in batch]
        mask = [[0] * (width - len(each.prompt)) + [1] * len(each.prompt) for each in batch]
        chooser = _Chooser([each.sampling for each in batch], self._processors, model.device)
        sampled = model.generate(
            input_ids=torch.tensor(ids, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            logits_processor=transformers.LogitsProcessorList([chooser]),
            do_sample=False,
            max_new_tokens=max(each.max_tokens for each in batch),
            eos_token_id=stop_ids,
            pad_token_id=self._pad,
            use_cache=True,
            cache_implementation=self._trainer.args.cache_implementation,
            disable_compile=True,
        )
        logprobs = torch.stack(chooser.logprobs, dim=1).tolist()
        for asked, own, scores in zip(batch, sampled[:, width:].tolist(), logprobs, strict=True):
            own = own[: asked.max_tokens]
            end = next((index + 1 for index, each in enumerate(own) if each in stop_ids), None)
            asked.answer.set_result(
                Sampled(own[:end], scores[: end or len(own)], "stop" if end else "length")
            )


class _Chooser:
    """Samples each call's next token with the values and the seed that its row records.

    It leaves Transformers no other token, and keeps the logprob as TRL computes it: at the temperature, and
    over the whole vocabulary.
    """

    def __init__(self, samplings: list[dict[str, Any]], processors: list[Any], device: Any) -> None:
        sampling = samplings[0]  # they differ only in their seeds
        self._temperature = float(sampling["temperature"])
        self._steps = transformers.LogitsProcessorList(processors)
        if barred := sampling.get("suppress_tokens"):
            self._steps.append(transformers.SuppressTokensLogitsProcessor(barred, device))
        self._steps.append(transformers.TemperatureLogitsWarper(self._temperature))
        if sampling.get("top_k", 0) > 0:
            self._steps.append(transformers.TopKLogitsWarper(sampling["top_k"]))
        if sampling.get("top_p", 1) < 1:
            self._steps.append(transformers.TopPLogitsWarper(sampling["top_p"]))
        if sampling.get("min_p"):
            self._steps.append(transformers.MinPLogitsWarper(sampling["min_p"]))
        self._generators = [
            torch.Generator(device).manual_seed(each["seed"]) if "seed" in each else None
            for each in samplings
        ]
        self.logprobs: list[Any] = []

    def __call__(self, ids: Any, logits: Any) -> Any:
        logprobs = (logits.float() / self._temperature).log_softmax(-1)
        chances = zip(self._steps(ids, logits).softmax(-1), self._generators, strict=True)
        chosen = torch.stack([torch.multinomial(each, 1, generator=generator) for each, generator in chances])
        self.logprobs.append(logprobs.gather(1, chosen)[:, 0])
        return torch.full_like(logits, -torch.inf).scatter(1, chosen, 0.0)
