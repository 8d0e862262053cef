"""Runs' scores as text, side by side."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from urllib.parse import urlsplit

from confucius.events.types import Json
from confucius.host.analysis import shards
from confucius.host.analysis.reader import RunReader
from confucius.host.analysis.shared import Shared, shared_by_failures
from confucius.host.analysis.stats import Estimate, Summary, Tally, pass_at_1, summarize
from confucius.host.analysis.trend import Point, trend
from confucius.host.analysis.trend_chart import chart_rows
from confucius.host.store.checks import CHECK
from confucius.host.store.choices import read_choices
from confucius.host.store.redone import first_results
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, RunInfo
from confucius.text import one_line, printable

_MOST_NAMED = 20
_SHOWN_OF_A_KIND = 5
# The providers that sell their own models, and the domains that they and their clouds answer from.
_VENDORS = ("anthropic", "azure", "bedrock", "deepseek", "gemini", "openai", "vertex")
_DOMAINS = (
    "anthropic.com",
    "azure.com",
    "amazonaws.com",
    "api.aws",
    "deepseek.com",
    "googleapis.com",
    "openai.com",
)


@dataclass(frozen=True)
class Redone:
    rollouts: int
    # What `Summary.score` would be with each one's first result.
    first_score: float | None

    @classmethod
    def of(
        cls, runs: Sequence[RunFolder], results: Sequence[RolloutResult], info: RunInfo
    ) -> "Redone | None":
        now = {result.key: result for result in results}
        first = {each.key: each for run in runs for each in first_results(run) if each.key in now}
        return cls(len(first), summarize((now | first).values(), info).score) if first else None


@dataclass(frozen=True)
class Best:
    """The score of the rollouts that `confucius best` chose."""

    # The most rollouts that a task's was chosen from.
    among: int
    # The tasks whose chosen rollout has a grade, and the score over those.
    tasks: int
    resolved: int
    rate: Estimate | None
    # Over the whole selection, as `Summary.score` is.
    score: float
    # What choosing cost, and for how many tasks that is unknown.
    cost: float
    unknown_costs: int

    @classmethod
    def of(cls, runs: Sequence[RunFolder], results: Sequence[RolloutResult], selected: int) -> "Best | None":
        if not (choices := [each for run in runs for each in read_choices(run, results).values()]):
            return None
        keys = {(each.task_id, each.rollout) for each in choices}
        grades = [bool(result.resolved) for result in results if result.key in keys and result.graded]
        return cls(
            among=max(len(each.among) for each in choices),
            tasks=len(grades),
            resolved=sum(grades),
            rate=pass_at_1([Tally(int(grade), 1) for grade in grades]),
            score=sum(grades) / selected,
            cost=sum(each.cost or 0.0 for each in choices),
            unknown_costs=sum(each.cost is None for each in choices),
        )


@dataclass(frozen=True)
class Report:
    run: str
    info: RunInfo
    summary: Summary
    results: Sequence[RolloutResult] = ()
    # How many unresolved rollouts show each sign that `Failures` knows.
    signs: dict[str, int] = field(default_factory=dict)
    redone: Redone | None = None
    best: Best | None = None
    # More than one for the shards of a run.
    folders: Sequence[RunFolder] = ()
    # By version of the weights. Empty if the results name none.
    trend: list[Point] = field(default_factory=list)
    shared: list[Shared] = field(default_factory=list)
    # The rollouts whose files there was no time to read. `signs` and `shared` lack them.
    unread: int = 0

    @classmethod
    def of(cls, *runs: RunFolder) -> "Report":
        """Of one run, or of the shards of one."""
        return cls.read([RunReader(run) for run in runs])

    @classmethod
    def read(
        cls,
        readers: Sequence[RunReader],
        seconds: float = math.inf,
        results: Sequence[RolloutResult] | None = None,
    ) -> "Report":
        """As `of`, for a caller that keeps its readers. Logs that take over `seconds` wait for the next call.

        `results` are those of the only reader, if the caller has them already.
        """
        each = [reader.results() for reader in readers] if results is None else [list(results)]
        runs, deadline = [reader.run for reader in readers], time.monotonic() + seconds
        info, everything = shards.joined_info(runs, each), [result for own in each for result in own]
        signs, seen, unread, cut_off = Counter[str](), [], 0, 0.0
        for reader, own in zip(readers, each, strict=True):
            due = [it for it in own if it.parent is None and (it.graded or it.lost) and not it.unsupported]
            known = reader.failures.read(due, deadline)
            signs.update(reader.failures.count(known))
            seen += [(result, reader.failures.sightings(result)) for result in known]
            unread, cut_off = unread + len(due) - len(known), cut_off + reader.cut_off_cost(own)
        summary = summarize(everything, info)
        return cls(
            run=f"{runs[0].path}" + (f" ({len(runs)} shards)" if runs[1:] else ""),
            info=info,
            summary=replace(summary, cost=summary.cost + cut_off),
            results=everything,
            signs=dict(signs),
            redone=Redone.of(runs, everything, info),
            best=Best.of(runs, everything, summary.selected_tasks),
            folders=runs,
            trend=trend(everything),
            shared=shared_by_failures(seen),
            unread=unread,
        )

    def to_json(self) -> Json:
        return {
            "run": self.run,
            "model": self.info.settings.get("model"),
            **asdict(self.summary),
            "signs": self.signs,
            "redone": self.redone and asdict(self.redone),
            "best": self.best and asdict(self.best),
            "trend": [vars(point) for point in self.trend],
            "shared": [each.to_json() for each in self.shared],
            "remarks": remarks_on(self),
        }

    @property
    def models(self) -> list[str]:
        """A pool's rollouts can each have another."""
        used = {result.model for result in self.results if result.parent is None} - {""}
        return sorted(used) or [self.info.settings.get("model") or "-"]

    @property
    def agents(self) -> list[str]:
        """As for `models`."""
        return sorted({result.agent or self.info.agent for result in self.results}) or [self.info.agent]


