"""What every kind of agent can be asked. No caller asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.record import Call
from confucius.host.grading import flags, grader
from confucius.host.grading.grader import GradingOptions
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.extras import Extras
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Grade, Task
from confucius.settings import Settings


@dataclass(frozen=True)
class Conversation:
    role: str
    calls: Iterator[Call]


class Agent(ABC):
    """It travels with its job, so on a cluster it is pickled."""

    # As a run records it. Another agent's program adds "@" and its version, or its files' digest.
    identity: str
    one_container = False  # so it can be graded in place, and attached to
    one_conversation = False  # so it can be resumed and forked, and a caller can take the model's place
    has_own_prompt = False  # so nothing can be added to it

    @abstractmethod
    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        """A failure is an outcome, not an exception."""

    @abstractmethod
    def conversations(self, rollout: RolloutFolder) -> Iterator[Conversation]:
        """The model calls that led to the rollout's reward."""

    @abstractmethod
    def records(self, rollout: RolloutFolder) -> list[Path]:
        """The files that those calls are read from."""

    @abstractmethod
    def spent(self, rollout: RolloutFolder) -> float:
        """What the folder shows to have been paid, in all attempts. A damaged record counts as far as it goes."""

    def has_recorded_all(self, rollout: RolloutFolder) -> bool:
        """Whether `conversations` leaves out no call that counted."""
        return True

    def refuse_unfit(self, settings: Settings, outside: bool) -> None:  # noqa: B027
        """Raises SetupError for a setting that it would ignore, or if its loop cannot run `outside`."""

    def host_files(self) -> list[Path]:
        """The folders of this machine that it needs on a cluster's node."""
        return []

    def check(self, settings: Settings, gateway: Gateway) -> str:
        """The model's full name. Raises SetupError, before any container starts, for what would fail every rollout."""
        return gateway.check(settings)

    def roles(self, settings: Settings) -> list[Settings]:
        """The settings of any models that it calls besides the run's own."""
        return []

    def grade(self, task: Task, rollout: RolloutFolder, how: GradingOptions) -> Grade:
        return grader.grade(task, rollout.patch(), Extras.of(rollout), **how)

    def suspicions(self, rollout: RolloutFolder) -> flags.Flags:
        """The flags that its commands earn."""
        return flags.of_rollout(rollout)
