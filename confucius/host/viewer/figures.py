"""The large figures at the top of the page. They are the report's, so the page works out none itself."""

from dataclasses import asdict

from confucius.events.types import Json
from confucius.host.analysis.paired import Comparison
from confucius.host.analysis.report import Report, format_cost, format_tokens
from confucius.host.analysis.stats import Estimate, Summary

UNKNOWN = "unknown"


def run_figures(report: Report) -> list[Json]:
    summary, best = report.summary, report.best
    selected = f"over all {summary.selected_tasks:,} selected tasks"
    resolved = f"{summary.resolved:,} of {summary.graded:,} graded resolved"
    figures = [
        _figure("Score", _shown(summary.score, ".1%"), selected, resolved),
        best
        and _figure(
            f"Best of {best.among}", f"{best.score:.1%}", selected, "chosen without the hidden tests"
        ),
        _pass_at_1(summary),
        _reward(summary) if summary.shaped else None,
        _cost(summary),
        _figure(
            "Cache hits",
            _shown(summary.cache_hit_rate, ".1%"),
            *f"tokens: {format_tokens(summary)}".split(", "),
        ),
        _length(summary),
    ]
    return [figure for figure in figures if figure]


def difference_figures(paired: Comparison) -> list[Json]:
    def difference(label: str, estimate: Estimate | None, form: str, unit: str, scale: float = 1) -> Json:
        if estimate is None:
            return _figure(label, UNKNOWN)
        value, low, high = (
            format(each * scale, form) for each in (estimate.value, estimate.low, estimate.high)
        )
        return _figure(label, value, f"95% CI {low} to {high}", unit=unit)

    return [
        difference("pass@1, B minus A", paired.pass_at_1, "+z.1f", "points", 100),
        difference("Cost, B minus A", paired.cost, "+z,.3f", "USD a rollout"),
        difference("Tokens, B minus A", paired.tokens, "+z,.0f", "a rollout"),
        difference("Time, B minus A", paired.seconds, "+z,.1f", "s a rollout"),
    ]


def _pass_at_1(summary: Summary) -> Json:
    if not (estimate := summary.pass_at_1):
        return _figure("pass@1", UNKNOWN, "nothing is graded")
    strict = summary.strict_pass_at_1 if summary.disagreements else None
    others = [f"strict {strict.value:.1%}"] if strict else []
    others += [f"pass@{k} {rate:.1%}" for k, rate in summary.pass_at_k.items()][-1:]
    interval = f"95% CI {estimate.low:.1%} to {estimate.high:.1%}"
    counted = f"over {summary.graded_tasks:,} graded tasks" + " and the unsupported" * bool(
        summary.unsupported
    )
    figure = _figure("pass@1", f"{estimate.value:.1%}", interval, counted, *others)
    return figure | {"estimate": asdict(estimate)}


def _reward(summary: Summary) -> Json:
    parts = [f"{name} {value:.4g}" for name, value in summary.reward_parts.items()]
    base = f"base reward {_shown(summary.base_reward, '.4g')}"
    return _figure("Mean reward", _shown(summary.reward, ".4g"), *parts, base)


def _cost(summary: Summary) -> Json:
    known, _, unknown = format_cost(summary.cost, summary.unknown_costs, summary.rollouts).partition(" + ")
    judges = format_cost(summary.reward_cost, summary.unknown_reward_costs, summary.rollouts)
    judged = summary.reward_cost or summary.unknown_reward_costs
    return _figure("Cost", known, unknown and f"and {unknown}", f"for judges: {judges}" if judged else "")


def _length(summary: Summary) -> Json:
    if summary.mean_steps is None:
        return _figure("Mean rollout", UNKNOWN)
    return _figure("Mean rollout", f"{summary.mean_steps:.1f}", f"{summary.mean_seconds:.0f} s", unit="steps")


def _figure(label: str, value: str, *below: str, unit: str = "") -> Json:
    return {"label": label, "value": value, "unit": unit, "below": below}


def _shown(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else format(value, form)
