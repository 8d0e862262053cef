"""Which files are tests, and which are source.

A file is a test because the task says so, a runner takes it, its syntax defines tests, or only
tests load it. A name tells where to look, and alone decides nothing.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading import inline, shared_files, suite
from confucius.host.grading.runs import Look
from confucius.host.store.task import Grading
from confucius.host.testrun import expectations, hook
from confucius.host.testrun.syntax import File
from confucius.host.testrun.trial import printed, shell_words
from confucius.host.threads import cached_property

_USUAL = "tests|testdata|__tests__|__mocks__|__snapshots__"
_USUAL_FOLDER = re.compile(rf"(^|/)({_USUAL}|src/test)$|^(test|t)$", re.I)
# Projects also ship packages with the other names, as django/test is. One counts if the task's tests are in it.
_FOLDER_NAME = re.compile(f"{_USUAL}|test|testing|specs?|t|qa|checks|e2e", re.I)
# A runner loads these by their names alone.
_RUNNER_FILES = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini noxfile.py sitecustomize.py
    usercustomize.py *.pth .gitattributes jest.config.* jest.setup.* vitest.config.* karma.conf.* .mocharc*
    .rspec phpunit.xml* *_test.go *.snap
""".split()  # noqa: SIM905
_NOT_THE_PROJECT = re.compile(r"(.*/)?(\.git|[^/]*\.(dist|egg)-info)/.*", re.S)
_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cc?|cpp|h|hpp|sh|bash|p[lm]|lua)$")
_DATA = re.compile(
    r"\.(txt|json|jsonl|csv|tsv|ya?ml|xml|in|out|expected|exp|golden|ok|ref|std(out|err)|dat)$"
)
_EXPECTED = re.compile(r"expect|golden|fixture|snapshot|baseline|cases", re.I)
_HELPER = re.compile(r"assert\w*|harness|helpers?|minunit|check|tap", re.I)


@dataclass
class Evidence:
    """What the runs showed. Without any, the rules work from the task and the patch."""

    tests: Mapping[str, str] = field(default_factory=dict)  # what the reference read, in case it held tests
    collected: set[str] = field(default_factory=set)
    texts: dict[str, str] = field(default_factory=dict)  # the patch's files, before it
    mentions: list[str] = field(default_factory=list)  # lines of `git grep` for the files in doubt

    def take_texts(self, output: str) -> None:
        self.texts.update(hook.texts(output))

    def take_mentions(self, output: str) -> None:
        self.mentions = output.split("\n")


