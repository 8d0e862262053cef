"""A check's search of the agent's container for the task's own answer."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

from confucius.host import diffs
from confucius.host.rollout.run import INPUTS, OUTPUTS
from confucius.host.store.task import Task
from confucius.host.tasks import guests

# The statement may well quote the fix. The last is where the agent keeps its own copies of files.
_NOT_SEARCHED = (INPUTS, OUTPUTS, "/var/tmp/.confucius")
_REQUEST = "request.json"


def search_files(task: Task, place: str) -> dict[str, bytes]:
    """What the search needs in the container, where it will be mounted at `place`."""
    changes = (each for each in diffs.split(task.grading.gold_patch) if each.paths and not each.binary)
    request = {
        "patch": {each.paths[0]: _hunks(each) for each in changes if "\n+++ /dev/null" not in each.text},
        "skipped": [place, *_NOT_SEARCHED],
        "has_setup": bool(task.start.setup) and task.start.plants,
    }
    return {name: text.encode() for name, text in (guests.files() | {_REQUEST: json.dumps(request)}).items()}


def search_command(git: str, place: str) -> str:
    return f'git={shlex.quote(git)}{guests.FUNCTION}guest {place} leaks "$git" {Path(place, _REQUEST)}'


def places_in(output: str) -> list[str] | None:
    """None if the search did not come to its end."""
    with suppress(ValueError, IndexError):
        if isinstance(places := json.loads(output.strip().splitlines()[-1]), list):
            return list(map(str, places))
    return None


def _hunks(change: diffs.Change) -> list[list[str]]:
    _, *hunks = re.split(r"^@@ .*\n", change.text, flags=re.M)
    return [[line for line in hunk.split("\n") if line.startswith((" ", "+", "-"))] for hunk in hunks]
