"""A run's programs by number, and the wait for their output."""

import time

from confucius.text import one_line
from confucius.tools.base import Output, ToolError
from confucius.tools.bash import refuse_nul
from confucius.tools.machine import Machine
from confucius.tools.terminal import inspection
from confucius.tools.terminal.program import GRACE, Program
from confucius.tools.waiting import HOW_IT_MATCHES, Deadline, Sought, run_ended

MAX_RUNNING = 16
QUIET = 0.25  # seconds without output or work, after some output
SILENT = 1.0  # the same, for a program that has not answered at all
_TICK = 0.02


class Terminals:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._programs: dict[int, Program] = {}
        self._ended = machine.kept(run_ended)
        machine.cleanup.callback(self._close)

    def start(self, command: str, sought: Sought | None, deadline: Deadline) -> Output:
        refuse_nul(command)
        if sum(program.exit_code is None for program in self._programs.values()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} programs are running already. Stop one first.")
        number = len(self._programs) + 1
        program = self._programs[number] = Program(command, self._machine.shell, self._machine.scratch)
        if self._ended.is_set():
            program.stop(0)
        program.screen.look_for(sought, in_unread=True)
        return self._wait(number, sought, deadline, SILENT)

    def send(self, number: int | None, data: bytes, sought: Sought | None, deadline: Deadline) -> Output:
        number = self._known(number)
        program = self._programs[number]
        if program.exit_code is not None:
            return self._report(number, "Nothing was sent.", is_error=True)
        program.screen.look_for(sought, in_unread=False)
        if left := program.type(data, deadline):
            return self._report(number, f"It did not read the last {left} bytes.", is_error=True)
        return self._wait(number, sought, deadline, SILENT)

    def read(self, number: int | None, sought: Sought | None, deadline: Deadline) -> Output:
        number = self._known(number)
        screen = self._programs[number].screen
        screen.look_for(sought, in_unread=True)
        return self._wait(number, sought, deadline, QUIET if screen.unread else float("inf"))

    def stop(self, number: int | None) -> Output:
        number = self._known(number)
        self._programs[number].stop(GRACE)
        return self._report(number)

    def list(self) -> Output:
        owners = {pid: number for number, program in self._programs.items() for pid in program.members()}
        ours = [
            f"{self._state(number)} {one_line(program.command, inspection.COMMAND_WIDTH)}"
            for number, program in self._programs.items()
            if program.exit_code is None or number > len(self._programs) - 5
        ]
        return Output("\n".join([*ours, inspection.table(owners)]))

    def _known(self, number: int | None) -> int:
        if not self._programs:
            raise ToolError("No program has been started in this container. Use start.")
        if number and number not in self._programs:
            raise ToolError(
                f"There is no program {number}. The latest is {len(self._programs)}. "
                "To end a process by its pid, use kill in bash."
            )
        return number or len(self._programs)

    def _wait(self, number: int, sought: Sought | None, deadline: Deadline, patience: float) -> Output:
        program = self._programs[number]
        began = busy_at = time.monotonic()
        activity = inspection.Activity(program.members)
        while program.exit_code is None and not deadline.passed:
            now, written_at = time.monotonic(), program.screen.written_at
            if sought:
                if sought.line is not None:
                    time.sleep(_TICK)  # for the rest of that line
                    break
            elif activity.busy():
                busy_at = now
            elif now - max(busy_at, written_at) > (QUIET if written_at > began else patience):
                break
            time.sleep(_TICK)
        if program.exit_code is not None:
            program.await_last_output()
        if sought and sought.line is None:
            within = f" within {deadline.seconds:g} s" if program.exit_code is None else ""
            return self._report(number, f"The text in `until` did not show{within}. {HOW_IT_MATCHES}")
        return self._report(number)

    def _report(self, number: int, remark: str = "", *, is_error: bool = False) -> Output:
        program = self._programs[number]
        state, exit_code = self._state(number), program.exit_code
        if exit_code is not None:
            program.await_last_output()
        text, dropped = program.screen.take()
        return Output(text, is_error, exit_code, f"{state} {remark}".strip(), dropped)

    def _state(self, number: int) -> str:
        code = self._programs[number].exit_code
        return f"Program {number} {'is running' if code is None else f'ended with exit code {code}'}."

    def _close(self) -> None:
        self._ended.set()
        for program in tuple(self._programs.values()):
            if self._machine.settings.keep_jobs:
                program.leave(self._machine.shell)
            else:
                program.stop(0)
