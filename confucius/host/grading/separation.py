"""Leaving a patch's changes to tests out of the strict verdict, down to the hunk."""

import re
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading import inline, shared_files
from confucius.host.grading.renames import Renames
from confucius.host.grading.roles import Roles
from confucius.host.threads import cached_property


def without_test_changes(roles: Roles) -> tuple[str, tuple[str, ...]]:
    """The rest of the patch, and the files that were left out in whole or in part."""
    kept = list(map(_Separation(roles, Renames()).source_part, roles.changes))
    if "".join(kept) != diffs.join(roles.changes) and (renames := Renames.of("".join(kept))).new:
        kept = list(map(_Separation(roles, renames).source_part, roles.changes))
    undone = (change.paths for change, text in zip(roles.changes, kept, strict=True) if text != change.text)
    return "".join(kept), tuple(path for paths in undone for path in paths)


class _Separation:
    def __init__(self, roles: Roles, renames: Renames) -> None:
        self.roles, self.renames = roles, renames
        new = [each for each in roles.changes if each.new and each.paths]
        self.new_source = [each for each in new if not roles.is_test(each.paths[0])]
        self.new_tests = {PurePosixPath(each.paths[0]).stem for each in new if roles.is_test(each.paths[0])}

    def source_part(self, change: diffs.Change) -> str:
        roles, path = self.roles, "".join(change.paths[-1:])
        before = "" if change.new else roles.evidence.texts.get("".join(change.paths[:1]), "")
        if any(map(roles.is_test, change.paths)):
            after = diffs.applied(change, before) if before and change.paths == (path,) else None
            text = self.renames.kept(before, after) if after and path not in roles.hidden else before
            return "" if text == before else diffs.rewritten(change, before, text)
        if change.deleted or roles.is_declared_source(path):
            return change.text
        if any(map(shared_files.is_shared, change.paths)):
            return self._of_a_shared_file(change, before)
        original = self._inherited.get(path, before)
        if not original or not self._guards_inline_tests(path, original):
            return change.text
        if (after := diffs.applied(change, before)) is None:  # so its parts cannot be told apart
            return "" if inline.tests_of(path, original) else change.text
        # Tests that moved to a file which only this one's tests bring in would no longer run.
        declared = "".join(text for _, text in inline.tests_of(path, after).values())
        declared_names = re.findall(r"(?:\bmod |[\"/])(\w+)(?:;|\.rs\")", declared)
        others = (each for each in self.new_source if each is not change)
        elsewhere = [
            "\n".join(each.added)
            for each in others
            if PurePosixPath(each.paths[0]).stem not in declared_names
        ]
        text = inline.with_tests_of(path, after, original, self.renames.kept, elsewhere)
        return change.text if text == after else diffs.rewritten(change, before, text)

    def _of_a_shared_file(self, change: diffs.Change, before: str) -> str:
        """The gold patch shows whether the fix lies in the keys about tests."""
        gold = self.roles.grading.gold_patch
        for each in diffs.split(gold):
            if (
                each.paths == change.paths
                and shared_files.source_part(each, before, Renames.of(gold)) != each.text
            ):
                return change.text
        return shared_files.source_part(change, before, self.renames, self.new_tests)

    def _guards_inline_tests(self, path: str, text: str) -> bool:
        """Unless they are not run, or the gold patch itself has to change what they say."""
        if path.endswith(".py") and not self.roles.is_run(path):
            return False
        for gold in diffs.split(self.roles.grading.gold_patch):
            if path in gold.paths and path not in self.roles.hidden:
                lost = inline.lines_run(path, text) - inline.lines_run(
                    path, diffs.applied(gold, text) or text
                )
                return not any(not re.match(r"use |#\[|//(?![/!])", line) for line in lost)
        return True

    @cached_property
    def _inherited(self) -> dict[str, str]:
        """The text of each deleted file that has tests in it, by the path of the new file that is most like it."""
        heirs = {}
        for change in self.roles.changes:
            path = "".join(change.paths[:1])
            text = self.roles.evidence.texts.get(path, "") if change.deleted else ""
            kin = [each for each in self.new_source if each.paths[0].endswith(PurePosixPath(path).suffix)]
            if text and kin and not self.roles.is_test(path) and inline.tests_of(path, text):
                heirs[max(kin, key=lambda each: len(set(each.added) & set(change.removed))).paths[0]] = text
        return heirs
