"""What the page shows of a whole run, and of two side by side."""

import math
import time
from dataclasses import asdict

from confucius.events.types import Json
from confucius.host.analysis.failures import Failures
from confucius.host.analysis.paired import compare
from confucius.host.analysis.paired_report import finding
from confucius.host.analysis.provenance import provenance_facts
from confucius.host.analysis.report import Report, format_cost, remarks_on
from confucius.host.analysis.stats import cause, task_tallies
from confucius.host.store.checks import CHECK, read_findings
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.viewer.monitor import Activity, RunState
from confucius.models.credentials import without_logins

_MARKS = ("disagreement", "slips", "steered", "notes")


class UnhurriedFailures(Failures):
    """Reading thousands of logs must not hold the page up. What is left at `deadline` waits for a refresh."""

    deadline = math.inf
    unread = False

    def signs(self, result: RolloutResult) -> tuple[str, ...]:
        if result.resolved is False and time.monotonic() > self.deadline and not self.knows(result):
            self.unread = True
            return ()
        return super().signs(result)


def overview(run: RunFolder, name: str, now: RunState, failures: UnhurriedFailures) -> Json:
    failures.unread = False
    info, results = run.info(), list(now.results.values())
    report = Report.from_results([run], info, results, failures.count(results))
    summary = report.summary
    finished = [finished_row(*each) | {"signs": failures.signs(each[1])} for each in now.results.items()]
    return {
        "name": name,
        "live": now.live,
        "model": ", ".join(report.models),
        "findings": [each.to_json() for each in read_findings(run)] if info.agent == CHECK else None,
        "signs": report.signs,
        "signs_unread": failures.unread,
        "provenance": provenance_facts(report),
        "source": info.source,
        "agent": info.agent,
        "created": info.created,
        "planned": info.expected,
        "settings": [(key, without_logins(str(value))) for key, value in info.settings.items() if value],
        "summary": asdict(summary),
        "cost": format_cost(summary.cost, summary.unknown_costs, summary.rollouts),
        "remarks": [*now.problems, *remarks_on(report)],
        "rows": [*finished, *map(active_row, now.active)],
    }


def outcome(result: RolloutResult) -> str:
    if result.graded:
        return "resolved" if result.resolved else "unresolved"
    return "no reward" if cause(result) else "not graded"


def finished_row(name: str, result: RolloutResult) -> Json:
    return {
        "name": name,
        "task": result.task_id,
        "number": result.rollout,
        "repo": result.repo,
        "reward": result.reward,
        "outcome": outcome(result),
        "cause": cause(result),
        "steps": result.steps,
        "tokens": result.tokens.prompt + result.tokens.output,
        "cost": result.cost,
        "seconds": result.seconds,
        "marks": [*result.flags, *(mark for mark in _MARKS if getattr(result, mark))],
        "parent": result.parent,
        "fork_step": result.fork_step,
    }


def active_row(activity: Activity) -> Json:
    rollout, info = activity.rollout, activity.rollout.info()
    return {
        "name": rollout.name,
        "task": rollout.task_id,
        "number": rollout.number,
        "outcome": activity.state,
        "cause": "",
        "doing": activity.doing,
        "steps": activity.steps,
        "cost": activity.cost,
        "signs": [],
        "marks": ["steered"] if info.steered else [],
        "parent": info.parent,
        "fork_step": info.fork_step,
    }


def comparison(first: RunState, second: RunState) -> Json:
    """Over the tasks that both runs graded. A task flipped if its share of resolved rollouts changed."""
    before, after = list(first.results.values()), list(second.results.values())
    one, two = task_tallies(before), task_tallies(after)
    shared = sorted(one.keys() & two.keys())
    changes = {task: two[task].rate - one[task].rate for task in shared}
    return {
        "shared": len(shared),
        "unshared": len(one.keys() ^ two.keys()),
        "change": sum(changes.values()) / len(shared) if shared else None,
        "finding": finding(compare("A", before, "B", after)),
        "flipped": [
            {"task": task, "change": change, "tallies": [asdict(one[task]), asdict(two[task])]}
            for task, change in changes.items()
            if change
        ],
    }
