"""One row of a dataset, which knows where it came from."""

import ast
import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from confucius.errors import SetupError
from confucius.text import well_formed

ID = "instance_id"


class Row:
    """One record. Field names are matched whatever their case."""

    def __init__(self, where: str, values: Any) -> None:
        self.where = where
        if not isinstance(values, (dict, Mapping)):
            raise SetupError(
                f"{where}: a row must be an object, not {brief(values)}. Give each one its {ID}."
            )
        self.columns: dict[str, Any] = {}  # by their names in lower case
        self._filled: dict[str, Any] = {}  # those that have a value
        self._lists: dict[str, tuple[str, ...]] = {}  # what `names` has checked
        for name, value in values.items():
            if (key := column(name)) not in self._filled:
                self.columns[key] = value
                if not _blank(value):
                    self._filled[key] = value

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.columns

    def get(self, name: str) -> Any:
        """None for anything that stands for no value."""
        return self._filled.get(name.lower())

    def error(self, name: str, problem: str) -> SetupError:
        return SetupError(f"{self.where}, field {name}: {problem}")

    def text(self, name: str, required: bool = False) -> str:
        if type(value := self._filled.get(name.lower())) is str:
            return value
        if value is None:
            if required:
                raise self.error(name, "it is missing or empty. Fill it in.")
            return ""
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(name, f"it must be text, not {brief(value)}.")
        return str(value)

    def word(self, *names: str) -> str:
        """The first of these fields that has a value, without the blanks around it."""
        for name in names:
            if name.lower() not in self._filled:
                continue
            if "\0" in (text := self.text(name).strip()):
                raise self.error(name, "it holds a NUL character. Remove it.")
            if text:
                return well_formed(text)
        return ""

    def names(self, name: str) -> tuple[str, ...]:
        """A list of text: a real one, or one written as JSON or as a Python literal."""
        if name not in self._lists:
            value = self.get(name) or ()
            if isinstance(value, str):
                value = _literal(value)
            if not isinstance(value, list | tuple) or not set(map(type, value)) <= {str}:
                raise self.error(name, f'it must be a list such as ["test_a", "test_b"], not {brief(value)}.')
            self._lists[name] = tuple(value)
        return self._lists[name]

    def mapping(self, name: str) -> dict[str, Any]:
        """An object: a real one, or one written as JSON or as a Python literal. Its keys stay as they are."""
        value = self.get(name) or {}
        if not isinstance(value := _literal(value) if isinstance(value, str) else value, dict):
            raise self.error(name, f"it must be a JSON object, not {brief(value)}.")
        return value

    def inner(self, name: str) -> "Row":
        return Row(f"{self.where}, in {name}", self.mapping(name))

    def inners(self, name: str) -> list["Row"]:
        value = self.get(name) or []
        value = _literal(value) if isinstance(value, str) else value
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise self.error(name, f"it must be a list of JSON objects, not {brief(value)}.")
        return [Row(f"{self.where}, in {name}", each) for each in value]

    def replaced(self, /, **values: Any) -> "Row":
        return Row(self.where, self.columns | {column(name): value for name, value in values.items()})

    def number(self, name: str, default: float = 0.0) -> float:
        if not (text := self.word(name)):
            return default
        # 1.200 is twelve hundred in much of the world.
        if not re.fullmatch(r"(?![1-9]\d{0,2}\.\d{3}$)\d{1,9}(\.\d+)?([eE]\+?0?\d)?", text):
            raise self.error(name, f"it must be a plain number such as 600, not {brief(text)}.")
        return float(text) or default

    def flag(self, name: str, default: bool | None) -> bool | None:
        if (value := self.get(name)) is None:
            return default
        if (word := str(value).strip().lower()) not in ("true", "yes", "1", "false", "no", "0"):
            raise self.error(name, f"it must be true or false, not {brief(value)}.")
        return word in ("true", "yes", "1")


def brief(value: Any, limit: int = 60) -> str:
    """A value, short and harmless enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        # Python would join the items of a printed NumPy array, ['a' 'b'], into one name.
        joined = parse is ast.literal_eval and isinstance(value, list) and len(value) == 1
        return text if joined and re.search(r"""['"]\s+['"]""", text.strip()[2:-2]) else value
    return text


@lru_cache(maxsize=1024)
def column(name: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().strip("\ufeff")).lower()


def _blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))
