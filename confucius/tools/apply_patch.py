"""The `apply_patch` tool. Its inputs are those of the tool that OpenAI defines and trains GPT on."""

import os
from pathlib import Path
from typing import Annotated, Literal

from confucius.tools import hunks
from confucius.tools.base import ToolError, tool
from confucius.tools.editor import line_end_at, split_lines, watch_syntax
from confucius.tools.machine import Machine
from confucius.tools.textfile import TextFile


@tool
def apply_patch(
    machine: Machine,
    type: Literal["create_file", "update_file", "delete_file"],
    path: str,
    diff: Annotated[
        str | None, "For create_file and update_file. It has no line numbers or file names."
    ] = None,
) -> str:
    """Create, update or delete one file. If any hunk does not fit, nothing is changed.

    For a new file, each line of `diff` starts with +. An update is one or more hunks, in the file's order. Each
    starts with a line @@, on which you can name the class or function that it is in. Its other lines start with a
    space (about three unchanged lines on each side), - or +. For example:

    @@ def total(items):
         result = 0
    -    for item in items[1:]:
    +    for item in items:
             result += item
    """
    target = machine.path(path)
    if type != "create_file" and not os.path.lexists(target):
        from confucius.tools.missing import no_such_path

        raise no_such_path(machine, path)
    if type == "delete_file":
        if target.is_dir() and not target.is_symlink():
            raise ToolError(f"{target} is a folder. Remove it with bash.")
        target.unlink()
        return f"Deleted {target}."
    if diff is None:
        raise ToolError(f"{type} needs the input 'diff'.")
    new_errors = watch_syntax(machine, target)
    return (_create if type == "create_file" else _update)(target, diff) + new_errors()


def _create(target: Path, diff: str) -> str:
    text = hunks.new_text(diff)
    if existed := target.exists():
        file = TextFile.read(target)
        file.write(text.replace("\n", line_end_at(file.text, 0)))
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            target.write_bytes(text.encode())
        except OSError:
            if target.exists():  # a part of it, on a full disk
                target.resolve().unlink()
            raise
    return f"{'Overwrote' if existed else 'Created'} {target} ({len(split_lines(text))} lines)."


def _update(target: Path, diff: str) -> str:
    file = TextFile.read(target)
    text, places = hunks.applied(file.text, hunks.parse(diff))
    if text == file.text:
        raise ToolError(
            "The diff would change nothing. Start the lines to remove with -, and new ones with +."
        )
    file.write(text)
    return f"Updated {target} at {'; '.join(places)}."
