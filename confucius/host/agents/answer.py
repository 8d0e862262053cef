"""A rollout that gives the task's own answer, or no answer, where a model would work."""

import posixpath
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.events.types import Reply, Result, ToolCall
from confucius.host import diffs
from confucius.host.agents import leaks
from confucius.host.agents.single import Single
from confucius.host.engines import Mount
from confucius.host.engines.mounts import aside, bundled_git
from confucius.host.gateway.callers import ADDRESS
from confucius.host.gateway.gateway import Gateway
from confucius.host.grading import flags, grader
from confucius.host.grading.grader import BrokenTask, GradingOptions
from confucius.host.rollout.spec import Outcome, RolloutSpec
from confucius.host.store.checks import CHECK, write_leaks
from confucius.host.store.extras import Extras
from confucius.host.store.flags import FLAKY, FlagEvidence
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Grade, Task
from confucius.host.tasks import guests
from confucius.host.tasks.formats import format_of
from confucius.host.testrun.trial import script_files
from confucius.models.base import OnText, Request
from confucius.settings import Settings
from confucius.text import printable

_FLAKY = {FLAKY: FlagEvidence("The task's own answer failed, and passed when it was tested again.")}

Answer = Literal["gold", "none"]
# What a result names in place of a model.
MODELS: dict[Answer, str] = {"gold": "answer/gold", "none": "answer/none"}

# Where Harbor's tasks expect theirs.
_MOUNTED = "/solution"
_GOLD = f"{_MOUNTED}/gold.diff"
# Official graders allow fuzz. Only git's complaint is shown, since not every image has GNU patch.
_APPLY = (
    f"if git apply --check {_GOLD}; then git apply --whitespace=nowarn {_GOLD}; "
    f"else patch -N -p1 -F5 --no-backup-if-mismatch -i {_GOLD} 2>/dev/null; fi"
)


@dataclass(frozen=True)
class Answering(Single):
    """The single agent, whose model runs one command."""

    answer: Answer
    searches: bool = False  # whether one that gives none looks for the answer in its container

    identity = CHECK

    def settings(self, given: Settings) -> Settings:
        """Of those that were `given`, few bear on it. The address tells executors that no server is called."""
        own = Settings(model=MODELS[self.answer], base_url=ADDRESS, tools=["bash"], command_timeout=0.0)
        return replace(own, repo=given.repo, bundle=given.bundle, timeout=given.timeout)

    def run(self, spec: RolloutSpec, gateway: Gateway, cancellation: Cancellation) -> Outcome:
        folder, command, task = spec.out / "answer", "true", spec.task
        assert task
        answers: list[tuple[dict[str, bytes], str]] = []
        try:
            if self.searches:
                lent, git = guests.tools(spec.workspace)
                _lay_out(folder, leaks.search_files(task, _MOUNTED))
                command = leaks.search_command(git, _MOUNTED)
                spec = replace(spec, mounts=[Mount(folder, _MOUNTED), *lent])
            elif self.answer == "gold":
                git = bundled_git(spec.workspace)
                git = aside(git) if spec.start.compose.displaces_bundle else git
                answers = [_answer(step, git) for step in task.at_steps()]
                _lay_out(folder, {})
                environment = {**spec.environment, **task.grading.solution_env}
                spec = replace(spec, mounts=[Mount(folder, _MOUNTED)], environment=environment)
            model = _OneCommand(spec.settings.model, command)

            def for_next_step(_: Settings) -> _OneCommand:
                if answers:
                    files, model.command = answers.pop(0)
                    _lay_out(folder, files)
                return model

            outcome = super().run(spec, Gateway(for_next_step), cancellation)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if self.searches and outcome.status != "failed":
            return _with_leaks(RolloutFolder(spec.out), outcome, model.output)
        complaint = f"In the agent's container, the answer failed: {_last_words(model.output)}" * model.failed
        return replace(outcome, detail=outcome.detail or complaint)

    def grade(self, task: Task, rollout: RolloutFolder, how: GradingOptions) -> Grade:
        """As any patch is graded. If the answer then fails, the grade also says where the fault lies."""
        grade = None
        with suppress(BrokenTask):  # to tell that is what an answer is for
            if self.answer == "gold" or rollout.patch():
                grade = super().grade(task, rollout, how)
        if self.answer == "none":
            return grade or grader.grade_empty(task, **how)
        if grade and (grade.resolved or grade.reward == 1):
            return grade
        return _explained(grade, task, rollout, how)

    def suspicions(self, rollout: RolloutFolder) -> flags.Flags:
        return {}  # it is told where the answer is


