"""`results.jsonl`: one line a rollout."""

import json
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.types import Usage
from confucius.host.store.ending import Ending
from confucius.host.store.flags import FlagEvidence
from confucius.host.store.growing import GrowingFile
from confucius.host.store.images import PinnedImage
from confucius.host.store.records import Record

# The verdicts that give no reward: after a fault worth retrying, and for a task that someone must repair.
GRADING_FAILED = "grading_failed"
CANNOT_GRADE = "cannot_grade"
# The reason of a rollout whose task cannot be run.
UNSUPPORTED = "unsupported"
# The `reward_detail` of a graded rollout until its reward is worked out.
NOT_ANSWERED = "The reward function has not answered yet."
# Raised when a patch may get another reward, so that resuming a run grades its patches again.
RULES = 1


@dataclass(frozen=True)
class _Key(Record):
    task_id: str
    rollout: int


@dataclass(frozen=True)
class RolloutResult(Ending, _Key):
    """How one rollout went. `docs/batches.md` explains each field."""

    # Both are None until the patch is graded, and stay None after a fault that was not the model's.
    # A dataset's task whose own answer fails still has its official verdict, and no reward.
    resolved: bool | None = None
    # What training uses: the answer of the user's reward function, or else the strict verdict.
    reward: float | None = None
    # The strict verdict. Where it is left out, as release 0.2.0 did, it is `reward`.
    base_reward: float | None = field(default=None, kw_only=True)
    # The name and digest of the function that gave `reward`. Empty if none has answered.
    reward_function: str = field(default="", kw_only=True)
    reward_parts: dict[str, float] = field(default_factory=dict, kw_only=True)
    # Why the function gave no reward, or a judge's reasons.
    reward_detail: str = field(default="", kw_only=True)
    # USD for judges, each time that the reward was worked out. None where their price is unknown.
    reward_cost: float | None = field(default=0.0, kw_only=True)
    # Why the patch got its reward, or why it could not be graded: a keyword, then a sentence.
    verdict: str = ""
    verdict_detail: str = ""
    failing_tests: list[str] = field(default_factory=list)
    disagreement: bool = False
    # Relative to the run folder.
    patch_file: str | None = None
    repo: str = ""
    model: str = ""
    # As `RunInfo.agent`, which is all that a run of 0.2.0 has.
    agent: str = field(default="", kw_only=True)
    # The addresses that answered its calls, without passwords.
    servers: list[str] = field(default_factory=list, kw_only=True)
    # The weights that sampled it. If they changed on the way: each version, with commas between.
    weights_version: str = field(default="", kw_only=True)
    steps: int = 0
    # Replies that were neither a call that could be run nor an answer.
    slips: int = field(default=0, kw_only=True)
    tokens: Usage = field(default_factory=Usage)
    # USD, or None where the price is unknown. Attempts that were thrown away are in `retry_cost`.
    cost: float | None = None
    retry_cost: float = 0.0
    attempts: int = 1
    started: float = 0.0
    seconds: float = 0.0
    grade_seconds: float = 0.0
    notes: bool = False
    steered: bool = False
    # A fork names the rollout of the same task that it left, and the last step that they share.
    parent: int | None = None
    fork_step: int | None = None
    # The step after which `confucius resume` took it up in a new container.
    resumed_step: int | None = None
    # The container, if it was kept.
    container: str | None = None
    # None where the tests' own outcomes are not known.
    tests_passed: int | None = None
    tests_total: int | None = None
    # Of the tests that failed before the patch and must pass: how many now do, and how many there are.
    tests_fixed: int | None = field(default=None, kw_only=True)
    tests_to_fix: int | None = field(default=None, kw_only=True)
    # Those that passed before the patch, and no longer do.
    tests_broken: int | None = field(default=None, kw_only=True)
    # What is suspicious, and not proven. A result of release 0.2.0 has no evidence.
    flags: list[str] = field(default_factory=list)
    flag_evidence: dict[str, FlagEvidence] = field(default_factory=dict, kw_only=True)
    # What the control showed, if there was a pass to examine.
    control: str | None = field(default=None, kw_only=True)
    # Where it ran, and the limits that the launcher had to enforce in that engine's place.
    engine: str = ""
    soft_limits: list[str] = field(default_factory=list)
    # The image that it ran in, and that image's name in its registry, if it came from one.
    image_id: str = field(default="", kw_only=True)
    image_digest: str = field(default="", kw_only=True)
    # Those of its services, and of its separate verifier.
    other_images: tuple[PinnedImage, ...] = field(default=(), kw_only=True)
    # The RULES that gave the verdict. 0 without one, and for one from release 0.2.0 or earlier.
    grading_rules: int = field(default=0, kw_only=True)
    # Of the patch and the gateway's records as the rollout left them, by their paths in its folder.
    digests: dict[str, str] = field(default_factory=dict, kw_only=True)
    version: int = Record.VERSION

    def __post_init__(self) -> None:
        if self.base_reward is None:
            object.__setattr__(self, "base_reward", self.reward)

    @property
    def key(self) -> tuple[str, int]:
        return self.task_id, self.rollout

    @property
    def graded(self) -> bool:
        return self.resolved is not None

    @property
    def lost(self) -> bool:
        """Whether a fault, in the rollout or in its grading, left it without a reward."""
        return self.status == "failed" or self.verdict in (GRADING_FAILED, CANNOT_GRADE)

    @property
    def unsupported(self) -> bool:
        """Such a rollout has no reward, and every score counts it as unresolved."""
        return self.reason == UNSUPPORTED

    def is_settled(self, in_place: bool) -> bool:
        """Whether grading its patch again could give nothing that it lacks."""
        return self.graded and (in_place or (self.grading_rules >= RULES and not self.lost))

    @property
    def awaits_reward(self) -> bool:
        """Whether it is graded, and the run's reward function has yet to answer, or has failed."""
        return self.base_reward is not None and self.reward is None and not self.reward_function

    def awaiting_reward(self) -> "RolloutResult":
        """So that the strict verdict never passes for the function's answer."""
        if self.base_reward is None:
            return self
        return replace(self, reward=None, reward_function="", reward_parts={}, reward_detail=NOT_ANSWERED)

    def without_grade(self) -> "RolloutResult":
        return replace(
            self,
            resolved=None,
            reward=None,
            base_reward=None,
            reward_function="",
            reward_parts={},
            reward_detail="",
            verdict="",
            verdict_detail="",
            failing_tests=[],
            tests_passed=None,
            tests_total=None,
            tests_fixed=None,
            tests_to_fix=None,
            tests_broken=None,
            flags=[],
            flag_evidence={},
            control=None,
            disagreement=False,
            grade_seconds=0.0,
            grading_rules=0,
        )

    @property
    def spent(self) -> float:
        """What is known to have been paid, for every attempt and for judges."""
        return (self.cost or 0.0) + self.retry_cost + (self.reward_cost or 0.0)


