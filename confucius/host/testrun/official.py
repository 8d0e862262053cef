"""Runs a dataset's own Python, from its package or its pinned repository, in a process of its own.

Its parsers can take hours on a log that a patch wrote, and several of these packages call themselves
`swebench`. A format gives a function of its module, which does the importing there.
"""

import atexit
import importlib
import importlib.util
import json
import os
import re
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.text import printable

Parser = Callable[[str], dict[str, str]]

# Seconds of CPU, so that a busy machine never makes a log look like one that stalls the parser.
TIMEOUT = 120.0
_PATIENCE = 1800.0  # by the clock
_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as official; official._serve()"
_BAD_NEWS = re.compile("fail|error|not ok|[✕✗✖]", re.I)
# Starting a process costs more than most answers, so each is used again for the same code.
_idle: "dict[subprocess.Popen[bytes], tuple[object, ...]]" = {}
os.register_at_fork(after_in_child=_idle.clear)


@dataclass(frozen=True)
class Parsed:
    tests: dict[str, str]  # each one's status
    # Parsers keep a test's last status, so a line printed later can hide a failure.
    overwritten: Sequence[str] = ()


def require(package: str, extra: str) -> Path:
    """The folder of a dataset's package."""
    if not (spec := importlib.util.find_spec(package)) or not spec.origin:
        raise SetupError(
            f"Grading these tasks needs the {package} package. "
            f"Install Confucius with its [{extra}] extra, or run without grading."
        )
    return Path(spec.origin).parent


@cache
def version(distribution: str) -> str:
    from importlib import metadata

    try:
        return f"{distribution} {metadata.version(distribution)}"
    except metadata.PackageNotFoundError:  # `require` says so, if a grade is ever wanted
        return ""


def ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """What the function returns there. Its arguments and result are JSON, and a Path is where its code is."""
    return _call(function, arguments)


def parse(log: str, make_parser: Callable[..., Parser], *arguments: Any) -> Parsed:
    """Reads a log with the parser that `make_parser(*arguments)` gives. Raises TimeoutError after TIMEOUT."""
    return Parsed(**_call(make_parser, arguments, log))


def _call(function: Callable[..., Any], arguments: Sequence[Any], log: str | None = None) -> Any:
    home = (function.__module__, *(each for each in arguments if isinstance(each, Path)), *sys.path)
    request = json.dumps([function.__module__, function.__name__, arguments, log, TIMEOUT], default=str)
    process = _take_process(home)
    assert process.stdin and process.stdout
    try:
        with suppress(BrokenPipeError):
            process.stdin.write(request.encode() + b"\n")
            process.stdin.flush()
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        if not waiting.poll(_PATIENCE * 1000):
            raise InfrastructureError("The dataset's code got too little CPU time. Use fewer workers.")
        if not (line := process.stdout.readline()).endswith(b"\n"):
            if process.wait() == -signal.SIGPROF:
                raise TimeoutError(
                    f"The dataset's parser could not read the tests' output within {TIMEOUT:g} s."
                )
            raise InfrastructureError(f"The dataset's code ended with status {process.returncode}.")
        answer, fault = json.loads(line)
        if fault:
            raise InfrastructureError(f"The dataset's code failed: {printable(fault[:300])}")
    except BaseException:
        _end(process)
        raise
    _idle[process] = home
    for oldest in list(_idle)[: -1 - (os.cpu_count() or 1)]:
        if _idle.pop(oldest, ()):
            _end(oldest)
    return answer


def _take_process(home: tuple[object, ...]) -> "subprocess.Popen[bytes]":
    for process, its_home in reversed(_idle.copy().items()):
        if its_home == home and _idle.pop(process, ()):  # else another thread was quicker
            if process.poll() is None:
                return process
            _end(process)
    try:
        return subprocess.Popen(
            [sys.executable, "-X", "utf8", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the launcher to handle
        )
    except OSError as error:
        raise InfrastructureError(f"Could not start the dataset's code: {error.strerror}") from error


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.popitem()[0])


# The rest runs in the other process.


def open_packages(root: str | Path, *names: str) -> None:
    """Makes the modules of these packages importable, without running the packages' own `__init__`."""
    for name in set(names).difference(sys.modules):
        folder = Path(root, *name.split("."))
        spec = ModuleSpec(name, None, origin=str(folder / "__init__.py"))
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)


def leave_out(*names: str) -> None:
    """Stands in for modules that are imported only to build images or to reach a network."""
    for name in names:
        sys.modules[name] = unused = ModuleType(name)
        unused.__getattr__ = lambda attribute: type(attribute, (), {})  # type: ignore[method-assign]


def _serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        module, name, arguments, log, seconds = json.loads(line)
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            answer = getattr(importlib.import_module(module), name)(*arguments)
            reply = answer if log is None else vars(_parsed(answer, log)), ""
        except Exception as error:
            reply = None, repr(error)
        print(json.dumps(reply), file=answers, flush=True)


def _parsed(parser: Parser, log: str) -> Parsed:
    def read(text: str) -> dict[str, str]:
        try:
            return parser(text)
        except Exception:  # a log that the parser cannot read is the patch's doing
            return {}

    tests, bad_news = read(log), read("\n".join(filter(_BAD_NEWS.search, log.split("\n"))))
    failed = (name for name, status in bad_news.items() if status in ("FAILED", "ERROR"))
    return Parsed(tests, [name for name in failed if tests.get(name) == "PASSED"])
