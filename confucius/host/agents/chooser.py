"""The team, choosing among the patches of a task's rollouts without the hidden tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from confucius.cancellation import Cancellation
from confucius.host.agents.team.agent import Team
from confucius.host.agents.team.run import run_team
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.extras import Extras
from confucius.host.store.rollout import RolloutFolder


@dataclass(frozen=True)
class Chooser(Team):
    among: Mapping[str, Sequence[RolloutFolder]] = field(default_factory=dict)  # by task

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        patches, extras = self.candidates(spec.task_id)
        return run_team(spec, gateway, cancellation, candidates=patches, extras=extras)

    def candidates(self, task_id: str) -> tuple[dict[str, str], dict[str, str]]:
        """The patch, and any extras, of each distinct piece of work, by the number of the first rollout that did it."""
        numbers: dict[tuple[str, str], str] = {}
        for rollout in self.among[task_id]:
            patch, extras = rollout.patch(), Extras.of(rollout).to_text()
            if extras or patch.strip():
                numbers.setdefault((patch, extras), str(rollout.number))
        patches = {number: patch for (patch, _), number in numbers.items()}
        return patches, {number: extras for (_, extras), number in numbers.items() if extras}