def render(reports: Sequence[Report]) -> str:
    summaries = [report.summary for report in reports]

    def row(title: str, show: Callable[[Summary], str]) -> list[str]:
        return [title, *map(show, summaries)]

    def counts(title: str, tables: Sequence[dict[str, int]]) -> list[list[str]]:
        lines = [[f"  {name}", *(str(each.get(name, 0)) for each in tables)] for name in _keys(tables)]
        return [[], [title], *lines] if lines else []

    rows = [
        ["", *(report.run for report in reports)],
        ["model", *(", ".join(report.models) for report in reports)],
        row("tasks", lambda each: f"{each.selected_tasks} selected, {each.graded_tasks} graded"),
        row("resolved", lambda each: f"{each.resolved} of {each.graded} graded rollouts"),
        row("score", lambda each: f"{_percent(each.score)} over all selected tasks"),
        row("pass@1", lambda each: f"{format_estimate(each.pass_at_1)} over {_counted(each)} tasks"),
    ]
    if any("@" in agent for report in reports for agent in report.agents):  # another agent's program
        rows.insert(2, ["agent", *(", ".join(report.agents) for report in reports)])
    if any(each.disagreements for each in summaries):
        rows.append(row("strict pass@1", lambda each: format_estimate(each.strict_pass_at_1)))
    for k in sorted({k for each in summaries for k in each.pass_at_k}):
        rows.append([f"pass@{k}", *(_percent(each.pass_at_k.get(k)) for each in summaries)])
    for k in sorted({report.best.among for report in reports if report.best}):
        rows.append([f"best of {k}", *(_best(report.best, k) for report in reports)])
    if any(each.shaped for each in summaries):
        rows.append(row("mean reward", lambda each: _number(each.reward)))
        for name in _keys(each.reward_parts for each in summaries):
            rows.append([f"  {name}", *(_number(each.reward_parts.get(name)) for each in summaries)])
        rows.append(row("mean base reward", lambda each: _number(each.base_reward)))
    rows.append(row("cost", lambda each: format_cost(each.cost, each.unknown_costs, each.rollouts)))
    if any(each.reward_cost or each.unknown_reward_costs for each in summaries):
        rows.append(
            row(
                "  for judges",
                lambda each: format_cost(each.reward_cost, each.unknown_reward_costs, each.rollouts),
            )
        )
    rows += [
        row("tokens", format_tokens),
        row("cache hit rate", lambda each: _percent(each.cache_hit_rate)),
        row("a rollout", _length),
    ]
    if any(each.causes for each in summaries) and any(repos := _keys(each.repos for each in summaries)):
        rows += [[], ["Resolved by repository"]]
        rows += [
            [f"  {name or '-'}", *(_tally(each.repos.get(name)) for each in summaries)] for name in repos
        ]
    rows += counts("Failures by cause", [each.causes for each in summaries])
    rows += counts("Unresolved rollouts that", [report.signs for report in reports])
    remarks = [
        printable(f"{report.run}: {remark}" if len(reports) > 1 else remark)
        for report in reports
        for remark in remarks_on(report)
    ]
    parts = [table(rows)]
    for report in reports:
        for own in filter(None, (_shared_rows(report.shared), chart_rows(report.results))):
            parts.append(printable(f"{report.run}:\n") * (len(reports) > 1) + table(own))
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks)]))


def _shared_rows(groups: Sequence[Shared]) -> list[list[str]]:
    rows, shown = [], Counter[str]()
    for each in groups:
        shown[each.kind] += 1
        if shown[each.kind] <= _SHOWN_OF_A_KIND:
            passed = f"{each.passed} of {each.passed_among}" if each.kind in ("error", "patch") else ""
            text = one_line(each.text, 120) + f" (and {each.alike} more)" * bool(each.alike)
            rows.append(
                [f"  {each.kind}", f"{each.count} of {each.among}", passed, str(each.places[0]), text]
            )
    return [["Shared", "failed", "passed", "as in"], *rows] if rows else []


