"""An agent loop for verl. `docs/trainers.md` shows it in use."""

import asyncio
import json
import logging
import os
import socket
import threading
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import ray
from omegaconf import OmegaConf
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopMetrics, AgentLoopOutput

from confucius.errors import InfrastructureError, SetupError
from confucius.host.api.pool import Pool
from confucius.host.api.sampler import Sampler
from confucius.host.export.rl import Row
from confucius.host.gateway.tokens import experts
from confucius.host.gateway.tokens.sequence import TEMPLATE_OPTIONS, Sampled
from confucius.host.integrations import verl_config
from confucius.host.integrations.overrides import for_one_row, trainers_settings
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks

log = logging.getLogger(__name__)
_opening = threading.Lock()
# By `uid`, the rollouts of one row of the dataset. verl starts them together, on one event loop.
_groups: dict[object, list[asyncio.Task[list[AgentLoopOutput]]]] = {}


class VerlAgentLoop(AgentLoopBase):
    """verl makes one for each rollout. Those of one process share a pool.

    tasks: what `confucius run` takes. A dataset's row names one of them in its `task_id` column.
    pool: the arguments of `Pool`. Each of verl's processes writes a run folder of its own inside `out`.
    sampler: further arguments of `Sampler`, such as `call_format`.
    """

    def __init__(self, *args: Any, tasks: str, pool: Any, sampler: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._tasks, self._pool, self._sampler = tasks, _plain(pool), _plain(sampler)
        # The trainer's steps whose weights sampled this rollout, by which verl tells how stale it is.
        self._steps: set[int] = set()

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        """One output for each row. A rollout without a reward has none, so it stays out of its group."""
        group = _groups.setdefault(uid := row.get("uid") or object(), [])
        group.append(own := asyncio.create_task(self._roll_out(sampling_params, row.get("task_id"))))
        try:
            outputs = await own
        except SetupError as error:
            await self._stop_training(error)
            raise
        finally:
            _groups.pop(uid, None)
        ended = await asyncio.gather(*map(asyncio.shield, group), return_exceptions=True)
        rewarded, size = sum(isinstance(each, list) and bool(each) for each in ended), len(group)
        # Alone, a rollout would get its reward as its advantage. Validation has groups of one.
        if rewarded < (min(2, size) if verl_config.compares_rollouts(self._option) else 1):
            # Only an exception tells verl that a group failed. It then drops it, so one fault must not raise.
            raise InfrastructureError(
                f"{rewarded} of {size} rollouts of {row['task_id']} have a reward, so the group is left out."
            )
        return outputs

    async def _roll_out(self, sampling_params: dict[str, Any], task_id: object) -> list[AgentLoopOutput]:
        verl_config.check(self._option)
        pool, task, sampler = await asyncio.to_thread(self._prepare, task_id)
        sampling = {key: value for key, value in sampling_params.items() if key != "logprobs"}
        sampling[TEMPLATE_OPTIONS] = _plain(self.apply_chat_template_kwargs)
        settings = trainers_settings(pool, {"sampling": sampling}, "verl's configuration")
        if one_row := verl_config.why_one_row(self._option):
            settings |= for_one_row(pool, one_row)
        rollout = await pool.run(task, model=sampler, settings=settings)
        if rollout.reward is None:
            result = rollout.result
            why = result.reward_detail or result.verdict_detail or result.detail
            log.warning("%s has no reward: %s", rollout.folder, why)
            return []
        rows = [each for each in await asyncio.to_thread(rollout.rows) if each.completion_ids]
        if one_row and len(rows) > 1:
            raise SetupError(f"{one_row}, and {rollout.folder} has {len(rows)}. Change that option.")
        return [self._output(each, rollout.result.grade_seconds) for each in rows]

    def _option(self, name: str) -> Any:
        return OmegaConf.select(self.config, name)

    async def _stop_training(self, error: SetupError) -> None:
        """verl only logs a loop's error, and may ask for other groups for ever.

        Its replay buffer raises on a status that it does not know, and quotes it.
        """
        if self._option("trainer.use_v1") and ray.is_initialized():
            import transfer_queue

            tag = {"is_prompt": True, "global_steps": 0, "status": f"refused by Confucius. {error}"}
            await transfer_queue.async_kv_put(key="refusal", partition_id="confucius", tag=tag)

    def _prepare(self, task_id: object) -> tuple[Pool, Task, Sampler]:
        window = self.rollout_config.prompt_length + self.rollout_config.response_length
        if longest := self._option("actor_rollout_ref.rollout.max_model_len"):
            window = min(window, longest - 1)  # SGLang keeps one token back
        with _opening:
            pool, tasks = _shared(self._tasks, json.dumps(self._pool, sort_keys=True))
            make = partial(Sampler, self._generate, tokenizer=self.tokenizer, window=window)
            sampler = make(**self._sampler)
        if task_id not in tasks:
            raise SetupError(f"{self._tasks} has no task {task_id!r}. Give each row a `task_id` column.")
        return pool, tasks[str(task_id)], sampler

    async def _generate(
        self, prompt_ids: list[int], max_tokens: int, stop_ids: list[int], sampling: Any, session: str
    ) -> Sampled:
        how = {**sampling, "max_tokens": max_tokens, "stop_token_ids": stop_ids, "logprobs": True}
        if "seed" in how and self._option("actor_rollout_ref.rollout.name") == "sglang":
            how["sampling_seed"] = how.pop("seed")
        output = await self.server_manager.generate(session, prompt_ids=prompt_ids, sampling_params=how)
        if output.stop_reason in ("aborted", "abort"):
            return Sampled([], [], "abort")
        steps = {output.extra_fields.get(f"{end}_global_steps") for end in ("min", "max")} - {None}
        self._steps |= steps
        weights = ",".join(map(str, sorted(steps))) or None
        # verl says "completed" for a reply that was cut off, too.
        stop = "stop" if output.token_ids and output.token_ids[-1] in stop_ids else "length"
        return Sampled(output.token_ids, output.log_probs, stop, weights, output.routed_experts)

    def _output(self, row: Row, grade_seconds: float) -> AgentLoopOutput:
        return AgentLoopOutput(
            prompt_ids=row.prompt_ids,
            response_ids=row.completion_ids,
            response_mask=row.loss_mask,
            response_logprobs=row.logprobs,
            routed_experts=experts.decode(row.routed_experts) if row.routed_experts else None,
            reward_score=row.reward,
            num_turns=2 * len(row.calls),
            metrics=AgentLoopMetrics(compute_score=grade_seconds),
            extra_fields={
                "reward_extra_info": {"resolved": float(bool(row.resolved))},
                "min_global_steps": min(self._steps, default=None),
                "max_global_steps": max(self._steps, default=None),
            },
        )


@cache
def _shared(source: str, arguments: str) -> tuple[Pool, dict[str, Task]]:
    tasks = {task.id: task for task in load_tasks(source)}
    given = json.loads(arguments)
    out = Path(given.pop("out", "runs/verl"), f"{socket.gethostname()}-{os.getpid()}")
    return Pool(out, **given), tasks


def _plain(table: Mapping[str, Any] | None) -> dict[str, Any]:
    return dict(OmegaConf.to_container(OmegaConf.create(table or {}), resolve=True))
