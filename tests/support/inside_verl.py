"""Runs where verl is installed: its own dataset, worker, queue, replay buffer and advantages take our rollouts.

Only the sampling server is a script. This starts Ray, so it needs a network namespace of its own.
"""

import asyncio
import copy
import socket
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import datasets
import hydra
import numpy
import pytest
import ray
import torch
import transfer_queue
import verl
from omegaconf import OmegaConf
from transformers import LlamaConfig
from verl.trainer.ppo.core_algos import ADV_ESTIMATOR_REGISTRY
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.trainer.ppo.v1.agent_loop_tq import AgentLoopWorkerTQ
from verl.workers.rollout.replica import TokenOutput

from confucius.errors import SetupError
from confucius.host.export.rl import rl_rows
from confucius.host.integrations import verl_config
from confucius.host.store.run import RunFolder
from tests.support.images import FIX_COMMAND
from tests.support.tokens import END, Policy, call, tokenizer

rows, out = sys.argv[1], Path(sys.argv[2])
LONG = [call("seq 500") + END] * 4
SCRIPTS = {
    "fixes": [([], [], "abort"), call(FIX_COMMAND) + END, *LONG],
    "idles": [],
    "faults": [lambda: 1 / 0],
}
GROUPS = {
    "broken": ["faults", "faults", "faults"],
    "lone": ["fixes", "faults", "faults"],
    "mixed": ["fixes", "faults", "idles"],
}
SETTINGS = {"prompt": "Be brief.", "tools": ["bash"], "context_limit": 4000}
# What each engine's own class of sampling values takes, of those that we may send.
SHARED = {"temperature", "top_p", "top_k", "min_p", "max_tokens", "stop_token_ids", "logprobs"}
SHARED |= {"repetition_penalty", "presence_penalty", "frequency_penalty"}
TAKES = {"vllm": SHARED | {"seed"}, "sglang": SHARED | {"sampling_seed"}}


class Server:
    def __init__(self, engine):
        self.engine, self.left, self.policies, self.asked = engine, copy.deepcopy(GROUPS), {}, []

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        self.asked.append(sampling_params)
        if request_id not in self.policies:
            (task,) = (name for name in GROUPS if f"Task {name}." in tokenizer().decode(prompt_ids))
            self.left[task].append(script := self.left[task].pop(0))
            self.policies[request_id] = Policy(*SCRIPTS[script])
        policy = self.policies[request_id]
        ids, logprobs, stop = policy.generate(prompt_ids, sampling_params["max_tokens"])
        return TokenOutput(
            token_ids=ids,
            log_probs=logprobs,
            stop_reason="aborted" if stop == "abort" else "completed",
            routed_experts=numpy.ones((len(prompt_ids + ids) - 1, 4, 2), "uint8"),
            extra_fields=dict.fromkeys(("min_global_steps", "max_global_steps"), len(policy.calls)),
        )


def configured(*options):
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        return hydra.compose(
            "ppo_trainer",
            [
                f"actor_rollout_ref.model.path={out}/model",
                f"actor_rollout_ref.rollout.agent.agent_loop_config_path={out}/loops.yaml",
                *(f"actor_rollout_ref.rollout.{each}" for each in ("name=vllm", "n=3", "temperature=0.9")),
                *(f"data.{each}_files={out}/data.parquet" for each in ("train", "val")),
                *(f"data.max_{each}_length=8000" for each in ("prompt", "response")),
                *("data.train_batch_size=1", "data.shuffle=false", "data.dataloader_num_workers=0"),
                "algorithm.rollout_correction.bypass_mode=true",  # so that no model computes logprobs
                *options,
            ],
        )


