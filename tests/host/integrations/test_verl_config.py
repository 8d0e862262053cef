"""Which of verl's configurations are refused. `inside_verl.py` checks the estimators against verl itself."""

import pytest

from confucius.errors import SetupError
from confucius.host.integrations import verl_config

GRPO = {"algorithm.adv_estimator": "grpo", "actor_rollout_ref.rollout.n": 8}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("trainer.use_v1", False),
        ("reward.reward_model.enable", True),
        ("actor_rollout_ref.rollout.n", 1),
        ("actor_rollout_ref.rollout.full_determinism", True),
        ("algorithm.adv_estimator", "gpg"),
    ],
)
def test_a_refusal_names_the_option(name, value):
    verl_config.check(GRPO.get)
    with pytest.raises(SetupError, match=name):
        verl_config.check((GRPO | {name: value}).get)


@pytest.mark.parametrize("change", [{"algorithm.adv_estimator": "gae"}, {"trainer.val_only": True}])
def test_one_rollout_is_enough_where_none_are_compared(change):
    verl_config.check(option := (GRPO | change | {"actor_rollout_ref.rollout.n": 1}).get)
    assert verl_config.compares_rollouts(GRPO.get) and not verl_config.compares_rollouts(option)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("algorithm.adv_estimator", "mine"),
        ("algorithm.use_kl_in_reward", True),
        ("distillation.enabled", True),
    ],
)
def test_only_plain_grpo_takes_several_rows_of_a_rollout(name, value):
    assert not verl_config.why_one_row(GRPO.get)
    assert name in verl_config.why_one_row((GRPO | {name: value}).get)