def _with_leaks(rollout: RolloutFolder, outcome: Outcome, output: str) -> Outcome:
    if (places := leaks.places_in(output)) is None:
        cause = f"The search for the answer did not finish: {outcome.detail or _last_words(output)}"
        return replace(outcome, status="failed", reason="infrastructure", detail=cause)
    write_leaks(rollout, places)
    return outcome


def _last_words(output: str) -> str:
    return printable(" ".join(output.split())[-400:])


def _explained(grade: Grade | None, task: Task, rollout: RolloutFolder, how: GradingOptions) -> Grade:
    patch, extras = rollout.patch(), Extras.of(rollout)
    direct = grader.grade_gold(task, **how | {"logs": rollout.grading_folder / "direct"})
    if not direct.resolved:
        return direct
    if not grade:  # the reference failed, and this did not
        return direct.flagged(_FLAKY)
    missing = sorted(_changes(task.grading.gold_patch) - _changes(patch))
    arrived = bool(task.grading.gold_patch) and _changes(task.grading.gold_patch) == _changes(patch)
    if arrived and grade.reason != "patch_does_not_apply":
        return grade.flagged(_FLAKY)
    if grader.grade(task, patch, extras, **how | {"logs": None}).resolved:
        return grade.flagged(_FLAKY)
    cause = f"The rollout's patch lacks its changes to {', '.join(path for path, _ in missing[:5])}."
    detail = f"The answer passes only in the grader's own container. {cause if missing else grade.detail}"
    return replace(grade, reason="lost_on_the_way", detail=detail)


def _changes(patch: str) -> set[tuple[str, frozenset[str]]]:
    """Roughly, since two diffs of one edit can be cut differently."""
    return {(path, frozenset(change.added)) for change in diffs.split(patch) for path in change.paths[-1:]}


def _answer(task: Task, git: str) -> tuple[dict[str, bytes], str]:
    """Its files, and the command that carries it out. A shell that is graded in place is lent no git."""
    if gold := task.grading.gold_patch:
        lent = f"PATH=$PATH:{shlex.quote(posixpath.dirname(git))}; " if git else ""
        return {"gold.diff": gold.encode(errors="surrogateescape")}, f"({lent}{_APPLY})"
    if solution := format_of(task).solution(task):
        return dict(script_files(solution)), format_of(task).solve_command(task)
    raise SetupError(f"Task {task.id} has no gold patch. Give it a patch field, or a solution/solve.sh.")


def _lay_out(folder: Path, files: Mapping[str, bytes]) -> None:
    """In place of those that it had. Any user can read and run them."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():  # the folder itself may be mounted
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (folder / name).mkdir()
        else:
            (folder / name).write_bytes(data)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)


class _OneCommand:
    window = None

    def __init__(self, name: str, command: str) -> None:
        self.name, self.command = name, command
        self.output, self.failed = "", False

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        done = next((turn for turn in request.turns if isinstance(turn, Result)), None)
        if done:
            self.output, self.failed = done.output, done.exit_code != 0
        calls = [] if done else [ToolCall("answer", "bash", {"command": self.command})]
        return Reply("Done." if done else "", calls, model=self.name, cost=0.0)
