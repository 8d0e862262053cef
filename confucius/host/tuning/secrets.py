"""What the tuner must not read, and what a candidate must not repeat."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.tuning.phrases import Finder, Phrase, phrases_of

# A line with fewer letters, such as `return result`, is found in any code.
_TELLING = 12
# A wrong rejection costs a round, so it takes more.
_COPIED = 32
_TEST_NAME = re.compile(r"\b[Tt]est(?:_|[A-Z])\w+")
_LARGEST_FILE = 1 << 20


def withheld(tasks: Sequence[Task], training: Collection[str]) -> Finder:
    """Every task's fix and hidden tests, and the statements and ids of those that are not for training.

    A trace can show them, since one task's repository may hold the work of another.
    """
    phrases, shown, unseen = set[Phrase](), set[Phrase](), set[Phrase]()
    for task in tasks:
        for step in task.at_steps():
            phrases |= _answers(step.grading)
            said = phrases_of([*step.prompt.splitlines(), task.id], _TELLING)
            (shown if task.id in training else unseen).update(said)
    return Finder((phrases | unseen) - shown)


def particular(texts: Mapping[str, Iterable[str]]) -> Finder:
    """Given each task's lines, the wording that fewer than half of the tasks have."""
    counts = Counter(phrase for lines in texts.values() for phrase in phrases_of(lines, _COPIED))
    return Finder({phrase for phrase, count in counts.items() if 2 * count < len(texts)})


def _answers(grading: Grading) -> set[Phrase]:
    changes = [*diffs.split(grading.gold_patch), *diffs.split(grading.test_patch)]
    added = [*(line for change in changes for line in change.added), *_lines_in_folder(grading)]
    moved = [line for change in changes for line in change.removed]
    tests = [*grading.fail_to_pass, *(each.rpartition("::")[2] for each in grading.fail_to_pass)]
    new_files = [change.paths[-1] for change in diffs.split(grading.test_patch) if change.new]
    names = {(name.lower(),) for name in _TEST_NAME.findall("\n".join([*added, *tests, *new_files]))}
    return names | phrases_of(tests, _TELLING) | (phrases_of(added, _TELLING) - phrases_of(moved, _TELLING))


def _lines_in_folder(grading: Grading) -> Iterator[str]:
    """A Harbor task keeps its tests and its solution as files."""
    for pattern in (*grading.tests, "solution", "steps/*/solution") if grading.folder else ():
        for file in Path(grading.folder).glob(f"{pattern}/**/*"):
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                yield from file.read_text(errors="replace").splitlines()
