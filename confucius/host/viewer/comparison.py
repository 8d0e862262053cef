"""What the page shows of two runs together."""

from dataclasses import asdict

from confucius.events.types import Json
from confucius.host.analysis.paired import compare
from confucius.host.analysis.paired_report import finding
from confucius.host.analysis.stats import task_tallies
from confucius.host.store.run import RunInfo
from confucius.host.viewer.figures import difference_figures
from confucius.host.viewer.monitor import RunState
from confucius.host.viewer.overview import settings_of

_WORDS = {
    "better": ("B is significantly better", "good"),
    "worse": ("B is significantly worse", "bad"),
    "same": ("No significant difference", "plain"),
    "too_few": ("Too few tasks to tell", "warn"),
}


def comparison(first: RunState, second: RunState) -> Json:
    """Over the tasks that both runs graded. A task flipped if its share of resolved rollouts changed."""
    before, after = list(first.results.values()), list(second.results.values())
    one, two = task_tallies(before), task_tallies(after)
    changes = {task: two[task].rate - one[task].rate for task in sorted(one.keys() & two.keys())}
    paired = compare("A", before, "B", after)
    word, tone = _WORDS[paired.finding]
    return {
        "shared": paired.tasks,
        "unshared": len(one.keys() ^ two.keys()),
        "word": word,
        "tone": tone,
        "finding": finding(paired),
        "differences": difference_figures(paired),
        "flipped": [
            {"task": task, "change": change, "tallies": [asdict(one[task]), asdict(two[task])]}
            for task, change in changes.items()
            if change
        ],
    }


def differing_settings(first: RunInfo, second: RunInfo) -> list[tuple[str, str, str]]:
    one, two = settings_of(first), settings_of(second)
    pairs = [(key, one.get(key) or "not set", two.get(key) or "not set") for key in one | two]
    return [(key, old, new) for key, old, new in pairs if old != new]
