"""The interface that each dataset's module meets."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from confucius.errors import SetupError
from confucius.host.store.task import Task
from confucius.host.tasks import downloads
from confucius.host.tasks.rows import Row
from confucius.host.testrun.trial import Trial, TrialResult

_REVISION = re.compile(
    r"\bgit\s+(?:-c \S+ )*(?:(?:checkout|show|reset|cherry-pick|merge)\s+(?:-[\w-]*\w )*"
    r"|restore\b[^\n;&|]*? (?:--source[ =]|-s ))"
    r"[\"']?(\w[\w./~^-]*)"
)


class TaskFormat(ABC):
    kind: ClassVar[str]  # stored with each task, so it never changes
    name: ClassVar[str] = ""  # in messages
    # For telling a user which format is nearest: the columns that a row needs, others that it often has,
    # and what else marks it as this dataset's.
    columns: ClassVar[tuple[str, ...]] = ()
    typical: ClassVar[tuple[str, ...]] = ()
    mark: ClassVar[str] = "that dataset's other columns"
    datasets: ClassVar[Mapping[str, str]] = {}  # short names, and what each stands for on the hub
    # Whether tests that give no result are the task's fault, unless they do give one without the patch.
    must_give_results: ClassVar[bool] = False
    # Whether the verdict is an exit status, so that only the witness knows each test's outcome.
    by_exit_status: ClassVar[bool] = False
    # Whether the official grader has the network, so that tests which turn out to need it get it.
    official_network: ClassVar[bool] = False
    # Whether `test` works with no patch in the agent's container, which lacks git's later history.
    grades_in_place: ClassVar[bool] = False
    # Where the hidden tests are, if not in the repository.
    tests_folder: ClassVar[str] = ""
    # What the official grader gives the tests, in MiB, if that is more than our default.
    memory_mb: ClassVar[int] = 0

    def recognises(self, row: Row) -> bool:
        return False

    def default_id(self, row: Row) -> str:
        """For a dataset whose rows have no instance_id."""
        return ""

    def unusable(self, row: Row) -> str:
        """What the row has that rules it out, if published rows are known to have it: "an empty patch"."""
        return ""

    def read(self, row: Row, gradable: bool) -> Task:
        """The task of a row that it recognises. Unless `gradable`, what only grading needs is not asked for."""
        raise NotImplementedError

    @staticmethod
    def finish(task: Task) -> Task:
        """The rest of `read`, if that is costly and cannot fail. A large dataset puts it off until a task is needed."""
        return task

    def is_gradable(self, task: Task) -> bool:
        return bool(task.grading.script)

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        """Makes these tasks gradable, by fetching what their rows lack."""
        raise SetupError(f"Task {tasks[0].id} has no tests. Give it a test_command, or a tests/test.sh.")

    def check(self, task: Task) -> None:
        """Raises SetupError for a fault of the task's that would look like the patch's."""
        return

    def host_files(self, task: Task) -> list[Path]:
        """What grading reads on this machine, and so must travel with the task."""
        return [Path(task.grading.folder)] if task.grading.folder else []

    def grader(self, task: Task) -> str:
        """The outside code that judges the task, with its version. Empty if Confucius alone does."""
        return next(map(downloads.version_of, self.host_files(task)), "")

    def objection(self, task: Task, result: TrialResult) -> str:
        """Why the dataset does not count a passing result as resolved, where the patch is not at fault."""
        return ""

    def reads_history(self, task: Task) -> bool:
        """Whether its tests need a commit that the agent does not get."""
        known = task.grading.base_commit if task.start.history == "earlier" else ""
        named = _REVISION.findall(task.grading.script)
        return any(not known.startswith(each) and not each.startswith("HEAD") for each in named)

    def solution(self, task: Task) -> Path | None:
        """A folder whose solve.sh is the task's own answer, where no patch is."""
        return None

    def solve_command(self, task: Task) -> str:
        """Carries out what `solution` gave, once that is at /solution."""
        return "/solution/solve.sh"

    def solve(self, trial: Trial, solution: Path) -> None:
        trial.upload(solution, "/solution")
        trial.run_tests(self.solve_command(trial.task))

    @abstractmethod
    def test(self, trial: Trial, patch: str) -> TrialResult:
        """Applies the patch, runs the trial's hook and the tests, and gives the dataset's official verdict."""
