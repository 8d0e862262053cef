"""Whether the ids and logprobs that a server or a `Sampler` gave can be what a model sampled."""

import math
from collections.abc import Collection
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json

# How far above 0 half precision may round a certain token's logprob.
_ROUNDING = 0.01
# With any of these in `sampling`, a reply may stop on a token that we do not know as a stop.
_OTHER_STOPS = ("stop", "stop_regex", "stop_token_ids")


def untrue(model: str, what: str) -> SetupError:
    return SetupError(f"The answer of {model} cannot be true: {what}")


def checked_ids(model: str, given: Any, vocabulary: int | None = None) -> list[int]:
    """`vocabulary` is the tokenizer's size, where that is known."""
    ids = _plain(given)
    if ids is None or not {int}.issuperset(map(type, ids)):
        raise untrue(model, "its ids are not integers. Give one flat list of them.")
    if not ids:
        raise untrue(model, "it has no token. Give the sampled ids, with the one that ended the reply.")
    # A model's output layer is padded beyond its tokenizer, and it can sample the padding.
    end = math.ceil(vocabulary * 1.02 / 1024) * 1024 if vocabulary else 1 << 31
    if (wrong := min(ids)) < 0 or (wrong := max(ids)) >= end:
        raise untrue(model, f"the id {wrong} is outside the vocabulary. Use the model's own tokenizer.")
    return ids


def checked_logprobs(model: str, given: Any, count: int) -> list[float]:
    values = _plain(given)
    if values is None or len(values) != count or not all(map(is_number, values)):
        raise SetupError(
            f"{model} did not give one finite logprob for each sampled id. Turn its logprobs on."
        )
    if (highest := max(values)) > _ROUNDING:
        raise untrue(model, f"it has the logprob {highest:g}. Give logprobs, not logits or probabilities.")
    return list(map(float, values))


def check_length(model: str, prompt: list[int], ids: list[int], most: int | None) -> None:
    if ids[: len(prompt)] == prompt:
        raise untrue(model, "it begins with the prompt. Give only the ids that were sampled.")
    if most and len(ids) > most:
        raise untrue(model, f"it has {len(ids):,} tokens, and `max_tokens` was {most:,}. Keep to that limit.")


def checked_stop(
    model: str, ids: list[int], stop: str, most: int, stop_ids: Collection[int], sampling: Json
) -> str:
    """Why the reply ended. It may end early at a stop string or at the server's own limit, or lack its stop id."""
    if sampling.get("ignore_eos"):
        return stop
    if not set(stop_ids).isdisjoint(ids[:-1]):
        raise untrue(model, "it goes on after a token of `stop_ids`. End it there, without padding.")
    if ids[-1] in stop_ids:
        # SGLang says "length" of a reply whose stop token was the last that it had room for.
        if stop == "length" and len(ids) < most:
            raise untrue(model, "it says 'length', but ends in a token of `stop_ids`. Say 'stop'.")
        return "stop"
    if stop == "stop" and len(ids) == most and not any(map(sampling.get, _OTHER_STOPS)):
        raise untrue(
            model, "it says 'stop', but fills `max_tokens` with no token of `stop_ids`. Say 'length'."
        )
    return stop


def temperature_of(sampling: Json) -> float | None:
    return temperature if is_number(temperature := sampling.get("temperature")) else None


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _plain(values: Any) -> list[Any] | None:
    """A list, an array, a tensor or a list of tensors, as a list of Python's own values."""
    try:
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, str | bytes | dict | set):
            return None
        if {int, float}.issuperset(map(type, listed := list(values))):
            return listed
        return [each.item() if hasattr(each, "item") else each for each in listed]
    except (RuntimeError, TypeError, ValueError):
        return None
