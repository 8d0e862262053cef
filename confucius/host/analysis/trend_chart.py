"""A run's figures by version, as rows of bars for a terminal."""

import shutil
from collections.abc import Iterator, Sequence

from confucius.host.analysis.trend import Point, Results, trend
from confucius.text import one_line

_BARS, _UNKNOWN = "▁▂▃▄▅▆▇█", "·"
# The columns that titles and figures take, and the fewest that bars get.
_BESIDE, _NARROWEST = 60, 20

# A title, a value for each point, and the values' form.
_Series = tuple[str, list[float | None], str]


def chart_rows(results: Results) -> list[list[str]]:
    """For a table. There are none before a run has two versions."""
    width = max(_NARROWEST, shutil.get_terminal_size((120, 24)).columns - _BESIDE)
    if len(points := trend(results, width)) < 2:
        return []
    wide, merged = min(width // len(points), 8), points[0].version != points[0].last_version
    rows = [["By version", "several to a bar" * merged, "first", "last", "range"]]
    for title, values, form in _series(points):
        if known := [value for value in values if value is not None]:
            low, high = min(known), max(known)
            bars = "".join(_bar(value, min(low, 0.0), max(high, 0.0)) * wide for value in values)
            ends = ["-" if each is None else form.format(each) for each in (values[0], values[-1])]
            rows.append([f"  {title}", bars, *ends, f"{form.format(low)} to {form.format(high)}"])
    return [*rows, ["", _axis(points, wide)]]


def _series(points: Sequence[Point]) -> Iterator[_Series]:
    def column(name: str) -> list[float | None]:
        return [getattr(point, name) for point in points]

    def columns(name: str) -> dict[str, list[float | None]]:
        keys = dict.fromkeys(key for point in points for key in getattr(point, name))
        return {key: [getattr(point, name).get(key) for point in points] for key in keys}

    yield "reward", column("reward"), "{:.3g}"
    yield from (
        (f"  {one_line(name, 30)}", values, "{:.3g}") for name, values in columns("reward_parts").items()
    )
    if column("base_reward") != column("reward"):
        yield "base reward", column("base_reward"), "{:.3g}"
    yield "steps", column("steps"), "{:.1f}"
    yield "output tokens", column("output_tokens"), "{:,.0f}"
    yield "cost", column("cost"), "${:.3f}"
    if any(column("reward_cost")):
        yield "judges' cost", column("reward_cost"), "${:.3f}"
    yield "slipped", column("slips"), "{:.0%}"
    yield "flagged", column("flagged"), "{:.0%}"
    yield from ((f"  {name}", values, "{:.0%}") for name, values in columns("flags").items())
    yield "faults", column("faults"), "{:.0%}"
    yield "no signal", column("no_signal"), "{:.0%}"


def _bar(value: float | None, low: float, high: float) -> str:
    """The lowest bar is for the lowest value alone, so that the start of a rise shows."""
    if value is None:
        return _UNKNOWN
    return _BARS[0 if value == low else 1 + round((value - low) / (high - low) * (len(_BARS) - 2))]


def _axis(points: Sequence[Point], wide: int) -> str:
    """Each version that has room, under the start of its bar."""
    axis = ""
    for number, point in enumerate(points):
        if len(axis) <= number * wide:
            axis = axis.ljust(number * wide) + one_line(point.version, 20) + " "
    return axis.rstrip()
