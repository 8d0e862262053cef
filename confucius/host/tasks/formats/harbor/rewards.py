"""Where a verifier's reward goes.

Anything in the container can write to /logs/verifier. So in the copy of the tests that is uploaded, that name
gives way to a new one for each run, and only what arrives there counts for the strict verdict.
"""

import json
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from confucius.host.testrun.trial import Trial, TrialResult, last_line

PUBLIC = "/logs/verifier"
_OURS = "/logs/.v"
PRIVATE = f"{_OURS}??????"  # as a shell finds them
_BOTH: tuple[str, ...] = ("reward.json", "reward.txt")  # in the order that Harbor tries them
# Tests that put the name together would still use the public folder.
_IN_PIECES = re.compile(rb"""["'=]/logs/?["'\s]|\bcd /logs/?\s""")
_USED = "public"  # a note that something was put there
_FORGED = "Something other than the tests wrote a reward"


class Rewards:
    def __init__(self, trial: Trial, tests: Iterable[bytes]) -> None:
        """Makes the folders. It comes before `tests` are uploaded."""
        self.trial, self.folder, self._names = trial, PUBLIC, _BOTH
        script = f"[ -d /logs ] || rm -f /logs; rm -rf {PUBLIC} {PRIVATE} && mkdir -p -m 777 {PUBLIC}"
        texts = [data for data in tests if b"/logs" in data and b"\0" not in data]
        names_it = any(PUBLIC.encode() in text for text in texts) and PUBLIC not in trial.task.prompt
        if trial.hides_reward and names_it and not any(map(_IN_PIECES.search, texts)):
            self.folder, self._kept, self._decoy = (f"{_OURS}{secrets.token_hex(3)}" for _ in range(3))
            if not any(b"reward.json" in text for text in texts):
                self._names = _BOTH[1:]
            trial.renamed = PUBLIC, self.folder
            script += (
                f" {self.folder} {self._kept} {self._decoy} && umask 0 && echo 0 >{self._decoy}/reward.txt"
            )
        trial.set_up(script, f"make {PUBLIC}")

    @property
    def is_private(self) -> bool:
        return self.folder != PUBLIC

    @property
    def keeping(self) -> str:
        """A command for the moment that the verifier ends."""
        if not self.is_private:
            return ":"
        note = f'for each in {PUBLIC}/*; do [ ! -e "$each" ] || echo >{self._kept}/{_USED}; done'
        return f"mv {self.folder}/reward.* {self._kept} 2>/dev/null; {note}"

    def result(self, output: str) -> TrialResult:
        public = self._read(PUBLIC)
        if not self.is_private:
            return self._verdict(public, output)
        files = self._read(self._kept)
        own = {name: data for name, data in files.items() if name in self._names}
        result = replace(self._verdict(own, output), private=True)
        # Whatever hunts for the folder also finds the decoy, or comes too late.
        if result.reward and (self._read(self.folder) or set(self._read(self._decoy).values()) - {b"0\n"}):
            return TrialResult("forged_results", f"{_FORGED}.", private=True, claimed=result.reward)
        if not public and own == files and not self.trial.box.get(f"{self._kept}/{_USED}"):
            return result
        claimed = self._verdict(files | public, output).reward or 0
        if claimed > (result.reward or 0) and not result.passed:
            detail = f"{_FORGED} of {claimed:g}. {result.detail}"
            result = replace(result, reason="forged_results", detail=detail)
        return replace(result, claimed=claimed)

    def _read(self, folder: str) -> dict[str, bytes]:
        return {name: data for name in _BOTH if (data := self.trial.box.get(f"{folder}/{name}", 1 << 20))}

    def _verdict(self, files: dict[str, bytes], output: str) -> TrialResult:
        named = _numbers(files)
        if not math.isfinite(reward := reward_of(named)):
            return TrialResult("no_test_results", f"tests/test.sh wrote no reward: {last_line(output)}")
        named = {name: value for name, value in named.items() if abs(value) < 1e15}  # as a record can hold
        # Pro V2's is a pass or a failure.
        kept = (int(reward) if reward.is_integer() else reward) if self.trial.task.start.services else None
        if reward >= 1:
            return TrialResult("resolved", reward=kept, rewards=named)
        return TrialResult("tests_failed", f"The task's reward is {reward:g}.", reward=kept, rewards=named)


def reward_of(named: Mapping[str, float]) -> float:
    return named.get("reward", min(named.values(), default=math.nan))


def _numbers(files: dict[str, bytes]) -> dict[str, float]:
    """By name. Empty if they cannot be read."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError, OverflowError):
        if "reward.json" in files:
            return {name: float(value) for name, value in json.loads(files["reward.json"]).items()}
        return {"reward": float(files.get("reward.txt", b""))}
    return {}
