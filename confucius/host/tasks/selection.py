"""Which of a source's tasks a command works on: --only, --skip, --sample and --shard, applied in that order."""

import csv
import difflib
import hashlib
import heapq
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path
from typing import Any, Generic, TypeVar

from confucius.errors import SetupError
from confucius.host.tasks.rows import brief
from confucius.text import read_text

log = logging.getLogger(__name__)

Entry = TypeVar("Entry")

_SHARD = re.compile(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*")
_HEADERS = ("instance_id", "task_id", "id")
_HEADER_WITHIN = 10  # lines, since a spreadsheet can have a title above it


@dataclass(frozen=True)
class Chosen(Generic[Entry]):
    entries: list[Entry]  # in the source's order
    whole: int  # how many tasks all the shards hold together


@dataclass(frozen=True)
class TaskSelection:
    # Ids or globs. No `only` means every task.
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    sample: int = 0
    seed: int = 0
    # This shard's number, from 1, and how many there are.
    shard: tuple[int, int] = (1, 1)

    @classmethod
    def of(cls, only: "Only") -> "TaskSelection":
        if isinstance(only, TaskSelection):
            return only
        return cls((only,) if isinstance(only, str) else tuple(only))

    @classmethod
    def from_flags(
        cls,
        only: Sequence[str] = (),
        skip: Sequence[str] = (),
        sample: int | None = None,
        seed: int | None = None,
        shard: str = "1/1",
    ) -> "TaskSelection":
        if sample is not None and sample < 1:
            raise SetupError(f"--sample cannot be {sample}. Give 1 or more.")
        if seed is not None and sample is None:
            raise SetupError(
                "--seed chooses which tasks --sample takes. Give --sample N too, or drop --seed."
            )
        match = _SHARD.fullmatch(shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise SetupError(f"--shard cannot be {brief(shard)}. Four shards are 1/4, 2/4, 3/4 and 4/4.")
        wanted = _expanded(only)
        if only and not wanted:  # which would otherwise mean every task
            raise SetupError(f"--only {only[0]} lists no task. Put one id on each line.")
        return cls(wanted, _expanded(skip), sample or 0, seed or 0, (int(match[1]), int(match[2])))

    def choose(
        self,
        source: object,
        entries: Iterable[tuple[str, str, Entry]],
        read: Callable[[Entry], Any] = lambda entry: entry,
    ) -> Chosen[Any]:
        """From each task's id, its place in the source and its entry. It keeps what `read` makes of the chosen."""
        only, skip, places = _Patterns(self.only), _Patterns(self.skip), dict[str, tuple[str, str]]()

        def admitted() -> Iterator[tuple[str, Entry]]:
            for name, where, entry in entries:
                # Ids become file names, and some file systems ignore case.
                if earlier := places.get(name.casefold()):
                    raise SetupError(f"{where}: the id {name} is also at {earlier[1]}. Rename one.")
                places[name.casefold()] = name, where
                wanted, skipped = only.match(name) or not self.only, skip.match(name)
                if wanted and not skipped:
                    yield name, entry

        kept, whole, (number, shards) = [], 0, self.shard
        for whole, (_, entry) in enumerate(self._sampled(admitted()), 1):
            if whole % shards == number % shards:
                kept.append(read(entry))
        names = [name for name, _ in places.values()]
        if not names:
            raise SetupError(f"{source} holds no tasks. Give a file of rows, or a folder of Harbor tasks.")
        if only.unmatched:
            raise SetupError(f"{source} has no task {_with_nearest(only, names)}", code="unknown_task")
        if skip.unmatched:  # one list of broken tasks may serve several datasets
            log.warning("--skip: %s has no task %s", source, _with_nearest(skip, names))
        if not whole:
            raise SetupError(f"--skip leaves no task of {source}. Skip fewer.")
        if self.sample > whole:
            log.warning("--sample %d takes every task, since there are only %d.", self.sample, whole)
        if not kept:
            raise SetupError(
                f"Shard {number}/{shards} is empty: there are only {whole} tasks. Use fewer shards."
            )
        return Chosen(kept, whole)

    def among(self, source: object, ids: Iterable[str]) -> list[str]:
        if self == TaskSelection():
            return list(ids)
        return self.choose(source, ((name, str(source), name) for name in ids)).entries

    def _sampled(self, entries: Iterable[tuple[str, Entry]]) -> Iterable[tuple[str, Entry]]:
        """Those whose ids hash lowest. So the rows' order does not matter, and a sample holds every smaller one."""
        if not self.sample:
            return entries

        def rank(numbered: tuple[int, tuple[str, Entry]]) -> bytes:
            return hashlib.sha256(f"{self.seed} {numbered[1][0]}".encode(errors="surrogatepass")).digest()

        return [each for _, each in sorted(heapq.nsmallest(self.sample, enumerate(entries), rank))]


# What callers may give: a selection, or the ids and globs of --only.
Only = TaskSelection | Iterable[str]


class _Patterns:
    """Ids and globs, and which of them have matched nothing so far."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.unmatched = dict.fromkeys(patterns)
        self._ids = set(patterns)
        self._globs = {each: re.compile(translate(each)) for each in patterns if set(each) & set("*?[")}

    def match(self, name: str) -> bool:
        matched = [text for text, glob in self._globs.items() if glob.match(name)]
        matched += [name] if name in self._ids else []
        for text in matched:
            self.unmatched.pop(text, None)
        return bool(matched)


def _with_nearest(patterns: _Patterns, names: Sequence[str]) -> str:
    first, *others = patterns.unmatched
    more = f", nor {len(others)} more of those named" if others else ""
    if any(name.startswith(prefix := first.replace("/", "__") + "-") for name in names):
        return f"{brief(first)}{more}. For all the tasks of that repository, give '{prefix}*'."
    return f"{brief(first)}{more}. The nearest id is {difflib.get_close_matches(first, names, 1, 0)[0]}."


def as_list(ids: Iterable[str]) -> str:
    """The text of a file that gives just these ids. It has a header only if one of them would be taken for one."""
    lines = [f"{name}\n" for name in ids]
    return "".join(lines if _column_of_ids(lines) == lines else [f"{_HEADERS[0]}\n", *lines])


def _expanded(arguments: Sequence[str]) -> tuple[str, ...]:
    found = (_listed(Path(each[1:]).expanduser()) if each.startswith("@") else [each] for each in arguments)
    return tuple(dict.fromkeys(name for names in found for name in names))


def _listed(file: Path) -> list[str]:
    """An id or a glob a line, or a table with a column of ids. # starts a comment."""
    if file.is_dir() or not file.exists():
        raise SetupError(f"There is no file {file} to read task ids from. Check the path after the @.")
    lines = _column_of_ids(read_text(file).splitlines(keepends=True))
    names = list(filter(None, (line.partition("#")[0].strip().strip("\"',;").strip() for line in lines)))
    for name in names:
        if re.search(r"[\s,;\"]", name):
            raise SetupError(
                f"{file}: {brief(name)} is not one task id. Put one id on each line, and no more."
            )
    return names


def _column_of_ids(lines: list[str]) -> list[str]:
    """The cells below the first header that names ids. Without one, the lines themselves."""
    for at, line in enumerate(lines[:_HEADER_WITHIN]):
        separator = max(",;\t", key=line.count)
        titles = [re.sub(r"\W+", "_", cell.strip(" \"'\n").lower()) for cell in line.split(separator)]
        if header := next((each for each in _HEADERS if each in titles), None):
            rows, column = csv.reader(lines[at + 1 :], delimiter=separator), titles.index(header)
            with suppress(csv.Error):
                return ["".join(row[column : column + 1]) for row in rows]
    return lines
