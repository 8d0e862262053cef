"""Writing files from a script, so that a full disk is always named."""

import shlex

NO_SPACE = "no space left on device"


def printing(text: str) -> str:
    """A command to redirect to a file."""
    return checked(f"printf %s {shlex.quote(text)}")


def checked(command: str) -> str:
    """For a built-in command that only prints. When the disk is full, neither dash's nor BusyBox's say so."""
    return f"{{ {command} || ! echo {NO_SPACE} >&2; }}"
