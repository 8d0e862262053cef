"""A run's rollouts as a table in the terminal, or as plain lines in a pipe."""

import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from confucius.host.analysis.measures import cost_of, steps_of
from confucius.host.analysis.report import format_cost, table
from confucius.host.analysis.stats import cause, outcome
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.viewer.monitor import Activity, Monitor, RunState
from confucius.text import one_line, printable

# Seconds of silence after which a row is marked.
QUIET = 60

_COLOURS = {"resolved": "green", "unresolved": "red", "running": "cyan", "grading": "blue"}


class Line(NamedTuple):
    rollout: str
    state: str
    step: str
    cost: str
    silent: str
    doing: str


def watch(run: RunFolder, *, interval: float = 1.0, once: bool = False) -> None:
    """Returns when no launcher is left."""
    console = Console(markup=False, highlight=False, emoji=False)
    states = _states(run, interval, once)
    if not (sys.stdout.isatty() and console.is_interactive):
        _print_changes(run, states)
        return
    with Live(console=console, auto_refresh=False) as screen:
        for now in states:
            screen.update(_screen(run, now, console.height, console.width), refresh=True)


def _states(run: RunFolder, interval: float, once: bool) -> Iterator[RunState]:
    monitor = Monitor(run)
    while True:
        yield (now := monitor.poll())
        if once or not now.live:
            return
        time.sleep(interval)


def _print_changes(run: RunFolder, states: Iterator[RunState]) -> None:
    """The whole table, then a line for each change and for each minute of silence, then the totals."""
    now = next(states)
    print(table([[name.upper() for name in Line._fields], *(row for row, _ in _rows(now))]), flush=True)
    shown = {_gist(*each) for each in _rows(now)}
    for now in states:
        rows = {_gist(*each): each[0] for each in _rows(now)}
        if changed := [row for gist, row in rows.items() if gist not in shown]:
            print(table(changed), flush=True)
        shown = set(rows)
    print(*_totals(run, now), sep="\n")


def _gist(row: Line, silent: float) -> tuple[Line, float]:
    return row._replace(silent=""), silent // QUIET


def _screen(run: RunFolder, now: RunState, height: int, width: int) -> Group:
    totals, rows = [Text(line) for line in _totals(run, now)], _rows(now)
    room = max(1, height - 4 - sum(len(line) // width + 1 for line in totals))
    if len(now.active) > room:
        rows.sort(key=lambda each: -each[1])
    grid = Table(box=None, pad_edge=False, expand=True, header_style="bold")
    for name in Line._fields:
        grid.add_column(
            name.upper(),
            no_wrap=True,
            justify="right" if name in ("step", "cost", "silent") else "left",
            max_width=max(12, width * 3 // 8) if name == "rollout" else None,
            ratio=1 if name == "doing" else None,
        )
    for row, silent in rows[:room]:
        styles = ("", _COLOURS.get(row.state, "yellow"), "", "", "bold yellow" * (silent >= QUIET), "")
        grid.add_row(
            *(Text(one_line(printable(cell), width), style) for cell, style in zip(row, styles, strict=True))
        )
    more = f"and {len(rows) - room:,} more" if len(rows) > room else ""
    return Group(grid, Text(more, "dim"), *totals)


def _rows(now: RunState) -> list[tuple[Line, float]]:
    """Those under way, then the finished from the latest back. Each comes with its seconds of silence."""
    finished = [(_finished(*each), 0.0) for each in reversed(now.results.items())]
    return [(_active(each), each.silent) for each in now.active] + finished


def _active(each: Activity) -> Line:
    return Line(
        each.rollout.name, each.state, str(each.steps), _usd(each.cost), _span(each.silent), each.doing
    )


def _finished(name: str, result: RolloutResult) -> Line:
    steps = "?" if steps_of(result) is None else str(result.steps)
    return Line(name, outcome(result), steps, _usd(cost_of(result)), "", cause(result))


def _totals(run: RunFolder, now: RunState) -> list[str]:
    info, results = run.info(), now.results.values()
    own = [result for result in results if result.parent is None]
    costs = [cost_of(result) for result in results] + [each.cost for each in now.active]
    spent = sum(result.spent for result in results) + sum(each.cost or 0.0 for each in now.active)
    parts = [
        f"{len(own):,} of {max(len(own), info.expected):,} done",
        f"{len(now.active):,} {'running' if now.live else 'stopped'}",
        f"{sum(bool(result.resolved) for result in own):,} resolved",
        f"cost {format_cost(spent, costs.count(None), len(costs))}",
    ]
    line = ", ".join(parts) + ("." if now.live else ". No launcher is running.")
    return [*(one_line(printable(problem), 1000) for problem in now.problems), line]


def _usd(cost: float | None) -> str:
    return "?" if cost is None else f"${cost:,.3f}"


def _span(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes < 48 * 60 else f"{minutes // 1440}d"
