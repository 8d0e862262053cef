"""The sampling values of each call, so that a training row can state the distribution that it came from."""

import os
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path

from confucius.events.types import Json
from confucius.models.base import Request
from confucius.settings import Settings

# How the fault begins that stops a training run: every rollout on that server would have it.
NO_IDS = "Training needs token ids, but"
# Each that vLLM or SGLang would otherwise take from the model's generation_config.json. Both take a top_k of -1.
NEUTRAL = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


def with_own_seed(settings: Settings, record: Path | None) -> Settings:
    """A seed that the user gave becomes one of this rollout's own, or this turn's. It is the same in any run."""
    sampling = dict(settings.sampling)
    if "sampling_seed" in sampling:  # SGLang's name for it
        sampling["seed"] = sampling.pop("sampling_seed")
    if record and sampling.get("seed") is not None:
        place = record.as_posix().rpartition("/rollouts/")[2]
        sampling["seed"] = _seed(sampling["seed"], place, settings.weights_version)
    return replace(settings, sampling=sampling)


class Draws:
    """One conversation's. With `neutral`, it leaves nothing to the server, but for a value given as None."""

    def __init__(self, given: Json, *, neutral: bool) -> None:
        values = {**NEUTRAL, "seed": os.urandom(16).hex(), **given} if neutral else given
        self._values = {key: value for key, value in values.items() if value is not None}
        self._calls = count()

    def next(self, request: Request) -> Json:
        if "seed" not in self._values:
            return dict(self._values)
        # A resumed rollout counts its calls from 0 again.
        return self._values | {"seed": _seed(self._values["seed"], len(request.turns), next(self._calls))}


def _seed(*parts: object) -> int:
    """Of 31 bits, which every engine takes."""
    return int.from_bytes(sha256(repr(parts).encode()).digest()[:4]) >> 1