def first_batch(*options, tasks=GROUPS, **settings):
    """verl's trainer without its model, and what its replay buffer gives it to train on."""
    pool = {"out": str(out / "runs"), "workers": 3, "attempts": 1, "settings": SETTINGS | settings}
    loop = {"name": "confucius", "_target_": "confucius.VerlAgentLoop", "tasks": rows, "pool": pool}
    pool["out"] += "".join(settings)
    OmegaConf.save(OmegaConf.create([loop]), out / "loops.yaml")
    prompt = [{"role": "user", "content": "unused"}]
    data = [{"agent_name": "confucius", "task_id": each, "prompt": prompt} for each in tasks]
    datasets.Dataset.from_list(data).to_parquet(out / "data.parquet")
    trainer = PPOTrainerSync(config := configured(*options))
    trainer.server = Server(config.actor_rollout_ref.rollout.name)
    worker = AgentLoopWorkerTQ.__ray_actor_class__(config, trainer.server)
    trainer.agent_loop_manager = SimpleNamespace(
        generate_sequences=lambda batch: asyncio.run_coroutine_threadsafe(
            worker.generate_sequences(batch), events
        ).result()
    )
    trainer.global_steps, trainer.replay_buffer.poll_interval = 1, 0.2
    trainer._init_tokenizer()
    trainer._init_dataloader()
    trainer._add_batch_to_generate()
    try:
        return trainer, *trainer.replay_buffer.sample(global_steps=1, partition_id="train", batch_size=1)
    finally:
        asyncio.run_coroutine_threadsafe(settled(worker), events).result()


async def settled(worker):
    await asyncio.gather(*worker.background_tasks)


def fields(batch, *names):
    found = transfer_queue.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=list(names))
    return list(zip(*(list(found[name]) for name in names), strict=True))


def advantages(trainer, batch, estimator, padding=0):
    """Each row's reward and its first sampled token's advantage, as the trainer computes them."""
    trainer.config.algorithm.adv_estimator = estimator
    padded = upsample_batch_to_divisible_size(copy.deepcopy(batch), len(batch) + padding, 0)
    masks = [mask for (mask,) in fields(padded, "response_mask")]
    values = torch.nested.as_nested_tensor([0.0 * mask for mask in masks], layout=torch.jagged)
    critic = verl.utils.tensordict_utils.get_tensordict({"values": values})
    transfer_queue.kv_batch_put(keys=padded.keys, partition_id="train", fields=critic)
    trainer._compute_advantage(trainer._compute_old_log_prob(padded, {}), {})
    assert all(each.isfinite().all() for (each,) in fields(padded, "advantages"))
    found = fields(batch, "rm_scores", "advantages", "response_mask")
    return sorted((score.sum().item(), round(each[mask.bool()][0].item(), 3)) for score, each, mask in found)


def check_rows(trainer, batch):
    server = trainer.server
    assert all(each.keys() <= TAKES[server.engine] and each["temperature"] == 0.9 for each in server.asked)
    assert all(each["logprobs"] for each in server.asked)
    calls = [call for policy in server.policies.values() for call in policy.calls]
    names = ("task_id", "input_ids", "response_mask", "rollout_log_probs", "routed_experts")
    for task, ids, mask, logprobs, routing in fields(batch, *names):
        assert task == "mixed" and routing.shape == (len(ids), 4, 2)
        ids, start = ids.tolist(), len(ids) - len(mask)
        expected = torch.zeros(len(ids))
        for each in calls:
            if ids[: len(whole := each["prompt"] + each["sampled"])] == whole and len(whole) > start:
                expected[len(each["prompt"]) : len(whole)] = torch.tensor(each["logprobs"])
        assert torch.equal(expected[start:], logprobs) and torch.equal(mask.bool(), logprobs != 0)
    assert max((tag["max_global_steps"], tag["min_global_steps"]) for tag in batch.tags) > (2, 0)
    assert {tag["min_global_steps"] for tag in batch.tags} == {1}


def check_records(server):
    """Whichever sampling values a row's call has, they are those that the server was asked for."""
    (run,) = (out / "runs").iterdir()
    folder = RunFolder.open(run)
    spans = [
        vars(span) for result in folder.results() for row in rl_rows(folder, result, []) for span in row.calls
    ]
    assert spans and "2" in {span["weights"] for span in spans}
    for span in spans:
        recorded = {key: span[key] for key in span.keys() & TAKES["vllm"]}
        assert any(recorded.items() <= asked.items() for asked in server.asked), recorded


