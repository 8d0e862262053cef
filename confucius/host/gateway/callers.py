"""Models that live in the program that made a pool: a `Sampler`, or whoever plays an episode.

A rollout's settings name one by its `base_url`, so that they stay plain data which can travel to a Ray node.
"""

from collections.abc import Callable

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.models.base import Model
from confucius.settings import Settings

ADDRESS = "caller:"
# The model's name in an episode. No weights answer its calls, so a pause does not hold them.
EPISODE = "episode/trainer"

# Makes one conversation's model. It is cancelled when its answers are no longer wanted.
OpenModel = Callable[[Settings, Cancellation], Model]


def is_callers(settings: Settings) -> bool:
    return settings.base_url.startswith(ADDRESS)


def no_caller(settings: Settings, cancel: Cancellation) -> Model:
    raise SetupError(f"{settings.model} lived in the program that made this rollout. Give --model.")
