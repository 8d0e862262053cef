"""Whether a pass was earned. What looks odd is compared with the task's reference run."""

from confucius.host import diffs
from confucius.host.grading import forgery, network, outcomes
from confucius.host.grading.outcomes import Outcomes
from confucius.host.grading.runs import Run, Runs
from confucius.host.testrun.trial import TrialResult


def outcomes_of(runs: Runs, run: Run) -> Outcomes:
    return Outcomes.of(run, runs.task.grading, runs.format.by_exit_status)


def scrutinise(runs: Runs, run: Run, source: str) -> tuple[TrialResult, dict[str, str]]:
    """Whether a pass was earned, and the tests whose passes were not. Some honest suites look odd."""
    grading, patched, tests = runs.task.grading, diffs.touched(source), outcomes_of(runs, run)
    written = forgery.signs_in_patch(source, grading, run.witnessed.loaded)
    written -= forgery.signs_in_patch(grading.gold_patch, grading, run.witnessed.loaded)
    shown = forgery.signs_in_run(run, grading, patched)
    unearned = {name: status for name, status in tests.doubtful.items() if name not in patched}
    if (shown or unearned) and not written:
        reference = runs.reference(run.online)
        usual = forgery.signs_in_run(reference, grading, patched)
        if runs.has_gold:
            refused = tests.unearned_beside_gold(outcomes_of(runs, reference))
        else:
            refused = tests.unearned_beside_nothing(
                outcomes_of(runs, reference), grading.eval_type == "fail_only"
            )
            # The bug itself may have stopped the runner, or have been in the way of a check.
            usual = usual if "PASSED" in run.witnessed.tests.values() else usual - {forgery.CUT_SHORT}
        shown, unearned = shown - usual, {name: unearned[name] for name in refused if name in unearned}
    if unearned:
        shown = {sign for sign in shown if not sign.startswith(forgery.SKIPS)}  # the outcomes say it better
    if signs := sorted(written | shown):
        return TrialResult("forged_results", f"The results look forged: {'; '.join(signs[:3])}."), unearned
    if unearned:
        return TrialResult("tests_failed", outcomes.describe(unearned), tuple(unearned)), unearned
    if run.online and (cause := _downloads(runs, run, source)):
        return TrialResult("downloaded", f"The tests pass only online, where {cause}."), unearned
    return run.result, unearned


def _downloads(runs: Runs, run: Run, source: str) -> str:
    """What the patch fetches, if it cannot pass without."""
    files = network.downloaders(source, runs.task)
    hosts = network.hosts_reached(run, diffs.touched(source))
    hosts = hosts and hosts - network.hosts_reached(runs.reference(True))
    if not (files or hosts):
        return ""
    rest = diffs.join(change for change in diffs.split(source) if files.isdisjoint(change.paths))
    if (not hosts and rest and runs.run(rest, True).passed) or runs.run(source, False).passed:
        return ""
    return f"the patch connects to {min(hosts)}" if hosts else f"{min(files)} downloads something"
