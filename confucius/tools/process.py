"""The `process` tool."""

from typing import Annotated, Literal

from confucius.tools.base import Output, ToolError, tool
from confucius.tools.machine import Machine


@tool
def process(
    machine: Machine,
    action: Literal["start", "send", "read", "stop", "list"],
    command: Annotated[str | None, "start: a command, run in the bash tool's directory and env."] = None,
    id: Annotated[int | None, "The number that start gave. Default: the latest."] = None,
    text: Annotated[str | None, "send: text to type, followed by Enter."] = None,
    keys: Annotated[str | None, "send: keys to press, such as `ctrl-c` or `down tab y enter`."] = None,
    until: Annotated[str | None, "Wait for this exact text, not a regex. Put | between alternatives."] = None,
    timeout: Annotated[float | None, "Most seconds to wait. Default: 30."] = None,
) -> Output:
    """Run a server or an interactive program (pdb, a REPL) on a terminal that lasts across steps.

    start, send and read return its new output once it goes quiet, or shows `until`.
    list shows all processes with their CPU, memory and listening ports.
    """
    from confucius.tools.waiting import Deadline, Sought

    deadline, sought = Deadline(machine, timeout, 30), Sought(until) if until else None

    from confucius.tools.terminal.keyboard import typed
    from confucius.tools.terminal.terminals import Terminals

    terminals = machine.kept(Terminals)
    if action == "list":
        return terminals.list()
    if action == "start":
        if not (command and command.strip()):
            raise ToolError("start needs a `command`.")
        return terminals.start(command, sought, deadline)
    if action == "send":
        return terminals.send(id, typed(text, keys), sought, deadline)
    return terminals.read(id, sought, deadline) if action == "read" else terminals.stop(id)