def remarks_on(report: Report) -> list[str]:
    """What a reader must know before quoting the score."""
    info, summary, origin = report.info, report.summary, report.info.origin
    remarks = []
    if info.agent == CHECK:
        remarks.append(
            "This is a check of the tasks, in which half the rollouts should fail. It scores no model."
        )
    if names := summary.unsupported:
        remarks.append(
            f"Unsupported tasks, which were not run and count as unresolved: {len(names)} "
            f"({', '.join(names[:_MOST_NAMED])}{', ...' * (len(names) > _MOST_NAMED)}). results.jsonl says why."
        )
    if left_out := summary.failed + summary.ungraded:
        remarks.append(
            f"Rollouts without a grade: {left_out} ({summary.failed} lost to a fault, {summary.ungraded} not "
            "graded). The score counts them as unresolved, and pass@1 leaves them out."
        )
    if (missing := info.expected - summary.rollouts) > 0:
        remarks.append(f"Incomplete: {missing} of {info.expected} rollouts have no result yet.")
    if len(report.folders) > 1 and len(report.folders) < origin.shards:
        remarks.append(f"Only {len(report.folders)} of the run's {origin.shards} shards are here.")
    elif len(report.folders) <= 1 < origin.shards:
        remarks.append(
            f"This is shard {origin.shard}/{origin.shards} of {origin.whole} tasks. "
            "`confucius report` joins the shards that it is given, if they ran with the same settings."
        )
    if redone := report.redone:
        remarks.append(
            f"Rollouts that were done again with --redo: {redone.rollouts}. "
            f"With their first results, the score would be {_percent(redone.first_score)}."
        )
    if best := report.best:
        remarks.append(
            f"Best of {best.among} takes one rollout for each task, chosen without the hidden tests. It is not "
            f"pass@1. Tasks with a graded choice: {best.tasks}. "
            f"Choosing cost a further {format_cost(best.cost, best.unknown_costs, best.tasks)}."
        )
    if summary.unrewarded:
        remarks.append(
            f"Graded rollouts with no reward from the reward function: {summary.unrewarded}. "
            "`reward_detail` in results.jsonl says why."
        )
    if summary.disagreements:
        remarks.append(f"Rollouts whose official and strict verdicts disagree: {summary.disagreements}.")
    if counts := ", ".join(f"{flag} {count}" for flag, count in summary.flags.items()):
        remarks.append(f"Rollouts with flags, which change no score and are worth reading: {counts}.")
    if summary.notes:
        remarks.append("Notes were on, so rollouts could learn from earlier ones on the same repository.")
    if summary.steered:
        remarks.append(f"Rollouts that a person steered, which are counted: {summary.steered}.")
    if summary.forks:
        cost = format_cost(summary.fork_cost, summary.unknown_fork_costs, summary.forks)
        remarks.append(f"Forks, which are left out of every figure: {summary.forks} (cost {cost}).")
    if info.sandbox.get("network"):
        remarks.append("Containers had the network, so a rollout could have looked up the fix.")
    providers = {model.partition("/")[0] for model in report.models}
    if "replay" in providers:
        remarks.append("The replies were replayed: this checks the harness, and measures no model.")
    if providers.intersection(_VENDORS) and (relays := list(filter(_is_relay, summary.servers))):
        remarks.append(
            f"The replies came from {', '.join(relays)}, which is not the vendor's own server. "
            f"Nothing here shows that {' or '.join(report.models)} wrote them."
        )
    return remarks


def format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:.1%} (95% CI {estimate.low:.1%} to {estimate.high:.1%})"


def format_cost(known: float, unknown: int, rollouts: int) -> str:
    """An unknown cost never reads as nothing."""
    if unknown and not known:
        return "unknown"
    return (f"${known:.4f}" if 0 < known < 0.005 else f"${known:,.2f}") + _unknown_for(unknown, rollouts)


def format_tokens(summary: Summary) -> str:
    if not (tokens := summary.tokens):
        return "unknown"
    return f"{tokens.prompt:,} in, {tokens.output:,} out" + _unknown_for(
        summary.unknown_tokens, summary.rollouts
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns of text that a terminal will not obey."""
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(len(row[n]) for row in cells if n < len(row)) for n in range(max(map(len, cells)))]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _unknown_for(unknown: int, rollouts: int) -> str:
    return f" + unknown for {unknown} of {rollouts}" if unknown else ""


def _length(summary: Summary) -> str:
    if summary.mean_steps is None:
        return "unknown"
    return f"{summary.mean_steps:.1f} steps, {summary.mean_seconds:.0f} s"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _counted(summary: Summary) -> str:
    return "graded and unsupported" if summary.unsupported else "graded"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _tally(tally: Tally | None) -> str:
    return f"{tally.resolved} of {tally.graded}" if tally else "-"


def _best(best: Best | None, among: int) -> str:
    return f"{best.score:.1%} over all selected tasks" if best and best.among == among else "-"


def _is_relay(server: str) -> bool:
    return not f".{urlsplit(server).hostname}".endswith(tuple(f".{domain}" for domain in _DOMAINS))


def _keys(tables: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(key for each in tables for key in each))
