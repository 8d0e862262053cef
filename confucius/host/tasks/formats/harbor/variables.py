"""The variables that a task sets."""

import re

from confucius.host.store.variables import from_host
from confucius.host.tasks.rows import Row, brief

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")


def variables_of(section: Row) -> dict[str, str]:
    """A value that is all `${NAME}` or `${NAME:-default}` becomes the stand-in for that variable of the host."""
    table = section.get("env") or {}
    if not isinstance(table, dict):
        raise section.error("env", f"it must be a table of names and values, not {brief(table)}.")
    return {
        key: from_host(*found.groups()) if (found := _TEMPLATE.fullmatch(str(value))) else str(value)
        for key, value in table.items()
    }
