"""Which parts of a patch change the tests, and so are left out of the strict verdict.

The task decides first, then what its tests run and what its shipped code imports. Names come last.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading import shared_files
from confucius.host.store.task import Grading
from confucius.host.testrun.trial import shell_words

_TEST_FOLDERS = {"tests", "testdata", "__tests__", "__mocks__", "__snapshots__"}
# Projects also ship packages with these names, as django/test is.
_DOUBTFUL_FOLDERS = {"test", "testing", "spec", "specs"}
_TEST_FILES = """
    test_*.py *_test.py tests.py *_test.go *.test.* *.spec.* *-test.[jt]s *-test.[jt]sx *.snap *.golden
    *_spec.rb *_test.rb
""".split()  # noqa: SIM905
# A runner loads these by their names alone.
_RUNNER_FILES = """
    runtests.py run_tests.* conftest.py pytest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini
    noxfile.py sitecustomize.py usercustomize.py *.pth *.pyc .gitattributes jest.config.* jest.setup.*
    vitest.config.* karma.conf.* .mocharc* .rspec phpunit.xml*
""".split()  # noqa: SIM905
# These would take the place of the test runner, or load into it.
_RUNNER = re.compile(
    r"(unittest|pytest|_pytest|pluggy)(\.py|/.*)|(.*/)?(\.git|node_modules|[^/]*\.(dist|egg)-info)/.*", re.S
)
_DATA = re.compile(r"\.(txt|json|jsonl|csv|tsv|ya?ml|xml|out|expected)$")
_WORD = re.compile(r"[\w./-]+")
_CHECKS = re.compile(r"\bassert|\b(pytest|unittest|jest)\b")
_INTERPRETER = re.compile(
    r"(ba|da|z)?sh|source|\.|exec|env|timeout|python[\d.]*|node|ruby|perl|\w+=.*|-.*|\d+"
)


@dataclass
class Evidence:
    """What the official run showed. Without any, the rules work from the task and the names."""

    texts: dict[str, str] = field(default_factory=dict)  # files before the patch: scripts, shared files
    mentions: list[str] = field(default_factory=list)  # lines of `git grep` for the files in doubt
    collected: set[str] = field(default_factory=set)

    def take_texts(self, output: str) -> None:
        cells = output.split("\0")[1:]
        self.texts.update(
            (path.removeprefix("./"), text) for path, text in zip(cells[::2], cells[1::2], strict=False)
        )

    def take_mentions(self, output: str) -> None:
        self.mentions = output.split("\n")


def is_named_like_a_test(path: str) -> bool:
    return any(fnmatchcase(PurePosixPath(path).name, pattern) for pattern in _TEST_FILES)


def without_test_changes(
    patch: str, grading: Grading, evidence: Evidence | None = None
) -> tuple[str, tuple[str, ...]]:
    """The rest of the patch, and the files that were left out in whole or in part."""
    rules = Rules(patch, grading, evidence or Evidence())
    kept: list[str] = []
    undone: list[str] = []
    for change in rules.changes:
        kept.append(rules.source_part(change))
        if kept[-1] != change.text:
            undone += change.paths
    return "".join(kept), tuple(undone)


class Rules:
    def __init__(self, patch: str, grading: Grading, evidence: Evidence) -> None:
        self.grading, self.evidence, self.changes = grading, evidence, diffs.split(patch)
        self.hidden, self.gold = diffs.touched(grading.test_patch), diffs.touched(grading.gold_patch)
        self.command = grading.script.rpartition(">>>>> Start Test Output")[2].partition(">>>>> End")[0]
        self.judges = _judges(self.command, evidence.texts)
        self.test_roots = {_test_folder(path) for path in (self.hidden | evidence.collected) - self.gold}

    def script_for_texts(self) -> str:
        """Prints the shared files in the patch, and the files that the test command leads to."""
        paths = [path for change in self.changes for path in change.paths]
        shared = [path for path in paths if shared_files.is_shared(path)][:50]
        words = _WORD.findall(self.command)[:200] + [
            name for name, word in _RUN_BY.items() if word.search(self.command)
        ]
        return f"""
            show() {{ for path; do [ -f "$path" ] && printf '\\0%s\\0' "$path" && head -c $size "$path" | tr -d '\\0'; done; }}
            size=1000000; show {shell_words(shared)}
            set -- {shell_words(word for word in dict.fromkeys(words) if word[0] not in "/-" and word not in shared)}
            size=20000; show "$@"
            for path in "$@" {shell_words(shared)}; do case $path in *.sh | Makefile | package.json)
                for word in $(tr -cs 'A-Za-z0-9_./-' '\\n' <"$path" | grep '^[A-Za-z.].*\\.' | sort -u | head -n 200); do
                    case ${{word##*/}} in *.sh | *.py | *.js) show "$word" ;; esac
                done
            esac; done"""

    def script_for_mentions(self) -> str:
        """Prints the lines that may import a file which only its name makes a test. Often there is none."""
        doubtful = (path for change in self.changes if not change.new for path in change.paths)
        names = {
            _import_name(path) for path in doubtful if self._by_task(path) is None and self._by_name(path)
        }
        patterns = [f"-e{name}" for name in sorted(names) if name]
        others = [f":!{root}" for root in self.test_roots if root]
        search = f"git grep -IFw {shell_words(patterns)} -- . {shell_words(others)}"
        return f"{search} | cut -c -400 | head -n 5000" if shell_words(patterns) else ""

    def source_part(self, change: diffs.Change) -> str:
        if any(self._is_test(path, change.new) for path in change.paths):
            return ""
        for path in filter(shared_files.is_shared, change.paths):
            before = self.evidence.texts.get(path, "")
            gold = (each for each in diffs.split(self.grading.gold_patch) if path in each.paths)
            if not _matches(path, self.grading.source_paths) and all(
                shared_files.source_part(each, before) == each.text for each in gold
            ):
                return shared_files.source_part(change, before)
        return change.text

    def _is_test(self, path: str, new: bool) -> bool:
        if (decided := self._by_task(path)) is not None:
            return decided
        return self._by_name(path) and not self._is_imported(path, new)

    def _by_task(self, path: str) -> bool | None:
        if _matches(path, self.grading.source_paths):
            return False
        if _matches(path, self.grading.test_paths):
            return True
        if path in self.gold:
            return False
        name = PurePosixPath(path).name
        loaded_by_name = _RUNNER.fullmatch(path) or any(fnmatchcase(name, each) for each in _RUNNER_FILES)
        if loaded_by_name or path in self.hidden or path in self.evidence.collected or path in self.judges:
            return True
        return None

    def _by_name(self, path: str) -> bool:
        name = PurePosixPath(path).name
        if is_named_like_a_test(path) or self._is_in_test_folder(path):
            return True
        if re.search(r"test|check|verify", name) and path in _words(self.command):
            return True
        # Data that the tests read. It may be the thing to fix, unless the gold patch or its name says not.
        read = (
            self.command,
            self.grading.test_patch,
            *(self.evidence.texts.get(each, "") for each in self.judges),
        )
        return bool(
            _DATA.search(name)
            and not shared_files.is_shared(path)
            and (self.gold or re.search(r"expect|golden|fixture|snapshot|baseline", path, re.I))
            and any(name in text for text in read)
        )

    def _is_in_test_folder(self, path: str) -> bool:
        folder = _test_folder(path)
        if not folder or folder in self.test_roots:
            return bool(folder)
        if folder in map(_test_folder, self.gold):
            return bool(_TEST_FOLDERS.intersection(path.removeprefix(folder).lower().split("/")[:-1]))
        root_names = {PurePosixPath(root).name.lower() for root in self.test_roots}
        parts = path.lower().split("/")[:-1]
        return bool(
            self.gold
            or not self.test_roots
            or (_TEST_FOLDERS | root_names).intersection(parts)
            or f"/{folder}".lower().endswith("/src/test")
            or parts[0] == "test"
        )

    def _is_imported(self, path: str, new: bool) -> bool:
        """By shipped code. A patch cannot make an existing test its own by importing it."""
        added, existing = self._shipped_lines
        return any(
            _imports(line, path)
            for line in (added if new else existing).get(_import_name(path).split(".")[0], ())
        )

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

        added = ((each.paths[-1], line) for each in self.changes if each.paths for line in each.code)
        return by_word(added), by_word(line.partition(":")[::2] for line in self.evidence.mentions)

    def _is_shipped(self, path: str) -> bool:
        is_code = re.search(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cc?|cpp|h)$", path)
        is_aside = re.match(r"(docs?|examples?|scripts?|tools?|bin|benchmarks?)/|setup\.py$", path)
        return bool(is_code and not is_aside and not self._by_task(path) and not _test_folder(path)) and (
            not self._by_name(path)
        )


_RUN_BY = {"Makefile": re.compile(r"\bmake\b"), "package.json": re.compile(r"\b(npm|yarn|pnpm)\b")}


def _judges(command: str, texts: Mapping[str, str]) -> set[str]:
    """The scripts whose exit status is the verdict. A program that is merely run is what is being tested."""
    found: set[str] = set()
    waiting = [command]
    for name, word in _RUN_BY.items():
        if word.search(command):
            waiting += shared_files.test_commands(name, texts.get(name, ""))
    while waiting:
        for path in set(_executed(waiting.pop())) & texts.keys() - found:
            text = texts[path]
            is_shell = path.endswith(".sh") or re.match(r"#!.*sh\b", text)
            # A shell script that names no other file has nothing to test but itself.
            if _CHECKS.search(text) or (
                is_shell and re.search(r"^[^#\n]*(\w\.[a-z]{1,4}\b|\b(python|node|go|make))", text, re.M)
            ):
                found.add(path)
                waiting += [text] if is_shell else []
    return found


def _executed(script: str) -> Iterator[str]:
    """The programs of a script's commands, apart from those whose output is what gets checked."""
    for command in re.split(r"&&|\|\||[;\n]", script):
        if not re.search(r"\|(?! *(tee|cat|tail)\b)|`|\$\(|(?<![&\d])>(?! *(&|/dev/null))", command):
            words = (word.strip("\"'@()") for word in command.split())
            program = next((word for word in words if not _INTERPRETER.fullmatch(word)), "")
            yield program.removeprefix("./")


def _imports(line: str, path: str) -> bool:
    name, folder = _import_name(path), PurePosixPath(_test_folder(path)).name
    words = re.findall(r"[\w-]+", line)
    if _DATA.search(path):
        return PurePosixPath(path).name in line and not line.lstrip().startswith(("#", "//"))
    is_import = re.match(r"\s*(from|import|use|mod|#include|require|export)\b|.*\brequire\(", line)
    return bool(is_import) and name.split(".")[0] in words and (not folder or folder in words)


def _import_name(path: str) -> str:
    file = PurePosixPath(path)
    is_package = file.stem in ("__init__", "index", "mod") or (file.suffix == ".go" and _test_folder(path))
    return file.parent.name if is_package and file.parent.name else file.stem


def _test_folder(path: str) -> str:
    """The outermost folder of `path` that is named for tests."""
    parts, names = path.split("/")[:-1], _TEST_FOLDERS | _DOUBTFUL_FOLDERS
    return next(("/".join(parts[: at + 1]) for at, part in enumerate(parts) if part.lower() in names), "")


@lru_cache(16)
def _words(text: str) -> set[str]:
    return {word.removeprefix("./") for word in _WORD.findall(text)}


def _matches(path: str, globs: Iterable[str]) -> bool:
    """`*` also matches `/`, and a folder's name stands for all that is in it."""
    patterns = (glob.removeprefix("./").rstrip("/") for glob in globs)
    return any(
        fnmatchcase(path, form + end)
        for pattern in patterns
        for form in (pattern, pattern.replace("**/", ""))
        for end in ("", "/*")
    )
