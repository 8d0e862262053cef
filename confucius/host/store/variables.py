"""Variables that a task takes from the host.

A task holds a stand-in for each, so it can be stored. Only the copy that a worker runs has the values.
"""

import os
import pickle
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self
from urllib.parse import quote, unquote

from confucius.errors import SetupError
from confucius.host.store.task import Task
from confucius.models.credentials import SECRET_PART, TASK_SECRETS, is_provider_variable, maskable, redacted

_MARK = "\0host:"  # no real variable or command can hold a NUL
_STAND_IN = re.compile(f"{_MARK}([^\0=]+)(?:=([^\0]*))?\0")


class Secret(str):
    """Text with values from the host in it. Its repr shows the stand-ins, which `stored` has."""

    stored: str
    values: list[str]

    def __repr__(self) -> str:
        return repr(self.stored)

    def __deepcopy__(self, _: object) -> Self:
        return self


def from_host(name: str, default: str | None = None) -> str:
    """The stand-in for `${name}`, or for `${name:-default}`. It is one word, and can be part of any text of a task.

    A task is refused if it has one with no default, unless the user names that variable.
    """
    return f"{_MARK}{quote(name)}{'' if default is None else '=' + quote(default)}\0"


def named_values(names: Iterable[str]) -> dict[str, str]:
    """What --pass-env names, from this process's variables."""
    for name in names:
        if name not in os.environ:
            raise SetupError(f"--pass-env names {name}, which is not set. Set it, or leave it out.")
    return {name: os.environ[name] for name in names}


def required(task: Task) -> list[str]:
    """The names of those that it has no default for."""
    names: set[str] = set()

    def note(text: str) -> str:
        names.update(unquote(each[1]) for each in _STAND_IN.finditer(text) if each[2] is None)
        return text

    _changed(task, note)
    return sorted(names)


def with_values(task: Task, values: Mapping[str, str]) -> Task:
    """The task with each variable's value, or else its default."""
    return _changed(task, lambda text: filled(text, values))


def filled(text: str, values: Mapping[str, str]) -> str:
    used = []

    def fill(found: re.Match[str]) -> str:
        if (name := unquote(found[1])) in values:
            used.append(values[name])
            return values[name]
        return found[0] if found[2] is None else filled(unquote(found[2]), values)

    result = _STAND_IN.sub(fill, text)
    if used:
        result = Secret(result)
        result.stored, result.values = text, used
    return result


def is_stand_in(text: str) -> bool:
    return _MARK in text


def may_have_stand_ins(pickled: bytes) -> bool:
    return _MARK.encode() in pickled


def storable(environment: Mapping[str, str]) -> dict[str, str]:
    return {key: value.stored if isinstance(value, Secret) else value for key, value in environment.items()}


def for_agent(environment: Mapping[str, str]) -> dict[str, str]:
    """A task's variables, and those that tell the tools what to keep out of the logs."""
    names = [
        key for key, value in environment.items() if isinstance(value, Secret) or is_provider_variable(key)
    ]
    parts = {f"{SECRET_PART}{number}": value for number, value in enumerate(_from_host(environment))}
    return {**environment, TASK_SECRETS: " ".join(names), **parts} if names else dict(environment)


def masked(output: str, environment: Mapping[str, str]) -> str:
    """A command's output, without the values that it got from the host."""
    return redacted(output, _from_host(environment))


def _from_host(environment: Mapping[str, str]) -> list[str]:
    return maskable(
        value for each in environment.values() if isinstance(each, Secret) for value in each.values
    )


def _changed(task: Task, change: Callable[[str], str]) -> Task:
    def visit(value: Any) -> Any:
        if isinstance(value, str):
            return change(value) if is_stand_in(value) else value
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{each.name: visit(getattr(value, each.name)) for each in fields(value)})
        if isinstance(value, dict):
            return {key: visit(each) for key, each in value.items()}
        return type(value)(map(visit, value)) if type(value) in (tuple, list) else value

    # Few tasks have any, and some list thousands of tests.
    return visit(task) if may_have_stand_ins(pickle.dumps(task)) else task
