"""The `bash` tool."""

from typing import Annotated

from confucius.text import without_escapes
from confucius.tools.base import Output, ToolError, tool
from confucius.tools.machine import Machine

MAX_TIMEOUT = 3600.0


@tool
def bash(
    machine: Machine,
    command: Annotated[str | None, "The command to run."] = None,
    restart: Annotated[bool, "Start a fresh shell, and end all background jobs."] = False,
    timeout: Annotated[float | None, "Seconds to allow, for a command that is known to be slow."] = None,
) -> Output:
    """Run a command in a persistent bash shell.

    The directory, variables, functions and an activated environment carry over between calls.
    There is no terminal and no input. Long output is cut in the middle. A job started with `&` keeps
    running, but its later output is discarded, so redirect that to a file.
    """
    if restart:
        machine.shell.restart()
        if not command:
            return Output("The shell was restarted.")
    if command is None:
        raise ToolError("Give a `command`, or `restart: true`.")
    refuse_nul(command)
    return run_command(machine, command, timeout)


def run_command(machine: Machine, command: str, timeout: float | None = None) -> Output:
    asked = min(timeout, MAX_TIMEOUT) if timeout and timeout > 0 else None
    done = machine.shell.run(command, asked or machine.settings.command_timeout or float("inf"))

    remarks = []
    if done.stopped:
        remarks.append(f"The command was stopped: {done.stopped}.")
    elif done.exit_code:
        remarks.append(f"Exit code {done.exit_code}.")
    if done.exit_code == 137:
        remarks.append("It was killed, perhaps for lack of memory.")
    if not machine.shell.alive:
        when = "" if done.state else " as they were before this command"
        remarks.append(f"The shell ended. A new one has its directory, variables and functions{when}.")
    text = without_escapes(done.output.decode(errors="replace"))
    return Output(text, bool(done.stopped), done.exit_code, " ".join(remarks), done.dropped)


def refuse_nul(command: str) -> None:
    if "\0" in command:
        raise ToolError(r"The command holds a NUL character, which bash cannot take. Use printf '\0'.")
