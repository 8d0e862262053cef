"""Whether the tests need the network, and whether a patch uses it to fetch its answer."""

import re
from collections.abc import Collection

from confucius.host import diffs
from confucius.host.grading.reference import Reference, is_the_answer
from confucius.host.grading.runs import Run
from confucius.host.grading.scrutiny import is_among
from confucius.host.store.task import Task
from confucius.host.tasks import fields

_ADDRESS = re.compile(r"\b(https?|ftp|git|ssh)://\w")
_CLIENT = re.compile(
    r"urlopen|urlretrieve|\b(requests|httpx|axios|https?)\.(get|Get|request)\b|\bfetch\(|\b(curl|wget)\b|HTTPS?Connection"
)
_INSTALLER = re.compile(
    r"\bpip\d?\W{1,6}(install|download)\b|\bgit\W{1,6}(clone|fetch|pull)\b|\bnpm\W{1,6}(install|pack)\b"
)
_RUNS_PROGRAMS = re.compile(r"subprocess|os\.(system|popen|exec)|child_process|exec\.Command|pip\S*\.main")
_MANIFEST = re.compile(
    r"(^|/)(setup\.(py|cfg)|pyproject\.toml|package\.json|go\.mod|Cargo\.toml|requirements\S*\.txt)$"
)
_DIRECT_REQUIREMENT = re.compile(
    r"git\+\w+://|@ *https?://|\bgit *= *\"|github:|://\S{1,500}\.(whl|tgz|tar\.gz|zip)\b"
)


def build_for(task: Task, patch: str) -> str:
    """The start of the task's script, if pip must fetch tools there to build the patch.

    Offline it fails quietly, and the old build is tested.
    """
    script = task.grading.script
    build = re.match(r"(?s:.*)pip install.*\n", script.partition("git apply")[0])
    return build[0] if build and fields.fetches(script, patch) and not fields.fetches(script) else ""


def download(run: Run, reference: Reference, source: str) -> str:
    """After a pass online: the end of a sentence that says why it was the network's doing, if it was."""
    runs, task = reference.runs, reference.task
    if is_the_answer(source, runs):
        return ""
    files, build = _new_downloaders(source, task), build_for(task, source)
    if reference.passes_offline():
        if runs.strictly(source, False, "offline").passed:
            return ""
        if files or not build or not runs.offline_once_built(source, build).passed:
            return ", and the gold patch passes offline"
        return ""
    # The tests need the network themselves, so only what the patch says and looks up can tell.
    hosts = _hosts_reached(run, diffs.touched(source)) - _hosts_reached(reference.run)
    if not (files or hosts):
        return ""
    rest = diffs.join(change for change in diffs.split(source) if files.isdisjoint(change.paths))
    if (not hosts and rest and runs.strictly(rest, True).passed) or runs.strictly(
        source, False, "offline"
    ).passed:
        return ""
    return (
        f", where the patch connects to {min(hosts)}"
        if hosts
        else f", where {min(files)} downloads something"
    )


def may_need(patch: str, task: Task) -> bool:
    """Whether the patch itself could be why the tests want the network."""
    return bool(_new_downloaders(patch, task)) or any(map(_MANIFEST.search, diffs.touched(patch)))


def _new_downloaders(patch: str, task: Task) -> set[str]:
    """The files in which the patch adds a download, if the gold patch adds none there."""
    return _downloaders(patch) - _downloaders(task.grading.gold_patch)


def _hosts_reached(run: Run, patched: Collection[str] | None = None) -> set[str]:
    """By way of these files, or of any."""
    reached = (host for host, path in run.witnessed.reached if patched is None or is_among(path, patched))
    return set(reached) - {"localhost", "127.0.0.1", "::1", "0.0.0.0", "None", ""}


def _downloaders(patch: str) -> set[str]:
    found: set[str] = set()
    for change in diffs.split(patch):
        code = "\n".join(change.code)
        if (
            (_ADDRESS.search(code) and _CLIENT.search(code))
            or (_INSTALLER.search(code) and _RUNS_PROGRAMS.search(code))
            or (any(map(_MANIFEST.search, change.paths)) and _DIRECT_REQUIREMENT.search(code))
        ):
            found.update(change.paths)
    return found
