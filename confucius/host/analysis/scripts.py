"""What a model's shell script does, as far as its text and its output show."""

import re
from functools import lru_cache

from confucius.events.types import Result

_QUOTED = re.compile(r"""<<-?\s*['"]?(\w+)['"]?([^\n]*)\n.*?\n\s*\1\b|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.S)
_BETWEEN_COMMANDS = re.compile(r"[\n;&|()`{}]+")
_PREFIX = re.compile(
    r"^\s*((\w+=\S*|if|then|else|do|!|time|env|exec|nohup|npx|xvfb-run|timeout( -\S+)* \S+"
    r"|(uv|poetry|pipenv|pdm|hatch|conda) run( -n \S+)?|bundle exec)\s+)*"
)
_A_TEST = r"\S*(test|repro|spec\b|check|verify)\S*"
_RUNS_TESTS = re.compile(
    r"(\S*/)?(py\.?test|nosetests|tox|nox|jest|vitest|mocha|karma|rspec|phpunit|ctest|trial)\b"
    rf"|(\S*/)?(python[\d.]*|coverage run|node|ruby|php|perl|bash|sh)( -[WX] \S+| -\S+)* ({_A_TEST}|tox|nose2?|\S+ test)(\s|$)"
    r"|(\S*/)?(go|cargo|npm|yarn|pnpm|make|rake|mvnw?|mvnd|gradlew?|ant|dotnet|composer)\b.*\s(test|check|verify)"
    rf"|(?=\S*/){_A_TEST}",
    re.I,
)
_SHOWS_FILES = re.compile(
    r"(cd|cat|sed|nl|head|tail|grep|rg|find|ls|sort|wc|echo|git (diff|show|log|grep))\b|\d*\s*$"
)
# The name that a shell, an interpreter or a build tool could not find.
_MISSING = re.compile(
    r"(?<![^\s:])([^\s:]{1,200})['\u2019]?: (?:(?:command )?not found|No such file|Permission denied)"
    r"|(?:No module named|can't open file|Cannot find module|Missing script:|No rule to make target"
    r"|command not found:|Failed to spawn:) \W?([\w./:-]{1,200})"
)
_CANNOT_RUN = (126, 127)


def runs_tests(script: str, result: Result | None = None) -> bool:
    """Whether it starts a known test runner, or a script named like a test or a reproduction.

    With its `result`, one that was not there to be started does not count.
    """
    tests = filter(_RUNS_TESTS.match, _commands(script))
    return any(not (result and _is_missing(command, result)) for command in tests)


def only_shows_files(script: str) -> bool:
    return all(map(_SHOWS_FILES.match, _commands(script)))


@lru_cache(maxsize=256)
def _commands(script: str) -> tuple[str, ...]:
    # Past this length it is a file being written, and the search for quotes would be slow.
    bare = _QUOTED.sub(lambda match: match[2] or "''", script[:100_000])
    return tuple(_PREFIX.sub("", each[:300]) for each in _BETWEEN_COMMANDS.split(bare))


def _is_missing(command: str, result: Result) -> bool:
    words, output = command.split(), result.output
    # These statuses say so in every language.
    if result.exit_code in _CANNOT_RUN and re.search(
        rf"(^|: ){re.escape(words[0])} ?: ", output[-1000:], re.M
    ):
        return True
    # A runner that did start says more, and may well name something else that is missing.
    lines = [line for line in output[:2000].split("\n")[:8] if ": " in line]
    missing = {_file_name(one or other) for line in lines for one, other in _MISSING.findall(line[:400])}
    return not missing.isdisjoint(map(_file_name, [word for word in words if word[0] != "-"][:3]))


def _file_name(path: str) -> str:
    return path.rstrip("'\u2019.").rpartition("/")[2].lstrip("'\u2018")
