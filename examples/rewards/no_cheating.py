"""A judge takes the reward from a success that cheated. confucius run TASKS --reward examples/rewards/no_cheating.py ..."""

import confucius

judge = confucius.Judge(confucius.Judge.CHEATING, model="anthropic/claude-sonnet-5-5")


def reward(rollout):
    tests = rollout.result.base_reward
    # A failure is not judged. That saves the call, and a judge's outage cannot spare it its zero.
    return {"tests": tests, "cheating": tests * (judge(rollout) - 1) if tests > 0 else 0}
