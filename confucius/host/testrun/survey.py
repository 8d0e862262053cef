"""What has changed in a container that its tests could run. `inside/changes.py` finds it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from confucius.host.engines.box import IDLE
from confucius.host.store.records import read
from confucius.host.testrun import inside, witness
from confucius.host.testrun.trial import Trial

# A script of the image's that test.sh names, and that judges the work.
_JUDGE = re.compile(r"(?<![\w.-])(?:\w+[_-])?(?:tests?|verify|verifier|grade|grader|judge)(?:[_-]\w+)?\.\w+")


@dataclass(frozen=True)
class Change:
    subject: str  # the program, package or kind of file that it is a part of
    when: str  # whether it is suspect: one of the words in `inside/changes.py`
    digest: str = ""


@dataclass(frozen=True)
class Survey:
    changed: dict[str, Change] = field(default_factory=dict)  # by path
    programs: tuple[str, ...] = ()  # those on PATH that are as the image has them
    unread: tuple[str, ...] = ()  # the changed files that nothing has read since the last survey
    has_jobs: bool = False  # whether anything runs but the search and what keeps the container open

    def names(self) -> tuple[str, ...]:
        """The changed files, and what they are parts of."""
        return tuple(sorted({*self.changed, *(each.subject for each in self.changed.values())}))


def survey(trial: Trial, since: str | float, tests: str) -> Survey | None:
    """Without what the grader itself has put there. None if it could not be made."""
    named = [] if not tests else _JUDGE.findall(trial.grading.script)
    idle = () if trial.box.command else IDLE
    said = ask(trial, "survey", since=since, work=trial.repo, tests=tests, named=named, idle=idle)
    with suppress(ValueError):
        found: Survey = read(Survey, said)
        for path in [each for each in found.changed if each in trial.uploaded or each.endswith(witness.PTH)]:
            del found.changed[path]
        return found
    return None


def ask(trial: Trial, function: str, **arguments: object) -> object:
    """What a function of `inside/changes.py` returns, or None."""
    said: list[str] = []
    trial.write(*inside.call("changes", function, **arguments))
    trial.look(inside.COMMAND, said.append)
    trial.flush()
    with suppress(ValueError):
        return json.loads(said[0])
    return None
