"""One rollout's work, and what carries it out."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from confucius.host.agents.base import Agent
from confucius.host.store.ending import Status
from confucius.host.store.images import PinnedImage
from confucius.host.store.results import GRADING_FAILED, RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Task
from confucius.settings import Settings


@dataclass(frozen=True)
class Attempt:
    """The agent works on the task."""

    grade: bool = True
    # Whether it may start again after a fault. An episode's caller has already acted on what it saw.
    retry: bool = True
    # The texts that earlier rollouts left about this repository.
    notes: tuple[str, ...] = ()
    # What the rollout's earlier attempts used up.
    retry_cost: float = 0.0
    attempts: int = 0
    # With `fork_step` or `resumed_step`, the agent goes on from `rollout.history_file`.
    parent: int | None = None
    fork_step: int | None = None
    resumed_step: int | None = None
    steered: bool = False

    @property
    def history_steps(self) -> int | None:
        return self.fork_step if self.resumed_step is None else self.resumed_step


@dataclass(frozen=True)
class Regrade:
    """The agent's part is over, and its patch is graded. Any grade that `result` has stands until there is another."""

    result: RolloutResult


@dataclass(frozen=True)
class Job:
    """It can be pickled. The only files it writes are in `rollout.path`, and its task's references."""

    task: Task
    rollout: RolloutFolder
    settings: Settings
    agent: Agent
    work: Attempt | Regrade
    # What the names of the task's images stood for when the run first used them.
    pins: Mapping[str, PinnedImage] = field(default_factory=dict)
    # Those that it runs in, once a worker knows. The task's own is the first.
    images: tuple[PinnedImage, ...] = ()
    # The launcher's variables that the user named.
    host_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Whether the run has a reward function, so that a grade alone gives no reward.
    shaped: bool = False

    @property
    def ungraded(self) -> RolloutResult | None:
        return self.work.result if isinstance(self.work, Regrade) else None

    @property
    def attempt(self) -> Attempt:
        assert isinstance(self.work, Attempt)
        return self.work

    @property
    def grades(self) -> bool:
        return isinstance(self.work, Regrade) or self.work.grade

    def attempting(self, **changes: Any) -> "Job":
        return replace(self, work=replace(self.attempt, **changes))

    def result(self, status: Status, reason: str, detail: str = "", **more: Any) -> RolloutResult:
        attempt = self.attempt
        known = {
            **{
                key: getattr(attempt, key)
                for key in ("retry_cost", "steered", "parent", "fork_step", "resumed_step")
            },
            "repo": self.task.repo,
            "model": self.settings.model,
            "agent": self.agent.identity,
            "cost": 0.0,
            "attempts": attempt.attempts + 1,
            "notes": self.settings.notes,
            "image_id": self.images[0].id if self.images else "",
            "image_digest": self.images[0].digest if self.images else "",
            "other_images": self.images[1:],
        }
        return RolloutResult(self.task.id, self.rollout.number, status, reason, detail, **{**known, **more})

    def given_up(self, reason: str, detail: str = "") -> RolloutResult:
        if self.ungraded:
            return replace(self.ungraded.without_grade(), verdict=GRADING_FAILED, verdict_detail=detail)
        return self.result("failed", reason, detail, attempts=max(self.attempt.attempts, 1))


def rollout_of(file: Path) -> str:
    """The name of the rollout whose folder holds `file`, which may be that of a team's turn."""
    return next(each.name for each in file.parents if each.parent.name == "rollouts")


class Executor(Protocol):
    """Where jobs run. It owns the containers and the gateway; the scheduler owns `results.jsonl`."""

    @property
    def spent(self) -> float:
        """USD so far, with what `start` was told and with rollouts that still run."""

    def charge(self, cost: float) -> None:
        """Adds what the launcher itself paid, for a judge. Any thread may call it."""

    def check(self, settings: Settings, agent: Agent) -> str:
        """The model's full name. Raises SetupError if it cannot be called."""

    def start(self, jobs: Sequence[Job], spent: float) -> None:
        """Removes an earlier launcher's containers, and gets ready for these jobs in this order."""

    def pick(self, waiting: Sequence[Job]) -> int | None:
        """The index of the job to submit next, or None if there is no room while others run."""

    def submit(self, job: Job) -> Future[RolloutResult]:
        """Begins a job at once. Once the future is done, the job's files are in the run folder.

        A fault gives a result with no reward. A SetupError in the future ends the batch.
        """

    def cancel(self) -> None:
        """Returns at once. Each future then ends soon: as cancelled, or with an ungraded result."""

    def stop(self, name: str) -> None:
        """As `cancel`, for the one job whose rollout has this name."""

    def close(self) -> None:
        """Leaves no container behind."""
