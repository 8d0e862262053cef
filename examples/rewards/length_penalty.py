"""A shorter success earns more. confucius run TASKS --reward examples/rewards/length_penalty.py ..."""

MOST = 0.2
PER_TOKEN = MOST / 50_000


def reward(rollout):
    tests = rollout.result.base_reward
    # Only success pays for its length. If failure did too, the best way to fail would be to give up at once.
    return {"tests": tests, "length": -tests * min(MOST, PER_TOKEN * rollout.result.tokens.output)}
