from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="One run, its shards, or several runs to compare.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON list, with one object a run.")
    ] = False,
) -> None:
    """Show scores, cost and failures.

    The shards of one run are joined. Several runs are compared task by task, with a paired test.

    Examples:
        confucius report runs/a
        confucius report runs/a runs/b
        confucius report runs/a-shard-* --json
    """
    import json
    from dataclasses import asdict

    from confucius.host.analysis import shards
    from confucius.host.analysis.paired import compare_all
    from confucius.host.analysis.paired_report import render_comparisons
    from confucius.host.analysis.provenance import provenance, render_provenance
    from confucius.host.analysis.report import Report, remarks_on, render
    from confucius.host.store.run import RunFolder

    reports = [Report.of(*group) for group in shards.grouped([RunFolder.open(run) for run in runs])]
    comparisons = compare_all({each.run: each.results for each in reports})
    if not as_json:
        compared = [render_comparisons(comparisons)] if comparisons else []
        print(render(reports), *compared, *map(render_provenance, reports), sep="\n\n")
        return
    rows = [
        {
            "run": each.run,
            "model": each.info.settings.get("model"),
            **asdict(each.summary),
            "signs": each.signs,
            "redone": each.redone and asdict(each.redone),
            "best": each.best and asdict(each.best),
            "comparisons": [asdict(compared) for compared in comparisons if compared.second == each.run],
            "provenance": provenance(each),
            "remarks": remarks_on(each),
        }
        for each in reports
    ]
    print(json.dumps(rows, indent=2))
