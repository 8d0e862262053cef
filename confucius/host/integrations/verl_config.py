"""What verl's configuration allows its rows to be."""

from collections.abc import Callable
from typing import Any

from confucius.errors import SetupError

# Reads one of verl's options, by its dotted name. None if it is not set.
Option = Callable[[str], Any]

_ESTIMATOR = "algorithm.adv_estimator"
_WITHOUT_GROUPS = ("gae", "reinforce_plus_plus")
_WITH_GROUPS = ("grpo", "grpo_vectorized", "reinforce_plus_plus_baseline", "rloo", "rloo_vectorized")
# verl fills a batch that lacks some rollouts with empty rows, whose reward is 0.
_PADDING = "the rows with which verl replaces a faulted rollout"
_NO_INPUTS = "verl's v1 trainer does not give it its inputs"
_REFUSED = {
    "gpg": f"it counts {_PADDING} as zeros",
    "grpo_passk": f"it can crash on {_PADDING}",
    "opo": f"it gives NaN for {_PADDING}",
    "gdpo": _NO_INPUTS,
    "optimal_token_baseline": _NO_INPUTS,
    "remax": _NO_INPUTS,
    "tir_optimal_token_baseline": _NO_INPUTS,
}


def check(option: Option) -> None:
    """Refuses a configuration under which rewards or advantages would be wrong."""
    if option("trainer.use_v1") is False:
        raise SetupError("verl's older trainer cannot leave out a faulted rollout. Set trainer.use_v1=true.")
    if option("reward.reward_model.enable") and not option("reward.reward_model.enable_resource_pool"):
        raise SetupError("A reward model would overwrite the reward. Set reward.reward_model.enable=false.")
    if option(name := "actor_rollout_ref.rollout.full_determinism"):
        raise SetupError(f"Each call has a new seed, so rollouts cannot be repeated. Set {name}=false.")
    if option("trainer.val_only"):
        return
    if (estimator := _estimator(option)) in _REFUSED:
        raise SetupError(
            f"{_ESTIMATOR} cannot be {estimator}: {_REFUSED[estimator]}. "
            f"Use one of: {', '.join(_WITH_GROUPS + _WITHOUT_GROUPS)}."
        )
    if estimator in _WITH_GROUPS and option("actor_rollout_ref.rollout.n") == 1:
        raise SetupError(
            f"{_ESTIMATOR}={estimator} compares a task's rollouts. Set actor_rollout_ref.rollout.n to 2 or more."
        )


def compares_rollouts(option: Option) -> bool:
    """An estimator of the user's own is taken to do so."""
    return _estimator(option) not in _WITHOUT_GROUPS and not option("trainer.val_only")


def why_one_row(option: Option) -> str:
    """Empty if verl treats a rollout's several rows as one rollout."""
    causes = [] if _estimator(option) == "grpo" else [f"{_ESTIMATOR}={_estimator(option)}"]
    # These two read only the last row.
    causes += filter(option, ("algorithm.use_kl_in_reward", "distillation.enabled"))
    return f"With {causes[0]} verl takes one row for each rollout" if causes else ""


def _estimator(option: Option) -> str:
    return str(option(_ESTIMATOR) or "gae")
