"""The `give_up` tool. The loop ends the run once it has answered."""

from typing import Annotated

from confucius.tools.base import ToolError, tool
from confucius.tools.machine import Machine


@tool
def give_up(machine: Machine, reason: Annotated[str, "What stands in the way, and what you tried."]) -> str:
    """End your work without claiming success, if the task cannot be done honestly.

    For example, its tests contradict its text, or it needs something that you cannot get. That is better than
    special-casing a test or saying that unfinished work is done. The files stay as they are.
    """
    if not reason.strip():
        raise ToolError("Say in `reason` what stands in the way.")
    return "You have given up."
