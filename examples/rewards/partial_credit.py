"""Up to 0.5 for fixing some of a task's tests. confucius run TASKS --reward examples/rewards/partial_credit.py ..."""

MOST = 0.5


def reward(rollout):
    result = rollout.result
    # Not tests_passed / tests_total: most tests pass already, so any patch at all would earn nearly everything.
    is_progress = (
        result.base_reward == 0
        and result.verdict == "tests_failed"  # and not a cheat, a hang or an empty patch
        and result.tests_to_fix  # None where the tests' own outcomes are not known
        and not result.tests_broken
        and not result.flags  # such as hard-coded answers
    )
    partial = MOST * result.tests_fixed / result.tests_to_fix if is_progress else 0
    return {"tests": result.base_reward, "partial": partial}
