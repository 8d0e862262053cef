"""Finding a task's tests in its container, and the scripts whose exit status is its verdict."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from confucius.host import diffs
from confucius.host.grading import shared_files
from confucius.host.store.task import Grading, Task
from confucius.host.tasks.formats import format_of
from confucius.host.testrun import expectations, lent_git
from confucius.host.testrun.syntax import File
from confucius.host.testrun.trial import END, START, printed, shell_words

_GIT = f"{lent_git.FOLDER}/git -c safe.directory='*' -c core.quotePath=false"
_RUN_BY = {
    **dict.fromkeys(("GNUmakefile", "makefile", "Makefile"), re.compile(r"\bmake\b|\$\(MAKE\)")),
    "package.json": re.compile(r"\b(npm|yarn|pnpm)\b"),
}
_TEST_WORD = re.compile(r"(?<![A-Za-z])tests?(?![a-z])|Tests?(?![a-z])|[._]spec\.(?!py)")
_INTERPRETER = re.compile(
    r"(ba|da|z)?sh|source|\.|exec|env|timeout|python[\d.]*|node|ruby|perl|php|lua|java|bats|prove|\w+=.*|-.*|\d+|\$[({]\w+[)}]?"
)
# The command's own files, then those that its scripts name, then all that may be tests.
_NEAR_THE_COMMAND = r"""
for word in {words}; do
    [ ! -d "$word" ] || [ "$word" = . ] || find "$word" -type f ! -path '*/.*' ! -path '*/node_modules/*' | head -n 200
    [ -f "$word" ] || continue
    echo "$word"
    case ${{word##*/}} in *.sh | package.json) ;; *.*) continue ;; esac
    head -c 100000 "$word" | tr -cs 'A-Za-z0-9_./*-' '\n' | sed 's,^[./]*/,,' | grep '^[A-Za-z.]' | while read -r named; do
        [ ! -f "$named" ] || echo "$named"
        case $named in
        */\**) find "${{named%%/\**}}" -type f ! -path '*/.*' ! -path '*/node_modules/*' 2>/dev/null | head -n 200 ;;
        esac
    done
done
{git} ls-files | grep -iE 'test|spec|check|expect|golden|(^|/)(t|cases|fixtures)/' | grep -iE '(test|spec)[^/]*$'
{git} grep -lE '#\[(.*::)?test\]|^ *(//[/!] ```|>>> )|^ *# *ifdef .*TEST' -- '*.rs' '*.py' '*.c' | head -n 200
{git} grep -lE 'assert[._]?[A-Za-z]*[eE]qual|expect\(.*\)\.to|Test::(More|Builder)|{macro}' | head -n 100
{git} ls-files | grep -iE 'test|spec|check|expect|golden|(^|/)(t|cases|fixtures)/'"""


def command_of(grading: Grading) -> str:
    return grading.script.rpartition(START)[2].partition(END)[0]


def listing(task: Task) -> str:
    """A script that prints the paths of the files that may hold the task's tests, likeliest first."""
    grading, kind = task.grading, format_of(task)
    named = (test.partition("::")[0] for test in grading.fail_to_pass if "::" in test)
    lines = [printed([*sorted(diffs.touched(grading.test_patch)), *dict.fromkeys(named)]) or "true"]
    if kind.tests_folder:
        lines.append(f"find {kind.tests_folder}/ -type f ! -name '*.pyc'")
    elif grading.fail_to_pass and not grading.test_patch:
        names = dict.fromkeys(re.findall(r"\b[Tt]est\w+", " ".join(grading.fail_to_pass[:20])))
        lines.append(
            f"{_GIT} grep --untracked -lwF {shell_words(f'-e{name}' for name in names or ['test'])} | head -n 50"
        )
    if kind.by_exit_status:
        words = [*re.findall(r"[\w./-]+", grading.script)[:200], *_manifests(grading.script)]
        words = [word for word in dict.fromkeys(words) if word[0] != "-" and word.strip("/")]
        lines.append(
            _NEAR_THE_COMMAND.format(words=shell_words(words), git=_GIT, macro=expectations.ASSERTING_MACRO)
        )
    return "\n".join(lines)


def is_named_like_a_test(path: str) -> bool:
    return bool(_TEST_WORD.search(PurePosixPath(path).name))


def judges(command: str, texts: Mapping[str, str]) -> list[str]:
    """The scripts whose exit status is the verdict. A program that is merely run is what is being tested."""
    found: list[str] = []
    waiting = [command, *recipes(command, texts)]
    while waiting:
        for path in executed(waiting.pop(0)):
            if path in found or (text := texts.get(path)) is None:
                continue
            is_shell = File(path, text).language == "bash"
            # A shell script that names no other file has nothing to test but itself.
            runs_others = re.search(r"^[^#\n]*(\w\.[a-z]{1,4}\b|\b(python|node|go|make))", text, re.M)
            if (
                expectations.asserts(text)
                or re.search(r"\b(pytest|unittest|jest)\b", text)
                or (is_shell and runs_others)
            ):
                found.append(path)
                waiting += [text] if is_shell and (len(found) == 1 or is_named_like_a_test(path)) else []
    return found


def recipes(command: str, texts: Mapping[str, str]) -> list[str]:
    """What make or npm runs for a command that calls it."""
    last = re.search(
        r"\b(?:make|npm|yarn|pnpm) [^;&|\n]*?([\w:-]+)\s*$", command
    )  # whose status is the verdict
    goal = last[1] if last else ""
    return [
        line
        for name in _manifests(command)
        for line in shared_files.test_commands(name, texts.get(name, ""), goal)
    ]


def executed(script: str) -> Iterator[str]:
    """The programs of a script's commands, apart from those whose output is what gets checked."""
    for command in re.split(r"&&|\|\||[;\n]", script):
        if not re.search(
            r"\|(?! *(tee|cat|tail)\b)|`|\$\((?![A-Z]+\))|(?<![&\d])>(?! *(&|/dev/null))", command
        ):
            words = (word.strip("\"'@(") for word in command.split())
            program = next((word for word in words if not _INTERPRETER.fullmatch(word)), "")
            yield program.removeprefix("./").rstrip(")")


def _manifests(command: str) -> list[str]:
    return [name for name, word in _RUN_BY.items() if word.search(command)]
