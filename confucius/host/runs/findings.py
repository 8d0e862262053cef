"""Whether a task is usable, from the rollouts of its own answer and of no answer."""

from collections.abc import Sequence

from confucius.host.store.checks import Finding, Why
from confucius.host.store.flags import FLAKY
from confucius.host.store.results import CANNOT_GRADE, RolloutResult
from confucius.text import printable

Results = Sequence[RolloutResult | None]  # None: it has not been run


def finding(task_id: str, gold: Results, empty: Results, leaks: Sequence[str] = ()) -> Finding:
    """`gold` is empty if the task has no answer. `leaks` names the places where the agent can read it."""
    why, detail = _fault(gold, empty)
    if leaks and why in ("", "not_checked"):
        why, detail = "leaks", f"The agent can read its answer in {printable('; '.join(leaks))}."
    control = next((each.control for each in gold if each and each.control), None)
    return Finding(task_id, not why, why, detail.strip(), control)


def earns(result: RolloutResult) -> bool:
    return (result.base_reward or 0) >= 1


def is_free(result: RolloutResult) -> bool:
    """Whether doing nothing passed. A part of the reward may be had for nothing."""
    return bool(result.resolved) or earns(result)


def _fault(gold: Results, empty: Results) -> tuple[Why, str]:
    """What the grades prove comes first. A rollout without one matters only if they prove nothing."""
    answered, unanswered = ([each for each in side if each and each.graded] for side in (gold, empty))
    failed = [each for each in answered if not earns(each) and not (each.lost and each.resolved)]
    free = list(filter(is_free, unanswered))
    if 0 < len(failed) < len(answered):
        passes = len(answered) - len(failed)
        return "flaky", f"Its own answer passed {passes} of {len(answered)} times. {failed[0].verdict_detail}"
    if 0 < len(free) < len(unanswered):
        return "flaky", f"With no answer it passed {len(free)} of {len(unanswered)} times."
    lost = [each for each in failed if each.verdict == "lost_on_the_way" or each.resolved]
    if 0 < len(lost) < len(failed) or any(FLAKY in each.flags for each in (*answered, *unanswered)):
        return "flaky", "The same answer both passed and failed."
    if free:
        return "passes_already", "Its tests pass with nothing changed."
    if failed:
        return "lost_on_the_way" if lost else "never_passes", f"{failed[0].verdict_detail} {failed[0].detail}"
    for result in filter(None, (*gold, *empty)):
        if result.verdict == CANNOT_GRADE:
            return "cannot_grade", result.verdict_detail
        if result.reason == "setup" or result.unsupported:
            return "cannot_start", result.detail
    if not gold:
        return "no_answer", "Nothing shows that it can be passed. Give it a patch, or a solution/solve.sh."
    if len(answered) + len(unanswered) < len(gold) + len(empty):
        faults = (each.verdict_detail or each.detail for each in (*gold, *empty) if each and each.lost)
        return "not_checked", next(faults, "Some of its rollouts have not been run.")
    return "", ""
