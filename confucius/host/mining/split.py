"""Splitting a commit into its fix and its hidden tests, by the grader's own rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from confucius.host import diffs
from confucius.host.bundle.cache import digest
from confucius.host.grading import inline
from confucius.host.grading.roles import Evidence, Roles
from confucius.host.mining.folder import PassedOver
from confucius.host.store.task import Grading
from confucius.host.tasks.formats.own import Own
from confucius.host.tasks.guest.answer import squeezed
from confucius.host.testrun.syntax import File, Inline

MOST_FILES, MOST_LINES, MOST_BYTES = 100, 1000, 2_000_000
CHANGELOG = re.compile(
    r"(^|/)\.?(change(s|log|sets?)|history|news(fragments)?|release[-_ ]?notes|versions|whatsnew)"
    r"((\.(md|rst|txt|adoc))?|(\.d)?/.*\.(md|rst|txt))$",
    re.I,
)
_PROSE = re.compile(r"\.(md|rst|adoc)$", re.I)
_Tests = dict[str, tuple[Inline, str]]


@dataclass(frozen=True)
class Split:
    fix: str
    tests: str
    before: Callable[[str], str]  # a file's text, by its path

    @property
    def code(self) -> list[diffs.Change]:
        """The fix without its documentation."""
        changes = diffs.split(self.fix)
        return [
            each for each in changes if not any(_PROSE.search(p) or CHANGELOG.search(p) for p in each.paths)
        ]

    @property
    def fingerprint(self) -> str:
        """The same for a commit and its cherry-pick."""
        return digest(ascii([(each.paths, each.added, each.removed) for each in self.code]))

    def undoes(self, patch: str) -> bool:
        """Whether the fix is mostly that patch in reverse, as when it is a revert, or was itself reverted."""
        ours, theirs = (
            {
                (mark, line)
                for each in changes
                for mark, lines in zip(marks, (each.added, each.removed), strict=True)
                for line in filter(None, map(squeezed, lines))
            }
            for changes, marks in ((self.code, "+-"), (diffs.split(patch), "-+"))
        )
        same, other = (sum(len(line) for _, line in each) for each in (ours & theirs, ours ^ theirs))
        # Whoever mends a line that the patch added takes it out too. That alone tells nothing.
        return same > other and (ours <= theirs or any(mark == "+" for mark, _ in ours & theirs))

    def versions(self, change: diffs.Change) -> tuple[File, File]:
        before = self.before(change.paths[0])
        return File(change.paths[0], before), File(change.paths[-1], diffs.applied(change, before) or "")

    def changed_tests(self) -> set[str]:
        """The names of the test functions that the hidden tests add or change."""
        names = set[str]()
        for change in diffs.split(self.tests):
            old, new = ({(t.name, file.of(t.function)) for t in file.tests} for file in self.versions(change))
            names.update(name for name, _ in new - old)
        return names


def split(patch: str, before: Callable[[str], str], command: str, suite: Evidence) -> Split:
    """`suite` is what a run of `command` showed. Raises PassedOver unless the commit has both parts."""
    if len(patch) > MOST_BYTES or len(changes := diffs.split(patch)) > MOST_FILES:
        raise PassedOver("too_large", f"It changes over {MOST_FILES} files, or {MOST_BYTES // 10**6} MB.")
    if re.search(r"^(index \S+|(new|deleted) file mode) 160000$", patch, re.M):
        raise PassedOver("submodule", "It moves a submodule, which no patch can.")
    grading = Grading(Own.kind, command)
    evidence = replace(
        suite, texts={each.paths[0]: before(each.paths[0]) for each in changes if not each.new}
    )
    roles = Roles(patch, grading, evidence)
    tests = [each for each in changes if any(map(roles.is_test, each.paths))]
    rest = [each for each in changes if each not in tests]
    grading = replace(grading, test_patch=diffs.join(tests))

    def is_test_data(change: diffs.Change) -> bool:
        """The grader tells that from what the tests mention, once it knows the rest of the fix."""
        others = diffs.join(each for each in rest if each is not change)
        return Roles(change.text, replace(grading, gold_patch=others), evidence).is_test(change.paths[-1])

    parts = [
        ("", each.text) if each in tests or (tests and is_test_data(each)) else _in_two(each, before, roles)
        for each in changes
    ]
    found = Split("".join(fix for fix, _ in parts), "".join(test for _, test in parts), before)
    if not found.tests:
        raise PassedOver("no_tests", "It changes no test.")
    if not found.code:
        raise PassedOver("no_fix", "It changes only tests and documentation.")
    if (lines := sum(len(each.added) + len(each.removed) for each in found.code)) > MOST_LINES:
        raise PassedOver("too_large", f"Its fix changes {lines:,} lines, over {MOST_LINES:,}.")
    return found


def _in_two(change: diffs.Change, before: Callable[[str], str], roles: Roles) -> tuple[str, str]:
    """A source file's change, and that of the tests inside it. Doctests are documentation, and stay with the fix."""
    path = change.paths[0]
    if change.new or change.deleted or change.paths[1:] or not (path.endswith(".rs") or roles.is_run(path)):
        return change.text, ""
    old = before(path)
    new = diffs.applied(change, old) or old
    theirs, ours = (
        {key: pair for key, pair in inline.tests_of(path, text).items() if not pair[0].is_doc}
        for text in (old, new)
    )
    if {text for _, text in theirs.values()} == {text for _, text in ours.values()}:
        return change.text, ""

    def exchanged(text: str, own: _Tests, other: _Tests) -> str:
        lines = diffs.lines_of(text)
        for key, (test, _) in reversed(own.items()):
            lines[test.lines] = [other[key][1]] if key in other else []
        text = "".join([*lines, *(f"\n{test}" for key, (_, test) in other.items() if key not in own)])
        return "" if text.split() == old.split() else diffs.rewritten(change, old, text)

    return exchanged(new, ours, theirs), exchanged(old, theirs, ours)
