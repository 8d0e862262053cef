"""The program in the container."""

import importlib
import os
import select
import socket
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from confucius.agent import setup
from confucius.agent.echo import Echo
from confucius.agent.init import STEPS, TIME_UP, step_ended, supervise, tending
from confucius.agent.outputs import Outputs, Paths
from confucius.agent.run import EXIT_SETUP, Run, timed_out
from confucius.errors import SetupError
from confucius.events.branch import cut
from confucius.events.log import read_events
from confucius.events.types import End, Json, Notice
from confucius.models.base import Model
from confucius.models.credentials import secrets
from confucius.repo.find import find_repository
from confucius.settings import Settings, load, refuse_file_name
from confucius.text import printable
from confucius.tools.shell import signals
from confucius.tools.workbench import LocalWorkbench
from confucius.versions import __version__

# Subcommand -> its `function(arguments, environ)` in this package, which is imported only then.
SUBCOMMANDS = {
    "code": "code.start:main",
    "serve": "serve:main",
    "shell": "debug.shell:main",
    "stamp": "debug.stamp:main",
    "status": "debug.commands:status",
    "tail": "debug.commands:tail",
    "pause": "debug.commands:pause",
    "step": "debug.commands:step",
    "say": "debug.commands:say",
    "continue": "debug.commands:go_on",
}

USAGE = f"""\
Confucius {__version__}

    TASK_ID=<id> run_sbp.sh [--SETTING VALUE]...    work on problem_statements/<id>.txt
    run_sbp.sh code [--ask] [--resume]              talk to the agent about the repository
    run_sbp.sh serve                                offer the tools on stdin and stdout

After `docker exec` into a running rollout:

    run_sbp.sh shell [-c COMMAND]                   a shell in the agent's folder and environment
    run_sbp.sh status | tail                        what it is doing
    run_sbp.sh pause | step | say TEXT | continue   steer it

Settings: {", ".join(vars(Settings()))}"""


def main(arguments: list[str]) -> NoReturn:
    environ = setup.original_environment()
    try:
        if arguments[:1] in (["--help"], ["-h"], ["--version"]):
            print(USAGE)
            sys.exit(0)
        if arguments and arguments[0] in SUBCOMMANDS:
            module, _, function = SUBCOMMANDS[arguments[0]].partition(":")
            subcommand = getattr(importlib.import_module(f"confucius.agent.{module}"), function)
            sys.exit(subcommand(arguments[1:], environ))
        _solve(arguments, environ)
    except SetupError as error:
        _complain(str(error))
        sys.exit(EXIT_SETUP)


def _solve(arguments: list[str], environ: dict[str, str]) -> NoReturn:
    task_id = setup.task_id(environ)
    workspace = Path(environ.get("CONFUCIUS_WORKSPACE", ".")).absolute()
    settings = load(workspace / "config.toml", environ, setup.parse_flags(arguments))
    repo = find_repository(settings.repo)
    paths = Paths(Path(settings.out or workspace).absolute(), task_id)
    notes = setup.notes_folder(paths.out, task_id, repo)
    environ.setdefault("CONFUCIUS_NOTES_DIR", str(notes))
    setup.hide_from_proc(secrets(environ))
    setup.shield()
    signals.hold()
    if environ.get(STEPS):
        _solve_steps(task_id, settings, repo, paths, environ)
    echo = None if environ.get("CONFUCIUS_GATEWAY") else Echo()  # a launcher would only discard it
    outputs = Outputs(paths, echo)
    workbench, is_program = (
        LocalWorkbench(settings, repo, paths.patch, environ),
        "CONFUCIUS_PROGRAM" in environ,
    )
    run = Run(task_id, settings, workbench, outputs)
    _listen([run], steerable=not is_program)

    def attempt() -> End:
        history = environ.get("CONFUCIUS_HISTORY")
        past = cut(read_events(Path(history))) if history else []
        task = setup.statement(workspace, task_id, environ)
        if is_program:
            from confucius.agent.program.run import ProgramRun

            return ProgramRun(run, workbench, environ, paths.log("output")).work(task)
        patch, extras = (
            Path(file).read_bytes().decode(errors="surrogateescape") if file else ""
            for file in map(environ.get, ("CONFUCIUS_START_PATCH", "CONFUCIUS_START_EXTRAS"))
        )
        return run.solve(task, _connect(run, environ), past, patch, extras)

    def leave(end: End) -> None:
        for event in run.history.events:
            if isinstance(event, Notice) and event.kind == "notes" and event.text.strip():
                with suppress(OSError):  # they are in the log too
                    notes.mkdir(parents=True, exist_ok=True)
                    (notes / f"{task_id}.md").write_text(event.text, encoding="utf-8", errors="replace")
        if echo:
            echo.flush()
        if end.status == "failed":
            _complain(end.detail)

    supervise(lambda: run.finish_after(attempt), run.finish, leave, lambda: _overdue(run, environ))


def _solve_steps(
    task_id: str, settings: Settings, repo: Path | None, paths: Paths, environ: dict[str, str]
) -> NoReturn:
    """In one process, whose connection to the gateway was made before any command ran."""
    from confucius.models.gateway import GatewayModel

    runs: list[Run] = []

    def take_step(earlier: GatewayModel, number: int) -> NoReturn:
        os.write(2, step_ended(number - 1).encode())
        model, step = tending(earlier.next_step)
        own = replace(settings, **step["limits"])
        run = Run(task_id, own, LocalWorkbench(own, repo, paths.patch, environ), Outputs(paths))
        model.on_retry, run.excused = run.note_retry, lambda: model.excused
        run.report_steering = model.report_steering
        runs[:] = [run]
        if number == 1:
            _listen(runs)
        supervise(
            lambda: run.solve(step["statement"], model),
            run.finish,
            lambda end: _complain(end.detail) if end.status == "failed" else None,
            lambda: _overdue(run, environ),
            lambda: take_step(model, number + 1),
        )

    take_step(GatewayModel(environ["CONFUCIUS_GATEWAY"]), 1)


def _overdue(run: Run, environ: Mapping[str, str]) -> End | None:
    due = 0 < run.settings.timeout <= run.seconds_used and os.path.exists(environ.get(TIME_UP, "/"))
    return timed_out(run.settings.timeout) if due else None


def _listen(runs: list[Run], steerable: bool = True) -> None:
    """Takes the debugging socket before any command can, for whichever run is last in the list.

    What answers on it is loaded at the first caller.
    """

    def attend() -> None:
        select.select([listener], [], [])
        from confucius.agent.debug import channel, steering

        def answer(request: Json) -> Json:
            if not isinstance((run := runs[-1]).overseer, steering.Steering):
                run.overseer = steering.Steering(run, steerable)
            return run.overseer.answer(request)

        channel.serve(listener, answer, log)

    with suppress(OSError):  # a run that cannot listen goes on without
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(setup.debugging_address(os.getpid()))
        listener.listen()
        log = os.open(runs[-1].outputs.log.path, os.O_RDONLY)
        threading.Thread(target=attend, daemon=True).start()


def _connect(run: Run, environ: Mapping[str, str]) -> Model:
    if path := environ.get("CONFUCIUS_GATEWAY"):
        from confucius.models.gateway import GatewayModel

        model = GatewayModel(path, run.note_retry)
        run.excused, run.report_steering = lambda: model.excused, model.report_steering
        return model
    from confucius.models import connect

    refuse_file_name(run.settings.prompt)  # a launcher has done this for its own rollouts
    return connect(run.settings, environ, on_retry=run.note_retry)


def _complain(message: str) -> None:
    print(f"confucius: {printable(message)}", file=sys.stderr, flush=True)
