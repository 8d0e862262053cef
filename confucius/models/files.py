"""The files that a model's settings name, such as a recording or certificates."""

import json
from collections.abc import Mapping
from pathlib import Path

# On a cluster's node: where its copy of each file that a setting names is, as JSON.
MOVED_FILES = "_CONFUCIUS_MOVED_FILES"


def find_file(name: str, environ: Mapping[str, str]) -> Path:
    """A file that a setting names. In a container, a relative one is looked for in the workspace first."""
    name = json.loads(environ.get(MOVED_FILES, "{}")).get(name, name)
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    in_workspace = Path(environ.get("CONFUCIUS_WORKSPACE", "")) / path
    return in_workspace if in_workspace.exists() else path
