"""The variables that a task sets."""

import re

from confucius.host.tasks.rows import Row, brief


def variables_of(section: Row) -> dict[str, str]:
    """`${NAME:-default}` gives its default. The host's own variables are never handed to a task."""
    table = section.get("env") or {}
    if not isinstance(table, dict):
        raise section.error("env", f"it must be a table of names and values, not {brief(table)}.")
    values = {key: re.sub(r"^\$\{\w+:-(.*)\}$", r"\1", str(value)) for key, value in table.items()}
    return {key: value for key, value in values.items() if not re.fullmatch(r"\$\{\w+\}", value)}
