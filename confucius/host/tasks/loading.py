"""From what a user names to checked tasks, before any container starts."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.engines import Engine
from confucius.host.store.spill import TaskSpill
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import fields, hub, recognition
from confucius.host.tasks.files import digest_of_files
from confucius.host.tasks.formats import DATASETS, FORMATS, format_of, harbor
from confucius.host.tasks.reading_cache import Reading, last_changes, remembered
from confucius.host.tasks.row_files import read_rows
from confucius.host.tasks.rows import Row, brief
from confucius.host.tasks.selection import Only, TaskSelection
from confucius.host.threads import in_background
from confucius.text import printable

_SLOW_TO_HASH = 100 << 20  # bytes
_BATCH = 4000  # tasks that are in memory at once, to be made gradable


@dataclass(frozen=True)
class Loaded:
    tasks: list[Task]
    whole: int  # how many tasks all the shards hold together
    revision: str = ""  # the commit on the hub, or "sha256:..." of a file


def load_tasks(source: str | Path, only: Only = (), *, gradable: bool = True) -> list[Task]:
    """The tasks of a dataset's name, a file of rows or a folder of Harbor tasks, in their order there.

    `only` holds ids, or globs of them.
    With `gradable` false, what only grading needs is neither fetched nor asked for.
    A folder's task that cannot be run is kept, so that scores count it. Its `unsupported` says why.
    """
    return load(source, TaskSelection.of(only), gradable=gradable).tasks


def load(
    source: str | Path,
    selection: TaskSelection,
    *,
    gradable: bool = True,
    meanwhile: Callable[[], object] = lambda: None,
) -> Loaded:
    """`load_tasks`, with what a run records of where they came from.

    `meanwhile` is other work, for the seconds in which a large file's checksum is taken.
    """
    path = Path(source).expanduser()
    dataset = None if isinstance(source, Path) or path.is_file() else _dataset(source)
    if not dataset and path.is_dir():
        folders = [(folder.resolve().name, str(folder), folder) for folder in harbor.task_folders(path)]
        picked = selection.choose(source, folders)
        tasks = [_folders_task(folder, gradable) for folder in picked.entries]
        if len(causes := unsupported_among(tasks)) == picked.whole:
            raise SetupError(listing("No task can be run", causes))
        return Loaded(tasks, picked.whole)
    if not dataset and not path.exists():
        raise SetupError(
            f"{brief(str(source))} is not a file, a folder or a dataset. "
            f"Give a path, {hub.PREFIX}OWNER/NAME, or one of: {', '.join(DATASETS)}."
        )
    read, request = partial(_read, source, selection, gradable), repr((str(source), selection, gradable))
    if dataset:
        snapshot = hub.fetch(dataset)
        rows = map(recognition.identified, snapshot.rows())
        is_named = dataset.repository in (hub.Address.parse(each).repository for each in DATASETS.values())
        usable = recognition.usable(rows, dataset.repository, set(selection.only), is_named)
        revision, before = snapshot.revision, last_changes(snapshot.files)
        reading = remembered(request, before, lambda: repr(before), partial(read, usable))
    elif path.is_file():
        before, checksum = last_changes([path]), in_background(partial(_checksum, path))
        if path.stat().st_size > _SLOW_TO_HASH:
            meanwhile()
        rows = map(recognition.identified, read_rows(path))
        reading, revision = (
            remembered(request, before, checksum.result, partial(read, rows)),
            checksum.result(),
        )
    else:  # a pipe can be read only once
        reading, revision = read(map(recognition.identified, read_rows(path)), TaskSpill()), ""
    return Loaded(_completed(reading), reading.whole, revision)


def _read(
    source: object, selection: TaskSelection, gradable: bool, rows: Iterable[Row], spill: TaskSpill
) -> Reading:
    lacking = set[str]()

    def read(row: Row) -> Task:
        task, finish = recognition.read_draft(row, gradable)
        if gradable and not format_of(task).is_gradable(task):
            lacking.add(task.id)
        return spill.keep(_with_digest(task) if gradable else task, finish)

    chosen = selection.choose(source, ((fields.task_id(row), row.where, row) for row in rows), read)
    places = [at for at, task in enumerate(chosen.entries) if task.id in lacking]
    return Reading(chosen.entries, chosen.whole, places)


def _completed(reading: Reading) -> list[Task]:
    tasks, spill = reading.tasks, TaskSpill()
    for first in range(0, len(reading.lacking), _BATCH):
        places = reading.lacking[first : first + _BATCH]
        for at, task in zip(places, make_gradable([tasks[at] for at in places]), strict=True):
            tasks[at] = spill.keep(task)
    return tasks


def _folders_task(folder: Path, gradable: bool) -> Task:
    folder = folder.resolve()
    name = fields.checked_id(folder.name, printable(str(folder)))
    try:
        task = harbor.read_task(folder, gradable)
        return _with_digest(task) if gradable else task
    except (SetupError, OSError) as error:
        return Task(name, "", "", Grading(harbor.Harbor.kind), unsupported=str(error))


def unsupported_among(tasks: Sequence[Task]) -> dict[str, str]:
    return {task.id: task.unsupported for task in tasks if task.unsupported}


def listing(title: str, causes: Mapping[str, str]) -> str:
    """A line for each cause, with its tasks."""
    names: dict[str, list[str]] = {}
    for name, cause in causes.items():
        names.setdefault(" ".join(cause.split()), []).append(name)
    lines = [f"Task{'s' * bool(ids[1:])} {', '.join(ids)}: {cause}" for cause, ids in names.items()]
    return printable("\n".join([f"{title}.", *lines]))


def task_of_row(values: object, *, gradable: bool = True) -> Task:
    """The task of one row that a program holds as a dict."""
    row = recognition.identified(Row("The task", values))
    task = recognition.read_task(row, gradable)
    return make_gradable([task])[0] if gradable else task


def make_gradable(tasks: Sequence[Task]) -> list[Task]:
    """Adds what rows lack: eval scripts from the hub, and commands and parsers from a dataset's own code."""
    complete: dict[str, Task] = {}
    usable = [task for task in tasks if not task.unsupported]
    for form in FORMATS.values():
        if lacking := [task for task in usable if format_of(task) is form and not form.is_gradable(task)]:
            complete |= {task.id: task for task in form.complete(lacking)}
    return [_with_digest(complete.get(task.id, task)) for task in tasks]


def _with_digest(task: Task) -> Task:
    return task if (files := digest_of_files(task)) == task.files else replace(task, files=files)


def build_image(engine: Engine, task: Task) -> None:
    """Builds the task's image from its Dockerfile, unless it has none or the image exists."""
    if task.build_context:
        engine.build(Path(task.build_context), task.image, task.start.compose.main.build.recipe)


def _dataset(source: str) -> hub.Address | None:
    if source.startswith(hub.PREFIX) or source in DATASETS.values():
        return hub.Address.parse(source.removeprefix(hub.PREFIX))
    name, pinned, revision = source.partition("@")
    if address := DATASETS.get(name.lower()):
        return hub.Address.parse(f"{address}{pinned}{revision}")
    return None


def _checksum(path: Path) -> str:
    """In larger pieces than `hashlib.file_digest` takes, since after each one it waits for the other threads."""
    checksum, buffer = hashlib.sha256(), bytearray(1 << 20)
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum.update(memoryview(buffer)[:size])
    return f"sha256:{checksum.hexdigest()}"
