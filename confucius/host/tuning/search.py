"""The search: propose a change to the best so far, keep it if it does better, and test the last one kept.

The `gepa` library is not used: its scores cannot mark a rollout that a fault lost, and its state is a pickle.
"""

import logging
import math
from dataclasses import replace
from typing import Protocol

from confucius.errors import SetupError
from confucius.host.tuning.candidate import Candidate
from confucius.host.tuning.scores import Scores, least_gains
from confucius.host.tuning.split import Part
from confucius.host.tuning.state import State
from confucius.text import printable

log = logging.getLogger(__name__)

# Rollouts on other tasks can cost more than those so far.
_MARGIN = 1.25


class OutOfBudget(Exception):
    """A run was cut short. What it finished is stored."""


class Runner(Protocol):
    """What costs money. A call goes on where an earlier one stopped, and stops once all have spent `limit`."""

    def evaluate(self, candidate: Candidate, part: Part, limit: float) -> Scores: ...
    def propose(self, state: State, limit: float) -> Candidate: ...
    def save(self, state: State) -> None: ...


class Search:
    def __init__(self, state: State, runner: Runner, budget: float, rounds: int) -> None:
        self.state, self._runner, self._budget, self._rounds = state, runner, budget or math.inf, rounds

    def run(self) -> State:
        if self.state.finalist is None:
            self._measure_baseline()
            try:
                stopped = self._climb()
            except OutOfBudget:
                stopped = "what is left of the budget is too little for a round and the final comparison"
            self._save(replace(self.state, stopped=stopped, finalist=self.state.best.number or None))
        if self.state.finalist:
            try:
                for each in (self.state.baseline, self.state.best):
                    self._scores(each, "held-out", self._budget)
            except OutOfBudget:
                pass  # there is no finding, which the report explains
        return self.state

    def _measure_baseline(self) -> None:
        """It may take only its share of the least that a search needs: itself, one candidate and the final."""
        searched = self._size("training") + self._size("validation")
        share = searched / (2 * searched + 2 * _MARGIN * self._size("held-out"))
        try:
            for part in ("training", "validation"):
                if not self._scores(self.state.baseline, part, self._budget * share).by_task:
                    raise SetupError(f"No {part} task gave a reward. Find out why with `confucius check`.")
        except OutOfBudget:
            raise SetupError(
                f"A budget of ${self._budget:,.2f} is too small: the baseline alone needs over {share:.0%} of it, "
                "which leaves too little for a candidate and the final comparison. Repeat the command with a "
                "larger --budget. Nothing is paid for twice."
            ) from None

    def _climb(self) -> str:
        """Says why it stopped."""
        while True:
            best, last = self.state.best, self.state.candidates[-1]
            if last.number and not last.verdict:
                self._judge(last, best)
            elif not best.scores["validation"].lost and best.scores["validation"].mean == 1:
                return f"{best.name} passes every validation task"
            elif last.number >= self._rounds:
                return f"it reached --rounds {self._rounds}"
            else:
                evaluation = _cost(best) * (self._size("training") + self._size("validation"))
                self._store(self._runner.propose(self.state, self._limit(best) - evaluation))

    def _judge(self, new: Candidate, best: Candidate) -> None:
        if self._gain(new, best, "training") < 0:
            self._decide(new, False, f"It did worse than {best.name} on the training tasks.")
        elif self._gain(new, best, "validation") <= 0:
            self._decide(new, False, f"It did no better than {best.name} on the validation tasks.")
        else:
            self._decide(new, True, f"It did better than {best.name} on the validation tasks.")

    def _decide(self, new: Candidate, kept: bool, why: str) -> None:
        self._store(
            replace(self.state.candidates[new.number], verdict="kept" if kept else "dropped", why=why)
        )

    def _gain(self, new: Candidate, best: Candidate, part: Part) -> float:
        limit = min(self._limit(best), self._limit(self.state.candidates[new.number]))
        return round(sum(least_gains(best.scores[part], self._scores(new, part, limit))), 9)

    def _limit(self, finalist: Candidate) -> float:
        """The budget, less what that finalist's comparison would cost."""
        return self._budget - _MARGIN * self._size("held-out") * (
            _cost(self.state.baseline) + _cost(finalist)
        )

    def _size(self, part: Part) -> int:
        return len(self.state.split[part]) * self.state.rollouts

    def _scores(self, candidate: Candidate, part: Part, limit: float) -> Scores:
        candidate = self.state.candidates[candidate.number]
        scores = candidate.scores.get(part)
        # What a choice was made on stays as it was.
        if not scores or (scores.worth_retrying and part == "held-out"):
            scores = self._runner.evaluate(candidate, part, limit)
            self._store(replace(candidate, scores=candidate.scores | {part: scores}))
        return scores

    def _store(self, candidate: Candidate) -> None:
        known, at = self.state.candidates, candidate.number
        self._save(replace(self.state, candidates=(*known[:at], candidate, *known[at + 1 :])))
        if candidate.verdict and not (at < len(known) and known[at].verdict):
            log.info("%s is %s. %s", candidate.name, candidate.verdict, printable(candidate.why))

    def _save(self, state: State) -> None:
        self.state = state
        self._runner.save(state)


def _cost(candidate: Candidate) -> float:
    return max((each.cost or 0.0 for each in candidate.scores.values()), default=0.0)
