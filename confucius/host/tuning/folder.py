"""The --out folder of `confucius tune`.

tune.json           the state
config.toml         the settings to use: the finalist's if it proved better, and else the baseline's
report.txt
candidates/<name>/  config.toml, and any extension.py
runs/<name>/        a run for each candidate and part, and for each of the tuner's rounds
evidence/           all that the tuner can read
"""

from dataclasses import dataclass, replace
from pathlib import Path

from confucius.host.runs.folder import cut_off_cost
from confucius.host.store.files import write_whole
from confucius.host.store.run import RunFolder
from confucius.host.tuning.candidate import CONFIG, EXTENSION, Candidate, as_toml
from confucius.host.tuning.split import Part
from confucius.host.tuning.state import State
from confucius.host.tuning.unread import MARK
from confucius.models.credentials import without_logins
from confucius.settings import Settings

PARTS = (CONFIG, "report.txt", "candidates", "runs", "evidence", "run.json")


@dataclass(frozen=True)
class TuningFolder:
    path: Path  # absolute, since configs name their extensions by it
    # Whether the baseline's finish check is an earlier tuner's, which nobody has read.
    unread_check: bool = False

    @property
    def evidence(self) -> Path:
        return self.path / "evidence"

    def home(self, candidate: Candidate) -> Path:
        return self.path / "candidates" / candidate.name

    def run(self, candidate: Candidate, part: Part) -> RunFolder:
        return RunFolder(self.path / "runs" / f"{candidate.name}-{part}")

    def tuners_run(self, number: int) -> RunFolder:
        return RunFolder(self.path / "runs" / f"tuner-{number}")

    def runs(self, pattern: str = "*") -> list[RunFolder]:
        return list(map(RunFolder, sorted(self.path.glob(f"runs/{pattern}"))))

    def save(self, state: State, baseline: Settings) -> None:
        """The latest candidate's files come first, so that a stored candidate always has them."""
        if (latest := state.candidates[-1]).verdict != "rejected" and not latest.scores:
            (home := self.home(latest)).mkdir(parents=True, exist_ok=True)
            if latest.extension:
                write_whole(home / EXTENSION, f"{latest.extension}\n{MARK}\n")
                (home / EXTENSION).chmod(0o644)  # the container's user is unknown
            write_whole(home / CONFIG, self.config(latest, baseline))
        state.save(self.path)

    def config(self, candidate: Candidate, baseline: Settings) -> str:
        settings = candidate.applied_to(baseline, self.home(candidate))
        text = as_toml(replace(settings, base_url=without_logins(settings.base_url)).changed())
        is_unread = self.unread_check or settings.finish_check != baseline.finish_check
        return f"{MARK}\n" * (is_unread and bool(settings.finish_check)) + text


def spent_by(run: RunFolder) -> float:
    """In USD, with the attempts that failed or were cut off."""
    results = run.results()
    return sum(each.spent for each in results if each.parent is None) + cut_off_cost(run, results)
