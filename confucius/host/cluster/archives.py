"""What travels between the launcher and a node, since they share no disk."""

import gzip
import io
import os
import shutil
import tarfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from confucius.host.engines.box import as_roots
from confucius.host.engines.mounts import BUNDLE_FILES, is_inside
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import references_of
from confucius.host.store.task import Task
from confucius.host.tasks.formats import format_of
from confucius.models.files import find_file
from confucius.settings import Settings

# By their names in an archive.
Files = Mapping[str, Path]


class Copy(NamedTuple):
    """One file of a rollout. Thousands pass through the launcher, for which an archive costs too much."""

    packed: bytes
    modified_ns: int


Copies = dict[str, Copy]


def pack(files: Files, level: int = 1) -> bytes:
    archive, links = io.BytesIO(), tuple(f"{name}/" for name, path in files.items() if path.is_symlink())
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=level) as tar:
        for name, path in files.items():
            if not name.startswith(links):  # it would be written through the link
                tar.add(path, name, recursive=False, filter=as_roots)
    return archive.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extraction_filter = lambda entry, _: entry  # `pack` made it, and a build may need its links
        tar.extractall(folder)


def bundle_files(workspace: Path, settings: Settings) -> Files:
    names = [*BUNDLE_FILES, *filter(is_inside, settings.extensions)]
    return {name: (workspace / name).resolve() for name in names}


def with_portable_extensions(settings: Settings, workspace: Path) -> Settings:
    """Each extension is then in the bundle's files, or has an absolute path."""
    names = [name if is_inside(name) else os.path.abspath(workspace / name) for name in settings.extensions]
    return replace(settings, extensions=names)


def named_files(in_use: Iterable[Settings]) -> dict[str, Path]:
    """Where each recording, certificate and outside extension is, by the name that the settings give it."""
    names: list[str] = []
    for settings in in_use:
        models = (settings.model.strip(), settings.summary_model.strip())
        names += [name.partition("/")[2] for name in models if name.startswith("replay/")]
        names += [settings.ca_file, *(name for name in settings.extensions if not is_inside(name))]
    return {name: Path(os.path.abspath(find_file(name, os.environ))) for name in names if name}


def mirrored(*paths: Path, keep_links: bool = False) -> dict[str, Path]:
    """Files and folders under their absolute names. Unpacked in a root, they are where `moved` says."""
    found = [each for path in paths for each in (path, *_below(path, () if keep_links else (path,)))]
    return {
        os.path.abspath(path).lstrip("/"): path if keep_links and path not in paths else path.resolve()
        for path in found
        if path.is_file() or path.is_dir() or (keep_links and path.is_symlink())
    }


def _below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """With `above`, it follows each link to another folder inside the first of those."""
    for path in sorted(folder.rglob("*")):
        yield path
        if above and path.is_symlink() and path.is_dir():
            real = path.resolve()
            if real.is_relative_to(above[0].resolve()) and real not in above:
                yield from _below(path, (*above, real))


def moved(path: str | Path, root: Path) -> str:
    return str(root) + os.path.abspath(path) if path else ""


def task_files(task: Task) -> Files:
    contexts = [Path(each.build_context) for each in task.by_image() if each.build_context]
    contexts += [Path(task.start.files.folder)] if task.start.files else []
    verifiers = (step.verifiers_task() for step in task.at_steps() if step.grading.verifier)
    for compose in (each.start.compose for each in (task, *verifiers)):
        contexts += (Path(compose.folder, path) for path in compose.paths)
    steps = (Path(task.grading.folder, "steps", step.name, "workdir") for step in task.steps)
    contexts += filter(Path.is_dir, steps)
    return mirrored(*format_of(task).host_files(task)) | mirrored(*contexts, keep_links=True)


def moved_task(task: Task, root: Path) -> Task:
    if files := task.start.files:
        task = replace(
            task, start=replace(task.start, files=replace(files, folder=moved(files.folder, root)))
        )
    compose = replace(task.start.compose, folder=moved(task.start.compose.folder, root))
    task = replace(task, start=replace(task.start, compose=compose))
    grading = replace(task.grading, folder=moved(task.grading.folder, root))
    return replace(task, grading=grading, build_context=moved(task.build_context, root))


def rollout_files(rollout: RolloutFolder, without: Collection[str] = ()) -> Files:
    """Regular files only, and nothing that a container can still write."""
    files, folders = {}, [""]
    for folder in folders:  # which grows
        with suppress(OSError), os.scandir(rollout.path / folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.name not in ("live", *without):
                    folders.append(f"{folder}{entry.name}/")
                elif entry.is_file(follow_symlinks=False) and not entry.name.startswith("."):
                    files[folder + entry.name] = Path(entry)
    return files


def reference_files(rollout: RolloutFolder) -> Files:
    """Those of its task, by their paths from the rollout's folder, so that they travel with it."""
    return {os.path.relpath(path, rollout.path): path for path in references_of(rollout).glob("*/*.json.gz")}


def copies(files: Files) -> Copies:
    return {name: Copy(_packed(path), path.stat().st_mtime_ns) for name, path in files.items()}


def land(files: Copies, rollout: RolloutFolder) -> None:
    """No file appears until all are written, and the one that says that the agent is done appears last."""
    for folder in {os.path.dirname(name) for name in files} | {""}:
        (rollout.path / folder).mkdir(parents=True, exist_ok=True)
    last = rollout.ungraded_file.name
    names = sorted(files, key=lambda name: os.path.basename(name) == last)
    drafts = {name: rollout.path / f".arriving-{number}" for number, name in enumerate(names)}
    try:
        for name, draft in drafts.items():
            with gzip.open(io.BytesIO(files[name].packed)) as source, draft.open("wb") as target:
                shutil.copyfileobj(source, target)
            os.utime(draft, ns=(files[name].modified_ns,) * 2)
        for name, draft in drafts.items():
            draft.replace(rollout.path / name)
    except BaseException:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
        raise


def _packed(path: Path) -> bytes:
    with path.open("rb") as source, gzip.open(packed := io.BytesIO(), "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    return packed.getvalue()
