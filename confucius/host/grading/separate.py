"""A verifier in a container of its own, which gets nothing of the agent's work but the artifacts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from confucius.host.grading.artifacts import MOST_BYTES, MOST_FILES, Collected, TooLarge
from confucius.host.grading.runs import GradingOptions, Look, Run, Runs
from confucius.host.store.task import MAIN, Task
from confucius.host.tasks.formats.harbor.collecting import Collector
from confucius.host.testrun.hook import NO_HOOK, Hook
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, PatchFailed, Trial, TrialResult

_TOO_LARGE = f"The artifacts come to over {MOST_BYTES >> 20} MiB or {MOST_FILES:,} files."

# The artifacts, or why there are none to test.
Handed = Collected | TrialResult


def runs_of(task: Task, options: GradingOptions) -> Runs:
    return (SeparateRuns if task.grading.verifier else Runs)(task, options)


def collect(collector: Collector, may_stop: bool) -> Handed:
    """The agent's container comes first. If it `may_stop`, nothing in it can then change what the services show."""
    grading, collected = collector.task.grading, Collected()
    reads_services = {each.service for each in grading.collect} | {each.service for each in grading.artifacts}
    reads_services.discard(MAIN)
    for in_main in (True, False):
        if may_stop and not in_main and reads_services:
            collector.main.kill()
        collector.run_commands(in_main=in_main, in_services=not in_main)
        for artifact in (each for each in grading.artifacts if (each.service == MAIN) == in_main):
            try:
                collected.take(collector.box(artifact.service), artifact)
            except TooLarge:
                if grading.verifier:  # otherwise no test reads them
                    return TrialResult("output_too_long", _TOO_LARGE)
    return collected


class SeparateRuns(Runs):
    """Its own containers are the verifier's. `agents` has those of the task's image."""

    def __init__(self, task: Task, options: GradingOptions) -> None:
        self.agents = Runs(task, options)
        super().__init__(task.verifiers_task(), options)
        self._handed: dict[object, Handed] = {}  # so that a control needs only another verifier

    @property
    def identity(self) -> object:
        agents = self.agents.task
        return self.image_id, self.agents.image_id, agents.start, agents.env, agents.network

    def gold(self, online: bool, log: str = "", hook: Hook = NO_HOOK) -> Run:
        # Only plants go to the same artifacts again. An answer that failed gets a whole new try.
        if not (hook.files and None in self._handed):
            self._handed[None] = self._of_work(self.task.grading.gold_patch, solves=True)
        return self.verify(self._handed[None], online, log, hook, is_gold=True)

    def _run(self, patch: str, online: bool, log: str, hook: Hook, looks: Sequence[Look]) -> Run:
        if (work := (patch, hook.then)) not in self._handed:
            self._handed[work] = self._of_work(patch, hook.then, looks)
        return self.verify(self._handed[work], online, log, replace(hook, then=""))

    def _of_work(
        self, patch: str, then: str = "", looks: Sequence[Look] = (), solves: bool = False
    ) -> Handed:
        with self.agents.visit() as trial:
            try:
                for look in looks:
                    trial.look(*look)
                if solves:
                    self.agents.solve(trial)
                trial.apply(patch, GIT_APPLY, f"{GIT_APPLY} --3way", FUZZY_APPLY)
                if then:
                    trial.look(then, lambda _: None)
                return collect(Collector(self.engine, trial.task, trial.box, trial.box.services), True)
            except PatchFailed as failure:
                return failure.result

    def verify(self, handed: Handed, online: bool, log: str, hook: Hook, is_gold: bool = False) -> Run:
        if isinstance(handed, TrialResult):
            return Run(handed, online=online)
        clearing, archive = handed.placed(self.task.grading.artifacts)

        def steps(trial: Trial) -> TrialResult:
            if handed.entries:
                trial.set_up(clearing, "make room for the artifacts")
            if archive:
                box, trial.has_patch = trial.box, not is_gold
                box.put_tree(archive)
            return self.format.test(trial, "")

        return self._blaming_the_patch(steps, online, log, hook)


class Apart:
    """Stands in for a `Place`: the tests may be run several times on what was collected once."""

    def __init__(self, runs: SeparateRuns, handed: Handed, online: bool) -> None:
        self._runs, self._handed, self._online = runs, handed, online

    def run(self, log: str, hook: Hook) -> Run:
        return self._runs.verify(self._handed, self._online, log, hook)

    def strictly(self, run: Run, hook: Hook) -> Run:
        return run  # the agent left nothing here

    def finish(self) -> None:
        return

    def control(self, files: Mapping[str, str]) -> Run:
        return self.run("control", Hook(files))