def grpo_merges_a_rollouts_rows_and_failed_groups_are_replaced():
    trainer, batch, metrics = first_batch(
        "algorithm.adv_estimator=grpo",
        "algorithm.filter_groups.enable=true",
        "trainer.v1.sampler.sync_refill_failed_groups=true",
    )
    assert metrics["training/rollout_failure/evicted_samples"] == 2
    check_rows(trainer, batch)
    check_records(trainer.server)
    # With the fault as a zero, these would be -0.577 and 1.155.
    assert len(batch) > 2
    assert advantages(trainer, batch, "grpo", 2) == [(0, -0.707), *[(1, 0.707)] * (len(batch) - 1)]


def each_other_estimator_is_right_or_refused():
    trainer, batch, metrics = first_batch(
        "algorithm.adv_estimator=rloo",
        "trainer.v1.trainer_mode=colocate_async",
        "actor_rollout_ref.rollout.name=sglang",
        tasks=["broken", "mixed"],
    )
    # This buffer drops a group if any of its rollouts raised, so the one fault in "mixed" did not.
    assert metrics["training/rollout_failure/evicted_samples"] == 1 and len(batch) == 2
    check_rows(trainer, batch)
    loser, winner = sorted(int(mask.sum()) for (mask,) in fields(batch, "response_mask"))
    whitened = torch.tensor([0.0] * loser + [1.0] * winner)
    whitened = ((whitened - whitened.mean()) / whitened.std())[[0, -1]].tolist()
    right = {
        **dict.fromkeys(("grpo", "grpo_vectorized"), (-0.707, 0.707)),
        **dict.fromkeys(("rloo", "rloo_vectorized"), (-1, 1)),
        **dict.fromkeys(("gae", "reinforce_plus_plus", "reinforce_plus_plus_baseline"), whitened),
    }
    for estimator in ADV_ESTIMATOR_REGISTRY:
        option = {"algorithm.adv_estimator": estimator}.get
        if estimator in right:
            verl_config.check(option)
            for padding in (0, 1, 2):
                found = [each for _, each in advantages(trainer, batch, estimator, padding)]
                assert found == pytest.approx(right[estimator], abs=2e-3), (estimator, found)
            continue
        with pytest.raises(SetupError, match=rf"algorithm\.adv_estimator cannot be {estimator}"):
            verl_config.check(option)
        # And not without cause: it fails, or the rows that stand in for faults change its answer.
        with pytest.raises((AssertionError, KeyError, TypeError, ValueError)) as cause:
            assert len({tuple(advantages(trainer, batch, estimator, padding)) for padding in (0, 1, 2)}) == 1
        print(f"{estimator}: {cause.exconly()[:100]}")


def a_refusal_ends_a_training_that_would_ask_for_groups_for_ever():
    for options, how, words in [
        (["algorithm.adv_estimator=opo"], {}, "algorithm.adv_estimator cannot be opo"),
        (["algorithm.adv_estimator=rloo"], {"compaction": "mask"}, "adv_estimator=rloo .* compaction"),
        ([], {"sampling": {"temperature": 0.5}}, "sampling.temperature would be ignored"),
        ([], {"tasks": ["absent"]}, "has no task 'absent'"),
    ]:
        with pytest.raises(ValueError, match=words):
            first_batch("trainer.v1.trainer_mode=colocate_async", *options, **how)
        for partition, keys in transfer_queue.kv_list().items():
            transfer_queue.kv_clear(keys=list(keys), partition_id=partition)


assert [name for _, name in socket.if_nameindex()] == ["lo"]
words = copy.deepcopy(tokenizer())
words.pad_token = words.eos_token
words.save_pretrained(out / "model")
LlamaConfig(vocab_size=len(words), architectures=["LlamaForCausalLM"]).save_pretrained(out / "model")
events = asyncio.new_event_loop()
threading.Thread(target=events.run_forever, daemon=True).start()
with ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=200_000_000):
    transfer_queue.init(OmegaConf.create({"backend": {"SimpleStorage": {"num_data_storage_units": 1}}}))
    grpo_merges_a_rollouts_rows_and_failed_groups_are_replaced()
    each_other_estimator_is_right_or_refused()
    a_refusal_ends_a_training_that_would_ask_for_groups_for_ever()
    transfer_queue.close()
