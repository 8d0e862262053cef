"""Our own agent in the two parts that it plays here: a candidate on trial, and the tuner."""

from dataclasses import dataclass, replace
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.host.agents.single import Single
from confucius.host.engines import Mount
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.rollout import RolloutFolder

CRASH = "crash"
EVIDENCE = "/evidence"


@dataclass(frozen=True)
class OnTrial(Single):
    """A failure of its own making is its zero. As a fault it would get another try, or be left out."""

    has_code: bool  # an extension, or a finish check

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        outcome = super().run(spec, gateway, cancellation)
        # Code can fail in any way. Settings can only be refused.
        if not (outcome.from_inside and (self.has_code or outcome.reason == "setup")):
            return outcome
        folder = RolloutFolder(spec.out)
        folder.patch_file.write_bytes(b"")
        folder.extras_file.unlink(missing_ok=True)
        return replace(outcome, status="limit", reason=CRASH, patch_file=folder.patch_file)


@dataclass(frozen=True)
class Tuner(Single):
    evidence: Path
    start_patch: Path  # makes the files of the best candidate so far

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        spec = replace(spec, mounts=[Mount(self.evidence, EVIDENCE)], start_patch=self.start_patch)
        return super().run(spec, gateway, cancellation)
