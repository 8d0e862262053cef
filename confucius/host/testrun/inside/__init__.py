"""Programs that run in a grading container on the bundle's Python, and so on nothing that the agent could change."""

import json
from functools import cache
from importlib.resources import files

from confucius.host.testrun import hook, lent_git

_FILE = f"{hook.FOLDER}/call"
# By this name, so that tests which look for a running Python do not find ours.
COMMAND = f"{lent_git.PYTHON.replace('/bin/python', '/bin/confucius')} - <{_FILE}"


def call(module: str, function: str, **arguments: object) -> tuple[str, str]:
    """The path and the text of a file, with which COMMAND prints what the function returns, as JSON."""
    given = f"json.loads({json.dumps(arguments)!a})"
    return _FILE, f"{_source(module)}\nimport json\nprint(json.dumps({function}(**{given})))\n"


@cache
def _source(module: str) -> str:
    return (files(__name__) / f"{module}.py").read_text("utf-8")
