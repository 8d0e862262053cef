"""The real search and decision, over simulated rewards."""

import json
import random
from collections import Counter

import pytest

from confucius.errors import SetupError
from confucius.host.tuning.candidate import Candidate
from confucius.host.tuning.scores import Scores, decide, fewest_wins
from confucius.host.tuning.search import OutOfBudget, Search
from confucius.host.tuning.state import State


class Killed(Exception):
    pass


class Simulation:
    """Each task has a chance of its own. Candidate 2, and all that build on it, add `effect` to that."""

    def __init__(self, seed, effect=0.0, tasks=100, hides_failures=False, price=lambda number: 1.0):
        self.seed, self.effect, self.hides_failures, self.price = seed, effect, hides_failures, price
        draw = random.Random(seed)
        self.chances = {f"t{number}": draw.betavariate(1.2, 1.8) for number in range(tasks)}
        names, first, last = list(self.chances), tasks * 35 // 100, tasks * 60 // 100
        split = {"training": names[:first], "validation": names[first:last], "held-out": names[last:]}
        self.state, self.paid, self.spent, self.saves_left = State(split, (Candidate(),)), Counter(), 0.0, -1

    def search(self, budget=0.0, rounds=10):
        return Search(self.state, self, budget, rounds).run()

    def save(self, state):
        self.saves_left -= 1
        if not self.saves_left:
            raise Killed
        self.state = State.from_json(json.loads(state.to_line())) if self.saves_left > 0 else state

    def propose(self, state, limit):
        self._pay(("tuner", number := len(state.candidates)), 2.0, limit)
        return Candidate(
            number, state.best.number, {"snapshot": True} if number == 2 else state.best.settings
        )

    def evaluate(self, candidate, part, limit):
        rewards, draw = {}, random.Random(f"{self.seed} {candidate.number} {part}")
        for task in self.state.split[part]:
            self._pay((part, candidate.number, task), self.price(candidate.number), limit)
            passed = draw.random() < self.chances[task] + self.effect * bool(candidate.settings)
            rewards[task] = [
                None if self.hides_failures and candidate.number and not passed else float(passed)
            ]
        return Scores(rewards, self.price(candidate.number))

    def _pay(self, key, price, limit):
        """As a run folder does, it keeps what is finished."""
        if key not in self.paid:
            if self.spent >= limit:
                raise OutOfBudget
            self.paid[key], self.spent = price, self.spent + price

    def held_out(self):
        return {key[1] for key in self.paid if key[0] == "held-out"}


def claims(searches, **world):
    states = [Simulation(seed, **world).search() for seed in range(searches)]
    counts = (
        sum(bool(each.finalist) for each in states),
        sum(bool(each.recommended.number) for each in states),
    )
    print(f"{world}: of {searches} searches, {counts[0]} had a finalist and {counts[1]} claimed a gain")
    return counts


@pytest.mark.parametrize("world", [{"tasks": 100}, {"tasks": 30}, {"hides_failures": True}], ids=str)
def test_at_most_5_percent_of_searches_claim_a_gain_where_there_is_none(world):
    finalists, claimed = claims(200, **world)
    assert finalists > 100  # noise did look like progress
    assert claimed <= 10


def test_most_searches_claim_a_real_gain():
    assert claims(50, effect=0.35)[1] >= 40


def test_each_verdict_is_said_once_as_it_is_reached(caplog):
    with caplog.at_level("INFO", "confucius"):
        state = Simulation(1, effect=0.3).search(rounds=3)
    assert state.finding and len(caplog.messages) == 3
    assert caplog.messages == [f"{each.name} is {each.verdict}. {each.why}" for each in state.candidates[1:]]


def test_lost_rollouts_are_no_zeros_and_cannot_make_a_gain():
    baseline = Scores({f"t{n}": [float(n >= 10)] for n in range(20)} | {"broken": [None]})
    finalist = Scores({f"t{n}": [1.0 if n < 10 else None] for n in range(20)} | {"broken": [None]})
    finding = decide(baseline, finalist)
    assert (finding.tasks, finding.gain.value, finalist.mean, finding.better) == (10, 1, 1, False)
    assert decide(baseline, Scores(finalist.rewards | {f"t{n}": [1.0] for n in range(11, 20)})).better
    assert (fewest_wins(6), fewest_wins(40)) == (6, 6)


@pytest.mark.parametrize(
    "price", [lambda number: 1.0, lambda number: 1.0 + number / 2], ids=["even", "rising"]
)
def test_the_budget_is_kept_and_has_room_for_the_final(price):
    ends = Counter()
    for budget in range(230, 900, 20):
        state = (world := Simulation(budget, effect=0.3, price=price)).search(budget, rounds=99)
        assert world.spent <= budget and bool(state.finalist) == bool(state.finding)
        ends[bool(state.finalist)] += 1
    assert ends[True] and ends[False]


def test_a_budget_that_could_not_pay_for_a_search_is_not_used_up():
    with pytest.raises(SetupError, match=r"budget of \$100.00 is too small"):
        (world := Simulation(0)).search(100)
    assert world.spent < 30


def test_a_search_that_is_killed_at_any_point_ends_as_if_it_had_not_been():
    whole = (first := Simulation(1, effect=0.3, tasks=30)).search(rounds=3)
    assert whole.finding
    for saves in range(1, 12):
        (world := Simulation(1, effect=0.3, tasks=30)).saves_left = saves
        with pytest.raises(Killed):
            world.search(rounds=3)
        assert (world.search(rounds=3), world.paid) == (whole, first.paid)


def test_held_out_tasks_meet_one_finalist_whatever_is_allowed_later():
    world = Simulation(1, effect=0.3)
    assert not world.search(rounds=0).finalist and not world.held_out()
    evaluate = world.evaluate
    world.evaluate = lambda each, part, limit: evaluate(
        each, part, world.spent + 5 if part == "held-out" else limit
    )
    cut_short = world.search(rounds=2)
    assert cut_short.finalist == 2 and not cut_short.finding and cut_short.recommended.number == 0

    world.evaluate = evaluate
    state = world.search(10_000, rounds=50)
    assert state.finding and len(state.candidates) == 3 and world.held_out() == {0, 2}
