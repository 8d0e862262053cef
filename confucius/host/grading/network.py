"""Whether the tests need the network, and whether a patch uses it to fetch its answer."""

import re
from collections.abc import Collection

from confucius.host import diffs
from confucius.host.grading.forgery import is_among
from confucius.host.grading.runs import Run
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


def rebuilds(task: Task, patch: str) -> bool:
    """Whether pip must fetch tools to build the patch. Offline it fails quietly, and the old build is tested."""
    script = task.grading.script
    return "pip install" in script and fields.fetches(script, patch) and not fields.fetches(script)


def may_need(patch: str, task: Task) -> bool:
    """Whether the patch itself could be why the tests want the network."""
    return bool(downloaders(patch, task)) or any(map(_MANIFEST.search, diffs.touched(patch)))


def downloaders(patch: str, task: Task) -> set[str]:
    """The files in which the patch adds a download, if the gold patch adds none there."""
    return _downloaders(patch) - _downloaders(task.grading.gold_patch)


def hosts_reached(run: Run, patched: Collection[str] | None = None) -> set[str]:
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
