"""TRL's `GRPOTrainer`, trained on a pool's rollouts. `docs/trainers.md` shows it in use."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import torch
from datasets import Dataset
from transformers import LogitsProcessorList, StoppingCriteriaList

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import SetupError
from confucius.host.api.pool import Pool
from confucius.host.api.rollouts import GradedRollout
from confucius.host.api.sampler import Sampler
from confucius.host.gateway.tokens.sequence import Sampled
from confucius.host.store.task import Task

# How long a batch of model calls waits for one more.
_GATHERING = 0.2


class TrlRollouts:
    """Give the trainer `dataset`, this object as `rollout_func`, and `reward` as `reward_funcs`.

    Replies are sampled from the trainer's own model, in batches. `logits_processors` may constrain them.
    Further keywords are those of `Sampler`, such as `call_format`.
    """

    def __init__(
        self, pool: Pool, tasks: Sequence[Task], *, logits_processors: Sequence[Any] = (), **sampler: Any
    ) -> None:
        self._pool, self._tasks = pool, {task.id: task for task in tasks}
        self._processors, self._sampler = list(logits_processors), sampler
        # TRL gives `rollout_func` only the prompts, so each prompt is a task's id.
        self.dataset = Dataset.from_dict({"prompt": list(self._tasks)})

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, list[Any]]:
        """One rollout for each prompt. The trainer has already repeated each for its group."""
        if unknown := [each for each in prompts if not isinstance(each, str) or each not in self._tasks]:
            raise SetupError(f"The prompt {str(unknown[0])[:80]!r} is no task's id. Train on `dataset`.")
        policy = _Policy(trainer, self._processors)
        sampler = Sampler(policy.generate, **{"tokenizer": trainer.processing_class, **self._sampler})
        settings: dict[str, Any] = {
            "compaction": "off",  # TRL takes one sequence a rollout
            "sampling": {"temperature": trainer.temperature},
            "max_tokens": trainer.max_completion_length or 0,
            "weights_version": f"step-{trainer.state.global_step}",
        }
        if options := trainer.chat_template_kwargs:
            settings["sampling"]["chat_template_kwargs"] = options
        futures = []
        try:
            for prompt in prompts:
                futures.append(self._pool.submit(self._tasks[prompt], model=sampler, settings=settings))
            policy.serve(futures)
            rows = [_columns(future.result(), trainer.processing_class.eos_token_id) for future in futures]
        finally:
            for future in futures:
                future.cancel()
            policy.close()
        return {name: [row[name] for row in rows] for name in rows[0]}

    @staticmethod
    def reward(confucius_reward: list[float | None], **_: Any) -> list[float | None]:
        """None after a fault, which TRL keeps out of the group's mean and gives no advantage."""
        return confucius_reward


def _columns(rollout: GradedRollout, filler: int) -> dict[str, Any]:
    rows = [] if rollout.reward is None else rollout.rows()
    if len(rows) > 1:
        raise SetupError(f"{rollout.folder} has {len(rows)} rows, and TRL takes one. Use the single agent.")
    if not (rows and rows[0].completion_ids):
        nothing = {"prompt_ids": [filler], "completion_ids": [filler], "logprobs": [0.0], "env_mask": [0]}
        return nothing | {"confucius_reward": None}
    (row,) = rows
    tokens = {"prompt_ids": row.prompt_ids, "completion_ids": row.completion_ids, "logprobs": row.logprobs}
    return tokens | {"env_mask": row.loss_mask, "confucius_reward": row.reward}


class _Asked(NamedTuple):
    prompt: list[int]
    max_tokens: int
    stop_ids: list[int]
    answer: Future[Sampled]


class _Policy:
    """The rollouts' threads ask, and the trainer's own thread samples."""

    def __init__(self, trainer: Any, processors: list[Any]) -> None:
        self._trainer, self._processors = trainer, processors
        self._asked: SimpleQueue[_Asked] = SimpleQueue()
        self._closed = Cancellation()

    def generate(self, prompt_ids: list[int], max_tokens: int, stop_ids: list[int]) -> Sampled:
        self._asked.put(asked := _Asked(prompt_ids, max_tokens, stop_ids, Future()))
        with suppress(Cancelled):
            return self._closed.result_of(asked.answer)
        return Sampled([], [], "abort")

    def close(self) -> None:
        self._closed.cancel()

    def serve(self, rollouts: list[Future[GradedRollout]]) -> None:
        model = self._trainer.accelerator.unwrap_model(self._trainer.model)
        training = model.training
        model.eval()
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

    def _sample(self, model: Any, batch: list[_Asked]) -> None:
        trainer, width = self._trainer, max(len(each.prompt) for each in batch)
        pad, stop_ids = trainer.processing_class.eos_token_id, batch[0].stop_ids
        ids = [[pad] * (width - len(each.prompt)) + each.prompt for each in batch]
        mask = [[0] * (width - len(each.prompt)) + [1] * len(each.prompt) for each in batch]
        recorder = _Recorder(trainer.temperature)
        sampled = model.generate(
            input_ids=torch.tensor(ids, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            logits_processor=LogitsProcessorList([recorder.see_logits, *self._processors]),
            stopping_criteria=StoppingCriteriaList([recorder.see_token]),
            max_new_tokens=max(each.max_tokens for each in batch),
            eos_token_id=stop_ids,
            pad_token_id=pad,
            use_cache=True,
            do_sample=True,
            **{key: getattr(trainer, key) for key in ("temperature", "top_p", "top_k", "min_p")},
            repetition_penalty=1.0,
        )
        logprobs = torch.stack(recorder.logprobs, dim=1).tolist()
        for asked, own, scores in zip(batch, sampled[:, width:].tolist(), logprobs, strict=True):
            own = own[: asked.max_tokens]
            end = next((index + 1 for index, each in enumerate(own) if each in stop_ids), None)
            asked.answer.set_result(
                Sampled(own[:end], scores[: end or len(own)], "stop" if end else "length")
            )


class _Recorder:
    """Keeps each sampled token's logprob as TRL computes it, without keeping every step's logits."""

    def __init__(self, temperature: float) -> None:
        self._temperature = temperature
        self.logprobs: list[Any] = []

    def see_logits(self, ids: Any, logits: Any) -> Any:
        self._last = (logits.float() / self._temperature).log_softmax(-1)
        return logits

    def see_token(self, ids: Any, scores: Any, **_: Any) -> Any:
        self.logprobs.append(self._last.gather(1, ids[:, -1:])[:, 0])
        return torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
