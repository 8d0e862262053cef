"""What the page shows of a whole run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from zlib import crc32

from confucius.events.types import Json
from confucius.host.analysis.measures import cost_of, seconds_of, steps_of, total_tokens_of
from confucius.host.analysis.provenance import provenance_facts
from confucius.host.analysis.reader import RunReader
from confucius.host.analysis.report import Report, remarks_on
from confucius.host.analysis.stats import cause, outcome, task_tallies
from confucius.host.analysis.trend import by_version, trend
from confucius.host.store.checks import CHECK, read_findings
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunInfo
from confucius.host.viewer.figures import run_figures
from confucius.host.viewer.monitor import Activity, RunState
from confucius.models.credentials import without_logins

MOST_POINTS = 200
_MARKS = ("disagreement", "slips", "steered", "notes")


def overview(reader: RunReader, now: RunState, seconds: float) -> Json:
    """Logs that cannot be read in `seconds` wait for the next call."""
    report = Report.read([reader], seconds, list(now.results.values()))
    info, summary = report.info, report.summary
    points = report.trend if len(report.trend) <= MOST_POINTS else trend(report.results, MOST_POINTS)
    return listing(reader, now) | {
        "model": ", ".join(report.models),
        "source": info.source,
        "agent": info.agent,
        "created": info.created,
        "provenance": provenance_facts(report),
        "settings": [(key, text) for key, text in settings_of(info).items() if text],
        "figures": run_figures(report),
        "remarks": [*now.problems, *remarks_on(report)],
        "trend": list(map(vars, points)),
        "shared": [each.to_json() for each in report.shared],
        "causes": summary.causes,
        "signs": report.signs,
        "unread": report.unread,
        "flags": summary.flags,
        "repos": {name: asdict(tally) for name, tally in summary.repos.items()},
        "mixed": _mixed(report.results),
    }


def listing(reader: RunReader, now: RunState) -> Json:
    """A row for each rollout in `now`, and what a check found."""
    versions = by_version(list(now.results.values()))
    version_of = {result.key: version for version, own in versions.items() for result in own}
    rows = [
        _finished_row(name, result)
        | {
            "version": version_of.get(result.key, ""),
            "signs": reader.failures.signs(result) if _has_signs(reader, result) else (),
        }
        for name, result in now.results.items()
    ]
    is_check = reader.run.info().agent == CHECK
    return {
        "live": now.live,
        "findings": [each.to_json() for each in read_findings(reader.run)] if is_check else None,
        "versions": list(versions),
        "rows": [*rows, *map(_active_row, now.active)],
    }


def settings_of(info: RunInfo) -> dict[str, str]:
    """As text, which is empty for what is not set."""
    values = {
        "agent": info.agent,
        "reward": info.reward,
        **info.settings,
        **{f"sandbox.{key}": each for key, each in info.sandbox.items()},
    }
    return {
        key: "" if value in (None, [], {}) else without_logins(str(value)) for key, value in values.items()
    }


def _has_signs(reader: RunReader, result: RolloutResult) -> bool:
    """The report has read the others, as far as its time went. It leaves forks out, and they are few."""
    return result.parent is not None or reader.failures.knows(result)


def _finished_row(name: str, result: RolloutResult) -> Json:
    return {
        "name": name,
        "task": result.task_id,
        "number": result.rollout,
        "repo": result.repo,
        "reward": result.reward,
        "base_reward": result.base_reward,
        # The page asks for a rollout again when its row changes.
        "reasons_digest": crc32(ascii((result.reward_parts, result.reward_detail)).encode()),
        "outcome": outcome(result),
        "cause": cause(result),
        "steps": steps_of(result),
        "tokens": total_tokens_of(result),
        "cost": cost_of(result),
        "seconds": seconds_of(result),
        "flags": result.flags,
        "marks": [mark for mark in _MARKS if getattr(result, mark)],
        "parent": result.parent,
        "fork_step": result.fork_step,
    }


def _active_row(activity: Activity) -> Json:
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
        "flags": [],
        "marks": ["steered"] if info.steered else [],
        "parent": info.parent,
        "fork_step": info.fork_step,
    }


def _mixed(results: Sequence[RolloutResult]) -> list[Json]:
    """The tasks whose rollouts earned different rewards, those that differ most first."""
    rewards, tallies = defaultdict(list), task_tallies(results)
    for result in results:
        if result.reward is not None and result.graded and result.parent is None:
            rewards[result.task_id].append(result.reward)
    return [
        {"task": task, "tally": asdict(tallies[task]), "least": min(own), "most": max(own)}
        for task, own in sorted(rewards.items(), key=lambda each: min(each[1]) - max(each[1]))
        if min(own) != max(own)
    ]
