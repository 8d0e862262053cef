"""The `watch` tool."""

from typing import Annotated

from confucius.tools.base import Output, tool
from confucius.tools.machine import Machine


@tool
def watch(
    machine: Machine,
    path: Annotated[str, "A file or folder. It need not exist yet."],
    until: Annotated[
        str | None, "Exact text to wait for in the file, not a regex. Put | between alternatives."
    ] = None,
    timeout: Annotated[float | None, "Most seconds to wait. Default: 60."] = None,
) -> Output:
    """Wait until a file or folder changes, or until a log holds some text. Use it in place of sleep."""
    from confucius.tools.waiting import Sought
    from confucius.tools.writers import WhileWritten

    target = machine.path(path)
    deadline, sought = WhileWritten(machine, target, timeout, 60), Sought(until) if until else None

    from confucius.tools import watching

    said = (
        watching.await_text(target, sought, deadline) if sought else watching.await_change(target, deadline)
    )
    return Output(said, remark=deadline.remark)
