"""From commits to rows. `confucius check` makes the experiments, a few commits at a time."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Json, Reply
from confucius.host.bundle.cache import digest
from confucius.host.engines import Engine, Limits
from confucius.host.grading.outcomes import FAILED
from confucius.host.grading.reference import Reference
from confucius.host.grading.roles import Evidence
from confucius.host.grading.runs import Runs
from confucius.host.mining import names, statements
from confucius.host.mining.folder import Mined, MineFolder, PassedOver, Source
from confucius.host.mining.history import Commit, History
from confucius.host.mining.split import CHANGELOG, Split, split
from confucius.host.runs.check import check_tasks
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.local import find_workspace
from confucius.host.schedule.options import Options
from confucius.host.schedule.worker import RUN_LABEL, grading_options, limits_for
from confucius.host.store.checks import read_findings
from confucius.host.store.images import PinnedImage, read_pins
from confucius.host.store.run import RunFolder, references_of
from confucius.host.store.task import Task
from confucius.host.tasks.local_task import local_task, with_image
from confucius.host.tasks.recognition import read_task
from confucius.host.tasks.rows import ID, Row
from confucius.host.threads import cached_property
from confucius.models import connect
from confucius.models.base import ContextOverflow
from confucius.settings import Settings
from confucius.text import one_line, without_escapes

log = logging.getLogger(__name__)

_MOST_CHANGELOGS = 200


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    split: Split
    message: str
    names: list[str]
    row: Json

    @property
    def task(self) -> Task:
        return read_task(Row(f"Commit {self.commit.id}", self.row), gradable=True)

    def stated(self, statement: str) -> "Candidate":
        return replace(self, row=self.row | {"problem_statement": statement})


@dataclass
class Miner:
    history: History
    source: Source
    folder: MineFolder
    engine: Engine
    settings: Settings
    options: Options
    repeats: int
    follow: Callable[[Batch], object]  # waits for a check's rollouts

    def mine(self, limit: int) -> Iterator[Mined]:
        """Each of the newest commits, once it is settled or a fault has kept it from that."""
        with self._holding_the_folder():
            commits = self.history.commits(f"--max-count={limit or -1}", self.history.head)
            waiting: list[Candidate] = []
            for commit in commits:
                if (known := self._mined.get(commit.id)) and known.is_settled:
                    yield known
                    continue
                with self._passing_over(commit):
                    candidate = self._candidate(commit)
                    if any(each.split.fingerprint == candidate.split.fingerprint for each in waiting):
                        yield from self._settle(waiting)
                        waiting = []
                    self._admit(candidate)
                    waiting.append(candidate)
                if self._mined[commit.id].is_settled:
                    yield self._mined[commit.id]
                if len(waiting) >= 4 * self.options.concurrency:
                    yield from self._settle(waiting)
                    waiting = []
            yield from self._settle(waiting)

    @contextmanager
    def _holding_the_folder(self) -> Iterator[None]:
        with (run := RunFolder(self.folder.path)).lock():
            self.folder.begin(self.source)
            self._mined, self._labels = self.folder.commits(), {RUN_LABEL: run.label}
            self.engine.reap(self._labels)
            try:
                yield
            finally:
                self._save()
                with suppress(InfrastructureError):
                    self.engine.reap(self._labels)

    @cached_property
    def _newest(self) -> Task:
        """The newest commit as a task with no answer, in the image that all share."""
        source, limits = self.source, limits_for(self.options, Limits())
        task = local_task(self.history, "Pass the tests.", source.image, source.test, source.repo)
        tidy = Path(__file__).with_name("tidy.sh").read_text()
        task = with_image(self.engine, task, self.history, source.setup, limits, self.options.mirror, tidy)
        now = PinnedImage(task.image, self.engine.required(task.image).id)
        if not read_pins(self.folder.check).get(task.image, now).is_same(now):
            raise SetupError(
                f"The image that {self.folder.path} was checked in is gone, and a new one may differ. "
                "Give another --out."
            )
        return task

    @cached_property
    def _suite(self) -> Evidence:
        """What the tests are, from a run of them on the newest commit."""
        reference = self._reference(self._newest)
        log.info("Running the tests on the newest commit.")
        if not (run := reference.run).passed and not (run := reference.make()).passed:
            for line in without_escapes(run.output).splitlines()[-30:]:
                log.warning("    %s", line)
            raise SetupError(
                f"--test fails on the newest commit, {self.history.head[:12]}. {run.result.detail.rstrip('.')}. "
                "Its last lines are above. Correct --test or --setup, or leave the failing tests out of --test."
            )
        return Evidence(run.texts, set(run.witnessed.collected))

    def _reference(self, task: Task) -> Reference:
        """The one that the check stores, so that nothing is run twice."""
        how = grading_options(self.engine, self.options, task)
        how["references"] = references_of(RunFolder(self.folder.check).rollout(task.id, 0))
        how["bundle"], how["labels"] = find_workspace(self.settings), self._labels
        return Reference(Runs(task, how))

    def _candidate(self, commit: Commit) -> Candidate:
        """Raises PassedOver for what can be told without running anything."""
        parts, base = self._split(commit), commit.parents[0]
        message = statements.message_of([commit, *self._branch(commit)])
        for earlier, patch in self.history.changes_to({p for each in parts.code for p in each.paths}, base):
            if parts.undoes(patch):
                raise PassedOver(
                    "leaks", f"It undoes {earlier[:12]}, which the agent can read in git's history."
                )
        needed = names.needed(parts, partial(self.history.unheard_of, base))
        for path in list(filter(CHANGELOG.search, self.history.paths(base)))[:_MOST_CHANGELOGS]:
            if line := statements.quoted(parts.before(path), parts, needed):
                raise PassedOver("leaks", f"{path} already quotes the fix: {line}")
        written = self._mined[commit.id].statement if commit.id in self._mined else ""
        draft = (
            written or "To be written."
        )  # a model is paid only for a commit that has passed its first check
        statement = draft if self.source.model else statements.from_message(message, parts, needed)
        row = {
            ID: f"{self._newest.id}-{digest(commit.id)[:10]}",  # the commit's own hash would lead to the answer
            "problem_statement": statement,
            "repo": self._newest.id,
            "image": self._newest.image,
            "repo_path": self.source.repo,
            "base_commit": base,
            "test_command": self.source.test,
            "patch": parts.fix,
            "test_patch": parts.tests,
            "commit": commit.id,
            "created_at": commit.date,
        }
        return Candidate(commit, parts, message, needed, row)

    def _admit(self, candidate: Candidate) -> None:
        """Unless its fix has given a task already."""
        fingerprint = candidate.split.fingerprint
        for other in self._mined.values():
            if other.fingerprint == fingerprint and not other.why:
                raise PassedOver("repeat", f"The task of {other.commit[:12]} has the same fix.")
        self._note(candidate.commit, why="not_checked", task_id=candidate.row[ID], fingerprint=fingerprint)

    def _split(self, commit: Commit) -> Split:
        if not commit.parents:
            raise PassedOver(
                "no_parent", "The history begins here. If the clone is shallow: git fetch --unshallow"
            )
        before = cache(partial(self.history.text, commit.parents[0]))
        if commit.parents[1:] and commit.id not in self._main_line:
            raise PassedOver("merge", "It is a merge into a branch.")
        parts = split(self.history.diff(commit), before, self.source.test, self._suite)
        for each in self._branch(commit):
            with suppress(PassedOver):
                self._split(each)
                break
        else:
            return parts
        raise PassedOver(
            "merge", f"Its commits are tried one by one, since {each.id[:12]} has a fix and tests."
        )

    def _branch(self, commit: Commit) -> list[Commit]:
        return self.history.merged_by(commit) if commit.parents[1:] else []

    @cached_property
    def _main_line(self) -> set[str]:
        return self.history.main_line()

    def _settle(self, candidates: Sequence[Candidate]) -> Iterator[Mined]:
        """Most that fail do so at once, so only the rest get a statement and the repeats."""
        self._save()
        usable = list(filter(self._tests_its_fix, self._checked(candidates, 1)))
        if self.source.model:
            usable = [stated for each in usable if (stated := self._with_statement(each))]
        if self.source.model or self.repeats > 1:
            usable = self._checked(usable, self.repeats)
        self.folder.add_rows([each.row | {"FAIL_TO_PASS": self._fixed_tests(each)} for each in usable])
        for each in usable:
            self._note(each.commit, why="", detail="")
        self._save()
        return (self._mined[each.commit.id] for each in candidates)

    def _checked(self, candidates: Sequence[Candidate], repeats: int) -> list[Candidate]:
        """Those that are usable. The others' findings are noted."""
        if not candidates:
            return []
        tasks, source = [each.task for each in candidates], str(self.folder.tasks_file)
        with check_tasks(
            tasks, self.settings, self.folder.check, self.options, repeats=repeats, source=source
        ) as batch:
            self.follow(batch)
        findings = {each.task_id: each for each in read_findings(batch.run)}
        for each in candidates:
            if not (found := findings[each.row[ID]]).usable:
                hint = self._unloaded(each) if found.why == "never_passes" else ""
                self._note(each.commit, why=found.why, detail=hint or found.detail)
        self._save()
        return [each for each in candidates if findings[each.row[ID]].usable]

    def _tests_its_fix(self, candidate: Candidate) -> bool:
        """Otherwise any code that compiles would pass, as when the commit only adds a benchmark or a helper."""
        if self._fixed_tests(candidate) or not self._reference(candidate.task).run.statuses:
            return True
        detail = "Its tests only fail to load before the fix, and no new or changed test is run after it."
        self._note(candidate.commit, why="no_tests", detail=detail)
        return False

    def _with_statement(self, candidate: Candidate) -> Candidate | None:
        commit, replies = candidate.commit, list[Reply]()
        if self._mined[commit.id].statement:
            return candidate
        try:
            with self._passing_over(commit):
                model = connect(self.settings, on_retry=log.warning)
                try:
                    text = statements.from_model(
                        model, candidate.message, candidate.split, candidate.names, replies
                    )
                except ContextOverflow:
                    raise PassedOver("too_large", "It does not fit the model's window.") from None
                self._note(commit, statement=text)
                return candidate.stated(text)
        finally:
            costs = [self._mined[commit.id].cost, *(each.cost for each in replies)]
            self._note(commit, cost=None if None in costs else sum(filter(None, costs), 0.0))
            self._save()
        return None

    def _fixed_tests(self, candidate: Candidate) -> list[str]:
        """Empty under a runner that does not tell each test's outcome."""
        reference = self._reference(candidate.task)
        return fixed_tests(
            reference.baseline.statuses, reference.run.statuses, candidate.split.changed_tests()
        )

    def _unloaded(self, candidate: Candidate) -> str:
        """The usual reason why no fix passes: the tests import an installed copy."""
        loaded = self._reference(candidate.task).run.witnessed.loaded
        changed = [each.paths[-1] for each in candidate.split.code if each.paths[-1].endswith(".py")]
        if not (loaded and changed) or set(changed).intersection(loaded):
            return ""
        return (
            f"Its own fix fails, and the tests did not load {shlex.quote(changed[0])}. "
            "If they use an installed copy, have --setup install it with `pip install -e`."
        )

    @contextmanager
    def _passing_over(self, commit: Commit) -> Iterator[None]:
        try:
            yield
        except PassedOver as passed:
            self._note(commit, why=passed.why, detail=passed.detail)

    def _note(self, commit: Commit, **values: Any) -> None:
        new = Mined(commit.id, one_line(commit.message.partition("\n")[0], 200))
        self._mined[commit.id] = replace(self._mined.get(commit.id, new), **values)

    def _save(self) -> None:
        self.folder.write_commits(list(self._mined.values()))


def fixed_tests(before: dict[str, str], after: dict[str, str], changed: set[str]) -> list[str]:
    """A test that could not be compiled or collected takes others with it. Of those, the `changed` ones count."""
    passing = [name for name, status in after.items() if status == "PASSED"]
    unrun = [name for name in passing if before.get(name, "ABSENT") == "ABSENT"]
    own = {name for name in unrun if any(names.gives(name, each) for each in changed)}
    return [name for name in passing if before.get(name) in FAILED or name in own]
