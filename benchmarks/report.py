"""What a report on a long training run costs, beside parsing its logs, and what a refresh costs."""

import tempfile
from collections import deque
from itertools import count
from pathlib import Path

from benchmarks.figures import Row, medians, seconds
from confucius.events.log import read_events
from confucius.host.analysis.error_lines import pattern_of
from confucius.host.analysis.reader import RunReader
from confucius.host.analysis.report import Report, render
from tests.support.runs import confucius
from tests.support.training_run import add_version, write_training_run


def measure(versions=20, each=100, repeats=5):
    with tempfile.TemporaryDirectory() as folder:
        run = write_training_run(Path(folder, "run"), versions, each)

        def parse():
            for log in run.path.glob("rollouts/*/events.jsonl"):
                deque(read_events(log), maxlen=0)

        def report():
            pattern_of.cache_clear()
            assert confucius("report", run.path).returncode == 0

        whole, parsing = medians(repeats, lambda: seconds(report), lambda: seconds(parse))
        readers, later = [RunReader(run)], count(versions + 1)

        def refresh():
            add_version(run, next(later), each)
            return seconds(lambda: render([Report.read(readers)]))

        with run.lock():  # as a pool holds it
            refreshing, afresh = medians(repeats, refresh, lambda: seconds(report))
    return [
        Row(f"The report on {versions * each:,} rollouts", whole, "s", "parsing their logs", parsing),
        Row(f"A live report's refresh after {each} more", refreshing, "s", "a new report", afresh),
    ]
