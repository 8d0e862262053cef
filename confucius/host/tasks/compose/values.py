"""The values in a Compose file, each with its place, and with its variables filled in when it is read."""

import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import durationpy
import yaml
from dotenv.parser import parse_stream

from confucius.errors import SetupError
from confucius.host.store.variables import filled, from_host, is_stand_in
from confucius.host.tasks.rows import brief
from confucius.text import printable, read_text

T = TypeVar("T")

_VARIABLE = re.compile(
    r"\$(?:(?P<dollar>\$)|(?P<bare>[A-Za-z_]\w*)|\{(?:(?P<name>\w+)(?P<rule>:?[-+?]|(?=\})))?)"
)
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text. PyYAML follows an older YAML than Compose, in which `no` and `22:22` are not."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in found if tag.endswith((":null", ":merge"))]
        for first, found in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SetupError(
            f"{path} cannot be read: {printable(' '.join(str(error).split()))}. Fix it."
        ) from None


@dataclass(frozen=True)
class Value:
    raw: Any
    file: str
    variables: Mapping[str, str]  # any other is the host's
    key: str = ""

    def __bool__(self) -> bool:
        return self.raw is not None

    def __getitem__(self, key: str) -> Self:
        return self._inner(self._table().get(key), key)

    def error(self, problem: str) -> SetupError:
        return SetupError(f"{self.file}{self.key and ', '}{printable(self.key)}: {problem}")

    @property
    def is_table(self) -> bool:
        return isinstance(self.raw, Mapping)

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, list | tuple)

    def items(self) -> list[tuple[str, Self]]:
        return [(str(key), self._inner(each, str(key))) for key, each in self._table().items()]

    def each(self) -> list[Self]:
        """The entries of a list, or itself."""
        return [replace(self, raw=one) for one in self.raw] if self.is_list else [self] * bool(self)

    def only(self, known: Collection[str], reasons: Mapping[str, str] | None = None) -> Self:
        """Refuses any other key. `reasons` has what some of those would give away."""
        for key, value in self.items():
            if key in known or key.startswith("x-") or value.raw in (None, [], {}, False, "false"):
                continue
            if reasons and key in reasons:
                raise value.refusal(reasons[key])
            raise value.error("it is not supported. Remove it, or run the task with Harbor.")
        return self

    def refusal(self, what: str) -> SetupError:
        return self.error(f"a task never gets {what}. Remove it.")

    def text(self) -> str:
        """It may hold stand-ins for the host's variables."""
        if isinstance(self.raw, bool):
            return str(self.raw).lower()
        if not isinstance(self.raw, str | int | float | None) or "\0" in str(self.raw):
            raise self.error(f"it must be text, not {brief(self.raw)}.")
        try:
            return _expanded("" if self.raw is None else str(self.raw), self.variables)[0]
        except (ValueError, RecursionError):
            raise self.error(
                f"{brief(self.raw)} has a broken ${{...}}. Write $$ for a dollar sign."
            ) from None

    def word(self) -> str:
        return self.settled(self.text()).strip()

    def settled(self, text: str) -> str:
        """For what is decided before any rollout, and so without the host's variables."""
        if is_stand_in(text := filled(text, {})):
            raise self.error(
                f"{brief(self.raw)} needs a variable of the host, which only variables and commands can have. "
                "Write the value, or a default."
            )
        return text

    def choice(self, *words: str) -> str:
        """The first is the default."""
        if (word := self.word() or words[0]) not in words:
            raise self.error(f"{brief(word)} is not supported. Write {' or '.join(words)}.")
        return word

    def flag(self, default: bool = False) -> bool:
        return self._as(lambda word: _TRUTHS[word.lower()], "true or false", default)

    def number(self) -> float:
        return self._as(_number, "a number", 0.0)

    def seconds(self) -> float:
        return self._as(lambda word: durationpy.from_str(word).total_seconds(), "a time such as 1m30s", 0.0)

    def size(self) -> int:
        return self._as(_bytes, "a size such as 2g", 0)

    def pairs(self) -> Iterator[tuple[str, str]]:
        """From a table, or a list of NAME=VALUE. A name alone stands for that variable."""
        if self.is_table:
            found = [(name, each.text() if each else None) for name, each in self.items()]
        else:
            parts = (each.text().partition("=") for each in self.each())
            found = [(name, value if sign else None) for name, sign, value in parts]
        for name, value in found:
            yield name, _variable(name, self.variables) if value is None else value

    def variables_in(self, path: Path) -> dict[str, str]:
        """Those of an env file."""
        found: dict[str, str] = {}
        for name, value, line, is_broken in parse_stream(io.StringIO(read_text(path))):
            if is_broken:
                raise SetupError(f"{path}, line {line.line}: it must be NAME=VALUE. Fix it.")
            if name and value is None:
                found[name] = _variable(name, self.variables)
            elif name and value is not None:
                is_literal = re.search(rf"{re.escape(name)}\s*=\s*'", line.string)
                inner = Value(value, str(path), {**found, **self.variables}, name)
                found[name] = value if is_literal else inner.text()
        return found

    def _as(self, convert: Callable[[str], T], form: str, default: T) -> T:
        try:
            return convert(word) if (word := self.word()) else default
        except (ValueError, KeyError, TypeError, OverflowError):
            raise self.error(f"it must be {form}, not {brief(self.raw)}.") from None

    def _table(self) -> Mapping[Any, Any]:
        if self and not self.is_table:
            raise self.error(f"it must be a table of names and values, not {brief(self.raw)}.")
        return self.raw or {}

    def _inner(self, raw: Any, key: str) -> Self:
        return replace(self, raw=raw, key=f"{self.key}.{key}".removeprefix("."))


def _number(word: str) -> float:
    if not re.fullmatch(r"-1|\d{0,14}\.?\d{1,14}", word):
        raise ValueError
    return max(0.0, float(word))  # -1 is no limit


def _bytes(word: str) -> int:
    digits = word.lower().rstrip("ib")
    power = " kmgt".find(digits[-1:]) if digits[-1:].isalpha() else 0
    return int(_number(digits[:-1].strip() if power > 0 else digits) * 1024**power)


def _variable(name: str, variables: Mapping[str, str]) -> str:
    return variables[name] if name in variables else from_host(name)


def _expanded(text: str, variables: Mapping[str, str], is_inner: bool = False) -> tuple[str, str]:
    """The text with its variables filled in. An inner one ends at its brace, and the rest is returned too."""
    done = ""
    while True:
        found, end = _VARIABLE.search(text), text.find("}") if is_inner else len(text)
        if end < 0:
            raise ValueError
        if not found or end < found.start():
            return done + text[:end], text[end + 1 :]
        done, text = done + text[: found.start()], text[found.end() :]
        if found["dollar"] or found["bare"]:
            done += found["dollar"] or _variable(found["bare"], variables)
            continue
        if not (name := found["name"]):
            raise ValueError
        rule, (other, text) = found["rule"], _expanded(text, variables, True)
        is_set = name in variables and bool(variables[name] or ":" not in rule)
        if rule.endswith("+"):
            done += other if is_set else ""
        elif rule.endswith("-") and not is_set:
            done += other if name in variables else from_host(name, other)
        else:
            done += _variable(name, variables)
