"""TRL's `GRPOTrainer`, trained on a pool's rollouts. `docs/trainers.md` shows it in use."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from transformers import ProcessorMixin

from confucius.errors import SetupError
from confucius.host.analysis.trend import metrics
from confucius.host.api.pool import Pool
from confucius.host.api.rollouts import GradedRollout
from confucius.host.api.sampler import Sampler
from confucius.host.gateway.tokens.sequence import TEMPLATE_OPTIONS
from confucius.host.integrations.overrides import for_one_row, trainers_settings
from confucius.host.integrations.trl_policy import Policy
from confucius.host.store.task import Task

_ONE_ROW = "TRL takes one row for each rollout"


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
        _refuse_ignored(trainer)
        processor = trainer.processing_class
        tokenizer = processor.tokenizer if isinstance(processor, ProcessorMixin) else processor
        policy = Policy(trainer, self._processors, tokenizer.pad_token_id)
        how = {"tokenizer": tokenizer}
        if tokenizer is not processor and isinstance(processor.chat_template, str):
            how["chat_template"] = processor.chat_template
        sampler = Sampler(policy.generate, **(how | self._sampler))
        if trainer.mask_truncated_completions:
            _require_ends(trainer, sampler._format.stop_ids, tokenizer.pad_token_id)
        settings = self._settings(trainer)
        futures = []
        try:
            for prompt in prompts:
                futures.append(self._pool.submit(self._tasks[prompt], model=sampler, settings=settings))
            policy.serve(futures)
            rows = [_columns(future.result(), tokenizer.pad_token_id) for future in futures]
        finally:
            for future in futures:
                future.cancel()
            policy.close()
        # Of this batch alone: an evaluation has the same version as the training step after it.
        for name, value in metrics([future.result().result for future in futures]).items():
            trainer._log_metric(f"confucius/{name}", value)
        trainer._calculate_rewards = partial(_rewards_without_faults, trainer)
        return {name: [row[name] for row in rows] for name in rows[0]}

    @staticmethod
    def reward(confucius_reward: list[float | None], **_: Any) -> list[float | None]:
        """None after a fault, which TRL keeps out of the group's mean and gives no advantage."""
        return confucius_reward

    def _settings(self, trainer: Any) -> dict[str, Any]:
        sampling = {key: getattr(trainer, key) for key in ("temperature", "top_p", "top_k", "min_p")}
        sampling = {key: value for key, value in sampling.items() if value or key == "temperature"}
        if options := trainer.chat_template_kwargs:
            sampling[TEMPLATE_OPTIONS] = options
        if isinstance(trainer.processing_class, ProcessorMixin):  # TRL bars the tokens that stand for images
            sampling["suppress_tokens"] = trainer.generation_kwargs["suppress_tokens"]
        decided = {"sampling": sampling, "weights_version": f"step-{trainer.state.global_step}"}
        if trainer.max_completion_length:
            decided["max_tokens"] = trainer.max_completion_length
        return trainers_settings(self._pool, decided, "the trainer") | for_one_row(self._pool, _ONE_ROW)


def _refuse_ignored(trainer: Any) -> None:
    config = trainer.args
    sampling = {
        "use_vllm": config.use_vllm,
        "vllm_structured_outputs_regex": config.vllm_structured_outputs_regex,
        "use_transformers_continuous_batching": config.use_transformers_continuous_batching,
        "generation_kwargs": config.generation_kwargs,
        "repetition_penalty": config.repetition_penalty != 1,
    }
    tools = {
        "environment_factory": trainer.environment_factories,
        "tools": trainer.tools,
        "max_tool_calling_iterations": config.max_tool_calling_iterations is not None,
    }
    sharding = {
        "fsdp": trainer.is_fsdp_enabled,
        "deepspeed at stage 3": getattr(trainer.accelerator.state.deepspeed_plugin, "zero_stage", 0) == 3,
    }
    for why, options in {
        "samples by itself, with temperature, top_p, top_k, min_p and its logits_processors": sampling,
        "has its own tools, and the pool's max_steps limits their use": tools,
        "needs the whole model in its process": sharding,
    }.items():
        if name := next(filter(options.get, options), None):
            raise SetupError(f"TrlRollouts does not go with the trainer's {name}, since it {why}. Remove it.")


def _require_ends(trainer: Any, stop_ids: list[int], pad: int) -> None:
    if missing := sorted(set(stop_ids) - {*trainer.eos_token_ids, pad}):
        raise SetupError(
            f"mask_truncated_completions would mask each rollout that ends in the token {missing[0]}, which "
            "ends a turn. Add it to the model's generation_config.eos_token_id before you make the trainer."
        )


def _rewards_without_faults(trainer: Any, inputs: list[dict[str, Any]], *others: Any) -> Any:
    """If another reward function scored a faulted rollout, TRL would count our None as 0."""
    rewards = type(trainer)._calculate_rewards(trainer, inputs, *others)
    faulted = torch.tensor([each["confucius_reward"] is None for each in inputs], device=rewards.device)
    return rewards.masked_fill(trainer.accelerator.gather(faulted)[:, None], torch.nan)


def _columns(rollout: GradedRollout, filler: int) -> dict[str, Any]:
    rows = [] if rollout.reward is None else rollout.rows()
    if len(rows) > 1:
        raise SetupError(
            f"{_ONE_ROW}, and {rollout.folder} has {len(rows)}. Remove what rewrites its history."
        )
    if not (rows and rows[0].completion_ids):
        nothing = {"prompt_ids": [filler], "completion_ids": [filler], "logprobs": [0.0], "env_mask": [0]}
        return nothing | {"confucius_reward": None}
    (row,) = rows
    tokens = {"prompt_ids": row.prompt_ids, "completion_ids": row.completion_ids, "logprobs": row.logprobs}
    return tokens | {"env_mask": row.loss_mask, "confucius_reward": row.reward}
