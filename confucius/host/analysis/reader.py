"""A run folder, for someone who reports on it again and again."""

from confucius.host.analysis.failures import Failures
from confucius.host.runs.folder import cut_off_cost
from confucius.host.store.results import ResultsReader, RolloutResult
from confucius.host.store.run import RunFolder


class RunReader:
    """Keep it while the run grows, and each report reads only what is new. Threads may share it."""

    def __init__(self, run: RunFolder) -> None:
        self.run, self.failures = run, Failures(run)
        self.results = ResultsReader(run.results_file).read
        self._cut_off: tuple[list[RolloutResult], float] | None = None

    def cut_off_cost(self, results: list[RolloutResult]) -> float:
        """What the rollouts without a result had spent, once no launcher is left to finish them."""
        if self.run.launcher_alive:
            self._cut_off = None
            return 0.0
        if not (known := self._cut_off) or known[0] != results:
            self._cut_off = known = results, cut_off_cost(self.run, results)
        return known[1]
