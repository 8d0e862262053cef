"""The one reader of stored records. It checks each field's type, and keeps the fields that it does not know."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.versions import check_version

LARGEST = 10**15


@dataclass(frozen=True)
class Record:
    VERSION: ClassVar[int] = 1
    # What a user's script or a later release added. It is written back as it was.
    unknown: Json = field(default_factory=dict, kw_only=True, compare=False, repr=False)

    @classmethod
    def from_json(cls, data: Any, where: object = "This record") -> Self:
        """Raises ValueError for a damaged record, and SetupError for one of another version."""
        if not isinstance(data, dict):
            raise ValueError("not a JSON object")
        check_version(data.get("version", 1), cls.VERSION, where)
        record: Self = read(cls, data)
        record.unknown.update(_left_over(record, {key: data[key] for key in data if key != "version"}))
        return record

    def to_json(self) -> Json:
        data = _written(self, self.unknown)
        return data | {"version": data.get("version", self.VERSION)}

    def to_line(self) -> str:
        return json.dumps(self.to_json()) + "\n"

    @classmethod
    def read_lines(cls, file: Path, fix: str) -> list[Self]:
        """One for each line, and none if there is no file. `fix` tells the user what to do about damage."""
        lines = file.read_bytes().splitlines() if file.exists() else []
        try:
            return [cls.from_json(json.loads(line), file) for line in lines if line]
        except ValueError as error:
            raise SetupError(f"{file} is damaged ({error}). {fix}") from None


def as_lines(records: Iterable[Record]) -> str:
    return "".join(record.to_line() for record in records)


def read(kind: Any, data: Any) -> Any:
    """`data` as the type `kind`, or a ValueError that names the field."""
    return _reader(kind)("the record", data)


@cache
def _reader(hint: Any) -> Callable[[str, Any], Any]:
    origin, inner = get_origin(hint), get_args(hint)
    choices = list(map(_reader, inner)) if origin in (Union, UnionType) else []
    known: list[Any] = [each for each in fields(hint) if each.name != "unknown"] if is_dataclass(hint) else []
    readers = {each.name: _reader(each.type) for each in known}
    required = dict.fromkeys(each.name for each in known if each.default is each.default_factory is MISSING)
    numbers = (int, float) if hint is float else (int,) if hint is int else ()

    def convert(name: str, value: Any) -> Any:
        if numbers:
            if type(value) in numbers and abs(value) < LARGEST:
                return value
        elif type(value) is hint or hint is Any or (origin is Literal and value in inner):
            return value
        elif origin in (list, tuple) and isinstance(value, list | tuple):
            if inner[0] is str and set(map(type, value)) <= {str}:  # a task can name thousands of tests
                return origin(value)
            return origin(_reader(inner[0])(name, each) for each in value)
        elif origin is dict and isinstance(value, dict):
            return {key: _reader(inner[1])(name, each) for key, each in value.items()}
        elif readers and isinstance(value, dict):
            given = required | value
            return hint(**{key: reader(key, given[key]) for key, reader in readers.items() if key in given})
        for choice in choices:
            with suppress(ValueError):
                return choice(name, value)
        raise ValueError(f"{name} cannot be {value!r:.60}")

    return convert


def _left_over(record: Any, data: Json) -> Json:
    own, rest = vars(record), {}
    for key, value in data.items():
        if key not in own or key == "unknown":
            rest[key] = value
        elif type(value) is dict and is_dataclass(own[key]) and (inner := _left_over(own[key], value)):
            rest[key] = inner
    return rest


def _written(record: Any, unknown: Json) -> Json:
    own = {key: value for key, value in vars(record).items() if key != "unknown"}
    inner = {key: _plain(value, unknown.get(key, {})) for key, value in own.items()}
    return inner | {key: value for key, value in unknown.items() if key not in own}


def _plain(value: Any, unknown: Json) -> Any:
    """A collection holds records throughout, or none."""
    if type(value) is tuple and value and is_dataclass(value[0]):
        return [_written(each, {}) for each in value]
    if type(value) is dict and value and is_dataclass(next(iter(value.values()))):
        return {key: _written(each, {}) for key, each in value.items()}
    return _written(value, unknown) if is_dataclass(value) else value
