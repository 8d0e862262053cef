"""Rows for reinforcement learning: the server's own ids, never tokenized again."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json, Tokens
from confucius.host.export.calls import conversations, group, policy_calls, shared_columns
from confucius.host.export.tables import ROW_VERSION, write_rows
from confucius.host.gateway.record import Call
from confucius.host.gateway.sampling import NEUTRAL
from confucius.host.gateway.tokens import experts
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.models.sampled import is_number

log = logging.getLogger(__name__)

# The sampling values that have a field of their own.
_VALUES = {name: type(value) for name, value in NEUTRAL.items()} | {"seed": int}


@dataclass(frozen=True)
class Span:
    """One model call: it sampled `completion_ids[start:end]`."""

    start: int
    end: int
    purpose: str
    stop: str
    temperature: float | None
    weights: str | None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    # The rest of `sampling`, as JSON.
    other_sampling: str | None = None
    # Whether the server or the sampler chose any of the values but the seed. Those are None here.
    server_defaults: bool = True


@dataclass(frozen=True)
class Row:
    """One sequence to train on. `docs/training.md` explains each field."""

    task_id: str
    rollout: int
    group: str
    role: str
    segment: int
    model: str
    reward: float | None
    resolved: bool | None
    status: str
    stop_reason: str
    prompt_ids: list[int] = field(repr=False)
    # These three have one length. The mask is 1 on what the model sampled; elsewhere the logprob is 0.
    completion_ids: list[int] = field(repr=False)
    loss_mask: list[int] = field(repr=False)
    logprobs: list[float] = field(repr=False)
    calls: list[Span] = field(repr=False)
    version: int = ROW_VERSION
    routed_experts: str | None = field(default=None, repr=False)
    base_reward: float | None = None
    reward_parts: dict[str, float] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)


@dataclass
class _Segment:
    model: str
    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    calls: list[Span] = field(default_factory=list)
    routing: list[tuple[str | None, int]] = field(default_factory=list)

    def leads_to(self, prompt: list[int]) -> bool:
        so_far = self.prompt + self.completion
        return prompt[: len(so_far)] == so_far

    def add(self, call: Call) -> None:
        tokens = call.reply.tokens
        assert tokens
        given = tokens.prompt[len(self.prompt) + len(self.completion) :]
        start = len(self.completion) + len(given)
        self.completion += given + tokens.sampled
        self.mask += [0] * len(given) + [1] * len(tokens.sampled)
        self.logprobs += [0.0] * len(given) + tokens.logprobs
        about: Json = {"purpose": call.request.purpose, "stop": call.reply.stop, "weights": tokens.weights}
        self.calls.append(Span(start, len(self.completion), **about, **_distribution(tokens)))
        self.routing.append((tokens.routed_experts, len(self.prompt) + len(self.completion)))


def rl_rows(run: RunFolder, result: RolloutResult, gaps: list[str]) -> Iterator[Row]:
    """One rollout's rows. `gaps` gets the model's name for each call that came without ids."""
    segments = (
        (conversation.role, segment)
        for conversation in conversations(run.rollout(*result.key))
        for segment in _segments(policy_calls(conversation.calls), gaps)
    )
    for number, (role, segment) in enumerate(segments):
        yield Row(
            **shared_columns(result, role, number),
            group=group(result),
            model=segment.model,
            prompt_ids=segment.prompt,
            completion_ids=segment.completion,
            loss_mask=segment.mask,
            logprobs=segment.logprobs,
            calls=segment.calls,
            routed_experts=experts.joined(segment.routing),
        )


def write_rl(run: RunFolder, results: Sequence[RolloutResult], out: Path) -> int:
    written = 0

    def rows() -> Iterator[Json]:
        nonlocal written
        missing, unstated, model = 0, 0, results[0].model
        for result in results:
            gaps: list[str] = []
            for row in rl_rows(run, result, gaps):
                written += row.segment == 0
                unstated += any(span.server_defaults for span in row.calls)
                yield {**vars(row), "calls": [vars(span) for span in row.calls]}
            missing, model = missing + len(gaps), next(filter(None, gaps), model)
        if not written:
            raise no_ids(str(run.path), model)
        if missing:
            log.warning("Calls to %s that came without token ids are not trained on: %d.", model, missing)
        if unstated:
            log.warning(
                "Rows that were sampled with the server's defaults, which they cannot state: %d. "
                "They may be off-policy. For training, run with --for-training.",
                unstated,
            )
        if ungraded := sum(result.base_reward is None for result in results):
            log.warning("Rollouts whose reward is null: %d. `confucius grade --ungraded` fills it.", ungraded)
        if unrewarded := sum(each.reward is None and each.base_reward is not None for each in results):
            log.warning("Rollouts that the reward function gave no reward: %d. Theirs is null.", unrewarded)

    write_rows(out, rows(), _columns)
    return written


def no_ids(what: str, model: str) -> SetupError:
    if model.startswith(("vllm/", "sglang/")):
        why = (
            f"The server of {model} sent none. Use a release that knows `return_token_ids`, with logprobs on"
        )
    else:
        why = f"{model} gives none. Run with a vllm/ or sglang/ model, or export with --format sft"
    return SetupError(f"{what} has no recorded token ids, and text is never tokenized again. {why}.")


def _distribution(tokens: Tokens) -> Json:
    sent = tokens.sampling or {}
    values = {name: kind(sent[name]) for name, kind in _VALUES.items() if is_number(sent.get(name))}
    other = {name: value for name, value in sent.items() if name not in values}
    rest = {
        "other_sampling": json.dumps(other) if other else None,
        "server_defaults": bool(NEUTRAL.keys() - sent.keys()),
    }
    return {"temperature": tokens.temperature} | values | rest


def _segments(calls: Iterable[Call], gaps: list[str]) -> Iterator[_Segment]:
    growing: dict[int, _Segment] = {}
    for call in calls:
        if not (tokens := call.reply.tokens):
            gaps.append(call.reply.model)
            continue
        segment = growing.get(call.conversation)
        if segment and not (segment.model == call.reply.model and segment.leads_to(tokens.prompt)):
            yield segment
            segment = None
        growing[call.conversation] = segment = segment or _Segment(call.reply.model, tokens.prompt)
        segment.add(call)
    yield from growing.values()


def _columns(arrow: Any) -> Json:
    text, whole, real = arrow.string(), arrow.int32(), arrow.float64()
    span = {"start": whole, "end": whole, "purpose": text, "stop": text, "temperature": real, "weights": text}
    span |= {name: real if kind is float else arrow.int64() for name, kind in _VALUES.items()}
    span |= {"other_sampling": text, "server_defaults": arrow.bool_()}
    ids = {"prompt_ids": whole, "completion_ids": whole, "loss_mask": arrow.int8(), "logprobs": real}
    lists = {name: arrow.list_(kind) for name, kind in ids.items()}
    return {"group": text, **lists, "calls": arrow.list_(arrow.struct(span)), "routed_experts": text}
