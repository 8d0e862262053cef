"""Pausing a run, stepping it and sending it messages. Requests arrive on another thread."""

import threading
from collections.abc import Callable
from contextlib import suppress

from confucius.agent.debug.clock import PauseClock
from confucius.agent.loop import Overseer
from confucius.agent.run import Run
from confucius.errors import SetupError
from confucius.events.log import LogEnded
from confucius.events.readable import describe
from confucius.events.types import Json, Message, Notice, ToolCall

STEERED = "steered"


class Steering(Overseer):
    def __init__(self, run: Run, steerable: bool = True) -> None:
        self._run, self._steerable, self._clock = run, steerable, PauseClock()
        self._changed = threading.Condition()
        self._paused = self._over = False
        self._steps_allowed = 0
        self._messages: list[str] = []

    def answer(self, request: Json) -> Json:
        with self._changed:
            action = request["action"]
            if not self._steerable and action not in ("status", "shell"):
                raise SetupError(
                    f"Another agent's program cannot be steered with {action}. Use status or tail."
                )
            if self._over and action != "status":
                raise SetupError("The run has ended. `confucius fork` goes on from any of its steps.")
            if action == "say":
                self._messages.append(str(request["text"]))
            elif action == "shell":
                self._tell_launcher()
                with suppress(LogEnded):
                    self._run.emit(Notice("A person opened a shell.", STEERED))
            elif action == "step":
                self._paused, self._steps_allowed = True, self._steps_allowed + 1
            elif action in ("pause", "continue"):
                self._paused, self._steps_allowed = action == "pause", 0
            self._changed.notify_all()
            state = "paused" if self._clock.held and not self._steps_allowed else "pausing"
            return {
                "state": state if self._paused else "running",
                "messages": len(self._messages),
                "paused_seconds": self._clock.seconds(),
            }

    def before_reply(self) -> None:
        with self._changed:
            texts, self._messages = self._messages, []
        for text in texts:
            self._tell_launcher()
            self._run.emit(Notice("A person sent a message.", STEERED))
            self._run.emit(Message(text, "user"))

    def before_call(self, call: ToolCall) -> None:
        if self._paused:
            with self._changed:
                self._hold(f"{call.name}: {describe(call)[:200]}", until=lambda: False)
                self._steps_allowed = max(self._steps_allowed - 1, 0)

    def has_more_to_say(self) -> bool:
        with self._changed:
            self._hold("the end of the run", until=lambda: bool(self._messages))
            self._over = not self._messages
            return not self._over

    def paused_seconds(self) -> float:
        return self._clock.seconds()

    def _hold(self, what: str, until: Callable[[], bool]) -> None:
        def may_go() -> bool:
            return not self._paused or self._steps_allowed > 0 or until()

        if may_go():
            return
        self._run.emit(Notice(f"Paused before {what}", STEERED))
        self._set_held(True)
        self._changed.wait_for(may_go)
        self._set_held(False)
        self._run.emit(Notice("Stepped." if self._paused else "Continued.", STEERED))

    def _set_held(self, held: bool) -> None:
        self._clock.set(held)
        self._tell_launcher()

    def _tell_launcher(self) -> None:
        self._run.report_steering(self._clock.held)
