"""What the tuner must not read, and what a candidate must not repeat."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.tuning.phrases import Finder, phrases_of

# Letters. A line with fewer may be an idiom, such as `import unittest`.
_COPIED = 32
_TEST_NAME = re.compile(r"\b(?!TestCase\b)[Tt]est[_A-Z]\w+")
_LARGEST_FILE = 1 << 20


def withheld(tasks: Sequence[Task], training: Collection[str]) -> Finder:
    """Every task's fix and hidden tests, and the statements and ids of those that are not for training.

    A trace can show them, since one task's repository may hold the work of another.
    """
    counts, names, shown = Counter[str](), set[str](), set[str]()
    for task in tasks:
        own, steps = set[str](), task.at_steps()
        said = phrases_of([task.id, *(line for step in steps for line in step.prompt.splitlines())])
        (shown if task.id in training else own).update(said)
        for step in steps:
            own |= _answers(step.grading)
            names |= _test_names(step.grading)
        counts.update(own)
    telling = {each for each, count in counts.items() if count == 1 or len(each) >= _COPIED}
    return Finder(telling - shown, names)


def particular(texts: Mapping[str, Iterable[str]]) -> Finder:
    """Given each task's lines, the wording that fewer than half of the tasks have."""
    counts = Counter(phrase for lines in texts.values() for phrase in phrases_of(lines, _COPIED))
    return Finder({phrase for phrase, count in counts.items() if 2 * count < len(texts)})


def _answers(grading: Grading) -> set[str]:
    changes = [*diffs.split(grading.gold_patch), *diffs.split(grading.test_patch)]
    added = [*(line for change in changes for line in change.added), *_lines_in_folder(grading)]
    moved = [line for change in changes for line in change.removed]
    return phrases_of([*added, *_tests_to_fix(grading)]) - phrases_of(moved)


def _test_names(grading: Grading) -> set[str]:
    texts = [*_tests_to_fix(grading), *_lines_in_folder(grading)]
    for change in diffs.split(grading.test_patch):
        texts += [*change.added, *(change.paths if change.new else ())]
    return {name.lower() for name in _TEST_NAME.findall("\n".join(texts))}


def _tests_to_fix(grading: Grading) -> list[str]:
    """Without their files, which the repository may have had all along."""
    return [name.rpartition("::")[2] for name in grading.fail_to_pass]


def _lines_in_folder(grading: Grading) -> Iterator[str]:
    """A Harbor task keeps its tests and its solution as files."""
    for pattern in (*grading.tests, "solution", "steps/*/solution") if grading.folder else ():
        for file in Path(grading.folder).glob(f"{pattern}/**/*"):
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                yield from file.read_text(errors="replace").splitlines()
