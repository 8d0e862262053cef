"""Tests that live in a source file, such as Rust's and doctests. They are put back by their syntax."""

import re
import textwrap
from collections.abc import Callable, Collection

from confucius.host import diffs
from confucius.host.grading.suite import is_named_like_a_test
from confucius.host.store.task import Grading
from confucius.host.testrun.syntax import File, Inline

# Given a test's old text and the patch's version of it, the text to keep.
Keep = Callable[[str, str], str]


def tests_of(path: str, text: str) -> dict[str, tuple[Inline, str]]:
    lines = diffs.lines_of(text)
    return {each.key: (each, "".join(lines[each.lines])) for each in File(path, text).inline_tests}


def lines_run(path: str, text: str) -> set[str]:
    return {line for pair in tests_of(path, text).values() for line in _examples(*pair)}


def with_tests_of(
    path: str, text: str, original: str, keep: Keep = lambda old, _: old, moved: Collection[str] = ()
) -> str:
    """`text` with the tests that `original` has. `moved` is the texts of new files, where a test may have gone."""
    lines, theirs = diffs.lines_of(text), tests_of(path, original)
    for key, (mine, new) in reversed(tests_of(path, text).items()):
        if key not in theirs:
            lines[mine.lines] = lines[mine.lines] if mine.is_doc else []
        elif _examples(*(pair := theirs.pop(key))) != _examples(mine, new):
            old = pair[1]
            lines[mine.lines] = [_indented(keep(old, new), new) if mine.is_doc else keep(old, new)]
    result = "".join(lines)
    for number, (test, old) in enumerate(theirs.values()):
        if not any(_is_in(_examples(test, old), each, keep) for each in moved):
            result += "\n" + (_orphan(path, old, number) if test.is_doc else old)
    return result


def holds_hidden_tests(path: str, grading: Grading) -> bool:
    """Whether the hidden tests are added to this file, and it is source all the same."""
    hidden = _hidden_change(path, grading)
    if not hidden or hidden.new or hidden.deleted:
        return False
    is_inline = path.endswith(".rs") or (
        path.endswith(".py") and any(">>> " in line for line in hidden.added)
    )
    is_a_test = is_named_like_a_test(path) or re.search(r"(^|/)tests?/", path)
    return path in diffs.touched(grading.gold_patch) or (is_inline and not is_a_test)


def with_hidden_tests(change: diffs.Change, before: str, grading: Grading) -> str | None:
    """The file with both the change and the hidden tests, or None if either does not fit it."""
    path, hidden = change.paths[0], _hidden_change(change.paths[0], grading)
    ours, theirs = diffs.applied(change, before), hidden and diffs.applied(hidden, before)
    if not ours or not theirs:
        return None
    if _code(path, theirs) == _code(path, before):
        return with_tests_of(path, ours, theirs)
    return diffs.merged(before, with_tests_of(path, ours, before), theirs)


def _hidden_change(path: str, grading: Grading) -> diffs.Change | None:
    return next((each for each in diffs.split(grading.test_patch) if each.paths == (path,)), None)


def _code(path: str, text: str) -> list[str]:
    for _, test in tests_of(path, text).values():
        text = text.replace(test, "", 1)
    return text.split()


def _examples(test: Inline, text: str) -> list[str]:
    """The lines that are run. A doc comment's prose is not among them."""
    if test.is_doc:
        text = "\n".join(re.findall(r"```.*?```|>>> .*?(?=\n\s*\n|\"{3}|'{3}|\Z)", text, re.S))
    return [line.strip() for line in text.split("\n") if line.strip()]


def _is_in(lines: list[str], text: str, keep: Keep) -> bool:
    """Apart from those that only open or close the tests, or import for them."""
    there = [line.strip() for line in text.split("\n")]
    wanted = (line for line in lines if not re.match(r"(mod|use) |#\[cfg|\}", line))
    is_there = all(line in there or any(keep(line, each) == each for each in there) for line in wanted)
    return is_there and not re.search(r"#\[(ignore|should_panic)|SKIP", text.replace("\n".join(lines), ""))


def _indented(text: str, like: str) -> str:
    return textwrap.indent(textwrap.dedent(text), like[: len(like) - len(like.lstrip())])


def _orphan(path: str, doc: str, number: int) -> str:
    """Something for a doc comment to belong to."""
    if path.endswith(".rs"):
        return f"{doc.replace('//!', '///')}#[allow(dead_code)]\nstruct Examples{number};\n"
    return f"def _examples_{number}():\n{_indented(doc, '    x')}"