class Roles:
    def __init__(self, patch: str, grading: Grading, evidence: Evidence | None = None) -> None:
        self.grading, self.evidence, self.changes = grading, evidence or Evidence(), diffs.split(patch)
        self.hidden, self.gold = diffs.touched(grading.test_patch), diffs.touched(grading.gold_patch)
        self.command = suite.command_of(grading)
        self.judges = suite.judges(self.command, self.evidence.tests)
        self._changes = {path: change for change in self.changes for path in change.paths}

    def looks(self) -> list[Look]:
        """Scripts that gather the evidence before the patch is applied, and what takes the output of each."""
        old = [change.paths[0] for change in self.changes if change.paths and not change.new]
        looks: list[Look] = [(f"{printed(old) or 'true'} | {hook.SHOW}", self.evidence.take_texts)]
        doubtful = (path for path in old if self._by_task(path) is None and self._may_serve_tests(path))
        if patterns := shell_words(sorted({f"-e{import_name(path)}" for path in doubtful})):
            others = shell_words(f":!{root}" for root in self._roots)
            search = f"git grep -IFw {patterns} -- . {others} | cut -c -400 | head -n 5000"
            looks.append((search, self.evidence.take_mentions))
        return looks

    def is_test(self, path: str) -> bool:
        """As a whole."""
        if (decided := self._by_task(path)) is not None:
            return decided
        return self._serves_tests(path) and not self._is_imported(path)

    def is_declared_source(self, path: str) -> bool:
        return _matches(path, self.grading.source_paths)

    def is_run(self, path: str) -> bool:
        """Whether the tests that a source file may hold are."""
        return path in self.evidence.collected or path in self.judges or "doctest" in self.command

    def _by_task(self, path: str) -> bool | None:
        if self.is_declared_source(path):
            return False
        if _matches(path, self.grading.test_paths):
            return True
        if path in self.gold or inline.holds_hidden_tests(path, self.grading):
            return False
        name = PurePosixPath(path).name
        is_the_runners = _NOT_THE_PROJECT.fullmatch(path) or any(
            fnmatchcase(name, each) for each in _RUNNER_FILES
        )
        if is_the_runners or path in self.hidden:
            return True
        if path in self.evidence.collected or path in self.judges:
            is_mixed = not suite.is_named_like_a_test(path) and not self._is_in_test_folder(path)
            return not (is_mixed and File(path, self._text(path)).inline_tests)
        return None

    def _may_serve_tests(self, path: str) -> bool:
        return self._is_in_test_folder(path) or self._is_test_data(path) or self._looks_like_a_test(path)

    def _serves_tests(self, path: str) -> bool:
        if self._is_in_test_folder(path) or self._is_test_data(path):
            return True
        if not self._looks_like_a_test(path):
            return False
        text = self._text(path)
        is_started = suite.is_named_like_a_test(path) and PurePosixPath(path).name in self._commands
        return is_started or expectations.asserts(text) or bool(File(path, text).tests)

    def _looks_like_a_test(self, path: str) -> bool:
        return suite.is_named_like_a_test(path) or self._is_a_helper(path) or self._uses_a_helper(path)

    def _uses_a_helper(self, path: str) -> bool:
        """A C program that lies beside the tests, and includes their assertions."""
        folder, text = PurePosixPath(path).parent, self._text(path)
        if "main(" not in text or all(PurePosixPath(each).parent != folder for each in self._known_tests):
            return False
        included = re.findall(r'#\s*include\s*["<](?:[^">]*/)?([^">]+)', text)
        return any(
            PurePosixPath(each).name in included and self._is_a_helper(each) for each in self.evidence.tests
        )

    def _is_a_helper(self, path: str) -> bool:
        """A file that the tests load, and that makes their assertions for them."""
        stem, text = PurePosixPath(path).stem, self.evidence.tests.get(path, "")
        if not _CODE.search(path) or not (expectations.compares(text) or (text and _HELPER.fullmatch(stem))):
            return False
        is_loaded = re.search(rf"[\"'/ .:]{re.escape(stem)}\b[.\"' ;\n]", self._tests_text)
        return bool(is_loaded) and not File(path, text).inline_tests

    def _is_test_data(self, path: str) -> bool:
        """Data that the tests read. It may be the thing to fix, unless the gold patch or its name says not."""
        file = PurePosixPath(path)
        if not file.name or _CODE.search(path) or shared_files.is_shared(path):
            return False
        if self._is_among_cases(path):
            return True
        if file.name in self._tests_text:
            return bool(_EXPECTED.search(path) or (self.gold and _DATA.search(path)))
        # They may take all the files of a folder, or of one ending.
        groups = [each for each in (*file.parts[:-1], file.suffix) if _EXPECTED.search(each)]
        return bool(self.gold) and any(each in self._tests_text for each in groups)

    def _is_among_cases(self, path: str) -> bool:
        """In a folder that a script of the tests goes through, and in which the gold patch changes nothing."""
        return bool(self.gold) and any(
            f"/{folder}" in f"/{path}" and not any(f"/{folder}" in f"/{each}" for each in self.gold)
            for folder in self._folders_of_cases
        )

    @cached_property
    def _folders_of_cases(self) -> set[str]:
        scripts = "\n".join([self._commands, *(self.evidence.tests[path] for path in self.judges)])
        return set(re.findall(r"\bfor \w+ in [^\s*]*?(?:\./)?((?<![$\w{])\w[\w/-]*/)\*", scripts))

    @cached_property
    def _known_tests(self) -> set[str]:
        read = self.evidence.tests
        by_syntax = (
            path for path in read if suite.is_named_like_a_test(path) and expectations.asserts(read[path])
        )
        return {*self.hidden, *self.evidence.collected, *self.judges, *by_syntax} - self.gold

    @cached_property
    def _commands(self) -> str:
        return "\n".join([self.command, *suite.recipes(self.command, self.evidence.tests)])

    @cached_property
    def _tests_text(self) -> str:
        """The tests, and the commands that start them."""
        read = self.evidence.tests
        texts = [self._commands, self.grading.test_patch]
        return "\n".join(texts + [read.get(path, "") for path in sorted(self._known_tests)])

    @cached_property
    def _roots(self) -> set[str]:
        """The folders that are named for tests, and hold some."""
        words = (word.removeprefix("./").rstrip("/") + "/" for word in re.findall(r"[\w./-]+", self.command))
        named = [word for word in words if any(path.startswith(word) for path in self.evidence.tests)]
        return {folders[-1] for path in (*self._known_tests, *named) if (folders := _test_folders(path))}

    def _is_in_test_folder(self, path: str) -> bool:
        shipped = {folder for each in self.gold for folder in _test_folders(each)}
        return any(
            folder in self._roots or (_USUAL_FOLDER.search(folder) and folder not in shipped)
            for folder in _test_folders(path)
        )

    def _text(self, path: str) -> str:
        """Before the patch, unless it is new."""
        change = self._changes.get(path)
        known = self.evidence.texts.get(path, self.evidence.tests.get(path))
        return "\n".join(change.added) if change and (change.new or known is None) else known or ""

    def _is_imported(self, path: str) -> bool:
        """By shipped code. A patch cannot make an existing test its own by importing it."""
        added, existing = self._shipped_lines
        lines = added if path in self._changes and self._changes[path].new else existing
        return any(_imports(line, path) for line in lines.get(import_name(path).split(".")[0], ()))

    @cached_property
    def _shipped_lines(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The lines that the patch adds to shipped code, and those found there before it, by each of their words."""
        is_shipped = cache(self._is_shipped)

        def by_word(lines: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
            index: dict[str, list[str]] = {}
            for line in islice((line[:400] for path, line in lines if is_shipped(path)), 50_000):
                for word in set(re.findall(r"[\w-]+", line)):
                    if len(found := index.setdefault(word, [])) < 500:
                        found.append(line)
            return index

        added = ((each.paths[-1], line) for each in self.changes if each.paths for line in each.added)
        return by_word(added), by_word(line.partition(":")[::2] for line in self.evidence.mentions)

    def _is_shipped(self, path: str) -> bool:
        is_aside = re.match(r"(docs?|examples?|scripts?|tools?|benchmarks?)/|setup\.py$", path)
        return bool(_CODE.search(path) and not is_aside and not self._by_task(path)) and (
            path in self.gold or not self._may_serve_tests(path)
        )


def _imports(line: str, path: str) -> bool:
    name, folder = import_name(path), "".join(PurePosixPath(each).name for each in _test_folders(path)[:1])
    words = re.findall(r"[\w-]+", line)
    if re.match(r"\s*(#(?!\s*include)|//|\*)", line):
        return False
    if not _CODE.search(path):
        return PurePosixPath(path).name in line
    is_import = re.match(
        r"\s*(from|import|use|(pub )?mod|#\s*include|require|export|source|\.)[ (]|.*\b(require|import)\(",
        line,
    )
    is_used = is_import or path.endswith((".java", ".kt"))  # a package's classes need no import
    return bool(is_used) and name.split(".")[0] in words and (not folder or folder in words)


def import_name(path: str) -> str:
    file = PurePosixPath(path)
    is_package = file.stem in ("__init__", "index", "mod") or (file.suffix == ".go" and _test_folders(path))
    return file.parent.name if is_package and file.parent.name else file.stem


def _test_folders(path: str) -> list[str]:
    """The folders of `path` that are named for tests, outermost first."""
    parts = path.split("/")[:-1]
    return ["/".join(parts[: at + 1]) for at, part in enumerate(parts) if _FOLDER_NAME.fullmatch(part)]


def _matches(path: str, globs: Iterable[str]) -> bool:
    """`*` also matches `/`, and a folder's name stands for all that is in it."""
    patterns = (glob.removeprefix("./").rstrip("/") for glob in globs)
    return any(
        fnmatchcase(path, form + end)
        for pattern in patterns
        for form in (pattern, pattern.replace("**/", ""))
        for end in ("", "/*")
    )
