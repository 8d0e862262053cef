"""Loading a reward function, naming it, and checking what it answers."""

import ast
import hashlib
import inspect
import sys
import traceback
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

from confucius.errors import SetupError
from confucius.host.rewards.judge import Judge
from confucius.host.store.records import LARGEST
from confucius.text import one_line, well_formed

GivenReward = Callable[[Any], Any] | str | PathLike[str] | None


@dataclass(frozen=True)
class Reward:
    function: Callable[[Any], Any]
    # Its name, "@" and a digest of its source and its judges.
    identity: str


def reward_from(given: GivenReward) -> Reward | None:
    """Of a function, or of a Python file that defines `reward`."""
    if given is None or given == "":
        return None
    if isinstance(given, str | PathLike):
        path = Path(given).expanduser().absolute()
        try:
            source = path.read_bytes()
        except OSError as error:
            raise SetupError(
                f"Cannot read {path}: {error.strerror}. Name a Python file that defines `reward`."
            ) from None
        # The file may be renamed, and an editor may change its line ends or add a byte order mark.
        beside = sorted(_imported_beside(path, path.parent, set()))
        sources = (source, *map(Path.read_bytes, beside))
        code = b"\0".join(each.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n") for each in sources)
        module = _loaded(path, source, _identity("reward", code))
        # A rubric may come from a file, and a model's name from a variable.
        judges = sorted({ascii(judge._standard()) for judge in _judges_in(module, beside)})
        identity = _identity("reward", code + "".join(judges).encode())
        return Reward(_checked(module.reward, f"`reward` in {path}"), identity)
    inner = given.func if isinstance(given, partial) else given
    named = inner if inspect.isroutine(inner) else type(inner)
    text = ""
    with suppress(OSError, TypeError):  # it was typed at a prompt
        text = inspect.getsource(named)
    return Reward(_checked(given, "`reward`"), _identity(named.__name__, text.encode()))


def total_and_parts(answer: object) -> tuple[float | None, dict[str, float]]:
    """Raises SetupError for an answer that is no reward."""
    if not isinstance(answer, Mapping):
        return None if answer is None else _number(answer, "It returned"), {}
    if not answer or not all(isinstance(name, str) for name in answer):
        raise SetupError("Its dict needs at least one part, and a string as each part's name.")
    parts = {
        well_formed(name): _number(value, f"Its part {name!r} is")
        for name, value in answer.items()
        if value is not None
    }
    return (
        (_number(sum(parts.values()), "Its parts add up to"), parts)
        if len(parts) == len(answer)
        else (None, {})
    )


def described(error: BaseException) -> str:
    """With the line that raised it, unless it is one of ours."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not _is_ours(each.filename)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return one_line(traceback.format_exception_only(error)[-1], 500) + place


def _is_ours(file: str) -> bool:
    return Path(file).is_relative_to(Path(__file__).parents[2]) or "/concurrent/futures/" in file


def _number(value: object, said: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise SetupError(f"{said} {value!r:.60}, of the type {type(value).__name__}. Give a float or an int.")
    if not -LARGEST < value < LARGEST:  # type: ignore[operator]  # as NaN is not
        raise SetupError(f"{said} {value!r:.60}. Give a finite number, smaller than {LARGEST:.0e}.")
    return float(value)


def _identity(name: str, source: bytes) -> str:
    return f"{name}@{hashlib.sha256(source).hexdigest()[:12]}"


def _imported_beside(file: Path, folder: Path, found: set[Path]) -> set[Path]:
    """Adds the folder's own modules and packages that the file imports, and those that they do."""
    with suppress(SyntaxError, ValueError):  # loading it will say so
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            for top in {name.partition(".")[0] for name in names} - {"confucius"}:
                for own in {*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py")} - found:
                    found.add(own)
                    _imported_beside(own, folder, found)
    return found


def _judges_in(module: ModuleType, beside: Sequence[Path]) -> Iterator[Judge]:
    """Those in its variables and in those of the modules beside it, also within lists and dicts."""
    files = set(map(str, beside))
    own = [
        each for each in list(sys.modules.values()) if inspect.getattr_static(each, "__file__", "") in files
    ]
    waiting: list[object] = [vars(each) for each in (module, *own)]
    seen = set()
    while waiting:
        if isinstance(found := waiting.pop(), Judge):
            yield found
        elif isinstance(found, dict | list | tuple | set) and id(found) not in seen:
            seen.add(id(found))
            waiting += found.values() if isinstance(found, dict) else found


def _loaded(path: Path, source: bytes, identity: str) -> ModuleType:
    """Runs the very bytes that were hashed. As a script does, the file can import those beside it."""
    module = ModuleType("confucius_" + identity.replace("@", "_"))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    except (Exception, SystemExit) as error:
        place = f" (line {error.lineno})" if isinstance(error, SyntaxError) and error.lineno else ""
        raise SetupError(f"Cannot load {path}: {described(error)}{place}. Correct the file.") from None
    if not hasattr(module, "reward"):
        raise SetupError(f"{path} defines no `reward`. Add `def reward(rollout):` to it.")
    return module


def _checked(function: Any, name: str) -> Callable[[Any], Any]:
    try:
        with suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function).bind(None)
    except TypeError:
        raise SetupError(f"{name} must be a function of one argument, the rollout.") from None
    checked: Callable[[Any], Any] = function
    return checked
