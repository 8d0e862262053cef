from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from confucius.host.analysis.report import Report

# Seconds between two looks at a run that is followed.
INTERVAL = 2.0


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="One run, its shards, or several runs to compare.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON list, with one object a run.")
    ] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Report again as results come in, until the runs end.")
    ] = False,
) -> None:
    """Show scores, cost and failures.

    The shards of one run are joined. Several runs are compared task by task, with a paired test. A training
    run is charted by the version of its weights.

    Examples:
        confucius report runs/a
        confucius report runs/a runs/b
        confucius report runs/a-shard-* --json
        confucius report runs/training --live
    """
    import sys
    import time

    from confucius.host.analysis import shards
    from confucius.host.analysis.reader import RunReader
    from confucius.host.analysis.report import Report
    from confucius.host.store.run import RunFolder

    folders = [RunFolder.open(run) for run in runs]
    groups, shown = [list(map(RunReader, group)) for group in shards.grouped(folders)], ""
    while True:
        # Asked first: once the launchers are gone, all that is read after is final.
        goes_on = live and any(run.launcher_alive for run in folders)
        reports = list(map(Report.read, groups))
        text = _as_json(reports, None if live else 2) if as_json else _as_text(reports, goes_on)
        if text != shown:
            clear = "\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n" * bool(shown)
            print(clear * (live and not as_json) + (shown := text), flush=True)
        if not goes_on:
            return
        time.sleep(INTERVAL)


def _as_text(reports: list["Report"], goes_on: bool) -> str:
    from confucius.host.analysis.paired import compare_all
    from confucius.host.analysis.paired_report import render_comparisons
    from confucius.host.analysis.provenance import render_provenance
    from confucius.host.analysis.report import render

    comparisons = compare_all({each.run: each.results for each in reports})
    compared = [render_comparisons(comparisons)] if comparisons else []
    return "\n\n".join([render(reports), *compared, *map(render_provenance, () if goes_on else reports)])


def _as_json(reports: list["Report"], indent: int | None) -> str:
    import json
    from dataclasses import asdict

    from confucius.host.analysis.paired import compare_all
    from confucius.host.analysis.provenance import provenance

    comparisons = compare_all({each.run: each.results for each in reports})
    rows = [
        {
            **each.to_json(),
            "comparisons": [asdict(compared) for compared in comparisons if compared.second == each.run],
            "provenance": provenance(each),
        }
        for each in reports
    ]
    return json.dumps(rows, indent=indent)