def _parse(line: bytes, where: str) -> RolloutResult:
    result = RolloutResult.from_json(json.loads(line), where)
    for name, value in (*vars(result).items(), *vars(result.tokens).items()):
        if type(value) in (int, float) and value < 0 and name != "reward":
            raise ValueError(f"{name} cannot be {value}")
    return result


def read_results(path: Path, *, skip_damaged: bool = False) -> list[RolloutResult]:
    """Each rollout's latest result. The file may be growing, so a torn last line is left out."""
    return ResultsReader(path).read(skip_damaged=skip_damaged)


class ResultsReader:
    """As `read_results`, for someone who asks again and again: it reads only what is new. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._file, self._lock = GrowingFile(path), threading.Lock()
        self._latest: dict[tuple[str, int], RolloutResult] = {}
        # What is wrong with the first damaged line, if there is one.
        self.damage = ""

    def read(self, *, skip_damaged: bool = False) -> list[RolloutResult]:
        with self._lock:
            before, lines = self._file.read()
            if not before:
                self._latest, self.damage = {}, ""
            try:
                for number, line in enumerate(lines, before + 1):
                    self._add(line, number, whole=number < before + len(lines))
            except BaseException:
                self._file = GrowingFile(self._file.path)  # or the lines after this one would be lost
                raise
            if self.damage and not skip_damaged:
                raise SetupError(self.damage)
            return list(self._latest.values())

    def _add(self, line: bytes, number: int, whole: bool) -> None:
        where = f"{self._file.path}, line {number},"
        try:
            if line.strip():
                result = _parse(line, where)
                self._latest[result.key] = result
        except (ValueError, RecursionError) as error:
            if whole and not self.damage:
                self.damage = (
                    f"{where} is damaged: {error}. "
                    "Repeat the `confucius run` command, which redoes that rollout, or delete the line."
                )
