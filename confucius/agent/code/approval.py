"""Asking before each command or edit."""

from collections.abc import Callable
from contextlib import suppress

from confucius.agent.code.worktree import EDITOR
from confucius.events.types import GIVE_UP, Result, ToolCall
from confucius.tools.machine import Machine

QUESTION = "Allow? y(es), n(o), a(lways), or say what to do instead: "
REFUSED = "Not run: the user refused this call."


class Approval:
    def __init__(self, ask: Callable[[str], str], *, asking: bool) -> None:
        self._ask = ask
        self.asking = asking

    def is_needed(self, call: ToolCall, machine: Machine) -> bool:
        """For all but reading the repository. An extension's tool could do anything."""
        if not self.asking or call.name in ("note", GIVE_UP):
            return False
        views = call.name == EDITOR and call.arguments.get("command") == "view"
        if views or call.name in ("code_search", "view_picture"):
            with suppress(OSError, RuntimeError, TypeError, ValueError):
                path = machine.path(call.arguments.get("path") or ".")
                return not path.resolve().is_relative_to(machine.root)
        return True

    def refusal(self, call: ToolCall) -> Result | None:
        while not (answer := self._ask(QUESTION)):
            pass
        self.asking = answer.lower() not in ("a", "always")
        if answer.lower() in ("y", "yes") or not self.asking:
            return None
        advice = "Do not try it another way." if answer.lower() in ("n", "no") else f"They said: {answer}"
        return Result(call.id, call.name, f"{REFUSED} {advice}", is_error=True)
