"""Starts the program and the relay, logs the steps that the gateway reports, and takes the patch."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

from confucius.agent import prompts
from confucius.agent.program import script
from confucius.agent.program.callers import Callers
from confucius.agent.program.relay import Relay
from confucius.agent.run import Run
from confucius.errors import InfrastructureError, LimitReached
from confucius.events.codec import decode
from confucius.events.log import LogEnded
from confucius.events.types import End, Event, Message, Notice, Reply, Result, Start
from confucius.models.channel import CONTROL, STEERED, Channel
from confucius.models.credentials import redacted, secrets
from confucius.models.gateway import GREETING, open_streams, write_all
from confucius.tools.shell import processes, signals
from confucius.tools.shell.processes import Moment
from confucius.tools.workbench import LocalWorkbench

USUAL_WINDOW = 128_000  # tokens, where the model's is unknown
_OUTPUT_LIMIT, _LAST_WORDS = 64 << 20, 2000  # bytes
_TICK = 0.25
_HUNG_UP = "The gateway hung up: the launcher has stopped."


class ProgramRun:
    def __init__(self, run: Run, workbench: LocalWorkbench, environ: Mapping[str, str], output: Path) -> None:
        self._run, self._workbench, self._environ, self._output = run, workbench, environ, output
        self._machine = workbench.machine
        self._ended = SimpleQueue[End | Exception | int]()
        self._said = b""
        self._refused = False
        # When the model last gave the program calls to make, until it has their results.
        self._busy_since: Moment | None = None

    def work(self, task: str) -> End:
        reader, writer = open_streams(self._environ["CONFUCIUS_GATEWAY"])
        write_all(writer, GREETING)
        channel = Channel(reader, writer)
        self._run.report_steering = lambda paused: channel.tell(STEERED)
        if not (first := next(frames := channel.frames(), None)):
            raise InfrastructureError(_HUNG_UP)
        site, welcome = self._workbench.open(), json.loads(first[1])
        self._repo = site.repo
        self._as_found = self._workbench.record(0)  # before the program can change anything
        (home := self._machine.scratch / "agent").mkdir()
        self._relay = Relay(channel, self._may_call)
        limits = filter(None, (self._run.settings.context_limit, welcome["window"]))
        exported = script.variables(
            self._relay.port, home, welcome["name"], min(limits, default=USUAL_WINDOW)
        )
        process = self._start(prompts.task_message(task, site, self._run.settings), exported)
        copier = threading.Thread(target=self._keep_output, args=(process.stdout,), daemon=True)
        copier.start()
        threading.Thread(target=self._listen, args=(frames,), daemon=True).start()
        threading.Thread(target=lambda: self._ended.put(process.wait()), daemon=True).start()
        while isinstance(end := self._next_ending(), int):
            self._busy_since = None
            copier.join(1)  # a job of the model's may hold the pipe open
            said = self._said.decode(errors="replace")
            with suppress(OSError):  # which the listener learns too
                channel.tell({"exited": end if end >= 0 else 128 - end, "said": said})
        if self._machine.guard.others_filled_disk:
            raise InfrastructureError("No space left on the disk, which others filled. Free some space.")
        if isinstance(end, Exception):
            raise end
        return end

    def _start(self, task: str, exported: dict[str, str]) -> "subprocess.Popen[bytes]":
        shell, scratch = self._machine.shell, self._machine.scratch
        command = Path(self._environ["CONFUCIUS_PROGRAM"]).read_text(encoding="utf-8")
        text = script.script(
            command, exported | {"SHELL": shell.bash}, self._environ.get("CONFUCIUS_RUNTIME", "")
        )
        # In files, since `pkill -f` in a command must not match a word of the task.
        (start := scratch / "start").write_bytes(os.fsencode(shell.launcher(text)))
        (scratch / "task").write_bytes(task.encode(errors="replace"))
        self._callers = Callers(start, exported.get("AGENT_FILES", ""))
        with (scratch / "task").open("rb") as stdin, signals.released():
            process = subprocess.Popen(
                [shell.bash, "--noprofile", "--norc", start],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env={},
                start_new_session=True,
            )
        self._machine.cleanup.callback(self._stop, process.pid)
        return process

    def _next_ending(self) -> End | Exception | int:
        while True:
            with suppress(Empty):
                return self._ended.get(timeout=_TICK)
            if self._machine.guard.objection(()):
                return LimitReached("disk", "The commands were filling the disk.")

    def _stop(self, pid: int) -> None:
        """Ends the program and the command that it is running. With `keep_jobs`, earlier jobs live on."""

        def doomed() -> set[int]:
            if not self._run.settings.keep_jobs:
                return processes.detached()
            running = processes.started_by(pid, since) if (since := self._busy_since) else {}
            return self._callers.own(processes.living()) & processes.in_sessions({pid}) | running.keys()

        processes.send(processes.freeze(doomed), signal.SIGKILL)

    def _may_call(self, client_port: int, port: int) -> bool:
        if self._callers.may_call(client_port, port):
            return True
        if self._run.history.start and not self._refused:
            self._refused = True
            with suppress(LogEnded):
                self._run.emit(
                    Notice("A process that was taken for a command was refused the model.", "warning")
                )
        return False

    def _listen(self, frames: Iterator[tuple[int, bytes]]) -> None:
        try:
            for stream, data in frames:
                if stream != CONTROL:
                    self._relay.deliver(stream, data)
                elif end := self._log(list(map(decode, json.loads(data)["events"]))):
                    return self._ended.put(end)
            raise InfrastructureError(_HUNG_UP)
        except Exception as error:
            self._ended.put(error)

    def _log(self, events: list[Event]) -> End | None:
        run = self._run
        for event in events:
            if isinstance(event, End):
                return event
            if isinstance(event, Start):
                run.emit(
                    replace(run.start_event(event.model, event.system), tools=event.tools, repo=self._repo)
                )
                continue
            if isinstance(event, Reply):
                run.await_record()
                if not run.history.steps:
                    run.emit(self._as_found)
                self._callers.model_has_replied()
                self._machine.guard.begin()
                self._busy_since, self._refused = processes.now(), False
            run.emit(event)
        # An agent that finds commands in the model's text sends their output as a message.
        if run.history.steps and any(isinstance(event, Result | Message) for event in events):
            self._busy_since = None
            run.await_record()
            run.record()
        return None

    def _keep_output(self, pipe: IO[bytes]) -> None:
        room = _OUTPUT_LIMIT
        for data in _without(secrets(self._environ), pipe):
            self._said = (self._said + data)[-_LAST_WORDS:]
            if room > 0:
                with suppress(OSError), self._output.open("ab") as file:
                    file.write(data[:room])
            room -= len(data)


def _without(values: list[str], pipe: IO[bytes]) -> Iterator[bytes]:
    """Holds back an end that may be the start of a secret."""
    held, longest = b"", max((len(json.dumps(value)) for value in values), default=0)
    while data := pipe.read(1 << 16):
        data = redacted(held + data, values)
        cut = max(len(data) - longest, 0)
        yield data[:cut]
        held = data[cut:]
    yield held
